"""Volumes that change another voxel by voxel. In memory, they need no copy of what they read or of what they give."""

from abc import abstractmethod

import numpy as np

from bigseg.geometry import Box
from bigseg.io.volume import Volume


class Recoded(Volume):
    """Each voxel follows from the same voxel of `source`, so a box of any shape costs only its voxels."""

    source: Volume

    @abstractmethod
    def read(self, box: Box, out: np.ndarray | None = None) -> np.ndarray:
        """Given `out`, which is contiguous, of the box's shape and all zeros, it fills and returns that."""

    def is_zero(self, box: Box) -> bool:
        return self.source.is_zero(box)
