"""Cuts volumes that lie in memory into boxes that are contiguous there, so that reading them copies nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, prod

from bigseg.geometry import Grid, Triple, times
from bigseg.io.layout import shard_shape
from bigseg.io.volume import Volume
from bigseg.runtime.plan import Tiling
from bigseg.runtime.run import Run

# A task's fixed costs are as high as those of reading a million voxels, so it takes several small shards' worth.
_MOST_SHARDS, _MOST_VOXELS = 8, 2**24
_SHARDS_PER_SLAB = 4  # A slab takes no memory of its own, so its task may be longer than a shard's.
_SLICES_PER_HALO = 4  # Thinner slabs would be mostly halo.


@dataclass(frozen=True)
class Slabs(Tiling):
    """Its blocks are whole slices or, if those are vast, whole rows. Each of the `threads` gets a tile, if it can."""

    threads: int

    @property
    def tiles(self) -> Grid:
        most_voxels = min(_MOST_VOXELS, _MOST_SHARDS * prod(shard_shape(self.shape)))
        blocks = max(1, min(most_voxels // prod(self.block), ceil(len(self.blocks) / self.threads)))
        in_a_slice = self.blocks.counts[1]
        return Grid(self.shape, times(self.block, (max(1, blocks // in_a_slice), min(blocks, in_a_slice), 1)))


def tiling_for(run: Run, volumes: Sequence[Volume], halo: Triple = (0, 0, 0)) -> Tiling:
    """The tiling in which the volumes are read fastest. Its blocks hold no more voxels than those of the run."""
    shape = depth, height, width = volumes[0].shape
    rows = prod(run.block) // width
    slices = min(rows // height, depth)
    if rows and slices >= min(_SLICES_PER_HALO * max(halo), depth) and all(each.is_in_memory for each in volumes):
        return Slabs(shape, (max(1, slices), min(rows, height), width), run.cluster.resources.threads)
    return run.tiling(shape)


def slabs(shape: Triple) -> Grid:
    """Slabs that follow from the shape alone, for work that needs no memory besides its input and its output."""
    _, height, width = shape
    rows = max(1, _SHARDS_PER_SLAB * Grid(shape, shard_shape(shape)).largest.size // width)
    return Grid(shape, (max(1, rows // height), min(rows, height), width))
