"""Cuts out what a page can hold of a volume: an overview, and a crop around each listed cell."""

import base64
import gzip
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from bigseg.geometry import Box, Grid, Spacing, Triple, ceil_div, minus, plus, triple
from bigseg.io.layout import compact_box
from bigseg.io.volume import Cropped, Volume
from bigseg.kernels.editing.relabelling import relabel
from bigseg.kernels.labelling.runs import runs_of
from bigseg.ops.volumes.labels import Sampled

MOST_READ_VOXELS = 2**23  # for a crop, or for a region of a large volume
_OVERVIEW_VOXELS = 9_000_000
_MOST_SAMPLED = 2**26  # From a larger volume, a sample would show no cell's shape.
_CROP_VOXELS_PER_BYTE = 6  # at most; an image takes about a byte a voxel, and labels far less
_LONGEST_SIDE = 2048  # of a texture that any WebGL 2 takes
_MOST_CELLS = 15_000
_BYTES_PER_CELL = 220  # of its row in the page
_LEAST_MARGIN = 4  # voxels
_STORED_PERCENTILES = (0.02, 99.98)
_SHOWN_PERCENTILES = (0.5, 99.7)
_EVERY_VOXEL = (1, 1, 1)

# What the page's script reads. `start` is the first voxel, and a sample is taken every `step` voxels from there. Each
# side has the `labels` that occur, and `voxels` that count into them from 1. Volumes are gzipped, and in Base64.
Excerpt = dict[str, Any]


class Scored(Volume):
    """True where the truth is not the ignored id, and the mask is true if there is one."""

    dtype = np.dtype(bool)

    def __init__(self, truth: Volume, ignored: int, mask: Volume | None) -> None:
        self.truth, self.ignored, self.mask, self.shape = truth, ignored, mask, truth.shape

    def read(self, box: Box) -> np.ndarray:
        is_kept = self.truth.read(box) != self.ignored
        return is_kept if self.mask is None else is_kept & self.mask.read(box)


@dataclass(frozen=True)
class TimePoint:
    """The volumes of one time point, on one grid."""

    labels: list[Volume]  # the truth and the prediction, or one segmentation
    image: Volume | None
    scored: Volume | None  # true where voxels count, unless all do
    spacing: Spacing

    @property
    def whole(self) -> Box:
        return Box.whole(self.labels[0].shape)

    def read(self, box: Box, step: Triple = _EVERY_VOXEL) -> "Voxels":
        def sample(volume: Volume) -> np.ndarray:
            if step == _EVERY_VOXEL:
                return volume.read(box)
            return Sampled(Cropped(volume, box), step).read(Box.whole(ceil_div(box.shape, step)))

        scored = None if self.scored is None else sample(self.scored)
        labels = [sample(side) if scored is None else sample(side) * scored for side in self.labels]
        return Voxels(box, step, labels, None if self.image is None else sample(self.image), scored)


@dataclass(frozen=True)
class Voxels:
    """Every `step`-th voxel of a box, in memory."""

    box: Box
    step: Triple
    labels: list[np.ndarray]
    image: np.ndarray | None
    scored: np.ndarray | None

    def sampled(self, box: Box, step: Triple) -> "Voxels":
        """A part of voxels that were read whole."""
        part = tuple(slice(each.start, each.stop, by) for each, by in zip(box.within(self.box), step, strict=True))
        image, scored = (None if each is None else each[part] for each in (self.image, self.scored))
        return Voxels(box, step, [np.ascontiguousarray(side[part]) for side in self.labels], image, scored)

    def packed(self) -> Excerpt:
        """Its `size` is the number of bytes that it adds to the page, or infinite if it has too many cells."""
        present = [np.setdiff1d(runs_of(side).value, side.dtype.type(0)) for side in self.labels]
        if max(map(len, present)) > _MOST_CELLS:
            return {"size": np.inf}
        numbered = [
            _encoded(relabel(side, ids, np.arange(1, len(ids) + 1, dtype="<u2"), keep_others=False))
            for side, ids in zip(self.labels, present, strict=True)
        ]
        image, image_range = (None, None) if self.image is None else _in_eight_bits(self.image)
        scored = None if self.scored is None else _encoded(self.scored)
        size = _BYTES_PER_CELL * sum(map(len, present)) + sum(len(text or "") for text in (*numbered, image, scored))
        return {
            "size": size,
            "start": self.box.start,
            "stop": self.box.stop,
            "step": self.step,
            "shape": self.labels[0].shape,
            "labels": present,
            "voxels": numbered,
            "image": image,
            "range": image_range,
            "scored": scored,
        }


@dataclass(frozen=True)
class Target:
    """A listed cell."""

    time: int  # as an index
    side: int
    label: int
    box: Box
    partner: Box | None  # of its best match


def overview(time_point: TimePoint, centre: Triple, most_bytes: int) -> Excerpt:
    """All of a volume, or else a regular sample of it, or else a region around `centre`."""
    whole, voxels = time_point.whole, MOST_READ_VOXELS
    if whole.size <= _MOST_SAMPLED:
        step = _step_for(whole, time_point.spacing, _OVERVIEW_VOXELS)
        excerpt = time_point.read(whole, step).packed()
        if excerpt["size"] <= most_bytes:
            return excerpt
        voxels = _fewer_voxels(prod(ceil_div(whole.shape, step)), excerpt, most_bytes)
    held = time_point.read(_around(whole, centre, voxels))
    while True:
        box = _around(held.box, centre, voxels)
        excerpt = held.sampled(box, _EVERY_VOXEL).packed()
        if excerpt["size"] <= most_bytes:
            return excerpt
        voxels = _fewer_voxels(box.size, excerpt, most_bytes)


def crop(time_point: TimePoint, target: Target, typical_width: float, most_bytes: int) -> Excerpt:
    """A cell with its surroundings. To fit, it first loses some of those, and then resolution, but never the cell."""
    wide, narrow = (_surroundings(time_point, target, typical_width, share) for share in (0.6, 0.2))
    if wide.size > MOST_READ_VOXELS:
        wide = narrow
    if wide.size > MOST_READ_VOXELS:
        wide = narrow = _around(narrow, _a_voxel_of(time_point, target), MOST_READ_VOXELS)
    held = time_point.read(wide)
    voxels = _CROP_VOXELS_PER_BYTE * most_bytes
    if _step_for(wide, time_point.spacing, voxels) == _EVERY_VOXEL and (excerpt := held.packed())["size"] <= most_bytes:
        return excerpt
    anchor = plus(wide.start, _first_voxel(held, target) or (0, 0, 0))
    while True:
        step = _step_for(narrow, time_point.spacing, voxels)
        # The sample passes through a voxel of the cell, however thin that is.
        start = plus(narrow.start, np.mod(minus(anchor, narrow.start), step))
        excerpt = held.sampled(Box(start, narrow.stop), step).packed()
        if excerpt["size"] <= most_bytes:
            return excerpt
        voxels = _fewer_voxels(prod(ceil_div(narrow.shape, step)), excerpt, most_bytes)


def display_range(voxels: np.ndarray, percentiles: tuple[float, float] = _SHOWN_PERCENTILES) -> tuple[float, float]:
    """The values to show as black and as white."""
    sample = voxels.reshape(-1)[:: 1 + voxels.size // 10**6 * 2].astype(float)
    sample = sample[np.isfinite(sample)]
    black, white = np.percentile(sample, percentiles) if sample.size else (0, 0)
    return float(black), float(white if white > black else black + 1)


def _fewer_voxels(voxels: int, too_large: Excerpt, most_bytes: int) -> int:
    """How many to try next."""
    share = most_bytes / too_large["size"] if np.isfinite(too_large["size"]) else 0.5
    return int(share * voxels)


def _step_for(box: Box, spacing: Spacing, most_voxels: int) -> Triple:
    """The finest sampling within the limit. It thins out first the axes whose samples lie closest."""
    step = np.array(ceil_div(box.shape, [_LONGEST_SIDE] * 3))
    while prod(sides := ceil_div(box.shape, step)) > most_voxels:
        distances = np.where(np.greater(sides, 1), step * spacing, np.inf)
        step += np.isclose(distances, distances.min())
    return triple(step)


def _around(limits: Box, centre: Triple, voxels: int) -> Box:
    return limits.part_around(centre, compact_box(triple(np.minimum(limits.shape, _LONGEST_SIDE)), voxels))


def _surroundings(time_point: TimePoint, target: Target, typical_width: float, share: float) -> Box:
    """The box of a cell and of the near part of its best match, with a margin of a `share` of the cell's width."""
    width = max(typical_width, *np.multiply(target.box.shape, time_point.spacing))
    in_voxels = np.divide(width, time_point.spacing)
    box = target.box.grown(triple(np.maximum(np.ceil(share * in_voxels), _LEAST_MARGIN)))
    if target.partner:
        near = target.partner.grown(_EVERY_VOXEL) & target.box.grown(triple(np.ceil(2.5 * share * in_voxels)))
        box = Box(triple(np.minimum(box.start, near.start)), triple(np.maximum(box.stop, near.stop)))
    return box & time_point.whole


def _first_voxel(voxels: Voxels, target: Target) -> Triple | None:
    is_cell = voxels.labels[target.side] == target.label
    return triple(np.unravel_index(is_cell.argmax(), is_cell.shape)) if is_cell.any() else None


def _a_voxel_of(time_point: TimePoint, target: Target) -> Triple:
    """Searches the box of a cell that is too large to read. Each face of it has a voxel, unless a mask hides that."""
    box, labels = target.box, time_point.labels[target.side]
    without_image = TimePoint(time_point.labels, None, time_point.scored, time_point.spacing)
    for cell in Grid(box.shape, compact_box(box.shape, MOST_READ_VOXELS)):
        part = cell.shifted(box.start)
        if not labels.is_zero(part) and (found := _first_voxel(without_image.read(part), target)):
            return plus(part.start, found)
    return box.start


def _in_eight_bits(voxels: np.ndarray) -> tuple[str, tuple[float, float]]:
    """Returns also the values that 0 and 255 stand for."""
    if voxels.dtype == np.uint8:
        return _encoded(voxels), (0, 255)
    black, white = display_range(voxels, _STORED_PERCENTILES)
    levels = np.nan_to_num((voxels.astype(np.float32) - black) * np.float32(255 / (white - black)))
    return _encoded(np.rint(levels.clip(0, 255)).astype(np.uint8)), (black, white)


def _encoded(voxels: np.ndarray) -> str:
    return base64.b64encode(gzip.compress(voxels.tobytes(), 4, mtime=0)).decode()
