"""Volumes that are computed from others as they are read, and so fuse into the stage that reads them."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from bigseg.cost import Cost
from bigseg.errors import BadVoxels
from bigseg.geometry import Box, Grid, Triple, ceil_div, plus
from bigseg.io.volume import Volume
from bigseg.kernels.backend.arrays import Array, to_host
from bigseg.runtime.gpu.devices import Device, is_out_of_memory, release_gpu_memory, upload
from bigseg.runtime.plan import Tiling
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Records, Sections

T = TypeVar("T")
_SMALLEST_RETRY = 2**12  # voxels of a block that is not halved any further
_TABLE_BYTES = 8  # per voxel of a tile, for the tables of objects of a hundred voxels or more


def halving_if_out_of_memory(compute: Callable[[Box], T], join: Callable[[list[T], Box], T], box: Box) -> T:
    """No result depends on the blocks, so one that does not fit can be done in parts."""
    try:
        return compute(box)
    except (MemoryError, RuntimeError) as error:
        if box.size <= _SMALLEST_RETRY or not is_out_of_memory(error):
            raise
    # Out here the traceback, and the arrays that it held, are gone.
    release_gpu_memory()
    return join([halving_if_out_of_memory(compute, join, part) for part in box.octants()], box)


def summarise_blocks(
    run: Run,
    name: str,
    volumes: Sequence[Volume],
    halo: Triple,
    of_block: Callable[..., T],
    combine: Callable[[list[T]], T],
    *,
    bytes_per_voxel: float,
    assume: Any,
) -> T:
    """Combines `of_block(box, *volumes)` over all blocks. While planning, the result is `assume`.

    `of_block` may read as far as `halo` beyond the box, and needs `bytes_per_voxel` for that.
    """
    records = map_blocks(run, name, volumes, halo, of_block, combine, bytes_per_voxel=bytes_per_voxel)
    return run.fold(f"{name} sum", records, combine, assume=assume)


def map_blocks(
    run: Run,
    name: str,
    volumes: Sequence[Volume],
    halo: Triple,
    of_block: Callable[..., T],
    combine: Callable[[list[T]], T],
    *,
    bytes_per_voxel: float,
    sections: Callable[[T], Sections] | None = None,
    tiling: Tiling | None = None,
) -> Records:
    """Like `summarise_blocks`, but the result of each tile stays in its record: as "value", or in `sections`."""
    tiling = tiling or run.tiling(volumes[0].shape)
    block, stored_bytes = tiling.padded_block(halo), sum(volume.dtype.itemsize for volume in volumes)
    cost = Cost(
        memory=bytes_per_voxel * block,
        host_memory=(2 * stored_bytes + _TABLE_BYTES) * tiling.padded_tile(halo),
        largest_array=block,
        scratch=2 * tiling.tiles.largest.size,
    )
    task = partial(_summarise_tile, volumes, halo, tiling, of_block, combine, sections)
    return run.map(name, task, tiling.tiles, cost=cost, reads=volumes, voxels=prod(tiling.shape))


def _summarise_tile(
    volumes: Sequence[Volume],
    halo: Triple,
    tiling: Tiling,
    of_block: Callable[..., T],
    combine: Callable[[list[T]], T],
    sections: Callable[[T], Sections] | None,
    index: int,
) -> Sections:
    tile = tiling.tiles[index]
    near = [volume.held(tile.grown(halo)) for volume in volumes]
    parts = (
        halving_if_out_of_memory(lambda box: of_block(box, *near), lambda parts, _: combine(parts), block)
        for block in tiling.blocks.parts(tile)
    )
    value = combine(list(parts))
    return sections(value) if sections else {"value": value}


class Computed(Volume):
    """A volume that is made one block at a time. Its attributes here say what that takes."""

    halo: Triple = (0, 0, 0)  # that a block needs of the volumes that it is made from
    bytes_per_voxel: float = 32  # of a block with its halo, while it is computed
    seconds_per_voxel: float = 0  # on one core, of the work that a GPU would take over
    thin_halo = 8  # voxels by which a part may exceed the block: slivers would each need a whole halo of their own

    def __init__(self, shape: Triple, dtype: np.dtype, block: Triple) -> None:
        self.shape, self.dtype, self.block = shape, np.dtype(dtype), block

    @abstractmethod
    def block_maker(self, box: Box) -> Callable[[Box], Array]:
        """A function that computes any block inside `box`."""

    def reading_cost(self, box: Box) -> Cost:
        halo = plus(self.halo, (self.thin_halo // 2,) * 3)
        block, around = (Box.whole(self.block) & Box.whole(box.shape)).grown(halo).size, box.grown(halo)
        own = Cost(
            memory=self.bytes_per_voxel * block,
            host_memory=2 * sum(volume.dtype.itemsize for volume in self.volumes_read()) * around.size,
            largest_array=block,
            kernel_seconds=self.seconds_per_voxel * box.size,
        )
        return own + super().reading_cost(self.clip(around))

    def read(self, box: Box) -> np.ndarray:
        if len(self._blocks_of(box)) == 1:
            return np.ascontiguousarray(self._on_host(self.block_maker(box), box))
        voxels = np.zeros(box.shape, self.dtype)
        self.paint(voxels, box, box)
        return voxels

    def paint(self, canvas: np.ndarray, box: Box, part: Box) -> None:
        make = self.block_maker(part)
        for block in self._blocks_of(part):
            if not self.is_zero(block):
                canvas[block.within(box)] = self._on_host(make, block)

    def _blocks_of(self, box: Box) -> list[Box]:
        counts = ceil_div(np.maximum(np.subtract(box.shape, self.thin_halo), 1), self.block)
        return [block.shifted(box.start) for block in Grid(box.shape, ceil_div(box.shape, counts))]

    def _on_host(self, make: Callable[[Box], Array], block: Box) -> np.ndarray:
        return halving_if_out_of_memory(lambda part: to_host(make(part)), self._join_octants, block)

    def _join_octants(self, pieces: list[np.ndarray], box: Box) -> np.ndarray:
        whole = np.empty(box.shape, self.dtype)
        for piece, octant in zip(pieces, box.octants(), strict=True):
            whole[octant.within(box)] = piece
        return whole


class Drawn(Computed):
    """A volume that needs no input."""

    def __init__(
        self, shape: Triple, dtype: np.dtype, block: Triple, draw: Callable[[Box], Array], halo: Triple = (0, 0, 0)
    ) -> None:
        """`halo` says how far beyond a block `draw` computes."""
        super().__init__(shape, dtype, block)
        self.draw, self.halo = draw, halo

    def block_maker(self, box: Box) -> Callable[[Box], Array]:
        return self.draw


class Filtered(Computed):
    """`kernel` takes a block of each source with its halo, mirrored at the volume's border, and returns the block."""

    def __init__(
        self,
        sources: Sequence[Volume],
        kernel: Callable[..., Array],
        halo: Triple,
        block: Triple,
        device: Device,
        dtype: DTypeLike | None = None,
        keeps_zeros: bool = True,
        bytes_per_voxel: float = 32,
        seconds_per_voxel: float = 0,
    ) -> None:
        super().__init__(sources[0].shape, np.dtype(dtype or sources[0].dtype), block)
        self.sources, self.kernel, self.halo, self.device = sources, kernel, halo, device
        self.keeps_zeros, self.bytes_per_voxel, self.seconds_per_voxel = keeps_zeros, bytes_per_voxel, seconds_per_voxel

    def block_maker(self, box: Box) -> Callable[[Box], Array]:
        near = [source.held(box.grown(self.halo)) for source in self.sources]

        def make(part: Box) -> Array:
            blocks = [upload(each.read_padded(part.grown(self.halo)), self.device) for each in near]
            return self.kernel(*blocks)

        return make

    def is_zero(self, box: Box) -> bool:
        return self.keeps_zeros and all(each.is_zero(self.clip(box.grown(self.halo))) for each in self.sources)


class Finite(Volume):
    """Refuses NaN and infinity, which would spread through a filter and have no place in a flood."""

    def __init__(self, source: Volume, name: str) -> None:
        self.source, self.name, self.shape, self.dtype = source, name, source.shape, source.dtype
        self.is_in_memory = source.is_in_memory

    def read(self, box: Box) -> np.ndarray:
        voxels = self.source.read(box)
        if self.dtype.kind == "f" and not (finite := np.isfinite(voxels)).all():
            first = np.unravel_index(finite.argmin(), box.shape)
            kind = "NaN" if np.isnan(voxels[first]) else "infinity"
            where = plus(first, box.start)
            raise BadVoxels(f"{self.name} holds {kind} at Z,Y,X = {where}. Replace such values, for instance with 0.")
        return voxels

    def is_zero(self, box: Box) -> bool:
        return self.source.is_zero(box)
