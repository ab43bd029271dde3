"""The shards, chunks and pyramid of an output. They depend on the image alone, never on blocks or workers."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod

from bigseg.geometry import Triple, ceil_div, times, triple
from bigseg.io.image import KnownSizes

_CHUNK_VOXELS = 2**18
_UNSHARDED_CHUNK_VOXELS = 2**21
_SMALLEST_LEVEL = 128


@lru_cache
def compact_box(shape: Triple, voxels: int) -> Triple:
    """Sides that are powers of two, as even as `shape` allows, around at most `voxels` of its voxels."""
    sides = [1, 1, 1]
    while short := [axis for axis in (2, 1, 0) if sides[axis] < shape[axis]]:
        longer = sides.copy()
        longer[min(short, key=sides.__getitem__)] *= 2
        if prod(map(min, longer, shape)) > voxels:
            break
        sides = longer
    return triple(sides)


def shard_voxels(shape: Triple) -> int:
    """Small volumes get small shards, to keep every core busy; huge ones get large shards, to keep files few."""
    size = prod(shape)
    return 2**21 if size < 2**27 else 2**24 if size < 2**38 else 2**26


def shard_shape(shape: Triple) -> Triple:
    return compact_box(shape, shard_voxels(shape))


@dataclass(frozen=True)
class Level:
    shape: Triple
    pitch: Triple  # from one shard to the next; powers of two
    step: Triple = (1, 1, 1)  # voxels of the level above per voxel; 0 where that is no whole number
    scale: Triple = (1, 1, 1)  # voxels of the full resolution per voxel
    is_sharded: bool = True

    @property
    def chunk(self) -> Triple:
        """Along an axis that one shard spans, the chunks share the axis out evenly: padding costs time to encode."""
        cube = compact_box(self.pitch, _CHUNK_VOXELS if self.is_sharded else _UNSHARDED_CHUNK_VOXELS)
        even = ceil_div(self.shape, ceil_div(self.shape, cube))
        return triple(e if n <= p else c for e, c, n, p in zip(even, cube, self.shape, self.pitch, strict=True))

    @property
    def shard(self) -> Triple:
        """What one file holds."""
        return (
            times(self.chunk, ceil_div(map(min, self.pitch, self.shape), self.chunk)) if self.is_sharded else self.chunk
        )


def pyramid(shape: Triple, voxel_size: KnownSizes) -> list[Level]:
    """Each level halves the axes whose voxels are not already much longer than the others'.

    An odd level's shards cover the same space as those above, so that one task writes both without reading back.
    """
    levels, budget = [Level(shape, shard_shape(shape))], shard_voxels(shape)
    spacing = [size or min(filter(None, voxel_size), default=1) for size in voxel_size]
    while max(levels[-1].shape) > _SMALLEST_LEVEL:
        above = levels[-1]
        lengths = {axis: spacing[axis] * above.scale[axis] for axis in range(3) if above.shape[axis] > 1}
        step = triple(2 if axis in lengths and lengths[axis] < 1.99 * min(lengths.values()) else 1 for axis in range(3))
        smaller = ceil_div(above.shape, step)
        pitch = ceil_div(above.pitch, step) if len(levels) % 2 else compact_box(smaller, budget)
        levels.append(Level(smaller, pitch, step, times(above.scale, step)))
    return levels
