"""Filters that need no kernel of bigseg's own. dask-image runs them with SciPy or CuPy, wherever the block lies."""

from math import prod
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from bigseg.filters.base import LocalFilter
from bigseg.filters.local import OddWindow, radius_of
from bigseg.geometry import Triple, triple
from bigseg.kernels.backend.arrays import Array, namespace, trimmed
from bigseg.kernels.filters.smooth import gaussian_weights, rounded_to
from bigseg.ops.stack import Stack
from bigseg.options import Positive

_SECONDS_PER_NEIGHBOUR = 10e-9  # that SciPy takes for a percentile, per voxel on one core


class Percentile(LocalFilter):
    """A percentile of the box around each voxel. 0 erodes bright things, and 100 dilates them.

    Examples
    --------
    >>> thicker = bigseg.filter("membranes.tif", bigseg.Percentile(percentile=80))
    """

    name = "percentile"

    percentile: Annotated[float, Field(ge=0, le=100)]
    """From 0 to 100."""
    size: OddWindow = (3, 3, 3)
    """The box's side in voxels, or its three sides as Z,Y,X; odd."""

    def halo(self, stack: Stack) -> Triple:
        return radius_of(self.size, stack)

    def apply(self, block: Array, stack: Stack) -> Array:
        size = tuple(2 * radius + 1 for radius in self.halo(stack))
        return trimmed(_with_dask_image("percentile_filter", block, self.percentile, size), self.halo(stack))

    def seconds_per_voxel(self) -> float:
        return _SECONDS_PER_NEIGHBOUR * prod(self.size)


class Edges(LocalFilter):
    """How steeply the smoothed image changes. It turns filled cells into outlines, as a membrane stain shows them.

    Examples
    --------
    >>> outlines = bigseg.filter("nuclei.tif", bigseg.Edges(sigma=0.8))
    """

    name = "edges"

    sigma: Positive = 1.0
    """The standard deviation of the smoothing, in µm. The result is the change over that length."""

    def halo(self, stack: Stack) -> Triple:
        return triple(len(gaussian_weights(sigma)) - 1 for sigma in stack.in_voxels(self.sigma))

    def apply(self, block: Array, stack: Stack) -> Array:
        xp, sigmas, halo = namespace(block), stack.in_voxels(self.sigma), self.halo(stack)
        values = block.astype(np.result_type(block.dtype, np.float32))
        squares = xp.zeros_like(trimmed(values, halo))
        for axis in np.flatnonzero(halo):
            orders = [int(each == axis) for each in range(3)]
            slope = trimmed(_with_dask_image("gaussian_filter", values, sigmas, orders), halo)
            squares += xp.square(sigmas[axis] * slope)
        return rounded_to(block.dtype, xp.sqrt(squares))


def _with_dask_image(function: str, block: Array, *arguments: Any) -> Array:
    """Calls a function of `dask_image.ndfilters` on one block, in this thread."""
    import dask.array
    from dask_image import ndfilters

    lazy = dask.array.from_array(block, chunks=block.shape, name=False, asarray=False)
    return getattr(ndfilters, function)(lazy, *arguments).compute(scheduler="synchronous")
