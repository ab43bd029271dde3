"""The Euclidean distance transform, up to a cap. It works in integers, so blocks and devices agree."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bigseg.geometry import Spacing, Triple, triple
from bigseg.kernels.backend.arrays import Array, namespace
from bigseg.kernels.backend.jit import Kernel, lane, lanes, team, teams
from bigseg.kernels.filters.smooth import SEGMENT, in_slabs, prepare_pass

FARTHEST = 255  # the value at the cap; its square fits 16 bits


@dataclass(frozen=True)
class Distances:
    cap: Spacing  # in voxels along each axis; 0 along one that does not count

    @cached_property
    def _squares(self) -> list[np.ndarray]:
        steps = (np.arange(np.ceil(cap)) / cap if cap else np.zeros(1) for cap in self.cap)
        return [np.rint((FARTHEST * step) ** 2).astype(np.uint16) for step in steps]

    @property
    def halo(self) -> Triple:
        return triple(len(squares) - 1 for squares in self._squares)

    def __call__(self, inside: Array) -> Array:
        """From each voxel to the nearest that is not `inside`, less the halo. The cap is 256 × FARTHEST."""
        xp, roots = namespace(inside), np.rint(256 * np.sqrt(np.arange(FARTHEST**2, -1, -1))).astype(np.uint16)
        return in_slabs(lambda left: xp.asarray(roots).take(left), self._left_of_square(inside), 0)

    def reach_the_cap(self, inside: Array) -> Array:
        """True where the distance is the cap, less the halo."""
        return self._left_of_square(inside) == 0

    def _left_of_square(self, inside: Array) -> Array:
        """The cap's square less the distance's. Unlike the square itself, it cannot overflow."""
        return in_slabs(self._spread, ~inside * np.uint16(FARTHEST**2), self.halo[0])

    def _spread(self, left: Array) -> Array:
        xp, width = namespace(left), left.shape[2] - 2 * self.halo[2]
        for axis, squares in enumerate(self._squares):
            if len(squares) > 1:
                result, layout = prepare_pass(left, axis, squares, np.uint16)
                _reach(left, result, xp.asarray(squares), *layout)
                left = result
        return left[:, :, :width]


@Kernel
def _reach(
    left: Array, result: Array, squares: Array, radius: int, step: int, stretches: int, stride: int, length: int
) -> None:
    per_stretch = (length + SEGMENT - 1) // SEGMENT
    for segment in range(team(), stretches * per_stretch, teams()):
        stretch, start = segment // per_stretch, segment % per_stretch * SEGMENT
        at, to, count = stretch * stride + start + radius * step, stretch * length + start, min(length - start, SEGMENT)
        for x in range(lane(), count, lanes()):
            result[to + x] = left[at + x]
        for tap in range(1, radius + 1):
            square, before, after = squares[tap], at - tap * step, at + tap * step
            for x in range(lane(), count, lanes()):
                result[to + x] = max(
                    result[to + x], np.uint16(max(max(left[before + x], left[after + x]), square) - square)
                )
