"""Volumes that change another voxel by voxel. In memory, they need no copy of what they read or of what they give."""

from abc import abstractmethod

import numpy as np

from bigseg.geometry import Box, Grid, Triple
from bigseg.io.layout import shard_shape
from bigseg.io.volume import Volume

_SHARDS_PER_SLAB = 4  # A slab takes no memory of its own, so its task may be longer than a shard's.


class Recoded(Volume):
    """Each voxel follows from the same voxel of `source`, so a box of any shape costs only its voxels."""

    source: Volume

    @abstractmethod
    def read(self, box: Box, out: np.ndarray | None = None) -> np.ndarray:
        """Given `out`, which is contiguous, of the box's shape and all zeros, it fills and returns that."""

    def is_zero(self, box: Box) -> bool:
        return self.source.is_zero(box)


def slabs(shape: Triple) -> Grid:
    """Boxes that are contiguous in an array of this shape: whole slices or, if those are vast, whole rows."""
    _, height, width = shape
    rows = max(1, _SHARDS_PER_SLAB * Grid(shape, shard_shape(shape)).largest.size // width)
    return Grid(shape, (max(1, rows // height), min(rows, height), width))
