"""Subtracts haze, autofluorescence and the camera's offset."""

from functools import partial
from math import prod

import numpy as np

from bigseg.filters.base import Computing, Filter
from bigseg.geometry import Triple, times, triple
from bigseg.io.volume import Volume
from bigseg.kernels.backend.arrays import Array, namespace
from bigseg.kernels.filters.morphology import box_maximum, box_minimum
from bigseg.kernels.filters.smooth import rounded_to, smooth_floats
from bigseg.ops.blockwise import Filtered
from bigseg.ops.stack import Stack
from bigseg.ops.volumes.regridded import Pooled, cell_for, enlarged
from bigseg.options import Positive

_CELLS_PER_RADIUS = 3  # at least, and fewer than twice as many


class Background(Filter):
    """Subtracts the background: haze, autofluorescence and the camera's offset.

    The background is what remains when everything is taken away that a box of twice the radius does not fit into. It
    is found on a coarser grid, so a large radius is as fast as a small one.

    Examples
    --------
    >>> clean = bigseg.filter("nuclei.tif", bigseg.Background(radius=8))
    """

    name = "background"

    radius: Positive = 5.0
    """In µm. Choose it larger than the radius of the largest bright object, such as a nucleus."""
    per_slice: bool = False
    """Give each slice a background of its own, for one that changes abruptly with depth."""

    def volumes(self, stack: Stack, computing: Computing) -> list[Volume]:
        block, device, image = computing.block, computing.device, stack.image
        radius = stack.in_voxels(self.radius)
        if self.per_slice:
            radius = 0, *radius[1:]
        cell = cell_for(radius, _CELLS_PER_RADIUS)
        reach = triple(np.floor(np.divide(radius, cell) + 0.5))

        minima = Pooled(image, cell, "minimum", block, device)
        darkest = computing.keep("background", minima, tile=minima.tile) if minima.is_small else minima
        floats, halo = np.result_type(image.dtype, np.float32), times(reach, (3, 3, 3))
        coarse: Volume = Filtered([darkest], partial(_smooth_opening, reach), halo, block, device, floats)
        if minima.is_small:
            coarse = computing.keep("background opening", coarse)
        background = enlarged(coarse, cell, image.shape, block, device)
        return [Filtered([image, background], _difference, (0, 0, 0), block, device)]


def _smooth_opening(reach: Triple, minima: Array) -> Array:
    opened = box_maximum(box_minimum(minima, reach), reach)
    sums = smooth_floats(opened, [np.ones(radius + 1) for radius in reach])
    return sums / sums.dtype.type(prod(2 * radius + 1 for radius in reach))


def _difference(image: Array, background: Array) -> Array:
    difference = image - background
    namespace(image).maximum(difference, 0, out=difference)
    return rounded_to(image.dtype, difference)
