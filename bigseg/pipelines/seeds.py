"""Opens the seeds of a segmentation, which are a label volume or a table of points."""

from dataclasses import dataclass
from decimal import Decimal
from hashlib import sha256
from typing import Any, Literal

import numpy as np

from bigseg.errors import BigsegError
from bigseg.geometry import Box, Triple, three
from bigseg.io.alignment import Alignment, Overlay
from bigseg.io.image import Image
from bigseg.io.points import Points, read_points
from bigseg.io.selection import Selection
from bigseg.io.volume import Volume
from bigseg.kernels.backend.table import Table
from bigseg.log import log
from bigseg.ops.staging import staged
from bigseg.ops.volumes.labels import WholeNumbers
from bigseg.ops.volumes.seeds import CoarsenedSeeds, PointSeeds
from bigseg.options import Options
from bigseg.pipelines.inputs import open_overlaid, open_uncut
from bigseg.pipelines.points import in_common_units, is_table, points_within, require_same_dimensions
from bigseg.runtime.run import Run
from bigseg.wording import option

_MOST_OUTSIDE = 0.1  # If a larger share of the points lies outside the image, they are not meant for it.
_EXACT_FLOATS = 2**53  # Larger whole numbers are rounded as floats.


class Seeding(Options):
    seeds: Any = None
    """Labels over the same space, at any resolution, or a table of points. Each seed gives one object, with its id."""
    units: Literal["um", "voxel"] | None = None
    """Of a table of seeds whose column names do not say, as z_um and z_voxel do. Default: the only one that fits."""


@dataclass(frozen=True)
class SeedLabels:
    """A label volume, which lies over the image as a mask does."""

    overlay: Overlay

    @property
    def images(self) -> list[Image]:
        return [self.overlay.image]

    def parameters(self) -> dict[str, Any]:
        return {"seeds": "labels"}

    def volumes(self, run: Run) -> list[Volume]:
        """One for each time point."""
        is_finer = np.abs(self.overlay.pose.step).min() < 1
        nearest = self.overlay.volumes(staged(run, self.overlay.image))
        return [WholeNumbers(CoarsenedSeeds(each) if is_finer else each, self.overlay.image.name) for each in nearest]


@dataclass(frozen=True)
class SeedPoints:
    """For each time point, a table with each point's `voxel` in the image and its `id`."""

    shape: Triple
    frames: list[Table]

    @property
    def images(self) -> list[Image]:
        return []

    def parameters(self) -> dict[str, Any]:
        """The points are no input image, so the job is known by their digest."""
        digest = sha256()
        for points in self.frames:
            digest.update(np.int64(len(points)).tobytes() + points.voxel.tobytes() + points.id.tobytes())
        return {"seeds": "points", "seeds_sha256": digest.hexdigest()}

    def volumes(self, run: Run) -> list[Volume]:
        """One for each time point."""
        return [PointSeeds(run, self.shape, points.voxel, points.id) for points in self.frames]


def open_seeds(
    seeding: Seeding, image: Any, source: Image, selection: Selection, is_regridded: bool, is_moved: bool
) -> SeedLabels | SeedPoints:
    """`source` is the part of the user's `image` that `selection` chooses.

    It `is_regridded` if the call's own filters gave it other voxels than the file has, and it `is_moved` if they also
    gave the specimen other coordinates in µm.
    """
    whole, _ = open_uncut(image, selection)
    seeds = _as_table(seeding.seeds, whole)
    if is_table(seeds):
        placed = Selection(voxel_size=selection.voxel_size, origin=selection.origin).described(whole)
        points = read_points(seeds, "the table of seeds")
        if is_moved:
            raise BigsegError(
                f"The filters deskew the image, so the points of {points.name} could be places in the raw stack or in "
                "the straight one. Deskew the image first, and seed the result with points that were found in it."
            )
        if is_regridded:
            _require_micrometres(points, seeding.units)
        return _placed_points(points, seeding.units, placed, source, selection)
    if seeding.units:
        raise BigsegError(f"{option('units')} is for a table of points, but the seeds are a volume.")
    labels = open_overlaid(seeding.seeds, selection, "the seeds")
    alignment = Alignment([whole], selection)
    try:
        return SeedLabels(alignment.overlay(labels))
    except BigsegError as error:
        raise BigsegError(f"The seeds do not lie over the image, as a mask must too. {error}") from None


def _as_table(seeds: Any, image: Image) -> Any:
    """An array with a row for each point, as from `peak_local_max`, would otherwise pass for a very coarse slice."""
    if not isinstance(seeds, np.ndarray | list | tuple) or np.ndim(seeds) != 2:
        return seeds
    rows, columns = np.shape(seeds)
    if columns not in (2, 3) or (rows, columns) == image.volume_shape[1:]:
        return seeds
    import pandas

    return pandas.DataFrame(seeds, columns=list("zyx"[-columns:]))


def _require_micrometres(points: Points, units: str | None) -> None:
    if (points.unit or units) != "um" or points.is_depth_in_slices:
        raise BigsegError(
            f"The filters change the image's voxels, so the points of {points.name} could count the old ones or the "
            "new. Give them in µm, in the columns z_um, y_um and x_um, or filter the image first and seed the result."
        )


def _placed_points(points: Points, units: str | None, whole: Image, source: Image, selection: Selection) -> SeedPoints:
    require_same_dimensions([points], whole)
    ids, lines = _ids_of(points), _lines_of(points)
    if any(whole.voxel_size) or (points.unit or units) == "um":
        units = units or (None if points.unit else _only_fitting_unit(points, whole, selection))
        points = _in_micrometres(points, units, whole, selection)
    points = points_within(points, source)
    if _is_made_from_region(source):
        points = points.where(_voxels_of(points, source)[1])

    voxels, is_inside = _voxels_of(points, source)
    if not is_inside.all():
        problem = f"{(~is_inside).sum():,} of the {len(points):,} points of {points.name} lie outside {source.name}"
        if (~is_inside).mean() > _MOST_OUTSIDE:
            raise BigsegError(
                f"{problem}: they span the voxels {_box_around(voxels)}, and it has the shape {source.volume_shape}. "
                f"Check their axes, and {option('units')}."
            )
        log.warning(f"{problem}, and are left out. The first is on line {_lines_of(points)[is_inside.argmin()]}.")
    rows = np.searchsorted(lines, _lines_of(points))
    table = Table(voxel=voxels, id=ids[rows], line=lines[rows])
    frames = [table[is_inside & (points.times == time)] for time in source.time_points]
    for frame in frames:
        _require_apart(frame, points.name)
    return SeedPoints(source.volume_shape, frames)


def _is_made_from_region(image: Image) -> bool:
    """A region that was resampled has no corner in the whole image's voxels, but points may still lie outside it."""
    origin = image.source.origin
    return origin is not None and (origin.corner is not None or _is_made_from_region(origin))


def _lines_of(points: Points) -> np.ndarray:
    assert points.table
    return np.asarray(points.table.lines, np.int64)


def _ids_of(points: Points) -> np.ndarray:
    """The table's labels, or else its rows counted from 1."""
    labels = points.labels
    if labels is None:
        return np.arange(1, len(points) + 1, dtype=np.uint64)
    assert points.table
    cells = points.table.cells["label"]
    ids = [Decimal(str(cell)) if label >= _EXACT_FLOATS else label for label, cell in zip(labels, cells, strict=True)]
    for line, cell, label in zip(points.table.lines, cells, ids, strict=True):
        if not (1 <= label < 2**64 and label == int(label)):
            raise BigsegError(
                f"Line {line} of {points.name} has the label {cell}, but the id of a seed is a whole number from 1 "
                "to 2⁶⁴ − 1. Without the column, the rows are counted from 1."
            )
    return np.array(list(map(int, ids)), np.uint64)


def _in_micrometres(points: Points, unit: str | None, whole: Image, selection: Selection) -> Points:
    return in_common_units({points.name: points}, unit, whole, selection)[points.name]


def _only_fitting_unit(points: Points, whole: Image, selection: Selection) -> str | None:
    """The unit in which the points lie in the image, or None if that may be either."""
    placed = {unit: _voxels_of(_in_micrometres(points, unit, whole, selection), whole) for unit in ("voxel", "um")}
    fitting = [unit for unit, (_, is_inside) in placed.items() if (~is_inside).sum() <= _MOST_OUTSIDE * len(points)]
    if np.array_equal(placed["voxel"][0], placed["um"][0]):
        return "voxel"
    if whole.corner is not None or len(fitting) == 2:  # Points may well lie outside a part of an image.
        return None
    if not fitting:
        return "voxel"  # They are refused in either unit.
    log.info(f"The points of {points.name} lie in the image only with {option('units', fitting[0])}.")
    return fitting[0]


def _voxels_of(points: Points, image: Image) -> tuple[np.ndarray, np.ndarray]:
    """Each point's voxel, and whether it is in the image. A point up to half a voxel beyond a face still is."""
    indices = (points.positions - image.origin) / image.steps
    if not points.has_depth:
        indices[:, 0] = 0
    is_inside = ((indices >= -1) & (indices <= image.volume_shape)).all(axis=1)
    voxels = np.floor(np.clip(indices, -(2**62), 2**62) + 0.5).astype(np.int64)
    voxels[is_inside] = np.clip(voxels[is_inside], 0, np.subtract(image.volume_shape, 1))
    return voxels, is_inside


def _box_around(voxels: np.ndarray) -> Box:
    return Box(three(voxels.min(axis=0).tolist()), three((voxels.max(axis=0) + 1).tolist()))


def _require_apart(points: Table, name: str) -> None:
    points = points[np.lexsort(points.voxel.T)]
    clashes = (points.voxel[1:] == points.voxel[:-1]).all(axis=1) & (points.id[1:] != points.id[:-1])
    if clashes.any():
        first, second = points.line[clashes.argmax() :][:2]
        raise BigsegError(
            f"The points on lines {first} and {second} of {name} lie in the same voxel, so they cannot seed two "
            "objects. Remove one, or give both the same label."
        )
