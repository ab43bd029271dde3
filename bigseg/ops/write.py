"""Writes volumes as sharded arrays. A task writes whole shards, whatever the blocks were."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from uuid import uuid4

import numpy as np

from bigseg.cost import Cost
from bigseg.geometry import Box, Grid, Triple, ceil_div, times
from bigseg.io.folder import Folder
from bigseg.io.image import Image, Source
from bigseg.io.layout import Level
from bigseg.io.memory import HeldArray
from bigseg.io.volume import Volume
from bigseg.io.writers.ome_zarr import Description, create_level
from bigseg.io.zarr_arrays import ZarrArray
from bigseg.kernels.backend.arrays import Array
from bigseg.kernels.filters.downsample import first_of_each, mean_of_each
from bigseg.ops.blockwise import Computed
from bigseg.ops.slabs import slabs
from bigseg.ops.sparse import SparseGrid, occupied
from bigseg.ops.volumes.mask import nearest
from bigseg.ops.volumes.recoded import Recoded
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Sections

Shrink = Callable[[Array, Triple], Array]
_COPIES_OF_A_SHARD = 3  # the voxels, their chunks, and the encoded file
IsChanged = Callable[[Box], bool]


@dataclass(frozen=True)
class Original:
    """A pyramid that bigseg has written, and from which the new one differs only in places."""

    group: Folder
    changes: Sequence[IsChanged | None]  # for each frame that has any: whether a box of the finest level may differ

    def twins_of(self, arrays: list[ZarrArray]) -> list[ZarrArray]:
        """Its levels, or none unless all are laid out as these arrays are."""
        twins = [twin for number, array in enumerate(arrays) if (twin := array.twin_at(self.group / str(number)))]
        return twins if len(twins) == len(arrays) else []


def write_pyramid(
    run: Run,
    folder: Folder,
    description: Description,
    volumes: list[Volume],
    levels: list[Level],
    is_scratch: bool = False,
    original: Original | None = None,
) -> list[ZarrArray]:
    """Writes the description's frames, side by side, and returns the array of each level.

    Levels in scratch are only read back, and never published. Shards that are as in the `original` are copied.
    """
    dtype, shrink = np.result_type(*(volume.dtype for volume in volumes)), _shrink(description)
    create = _create_in_scratch if is_scratch else create_level
    arrays = []
    for number, level in enumerate(levels):
        creating = partial(create, folder / str(number), description, level, dtype)
        arrays.append(created(run, creating, description.shape[:-3] + level.shape, dtype))
    frames = list(np.ndindex(description.shape[:-3]))
    # The levels of a host image may have been shrunk in another way.
    twins = run.decide(partial(original.twins_of, arrays), assume=[]) if original and not description.host else []

    def write_frame(position: int) -> None:
        volume, frame = volumes[position], frames[position]
        for numbers in _stages(levels):
            first = numbers[0]
            if first:
                # The frames of an image leave out the axes of length 1, which the array may have.
                above = Image(arrays[first - 1], "the output", description.axes)
                own = tuple(index for index, size in zip(frame, description.shape, strict=False) if size > 1)
                volume = _Shrunk(above.volume(own), levels[first], levels[first - 1].pitch, shrink)
                grid = Grid(volume.shape, levels[first].pitch)
            else:
                grid = run.tiling(volume.shape).whole_shards(levels[0].pitch)
            targets = [(arrays[number], levels[number].step) for number in numbers]
            files = sum(len(Grid(levels[number].shape, levels[number].shard)) + 1 for number in numbers)
            writer = ShardWriter(volume, grid, frame, targets, shrink)
            if original and twins:
                reuse = _Reuse([twins[number] for number in numbers], levels[first].scale, original.changes[position])
                writer = replace(writer, reuse=reuse)
            write_shards(run, "pyramid" if first else "write", writer, files, is_scratch)

    run.each(write_frame, range(len(volumes)))
    return arrays


def created(run: Run, create: Callable[[], ZarrArray], shape: tuple[int, ...], dtype: np.dtype) -> ZarrArray:
    """Creates an array in storage. While planning, one of the same shape and type stands in for it."""
    return run.decide(create, assume=_Planned(shape, dtype, create))


class _Planned(Source):
    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, made_by: object = None) -> None:
        self.shape, self.dtype, self._name = shape, np.dtype(dtype), uuid4().hex
        self._made_by = made_by

    @property
    def key_parts(self) -> object:
        """An array that is asked for twice is one array, so its stages are planned once."""
        return self._made_by or self._name

    def read(self, region: tuple[slice, ...]) -> np.ndarray:
        raise RuntimeError("Voxels were read while planning. Read them in a task, or within `run.decide`.")

    def fingerprint(self) -> str:
        return self._name


def _create_in_scratch(folder: Folder, description: Description, level: Level, dtype: np.dtype) -> ZarrArray:
    shape = description.shape[:-3] + level.shape
    return ZarrArray.create(folder, description.axes, shape, dtype, level.shard, level.chunk)


def _stages(levels: list[Level]) -> list[list[int]]:
    """The levels that each stage writes: two, where the second's shards cover the same space as the first's."""
    stages: list[list[int]] = []
    for number, level in enumerate(levels):
        above, halves = levels[number - 1], set(level.step) <= {1, 2}
        is_aligned = halves and (level.shape, level.pitch) == (
            ceil_div(above.shape, level.step),
            ceil_div(above.pitch, level.step),
        )
        if number and len(stages[-1]) == 1 and is_aligned:
            stages[-1].append(number)
        else:
            stages.append([number])
    return stages


def write_to_memory(run: Run, description: Description, volumes: list[Volume]) -> np.ndarray:
    level, dtype = description.levels[0], np.result_type(*(volume.dtype for volume in volumes))
    if not run.cluster.in_this_process:
        [array] = write_pyramid(run, run.new_folder("result", volumes), description, volumes, [level], is_scratch=True)
        return run.decide(partial(array.read, (slice(None),)))
    # The array is new, and so are the keys of its stages: no record of an earlier run stands for its voxels.
    held = run.decide(lambda: HeldArray(np.zeros(description.shape, dtype)), assume=_Planned(description.shape, dtype))
    frames, grid = list(np.ndindex(description.shape[:-3])), run.tiling(level.shape).tiles

    def write_frame(position: int) -> None:
        volume, frame = volumes[position], frames[position]
        if isinstance(volume, Recoded) and volume.source.is_in_memory and volume.dtype == dtype:
            parts = slabs(volume.shape)
            task = partial(_recode_in_place, volume, parts, held, frame)
            run.map("write", task, parts, reads=[volume], voxels=prod(volume.shape))
        else:
            task = partial(_paint_in_place, volume, grid, held, frame)
            cost = Cost(host_memory=dtype.itemsize * grid.largest.size)
            run.map("write", task, grid, cost=cost, reads=[volume], voxels=prod(volume.shape))

    run.each(write_frame, range(len(volumes)))
    return run.decide(lambda: held.array)


def _paint_in_place(volume: Volume, parts: Grid, held: HeldArray, frame: tuple[int, ...], index: int) -> Sections:
    if not volume.is_zero(parts[index]):
        volume.paint(held.array[frame], Box.whole(volume.shape), parts[index])
    return {}


def _recode_in_place(volume: Recoded, parts: Grid, held: HeldArray, frame: tuple[int, ...], index: int) -> Sections:
    if not volume.is_zero(parts[index]):
        volume.read(parts[index], out=held.array[frame][parts[index].slices])
    return {}


def write_shards(
    run: Run, name: str, writer: "ShardWriter", files: int | None = None, is_scratch: bool = False
) -> None:
    """Runs the writer as a stage. It makes `files` in all, or by default one for each task."""
    volume, grid = writer.volume, writer.grid
    assert isinstance(grid, Grid)
    size = volume.dtype.itemsize * grid.largest.size
    cost = Cost(
        host_memory=_COPIES_OF_A_SHARD * size + 2 * grid.largest.size,
        scratch=size if is_scratch else 0,
        files=(len(grid) + 1 if files is None else files) / len(grid),
    )
    writer = replace(writer, grid=occupied(run, volume, grid))
    voxels = prod(grid.shape) * len(writer.grid) // len(grid)
    run.map(name, writer, writer.grid, cost=cost, reads=[volume], seal=writer.seal, voxels=voxels)


@dataclass(frozen=True)
class _Reuse:
    """The original's levels for the targets of a writer, whose voxels each span `scale` of the finest."""

    twins: Sequence[ZarrArray]
    scale: Triple
    is_changed: IsChanged | None

    def covers(self, box: Box) -> bool:
        finest = Box(times(box.start, self.scale), times(box.stop, self.scale))
        return not (self.is_changed and self.is_changed(finest))


@dataclass(frozen=True)
class ShardWriter:
    """Writes each cell of `grid` to the first of `targets`, and shrunk by its step to each further one."""

    volume: Volume
    grid: Grid | SparseGrid
    frame: tuple[int, ...]
    targets: Sequence[tuple[ZarrArray, Triple]]
    shrink: Shrink = first_of_each
    reuse: _Reuse | None = None

    def __call__(self, index: int) -> Sections:
        if self.reuse and self.reuse.covers(self.grid[index]):
            for (array, _), twin, region in zip(self.targets, self.reuse.twins, self._regions(index), strict=True):
                array.copy_from(twin, region)
        elif not self.volume.is_zero(self.grid[index]):
            voxels = self.volume.read(self.grid[index])
            for number, ((array, step), region) in enumerate(zip(self.targets, self._regions(index), strict=True)):
                voxels = self.shrink(voxels, step) if number else voxels
                array.write(region, voxels)
        return {"seal": self.seal(index)}

    def seal(self, index: int) -> list[int]:
        """The size of each shard's file, which shows whether one was torn or lost since."""
        regions = zip(self.targets, self._regions(index), strict=True)
        return [size for (array, _), region in regions for size in array.shard_sizes(region)]

    def _regions(self, index: int) -> list[tuple[slice, ...]]:
        box, regions = self.grid[index], []
        for number, (_, step) in enumerate(self.targets):
            box = Box(ceil_div(box.start, step), ceil_div(box.stop, step)) if number else box
            regions.append((*(slice(at, at + 1) for at in self.frame), *box.slices))
        return regions


def _shrink(description: Description) -> Shrink:
    return first_of_each if description.is_labels else mean_of_each


class _Shrunk(Computed):
    """A level of the pyramid, made from one shard of the level above at a time."""

    def __init__(self, above: Volume, level: Level, shard_above: Triple, shrink: Shrink) -> None:
        super().__init__(level.shape, above.dtype, ceil_div(shard_above, np.maximum(level.step, 2)))
        self.above, self.step, self.shrink = above, level.step, shrink

    def block_maker(self, box: Box) -> Callable[[Box], Array]:
        return self._shrunk if all(self.step) else self._sampled

    def is_zero(self, box: Box) -> bool:
        return all(self.step) and self.above.is_zero(self._source(box))

    def _shrunk(self, box: Box) -> Array:
        if self.is_zero(box):
            return np.zeros(box.shape, self.dtype)
        return self.shrink(self.above.read(self._source(box)), self.step)

    def _sampled(self, box: Box) -> Array:
        """Another program's pyramid may shrink by any ratio."""
        return nearest(self.above, self.shape, box)

    def _source(self, box: Box) -> Box:
        return self.above.clip(Box(times(box.start, self.step), times(box.stop, self.step)))
