"""Filters that smooth, denoise or sharpen. Each gives what it would on the whole volume, with the border mirrored."""

from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from bigseg.filters.base import LocalFilter
from bigseg.geometry import Triple, triple
from bigseg.kernels.backend.arrays import Array
from bigseg.kernels.filters.median import median
from bigseg.kernels.filters.restoration import deconvolve, diffuse
from bigseg.kernels.filters.smooth import gaussian_weights, rounded_to, smooth_floats
from bigseg.ops.stack import LONGEST_REACH, Stack
from bigseg.ops.statistics import grey_step, histogram_of
from bigseg.options import Count, NonNegative, Positive, Window
from bigseg.runtime.run import Run

_LARGEST_WINDOW = 31
_SECONDS_PER_ITERATION = 10e-9  # of a deconvolution, per voxel on one core
_KAPPA = 10  # grey levels


def _odd(size: Triple) -> Triple:
    if not all(side % 2 and side <= _LARGEST_WINDOW for side in size):
        raise ValueError(f"give odd numbers up to {_LARGEST_WINDOW}")
    return size


OddWindow = Annotated[Window, AfterValidator(_odd)]


def radius_of(window: Triple, stack: Stack) -> Triple:
    """0 along an axis of one voxel."""
    return triple(side // 2 if n > 1 else 0 for side, n in zip(window, stack.image.shape, strict=True))


class Gaussian(LocalFilter):
    """Gaussian smoothing. Integer images are rounded.

    Examples
    --------
    >>> filtered = bigseg.filter("nuclei.tif", bigseg.Gaussian(sigma=0.5))
    """

    name = "gaussian"

    sigma: NonNegative = 1.0
    """The standard deviation, in µm."""

    def halo(self, stack: Stack) -> Triple:
        return triple(len(side) - 1 for side in self._weights(stack))

    def apply(self, block: Array, stack: Stack) -> Array:
        if not any(self.halo(stack)):
            return block
        return smooth_floats(block, self._weights(stack), block.dtype)

    def _weights(self, stack: Stack) -> list[np.ndarray]:
        return [gaussian_weights(sigma) for sigma in stack.in_voxels(self.sigma)]


class Diffusion(LocalFilter):
    """Perona–Malik diffusion within each slice, which smooths noise and keeps edges.

    Examples
    --------
    >>> filtered = bigseg.filter("nuclei.tif", bigseg.Diffusion(iterations=2))
    """

    name = "diffusion"

    kappa: Positive | None = None
    """Differences well above this many grey levels are edges. Default: 10, scaled with an image that was scaled."""
    iterations: Annotated[Count, Field(le=LONGEST_REACH)] = 4
    """Each reaches one voxel further."""

    def halo(self, stack: Stack) -> Triple:
        return 0, self.iterations, self.iterations

    def apply(self, block: Array, stack: Stack) -> Array:
        return rounded_to(block.dtype, diffuse(block, self.kappa or _KAPPA, self.iterations))

    def fitted(self, run: Run, stack: Stack) -> "Diffusion":
        kappa = self.kappa or _KAPPA * grey_step(histogram_of(run, stack.image, None))
        return self.model_copy(update={"kappa": kappa})


class Deconvolution(LocalFilter):
    """Richardson–Lucy deconvolution with a Gaussian point spread. Integers are rounded, and clipped to their type.

    Examples
    --------
    >>> filtered = bigseg.filter("nuclei.tif", bigseg.Deconvolution(sigma=0.4))
    """

    name = "deconvolve"

    sigma: NonNegative = 0.35
    """The point spread's standard deviation along Y and X, in µm."""
    axial_sigma: NonNegative = 0
    """The same along Z; 0 treats each slice on its own."""
    iterations: Annotated[Count, Field(le=200)] = 10
    """More give a sharper and noisier image."""

    def halo(self, stack: Stack) -> Triple:
        return triple(2 * self.iterations * (len(side) - 1) for side in self._weights(stack))

    def apply(self, block: Array, stack: Stack) -> Array:
        return rounded_to(block.dtype, deconvolve(block, self._weights(stack), self.iterations))

    def seconds_per_voxel(self) -> float:
        return _SECONDS_PER_ITERATION * self.iterations

    def _weights(self, stack: Stack) -> list[np.ndarray]:
        along_z, _, _ = stack.in_voxels(self.axial_sigma)
        _, along_y, along_x = stack.in_voxels(self.sigma)
        return [gaussian_weights(sigma) for sigma in (along_z, along_y, along_x)]


class Median(LocalFilter):
    """The median of a box around each voxel.

    Examples
    --------
    >>> filtered = bigseg.filter("nuclei.tif", bigseg.Median(size=(1, 3, 3)))
    """

    name = "median"

    size: OddWindow = (3, 3, 3)
    """The box's side in voxels, or its three sides as Z,Y,X; odd."""

    def halo(self, stack: Stack) -> Triple:
        return radius_of(self.size, stack)

    def apply(self, block: Array, stack: Stack) -> Array:
        return median(block, triple(2 * radius + 1 for radius in self.halo(stack)))
