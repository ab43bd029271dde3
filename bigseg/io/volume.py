"""What every operation reads: a three-dimensional array that is fetched box by box."""

from abc import ABC, abstractmethod

import numpy as np

from bigseg.geometry import Box, Triple, minus


class Volume(ABC):
    """It must be cheap to pickle, since it travels with each task."""

    shape: Triple
    dtype: np.dtype

    @abstractmethod
    def read(self, box: Box) -> np.ndarray:
        """The voxels of a box inside the volume: contiguous, in native byte order, and not to be changed."""

    def is_zero(self, box: Box) -> bool:
        """True if the box is known, at little cost, to hold only zeros."""
        return False

    def clip(self, box: Box) -> Box:
        return box & Box.whole(self.shape)

    def read_padded(self, box: Box, fill: int | None = None) -> np.ndarray:
        """Reads any box. Beyond the volume lies `fill`, or else the volume's mirror image."""
        inside = self.clip(box)
        voxels = self.read(inside)
        if inside == box:
            return voxels
        widths = list(zip(minus(inside.start, box.start), minus(box.stop, inside.stop), strict=True))
        return np.pad(voxels, widths, "symmetric") if fill is None else np.pad(voxels, widths, constant_values=fill)


class Excerpt(Volume):
    """One box of a volume held in memory, so that many small reads decode its chunks only once."""

    def __init__(self, volume: Volume, box: Box) -> None:
        self.shape, self.dtype, self.box = volume.shape, volume.dtype, volume.clip(box)
        self.voxels = volume.read(self.box)

    def read(self, box: Box) -> np.ndarray:
        return np.ascontiguousarray(self.voxels[box.within(self.box)])

    def is_zero(self, box: Box) -> bool:
        part = self.voxels[box.within(self.box)]
        return not (part[0].any() or part.any())
