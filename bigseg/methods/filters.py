"""Filters. Each equals its namesake in `scipy.ndimage` on the whole volume, with the border mirrored."""

import numpy as np
from pydantic import field_validator

from bigseg.geometry import Triple, triple
from bigseg.kernels.arrays import Array
from bigseg.kernels.median import median
from bigseg.kernels.smooth import gaussian_weights, rounded_to, smooth_floats
from bigseg.methods.base import Filter, Stack
from bigseg.options import NonNegative, Window

_LARGEST_WINDOW = 31


class Gaussian(Filter):
    """Gaussian smoothing. Integer images are rounded."""

    name = "gaussian"

    sigma: NonNegative = 1.0
    """The standard deviation, in µm."""

    def halo(self, stack: Stack) -> Triple:
        return triple(len(side) - 1 for side in self._weights(stack))

    def apply(self, block: Array, stack: Stack) -> Array:
        return rounded_to(block.dtype, smooth_floats(block, self._weights(stack))) if any(self.halo(stack)) else block

    def _weights(self, stack: Stack) -> list[np.ndarray]:
        return [gaussian_weights(sigma) for sigma in stack.in_voxels(self.sigma)]


class Median(Filter):
    """The median of a box around each voxel."""

    name = "median"

    size: Window = (3, 3, 3)
    """The box's side in voxels, or its three sides as Z,Y,X; odd."""

    @field_validator("size")
    @classmethod
    def _odd(cls, size: Triple) -> Triple:
        if not all(side % 2 and side <= _LARGEST_WINDOW for side in size):
            raise ValueError(f"give odd numbers up to {_LARGEST_WINDOW}")
        return size

    def halo(self, stack: Stack) -> Triple:
        return triple(side // 2 if n > 1 else 0 for side, n in zip(self.size, stack.image.shape, strict=True))

    def apply(self, block: Array, stack: Stack) -> Array:
        return median(block, triple(2 * radius + 1 for radius in self.halo(stack)))
