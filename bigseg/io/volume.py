"""What every operation reads: a three-dimensional array that is fetched box by box."""

from abc import ABC, abstractmethod

import numpy as np

from bigseg.cost import NO_COST, Cost
from bigseg.geometry import Box, Triple, minus
from bigseg.kernels.backend.arrays import has_only_zeros


class Volume(ABC):
    """It must be cheap to pickle, since it travels with each task."""

    shape: Triple
    dtype: np.dtype
    is_in_memory = False  # whether a read costs no more than a copy

    @abstractmethod
    def read(self, box: Box) -> np.ndarray:
        """The voxels of a box inside the volume: contiguous, in native byte order, and not to be changed."""

    def paint(self, canvas: np.ndarray, box: Box, part: Box) -> None:
        """Puts a part of the volume on a contiguous array that stands for `box`, and is still zero in that part."""
        canvas[part.within(box)] = self.read(part)

    def is_zero(self, box: Box) -> bool:
        """True if the box is known, at little cost, to hold only zeros."""
        return False

    def reading_cost(self, box: Box) -> Cost:
        """What computing a box takes, besides its own voxels. A view costs what the volumes that it reads do."""
        return sum((volume.reading_cost(box) for volume in self.volumes_read()), NO_COST)

    def volumes_read(self) -> list["Volume"]:
        """The volumes from which this one is made: by default those among its attributes, or in lists there."""
        groups = (value if isinstance(value, list | tuple) else [value] for value in vars(self).values())
        return [each for group in groups for each in group if isinstance(each, Volume)]

    def held(self, box: Box) -> "Volume":
        """The same volume, for many small reads within `box`."""
        return self if self.is_in_memory else Excerpt(self, box)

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


class Cropped(Volume):
    """A box of a volume, as a volume of its own."""

    def __init__(self, source: Volume, box: Box) -> None:
        self.source, self.start, self.shape, self.dtype = source, box.start, box.shape, source.dtype

    def read(self, box: Box) -> np.ndarray:
        return self.source.read(box.shifted(self.start))


class Excerpt(Volume):
    """One box of a volume, held in memory from its first read on, so that many small reads decode it only once."""

    def __init__(self, volume: Volume, box: Box) -> None:
        self.volume, self.shape, self.dtype, self.box = volume, volume.shape, volume.dtype, volume.clip(box)
        self._voxels: np.ndarray | None = None

    def _part(self, box: Box) -> np.ndarray:
        if self._voxels is None:
            self._is_all_zero = self.volume.is_zero(self.box)
            zeros = np.broadcast_to(self.dtype.type(0), self.box.shape)
            self._voxels = zeros if self._is_all_zero else self.volume.read(self.box)
        return self._voxels[box.within(self.box)]

    def read(self, box: Box) -> np.ndarray:
        return np.ascontiguousarray(self._part(box))

    def is_zero(self, box: Box) -> bool:
        part = self._part(box)
        return self._is_all_zero or has_only_zeros(part)
