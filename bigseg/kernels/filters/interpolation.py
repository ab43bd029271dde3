"""Linear interpolation onto another grid, an axis at a time.

A voxel's weights depend on its place in the volume alone, and products and sums are separate steps. So the result has
the same bits in any block and on either device.
"""

from dataclasses import dataclass
from functools import cached_property
from math import floor, prod
from typing import Any

import numpy as np

from bigseg.kernels.backend.arrays import Array, namespace
from bigseg.kernels.backend.jit import Helper, Kernel, lane, lanes, team, teams, weighted
from bigseg.kernels.filters.smooth import SEGMENT, gaussian_weights


@dataclass(frozen=True)
class Sampling:
    """How the voxels along one axis come from those of a source. Both grids start at the same face."""

    step: float = 1.0  # voxels of the source per voxel
    sigma: float = 0.0  # of a Gaussian that smooths the source first, in its voxels
    is_nearest: bool = False  # whether to pick the nearest voxel instead

    @cached_property
    def _gaussian(self) -> np.ndarray:
        side = gaussian_weights(self.sigma)
        return np.concatenate([side[:0:-1], side])

    def needs(self, start: int, stop: int) -> tuple[int, int]:
        """The range of the source on which a range depends. It may reach beyond the source's ends."""
        first, last = self._centre(start), self._centre(stop - 1)
        if self.is_nearest or self.step == 1:
            return floor(first + 0.5), floor(last + 0.5) + 1
        radius = len(self._gaussian) // 2
        return floor(first) - radius, floor(last) + radius + 2

    def _centre(self, index: Any) -> Any:
        """Where a voxel lies among the source's."""
        return (index + 0.5) * self.step - 0.5

    def __call__(self, values: Array, axis: int, start: int, stop: int) -> Array:
        """`values` holds `needs(start, stop)` along `axis`. Interpolated values are floats."""
        if self.step == 1:
            return values
        xp, centres = namespace(values), self._centre(np.arange(start, stop))
        before, fraction = np.divmod(centres + 0.5 * self.is_nearest, 1)
        first = xp.asarray(before - before[0], np.int32)
        if self.is_nearest:
            return xp.take(values, first, axis)
        weights = np.outer(np.append(self._gaussian, 0), 1 - fraction) + np.outer(
            np.append(0, self._gaussian), fraction
        )
        dtype = np.result_type(values.dtype, np.float32)
        result = xp.empty([len(first) if each == axis else size for each, size in enumerate(values.shape)], dtype)
        tables = first, xp.asarray(weights, dtype), len(weights), dtype.type(-np.inf)
        layout = prod(values.shape[:axis]), values.shape[axis], len(first)
        if axis == 2:
            _interpolate_rows(xp.ascontiguousarray(values), result, *tables, *layout)
        else:
            _interpolate_slabs(xp.ascontiguousarray(values), result, *tables, *layout, prod(values.shape[axis + 1 :]))
        return result


@Helper
def _product(weight: float, value: float, lowest: float) -> float:
    """`lowest` is minus infinity. The comparison only keeps the GPU from fusing the product with a sum."""
    return max(weighted(weight, value), lowest)


@Kernel
def _interpolate_slabs(
    values: Array, result: Array, first: Array, weights: Array, taps: int, lowest: float,
    groups: int, before: int, after: int, width: int,
) -> None:  # fmt: skip
    per_slab = (width + SEGMENT - 1) // SEGMENT
    for segment in range(team(), groups * after * per_slab, teams()):
        slab, start = segment // per_slab, segment % per_slab * SEGMENT
        index, count = slab % after, min(width - start, SEGMENT)
        at, to = (slab // after * before + first[index]) * width + start, slab * width + start
        for x in range(lane(), count, lanes()):
            result[to + x] = weighted(weights[index], values[at + x])
        for tap in range(1, taps):
            weight = weights[tap * after + index]
            for x in range(lane(), count, lanes()):
                result[to + x] += _product(weight, values[at + tap * width + x], lowest)


@Kernel
def _interpolate_rows(
    values: Array, result: Array, first: Array, weights: Array, taps: int, lowest: float,
    rows: int, before: int, after: int,
) -> None:  # fmt: skip
    for row in range(team(), rows, teams()):
        at, to = row * before, row * after
        for x in range(lane(), after, lanes()):
            result[to + x] = weighted(weights[x], values[at + first[x]])
        for tap in range(1, taps):
            for x in range(lane(), after, lanes()):
                result[to + x] += _product(weights[tap * after + x], values[at + first[x] + tap], lowest)
