"""Cells that `edit` has removed are still there in the tissue: their neighbours do not come to lie at its surface."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from bigseg.cost import Cost
from bigseg.errors import BigsegError
from bigseg.geometry import Box, Grid, three
from bigseg.io import removed
from bigseg.io.folder import Folder
from bigseg.io.image import Image
from bigseg.io.layout import Level, shard_shape
from bigseg.io.views import Pose, Resampled
from bigseg.io.volume import Volume
from bigseg.kernels.labelling.runs import runs_of
from bigseg.log import log
from bigseg.ops.editing.choosing import LeftOut
from bigseg.ops.editing.inventory import boxes_of
from bigseg.ops.write import ShardWriter, created, write_shards
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Sections

REMOVED = 2**62  # the lowest id of a removed cell among the others
_GENERATION = 2**56  # is added to the ids for each earlier `edit` that removed cells, since it may have renumbered
_LONGEST_RECORD = 2**27  # characters


def with_removed(labels: Image, frame: tuple[int, ...], volume: Volume) -> Volume:
    """`volume` stands for a frame of the labels. In its background, the removed cells get ids from REMOVED on."""
    cells = removed_cells(labels, frame)
    return volume if cells is None else _Tissue(volume, cells)


def removed_cells(labels: Image, frame: tuple[int, ...]) -> Volume | None:
    """On the voxels of the labels, which may be a part or a level of those that `edit` wrote."""
    if not (entry := removed.entry_of(labels)):
        return None
    assert labels.provenance
    written, time = labels.provenance["placement"], labels.time_points[frame[0] if frame else 0]
    times = written["times"] or range(entry["times"])
    step = np.divide(written["binning"], labels.binning)
    first = np.multiply(written["corner"] or 0, step) - (labels.corner or 0)
    pose = Pose(three(entry["shape"]), three(first.tolist()), three(step.tolist()))
    is_in_place = time in times and list(labels.direction) == written["direction"]
    is_in_place &= pose.covers(Box.whole(labels.volume_shape))
    if not is_in_place or (cells := removed.open_removed(labels, entry, times.index(time))) is None:
        log.warning(
            f"Cells were removed from {labels.name}, but where they lay is no longer known. So their neighbours count "
            "as touching the background. Use the file that `edit` wrote."
        )
        return None
    return cells if pose == Pose(labels.volume_shape) else Resampled(cells, pose, labels.volume_shape)


def generations(labels: Image) -> int:
    """How many calls of `edit` have removed cells from these labels."""
    return (removed.entry_of(labels) or {}).get("generations", 0)


class Removed(Volume):
    """The cells that are `dropped` from `before` now, and in its background those that were removed `earlier`."""

    def __init__(self, before: Volume, dropped: Volume | None, earlier: Volume | None, generation: int) -> None:
        self.before, self.dropped, self.earlier, self.generation = before, dropped, earlier, generation
        self.shape, self.dtype = before.shape, np.dtype(np.uint64) if earlier else before.dtype

    def read(self, box: Box) -> np.ndarray:
        cells = self.dropped.read(box) if self.dropped else np.zeros(box.shape, self.dtype)
        if self.earlier is None:
            return cells
        ids = (cells.astype(np.uint64) + np.uint64(self.generation * _GENERATION % REMOVED)) * (cells != 0)
        return np.where(self.before.read(box) == 0, self.earlier.read(box).astype(np.uint64), ids)

    def is_zero(self, box: Box) -> bool:
        return all(cells.is_zero(box) for cells in (self.dropped, self.earlier) if cells)


def store_removed(
    run: Run, group: Folder | None, ngff: str, frames: Sequence[Volume], generations: int
) -> dict[str, Any]:
    """Stores the removed cells of each time point in the Zarr group, if there is one. Returns the record's entry."""
    shape, dtype = frames[0].shape, frames[0].dtype
    level = Level(shape, shard_shape(shape), is_sharded=ngff != "0.4")
    boxes = Grid(shape, level.pitch)
    if group is None:
        boxes = boxes_of(frames[0].before) if isinstance(frames[0], Removed) else boxes
        texts = run.each(partial(_as_texts, run, boxes), frames)
        if sum(len(text) for own in texts for text in own) > _LONGEST_RECORD:
            raise BigsegError("So many cells are removed that only NAME.zarr has room to note where they were.")
        entry = removed.runs_entry(boxes, dtype, texts)
    else:
        create = partial(removed.create_array, group, len(frames), level, dtype)
        array = created(run, create, (len(frames), *shape), dtype)
        writers = [ShardWriter(cells, boxes, (time,), [(array, level.step)]) for time, cells in enumerate(frames)]
        run.each(partial(write_shards, run, "note removed"), writers)
        entry = removed.array_entry(level)
    return {removed.NAME: entry | {"times": len(frames), "generations": generations}}


def carry_removed(labels: Image, run: Run, group: Folder | None, ngff: str) -> dict[str, Any]:
    """For a copy of the labels, as `Product.attach`."""
    frames = [cells for frame in labels.frames if (cells := removed_cells(labels, frame))]
    return store_removed(run, group, ngff, frames, generations(labels)) if len(frames) == len(labels.frames) else {}


def _as_texts(run: Run, boxes: Grid, cells: Volume) -> list[str]:
    cost = Cost(host_memory=(3 * cells.dtype.itemsize + 13) * boxes.largest.size)
    task = partial(_as_text, cells, boxes)
    records = run.map("note removed", task, boxes, cost=cost, reads=[cells], voxels=prod(boxes.shape))
    return run.decide(lambda: [records[index]["text"] for index in range(len(records))], assume=[])


def _as_text(cells: Volume, boxes: Grid, index: int) -> Sections:
    box = boxes[index]
    if cells.is_zero(box):
        return {"text": ""}
    if isinstance(cells, Removed) and isinstance(cells.dropped, LeftOut) and not cells.earlier:
        return {"text": removed.as_text(cells.dropped.runs_in(box))}
    return {"text": removed.as_text(runs_of(cells.read(box)))}


class _Tissue(Volume):
    dtype = np.dtype(np.uint64)

    def __init__(self, labels: Volume, cells: Volume) -> None:
        self.labels, self.cells, self.shape = labels, cells, labels.shape

    def read(self, box: Box) -> np.ndarray:
        tissue = self.labels.read(box).astype(self.dtype)
        if not self.cells.is_zero(box):
            cells = self.cells.read(box)
            is_removed = (cells != 0) & (tissue == 0)
            tissue[is_removed] = cells[is_removed].astype(self.dtype) | np.uint64(REMOVED)
        return tissue

    def is_zero(self, box: Box) -> bool:
        return self.labels.is_zero(box) and self.cells.is_zero(box)
