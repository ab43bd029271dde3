"""Measures of walls and of nuclei that do not depend on how bright the image is, overall or in a region.

Each gives two values of 16 bits per voxel, the first in the lower half. No float is added to a product, so the CPU
and the GPU agree.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bigseg.geometry import Spacing, Triple, flat_index, plus, three, triple
from bigseg.kernels.arrays import Array, namespace, trimmed
from bigseg.kernels.distance import FARTHEST, Distances
from bigseg.kernels.jit import Kernel, lane, lanes, row_start, sqrt, team, teams
from bigseg.kernels.keys import LEVEL_BITS, SIXTEEN_BITS, Levels, Smoothing
from bigseg.kernels.morphology import box_maximum

WHITE = 2**13  # after `Exposure`; eight times that still fits
HALF = 2**15
RADIUS = 2**14  # of a typical nucleus, as a height
_ROOM_BELOW_BLACK = 4  # times the range; noise must not be cut off before it is smoothed
_DAMPING = int(0.03 * WHITE)  # keeps the noise of dark parts from counting as contrast


def both(lower: Array, upper: Array) -> Array:
    return lower.astype(np.uint32) | (upper.astype(np.uint32) << np.uint32(16))


def lower_half(values: Array) -> Array:
    return values.astype(np.uint16)


def upper_half(values: Array) -> Array:
    return (values >> np.uint32(16)).astype(np.uint16)


@dataclass(frozen=True)
class Exposure:
    """Smooths, and maps `black` to 0 and `white` to WHITE."""

    black: float
    white: float
    sigma: Spacing

    @cached_property
    def halo(self) -> Triple:
        return Smoothing(SIXTEEN_BITS, self.sigma).halo

    def __call__(self, image: Array) -> Array:
        xp, span = namespace(image), self.white - self.black
        levels = Levels.of_type(image.dtype)
        if levels is None or levels.scale * span < WHITE:
            levels = Levels(self.black - _ROOM_BELOW_BLACK * span, 2 ** (LEVEL_BITS - 4) / span)
        values = Smoothing(levels, self.sigma)(image).view(np.int32).astype(np.float32)
        values -= np.float32((self.black - levels.lowest) * levels.scale)
        values *= np.float32(WHITE / (span * levels.scale))
        return xp.clip(values, 0, 2**16 - 1, out=values).astype(np.uint16)

    def further(self, sigma: Spacing) -> Smoothing:
        """What smooths its result to `sigma` in all."""
        rest = np.sqrt(np.square(sigma) - np.square(self.sigma))
        gaps = triple(np.maximum(1, np.floor(1.6 * np.array(self.sigma))))
        return Smoothing(SIXTEEN_BITS, three(rest.tolist()), gaps, truncate=2.2)


def _scaled(diameter: Spacing, share: float, along_z: float = 1) -> Spacing:
    return three((np.array(diameter) * share * (along_z, 1, 1)).tolist())


@dataclass(frozen=True)
class WallContrast:
    """The smoothed image's share of itself and its surroundings; and the root of its brightness."""

    diameter: Spacing  # of a cell, in voxels
    black: float
    white: float

    @cached_property
    def _exposure(self) -> Exposure:
        # The microscope has blurred Z already.
        return Exposure(self.black, self.white, _scaled(self.diameter, 1 / 20, 0.6))

    @cached_property
    def _surroundings(self) -> Smoothing:
        return self._exposure.further(_scaled(self.diameter, 1 / 5, 1.5))

    @property
    def halo(self) -> Triple:
        return plus(self._exposure.halo, self._surroundings.halo)

    def __call__(self, image: Array) -> Array:
        exposed, halo = self._exposure(image), self._surroundings.halo
        around = self._surroundings.in_full_rows(exposed)
        depth, height, width = trimmed(exposed, halo).shape
        result = namespace(image).empty((depth, height, width), np.uint32)
        strides = exposed.shape[1] * exposed.shape[2], exposed.shape[2], flat_index(halo, exposed.shape)
        _compare(exposed, around, result, depth * height, height, width, *strides)
        return result


@dataclass(frozen=True)
class BlobContrast:
    """How far a voxel is inside a nucleus, which it is above HALF; and its peak.

    A nucleus is where the image exceeds its surroundings by a fifth of what the strongest blob nearby does. The peak
    is that blob's profile in its lower 15 bits, and is HALF or more where it exceeds `faintest` grey levels.
    """

    diameter: Spacing  # of a nucleus, in voxels
    black: float
    white: float
    faintest: float

    @cached_property
    def _exposure(self) -> Exposure:
        return Exposure(self.black, self.white, _scaled(self.diameter, 1 / 16, 0.7))

    @cached_property
    def _bands(self) -> tuple[Smoothing, Smoothing]:
        inner, outer = _scaled(self.diameter, 1 / 6, 0.7), _scaled(self.diameter, 0.4)
        return self._exposure.further(inner), self._exposure.further(outer)

    @property
    def _reach(self) -> Triple:
        return triple(np.rint(_scaled(self.diameter, 0.4)))

    @property
    def halo(self) -> Triple:
        return plus(self.blob_halo, self._reach)

    @property
    def blob_halo(self) -> Triple:
        return plus(self._exposure.halo, self._bands[1].halo)

    def blobs(self, image: Array) -> tuple[Array, Array]:
        """By how much the image, and the blobs in it, exceed the surroundings; WHITE × 64 is the range of greys."""
        exposed, (inner, outer) = self._exposure(image), self._bands
        around = outer(exposed).view(np.int32)
        blob = inner(trimmed(exposed, np.subtract(outer.halo, inner.halo))).view(np.int32)
        return (trimmed(exposed, outer.halo).astype(np.int32) << 6) - around, blob - around

    def __call__(self, image: Array) -> Array:
        xp, (excess, blob) = namespace(image), self.blobs(image)
        faintest = max(1, round(self.faintest / (self.white - self.black) * WHITE * 64))
        strongest, excess, blob = box_maximum(blob, self._reach), *(trimmed(a, self._reach) for a in (excess, blob))
        scale = xp.maximum(strongest, faintest).astype(np.float32)
        depth = xp.clip((5 * excess - strongest).astype(np.float32) / scale * np.float32(HALF / 5), 1 - HALF, HALF - 1)
        peak = (xp.clip(blob.astype(np.float32) / scale, 0, 1) * np.float32(255)).astype(np.uint32) << np.uint32(7)
        return both(
            (depth.astype(np.int32) + HALF) * (strongest > faintest), peak + (blob > faintest) * np.uint32(HALF)
        )


@dataclass(frozen=True)
class BlobHeight:
    """From `BlobContrast` and its holes: the depth with the holes filled; and a height with a hill in each nucleus.

    The height is HALF or more only where there is a peak, so a region's top tells whether it is a nucleus.
    """

    diameter: Spacing

    @cached_property
    def _distances(self) -> Distances:
        return Distances(_scaled(self.diameter, 0.5))

    @cached_property
    def _smoothing(self) -> Smoothing:
        return Smoothing(SIXTEEN_BITS, _scaled(self.diameter, 1 / 12))

    @property
    def halo(self) -> Triple:
        return plus(self._distances.halo, self._smoothing.halo)

    def __call__(self, contrast: Array, holes: Array) -> Array:
        depth = lower_half(contrast) | (holes != 0) * np.uint16(2**16 - 1)
        distance = self._smoothing(self._distances(depth > HALF)) // np.uint32(64 * 256 * FARTHEST // RADIUS)
        peak = upper_half(trimmed(contrast, self.halo))
        return both(trimmed(depth, self.halo), distance + (peak & np.uint16(HALF - 1)) // 7 + (peak & np.uint16(HALF)))


@Kernel
def _compare(
    exposed: Array, around: Array, result: Array,
    rows: int, height: int, width: int, plane_stride: int, row_stride: int, first: int,
) -> None:  # fmt: skip
    for row in range(team(), rows, teams()):
        at = first + row_start(row, height, plane_stride, row_stride)
        for x in range(lane(), width, lanes()):
            own = np.int32(exposed[at + x])
            whole = np.int32(np.int32(around[row * row_stride + x] >> np.uint32(6)) + own + _DAMPING)
            share = np.int32(np.float32(own) / np.float32(whole) * np.float32(65535))
            # Eight bits of brightness suffice, and take less time to store.
            light = np.int32(sqrt(np.float32(np.int32(min(own, np.int32(2 * WHITE - 1)) * 4))))
            result[row * width + x] = np.uint32(share | (light << 24))
