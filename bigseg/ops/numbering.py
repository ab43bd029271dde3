"""Turns objects into labels: with their own ids, or 1..N in the raster order of their anchors.

No task sees all the objects. A *band* is a row of tiles along X, and a *slab* a layer of bands. Each band sorts its own
objects and counts them per plane. The counts, added up per slab and then over slabs, say where its numbers start.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from bigseg.cost import Cost
from bigseg.errors import BigsegError
from bigseg.geometry import Box, Grid
from bigseg.io.volume import Volume
from bigseg.ops.schema import Choice, Measurements, Objects
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Records, Sections

_PAINTING_BYTES = 10  # per voxel of a tile, if every voxel is a run of its own


def at_least(voxels: float, objects: Measurements) -> np.ndarray:
    """Chooses the objects that have so many voxels or more."""
    # A size that is a whole number of voxels must not be lost to rounding.
    return objects.voxels >= voxels * (1 - 1e-12)


def every(objects: Measurements) -> np.ndarray:
    """Chooses all the objects."""
    return np.ones(len(objects), bool)


def has_label(objects: Measurements) -> np.ndarray:
    """Chooses the objects that grew from a seed."""
    return objects.label != 0


def number(run: Run, objects: Objects, keep: Choice = every) -> "Labels":
    """Labels the objects 1 to N, in the raster order of their anchors.

    Parameters
    ----------
    run
        The job that the stages belong to.
    objects
        The result of any operation.
    keep
        Says for each row of a `Measurements` table whether the object gets a label. The others become background.

    Returns
    -------
    Labels
        What a method's `segment` returns.

    Examples
    --------
    >>> def large(run, objects):
    ...     return bigseg.ops.number(run, objects, lambda table: table.voxels > 100)
    """
    bands, slabs = bands_and_slabs(objects.tiles)
    sorted_bands = run.map("sort", partial(_sort_band, objects, keep, bands), bands)
    counted = run.map("count", partial(_count_slab, bands, slabs, sorted_bands), slabs)
    totals = run.fold("count sum", counted, np.concatenate, "total", assume=np.zeros(1, int))
    numbers = _Numbers(bands, sorted_bands, counted, np.cumsum(totals) - totals, keep)
    count = int(totals.sum())
    return Labels(objects, numbers, count, highest=count)


def relabel(run: Run, objects: Objects, ids: Callable[[Measurements], np.ndarray] | None = None) -> "Labels":
    """Labels each object with the id that it has from its seed or its label volume, or with any other.

    Parameters
    ----------
    run
        The job that the stages belong to.
    objects
        The result of any operation.
    ids
        Gives each row of a `Measurements` table an integer id, from that row alone. An id of 0 is background.
        Default: the column `label`.

    Returns
    -------
    Labels
        Of uint32, or of uint64 if an id needs it.

    Examples
    --------
    >>> def only_large(run, labels):
    ...     objects = bigseg.ops.objects_of(run, labels)
    ...     return bigseg.ops.relabel(run, objects, lambda table: table.label * (table.voxels > 100))
    """
    if ids is None and "label" not in objects.columns:
        raise BigsegError("These objects have no labels of their own. Give them ids, or use `number`.")
    given = GivenIds(ids)
    counted = run.map("count", partial(_count_ids, objects, given), objects.tiles)
    count, highest = run.fold("count sum", counted, _added_counts, assume=(0, 0))
    return Labels(objects, given, count, highest)


@dataclass(frozen=True)
class Confidence:
    """A percentage for each label; see `ops/confidence.py`. Iterating gives them a slab at a time."""

    slabs: Records
    mean: float
    is_numbered: bool = True  # whether they are those of the labels 1, 2, 3… in this order

    def __iter__(self) -> Iterator[np.ndarray]:
        return self._section("percent")

    @property
    def labels(self) -> Iterator[np.ndarray] | None:
        """The label that each percentage belongs to, in the same parts. None if they are 1, 2, 3…"""
        return None if self.is_numbered else self._section("labels")

    def _section(self, name: str) -> Iterator[np.ndarray]:
        return (self.slabs[index][name] for index in range(len(self.slabs)))


class Labels(Volume):
    """Finished labels: a volume that is painted from the objects' runs as it is read.

    Attributes
    ----------
    count
        The number of objects that have a label.
    confidence
        The confidence of each, if the method gives one.

    Examples
    --------
    >>> def is_empty(run, objects):
    ...     return bigseg.ops.number(run, objects).count == 0
    """

    def __init__(
        self,
        objects: Objects,
        ids: "_Numbers | GivenIds",
        count: int,
        highest: int,
        confidence: Confidence | None = None,
    ) -> None:
        self.objects, self.ids, self.confidence = objects, ids, confidence
        self.count, self.highest = count, highest
        self.shape = objects.tiles.shape
        self.dtype = np.dtype(np.uint32 if highest < 2**32 else np.uint64)

    def read(self, box: Box) -> np.ndarray:
        labels = np.zeros(box.shape, self.dtype)
        self.paint(labels, box, box)
        return labels

    def paint(self, canvas: np.ndarray, box: Box, part: Box) -> None:
        """Paints a part of the labels on a contiguous array that stands for `box`, and is still zero in that part."""
        for tile in self.objects.tiles.overlapping(part):
            self.objects.paint(tile, self.ids.in_tile(self.objects, tile), canvas, box, part)

    def reading_cost(self, box: Box) -> Cost:
        return Cost(host_memory=_PAINTING_BYTES * self.objects.tiles.largest.size)

    def is_zero(self, box: Box) -> bool:
        """Only where at most one object, such as the background, lies: elsewhere looking costs as much as reading."""
        objects = self.objects
        return all(
            len(objects.resolved[tile]["anchors"]) < 2 and not self.ids.in_tile(objects, tile).any()
            for tile in objects.tiles.overlapping(box)
        )


@dataclass(frozen=True)
class GivenIds:
    """The ids of `relabel`."""

    function: Callable[[Measurements], np.ndarray] | None

    def of(self, objects: Measurements) -> np.ndarray:
        ids = np.asarray(self.function(objects)) if self.function else objects.label
        if ids.dtype.kind not in "iub" or ids.shape != (len(objects),) or (ids < 0).any():
            raise BigsegError("The ids must be one integer for each object, and none of them may be negative.")
        return ids.astype(np.uint64)

    def in_tile(self, objects: Objects, tile: int) -> np.ndarray:
        return self.of(objects.table_of(tile))

    def keep(self, objects: Measurements) -> np.ndarray:
        return self.of(objects) != 0


def _count_ids(objects: Objects, ids: GivenIds, index: int) -> Sections:
    own = ids.of(objects.owned_by(index))
    return {"value": (int(np.count_nonzero(own)), int(own.max(initial=0)))}


def _added_counts(parts: list[tuple[int, int]]) -> tuple[int, int]:
    counts, highest = zip(*parts, strict=True)
    return sum(counts), max(highest)


@dataclass(frozen=True)
class _Numbers:
    """The ids of `number`."""

    bands: Grid
    sorted_bands: Records
    slabs: Records
    before_slab: np.ndarray
    keep: Choice

    def in_tile(self, objects: Objects, tile: int) -> np.ndarray:
        """0 for objects that were not kept."""
        anchors = objects.resolved[tile]["anchors"]
        numbers, band_of = np.zeros(len(anchors), np.int64), self.bands.cell_of_voxel(anchors)
        for band in np.flatnonzero(np.bincount(band_of)).tolist():
            wanted = np.flatnonzero(band_of == band)
            numbers[wanted] = self._in_band(band, anchors[wanted])
        return numbers

    def _in_band(self, band: int, anchors: np.ndarray) -> np.ndarray:
        kept = self.sorted_bands[band]["anchors"]
        rank = np.searchsorted(kept, anchors)
        slab, column = divmod(band, self.bands.counts[1])
        plane = anchors // (self.bands.shape[1] * self.bands.shape[2]) - slab * self.bands.pitch[0]
        first_of_plane = 1 + self.before_slab[slab] + self.slabs[slab]["others_before"][:, column]
        return (first_of_plane.take(plane) + rank) * (np.append(kept, -1).take(rank) == anchors)


def bands_and_slabs(tiles: Grid) -> tuple[Grid, Grid]:
    shape, pitch = tiles.shape, tiles.pitch
    return Grid(shape, (pitch[0], pitch[1], shape[2])), Grid(shape, (pitch[0], shape[1], shape[2]))


def _sort_band(objects: Objects, keep: Choice, bands: Grid, index: int) -> Sections:
    band = bands[index]
    owned = map(objects.owned_by, objects.tiles.overlapping(band))
    # Each tile's anchors ascend already, of which a stable sort makes use.
    anchors = np.sort(np.concatenate([table.anchor[keep(table)] for table in owned]), kind="stable")
    planes = np.arange(band.start[0], band.stop[0] + 1) * (bands.shape[1] * bands.shape[2])
    return {"per_plane": np.diff(np.searchsorted(anchors, planes)), "anchors": anchors}


def _count_slab(bands: Grid, slabs: Grid, sorted_bands: Records, index: int) -> Sections:
    """Per plane and band: how many of the slab's objects come before, not counting the band's own."""
    counts = np.stack([sorted_bands[band]["per_plane"] for band in bands.overlapping(slabs[index])], axis=1)
    return {
        "others_before": counts.cumsum().reshape(counts.shape) - counts.cumsum(axis=0),
        "total": counts.sum().reshape(1),
    }
