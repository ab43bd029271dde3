import numpy as np

from bigseg.geometry import Box, Triple, triple
from bigseg.io.volume import Volume


class Mask(Volume):
    """True where `source` is not 0. The source spans `full_shape` at any resolution; `region` of that is used."""

    dtype = np.dtype(bool)

    def __init__(self, source: Volume, full_shape: Triple, region: Box) -> None:
        self.source, self.full_shape, self.region, self.shape = source, full_shape, region, region.shape

    def read(self, box: Box) -> np.ndarray:
        return nearest(self.source, self.full_shape, box.shifted(self.region.start)) != 0

    def is_zero(self, box: Box) -> bool:
        _, coarse = _sources(self.source.shape, self.full_shape, box.shifted(self.region.start))
        return self.source.is_zero(coarse) or not self.source.read(coarse).any()


def nearest(source: Volume, shape: Triple, box: Box) -> np.ndarray:
    """A box of the source as it would be at another shape."""
    indices, covering = _sources(source.shape, shape, box)
    voxels = source.read(covering)
    for axis in (axis for axis in (2, 1, 0) if source.shape[axis] != shape[axis]):
        voxels = voxels.take(indices[axis] - covering.start[axis], axis)
    return voxels


def _sources(source_shape: Triple, shape: Triple, box: Box) -> tuple[list[np.ndarray], Box]:
    """Along each axis, the source's voxel that holds each voxel's centre."""
    sides = zip(box.start, box.stop, source_shape, shape, strict=True)
    indices = [(2 * np.arange(start, stop) + 1) * old // (2 * new) for start, stop, old, new in sides]
    return indices, Box(triple(each[0] for each in indices), triple(each[-1] + 1 for each in indices))
