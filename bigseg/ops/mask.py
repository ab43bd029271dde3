import numpy as np

from bigseg.geometry import Box, Triple, triple
from bigseg.io.volume import Volume


class Mask(Volume):
    """True where `source` is not 0. The source spans `full_shape` at any resolution; `region` of that is used."""

    dtype = np.dtype(bool)

    def __init__(self, source: Volume, full_shape: Triple, region: Box) -> None:
        self.source, self.full_shape, self.region, self.shape = source, full_shape, region, region.shape

    def read(self, box: Box) -> np.ndarray:
        indices, coarse = self._sources(box)
        inside = self.source.read(coarse) != 0
        for axis in (2, 1, 0):
            if self.source.shape[axis] != self.full_shape[axis]:
                inside = inside.take(indices[axis] - coarse.start[axis], axis)
        return inside

    def is_zero(self, box: Box) -> bool:
        _, coarse = self._sources(box)
        return self.source.is_zero(coarse) or not self.source.read(coarse).any()

    def _sources(self, box: Box) -> tuple[list[np.ndarray], Box]:
        """Along each axis, the source's voxel that holds each voxel's centre."""
        box = box.shifted(self.region.start)
        sides = zip(box.start, box.stop, self.source.shape, self.full_shape, strict=True)
        indices = [(2 * np.arange(start, stop) + 1) * coarse // (2 * fine) for start, stop, coarse, fine in sides]
        return indices, Box(triple(each[0] for each in indices), triple(each[-1] + 1 for each in indices))
