"""Volumes that are computed from others as they are read, and so fuse into the stage that reads them."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from bigseg.errors import BadVoxels
from bigseg.geometry import Box, Grid, Triple, plus
from bigseg.io.volume import Excerpt, Volume
from bigseg.kernels.arrays import Array, to_host
from bigseg.runtime.devices import Device, upload
from bigseg.runtime.plan import Step, Tiling
from bigseg.runtime.run import Run, fold_step

T = TypeVar("T")
_SMALLEST_RETRY = 2**12


def halving_if_out_of_memory(compute: Callable[[Box], T], join: Callable[[list[T], Box], T], box: Box) -> T:
    """No result depends on the blocks, so one that does not fit can be done in parts. CuPy's error is a MemoryError."""
    try:
        return compute(box)
    except MemoryError:
        if box.size <= _SMALLEST_RETRY:
            raise
    # Out here the traceback, and the arrays that it held, are gone.
    return join([halving_if_out_of_memory(compute, join, part) for part in box.octants()], box)


def summarise_blocks(
    run: Run,
    name: str,
    volumes: Sequence[Volume],
    halo: Triple,
    of_block: Callable[..., T],
    combine: Callable[[list[T]], T],
) -> T:
    """Combines `of_block(box, *volumes)` over all blocks. It may read as far as `halo` beyond the box."""
    tiling = run.tiling(volumes[0].shape)
    return run.reduce(
        name, partial(_summarise_tile, volumes, halo, tiling.blocks, of_block, combine), tiling.tiles, combine
    )


def summary_cost(name: str, tiling: Tiling, halo: Triple, stored_bytes: float, block_bytes: float) -> list[Step]:
    """Bytes are per voxel. The tables are reckoned for objects of a hundred voxels or more."""
    tiles, block = tiling.tiles, tiling.padded_block(halo)
    tile_memory, scratch = (2 * stored_bytes + 8) * tiling.padded_tile(halo), 2 * len(tiles) * tiles[0].size
    step = Step((name,), len(tiles), block_bytes * block, tile_memory, scratch, largest_array=block)
    return [step, fold_step(f"{name} sum", len(tiles))]


def _summarise_tile(
    volumes: Sequence[Volume],
    halo: Triple,
    blocks: Grid,
    of_block: Callable[..., T],
    combine: Callable[[list[T]], T],
    tile: Box,
) -> T:
    near = [Excerpt(volume, tile.grown(halo)) for volume in volumes]
    parts = (
        halving_if_out_of_memory(lambda box: of_block(box, *near), lambda parts, _: combine(parts), block)
        for block in blocks.parts(tile)
    )
    return combine(list(parts))


class Computed(Volume):
    """A volume that is made one block at a time."""

    def __init__(self, shape: Triple, dtype: np.dtype, block: Triple) -> None:
        self.shape, self.dtype, self.block = shape, np.dtype(dtype), block

    @abstractmethod
    def block_maker(self, box: Box) -> Callable[[Box], Array]:
        """A function that computes any block inside `box`."""

    def read(self, box: Box) -> np.ndarray:
        make = self.block_maker(box)

        def fetch(part: Box) -> np.ndarray:
            return to_host(make(part))

        parts = [part.shifted(box.start) for part in Grid(box.shape, self.block)]
        pieces = (halving_if_out_of_memory(fetch, self._join_octants, part) for part in parts)
        return np.ascontiguousarray(next(pieces)) if len(parts) == 1 else self._assemble(pieces, parts, box)

    def _join_octants(self, pieces: list[np.ndarray], box: Box) -> np.ndarray:
        return self._assemble(pieces, box.octants(), box)

    def _assemble(self, pieces: Iterable[np.ndarray], parts: list[Box], box: Box) -> np.ndarray:
        whole = np.empty(box.shape, self.dtype)
        for piece, part in zip(pieces, parts, strict=True):
            whole[part.within(box)] = piece
        return whole


class Drawn(Computed):
    """A volume that needs no input."""

    def __init__(self, shape: Triple, dtype: np.dtype, block: Triple, draw: Callable[[Box], Array]) -> None:
        super().__init__(shape, dtype, block)
        self.draw = draw

    def block_maker(self, box: Box) -> Callable[[Box], Array]:
        return self.draw


class Filtered(Computed):
    """`kernel` takes a block with its halo, mirrored at the volume's border, and returns the block."""

    def __init__(
        self, source: Volume, kernel: Callable[[Array], Array], halo: Triple, block: Triple, device: Device
    ) -> None:
        super().__init__(source.shape, source.dtype, block)
        self.source, self.kernel, self.halo, self.device = source, kernel, halo, device

    def block_maker(self, box: Box) -> Callable[[Box], Array]:
        near = Excerpt(self.source, box.grown(self.halo))
        return lambda part: self.kernel(upload(near.read_padded(part.grown(self.halo)), self.device))

    def is_zero(self, box: Box) -> bool:
        return self.source.is_zero(self.clip(box.grown(self.halo)))


class Finite(Volume):
    """Refuses NaN and infinity, which would spread through a filter and have no place in a flood."""

    def __init__(self, source: Volume, name: str) -> None:
        self.source, self.name, self.shape, self.dtype = source, name, source.shape, source.dtype

    def read(self, box: Box) -> np.ndarray:
        voxels = self.source.read(box)
        if self.dtype.kind == "f" and not (finite := np.isfinite(voxels)).all():
            first = np.unravel_index(finite.argmin(), box.shape)
            kind, where = "NaN" if np.isnan(voxels[first]) else "infinity", plus(first, box.start)
            raise BadVoxels(f"{self.name} holds {kind} at Z,Y,X = {where}. Replace such values, for instance with 0.")
        return voxels

    def is_zero(self, box: Box) -> bool:
        return self.source.is_zero(box)
