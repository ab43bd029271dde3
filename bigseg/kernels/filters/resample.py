"""Moves a volume of whole numbers to another grid over the same space, with the same result for any block."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import ceil, prod

import numpy as np

from bigseg.geometry import Box, Triple, triple
from bigseg.kernels.backend.arrays import Array, namespace
from bigseg.kernels.backend.jit import Kernel, lane, lanes, team, teams

Profile = Callable[[np.ndarray], np.ndarray]
_WEIGHT_BITS = 10
_HALF = 1 << (_WEIGHT_BITS - 1)
LARGEST_VALUE = 2 ** (31 - _WEIGHT_BITS) - 2  # The weighted sums must fit into 32 bits.


def triangle(distance: np.ndarray) -> np.ndarray:
    """The weights of linear interpolation, for distances as shares of the radius."""
    return np.maximum(1 - distance, 0)


def spline(distance: np.ndarray) -> np.ndarray:
    """The quadratic B-spline. Unlike the triangle, it can put a ridge between two voxels."""
    outer, inner = triangle(distance), triangle(3 * distance)
    return 3 * outer * outer - inner * inner


@dataclass(frozen=True)
class Resampling:
    """Each voxel of the grid `target` is a weighted mean of the voxels of `source` within `radius` of its centre.

    The radius is in voxels of the source. Values must lie between 0 and `LARGEST_VALUE`.
    """

    source: Triple
    target: Triple
    radius: tuple[float, ...]
    profile: Profile = triangle

    @staticmethod
    def averaging(source: Triple, target: Triple, width: float = 1) -> "Resampling":
        """Averages over `width` voxels of the coarser grid each way, and so interpolates where the target is finer."""
        return Resampling(source, target, tuple(width * max(1, s / t) for s, t in zip(source, target, strict=True)))

    @staticmethod
    def smooth(source: Triple, target: Triple) -> "Resampling":
        """Samples a smooth function through the source at the centres of the target's voxels."""
        return Resampling(source, target, (1.5, 1.5, 1.5), spline)

    def needs(self, box: Box) -> Box:
        """The box of the source on which a box of the target depends."""
        tables = [self._table(axis, box) for axis in range(3)]
        start = triple(first[0] for first, _ in tables)
        return Box(start, triple(first[-1] + weights.shape[1] for first, weights in tables))

    def __call__(self, values: Array, box: Box) -> Array:
        """Returns `box` of the target as int32. `values` holds `needs(box)` of the source."""
        xp = namespace(values)
        values = xp.ascontiguousarray(values)
        # A pass along X is the slowest, so it runs when the array is smallest.
        shrinks = prod(self.target[1:]) <= prod(self.source[1:])
        for axis in (0, 1, 2) if shrinks else (2, 1, 0):
            first, weights = self._table(axis, box)
            result = xp.empty([len(first) if each == axis else n for each, n in enumerate(values.shape)], np.int32)
            tables = xp.asarray(first - first[0]), xp.asarray(weights), weights.shape[1]
            layout = prod(values.shape[:axis]), values.shape[axis], len(first)
            if axis == 2:
                _resample_rows(values, result, *tables, *layout)
            else:
                _resample_slabs(values, result, *tables, *layout, prod(values.shape[axis + 1 :]))
            values = result
        return values

    def whole(self, values: Array) -> Array:
        """From the whole source to the whole target."""
        box = Box.whole(self.target)
        return self(values[self.needs(box).slices], box)

    def _table(self, axis: int, box: Box) -> tuple[np.ndarray, np.ndarray]:
        voxels = range(box.start[axis], box.stop[axis])
        return _table(self.source[axis], self.target[axis], self.radius[axis], self.profile, voxels)


@lru_cache(maxsize=512)
def _table(source: int, target: int, radius: float, profile: Profile, voxels: range) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis: the first tap of each of the target's `voxels`, and the weights of its taps."""
    taps = min(ceil(2 * radius), source)
    centres = (np.array(voxels) + 0.5) * (source / target) - 0.5
    first = np.clip(np.floor(centres - radius).astype(np.int64) + 1, 0, source - taps)
    distances = np.abs(first[:, None] + np.arange(taps) - centres[:, None])
    # Rounding the running sum keeps a flat image flat.
    running = np.cumsum(profile(distances / radius), axis=1)
    whole = np.rint(running / running[:, -1:] * 2**_WEIGHT_BITS)
    return first, np.diff(whole, axis=1, prepend=0).astype(np.int32)


@Kernel
def _resample_slabs(
    values: Array, result: Array, first: Array, weights: Array, taps: int,
    groups: int, before: int, after: int, width: int,
) -> None:  # fmt: skip
    for slab in range(team(), groups * after, teams()):
        at, to = slab % after, slab * width
        start = (slab // after * before + first[at]) * width
        for x in range(lane(), width, lanes()):
            result[to + x] = np.int32(_HALF)
        for tap in range(taps):
            weight, source = weights[at * taps + tap], start + tap * width
            if weight != 0:
                for x in range(lane(), width, lanes()):
                    result[to + x] += np.int32(weight * np.int32(values[source + x]))
        for x in range(lane(), width, lanes()):
            result[to + x] = np.int32(result[to + x] >> _WEIGHT_BITS)


@Kernel
def _resample_rows(
    values: Array, result: Array, first: Array, weights: Array, taps: int, rows: int, before: int, after: int
) -> None:
    for row in range(team(), rows, teams()):
        for x in range(lane(), after, lanes()):
            start, total = row * before + first[x], np.int32(_HALF)
            for tap in range(taps):
                total = np.int32(total + weights[x * taps + tap] * np.int32(values[start + tap]))
            result[row * after + x] = np.int32(total >> _WEIGHT_BITS)
