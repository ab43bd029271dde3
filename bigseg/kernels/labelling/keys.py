"""Turns grey values into the 32-bit keys that order the voxels of a flood.

A key's upper 22 bits are the *level*: the smoothed value in fixed point. Its lower 10 bits say how much brighter
the surroundings are, so that a flat wall is divided along its middle and not by the order of the voxels.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from math import floor, frexp, ldexp

import numpy as np

from bigseg.geometry import Spacing, Triple, times, triple
from bigseg.kernels.backend.arrays import Array, namespace, sortable
from bigseg.kernels.backend.jit import Kernel, lane, lanes, row_start, team, teams, thread, threads
from bigseg.kernels.filters.smooth import gaussian_weights, in_slabs, smooth_integers, whole_weights

LEVEL_BITS = 22
TIE_BITS = 10
LOWEST = 1 << (TIE_BITS - 1)  # level 0 amid level 0: no key is lower
ABSENT = 2**32 - 1  # outside the volume or the mask

COARSE_SHIFT = 32 - 16  # A key less these bits is its level in 16 bits, in which objects are measured.

_WEIGHT_BITS = 16
_WIDER = np.array([20, 15, 6, 1], np.uint32)  # a binomial that adds up to 2**6
_WIDER_RADIUS = len(_WIDER) - 1
_WIDER_EXTRA_BITS = 4


@dataclass(frozen=True)
class Levels:
    """level = (value − `lowest`) × `scale`. The scale is a power of two, so a copy in another type gets equal keys."""

    lowest: float
    scale: float

    @staticmethod
    def of_type(dtype: np.dtype) -> "Levels | None":
        """None unless every value of the type fits, which spares a look at the image."""
        fits = dtype.kind == "u" and dtype.itemsize <= 2
        return Levels(0, 2 ** (LEVEL_BITS - 8 * dtype.itemsize)) if fits else None

    @staticmethod
    def of_range(lowest: float, highest: float) -> "Levels":
        return Levels(lowest, ldexp(1, LEVEL_BITS - frexp(highest - lowest)[1]))

    def depth(self, h: float) -> int:
        """A difference of grey values, in levels."""
        return max(1, floor(min(h * self.scale + 0.5, 2**LEVEL_BITS)))


SIXTEEN_BITS = Levels(0, 2 ** (LEVEL_BITS - 16))


@dataclass(frozen=True)
class Smoothing:
    levels: Levels
    sigma: Spacing  # in voxels
    gaps: Triple = (1, 1, 1)  # between the taps; an image that is smooth already needs fewer
    truncate: float = 3

    @cached_property
    def _weights(self) -> list[np.ndarray]:
        return [
            whole_weights(gaussian_weights(sigma, self.truncate), _WEIGHT_BITS)
            for sigma in np.divide(self.sigma, self.gaps)
        ]

    @property
    def halo(self) -> Triple:
        return times((len(weights) - 1 for weights in self._weights), self.gaps)

    def __call__(self, image: Array) -> Array:
        """The levels of `image` less its halo."""
        image = namespace(image).ascontiguousarray(image)
        return self.in_full_rows(image)[:, :, : image.shape[2] - 2 * self.halo[2]]

    def in_full_rows(self, image: Array) -> Array:
        """The same, at the left of rows that have kept their width."""
        bits = 8 * image.dtype.itemsize
        if self.levels != Levels.of_type(image.dtype):
            image, bits = self._quantise(image), LEVEL_BITS
        if all(len(weights) == 1 for weights in self._weights):
            return self._smooth(bits, image)
        return in_slabs(partial(self._smooth, bits), image, self.gaps[0] * (len(self._weights[0]) - 1))

    def _smooth(self, bits: int, image: Array) -> Array:
        for axis, weights in enumerate(self._weights):
            if len(weights) > 1:
                sum_type = np.uint32 if bits + _WEIGHT_BITS <= 32 else np.uint64
                image = smooth_integers(
                    image, axis, weights, bits + _WEIGHT_BITS - LEVEL_BITS, sum_type, self.gaps[axis]
                )
                bits = LEVEL_BITS
        return image if bits == LEVEL_BITS else namespace(image).left_shift(image, LEVEL_BITS - bits, dtype=np.uint32)

    def _quantise(self, image: Array) -> Array:
        result = namespace(image).empty(image.shape, np.uint32)
        _quantise(image, result, image.size, float(self.levels.lowest), float(self.levels.scale))
        return result


class KeyMaker(Smoothing):
    @property
    def halo(self) -> Triple:
        return triple(width + _WIDER_RADIUS for width in super().halo)

    def __call__(self, image: Array) -> Array:
        """The keys of `image` less its halo."""
        with_ties = partial(_with_ties, width=image.shape[2] - 2 * self.halo[2])
        return in_slabs(with_ties, self.in_full_rows(image), _WIDER_RADIUS)


@dataclass(frozen=True)
class ExactKeys:
    """Keys in the exact order of the values of an image of any type, of which 64 bits are rounded to float32.

    Only types of up to 16 bits leave room for the bits that divide a flat wall along its middle.
    """

    dtype: np.dtype

    @property
    def halo(self) -> Triple:
        return (_WIDER_RADIUS,) * 3 if self.dtype.itemsize <= 2 else (0, 0, 0)

    def __call__(self, image: Array) -> Array:
        """The keys of `image` less its halo."""
        if image.dtype.itemsize == 8:
            image = image.astype(np.float32)
        if image.dtype.kind == "f":
            image = image + image.dtype.type(0)  # This turns −0 into 0.
        codes = sortable(image)
        if levels := Levels.of_type(codes.dtype):
            return KeyMaker(levels, (0, 0, 0))(codes)
        return namespace(codes).minimum(codes, np.uint32(ABSENT - 1))


def _with_ties(levels: Array, width: int) -> Array:
    wider = smooth_integers(levels, 0, _WIDER, 6 - _WIDER_EXTRA_BITS, np.uint32)
    for axis in (1, 2):
        wider = smooth_integers(wider, axis, _WIDER, 6, np.uint32)
    depth, height, _ = wider.shape
    keys = namespace(levels).empty((depth, height, width), np.uint32)
    plane_stride, row_stride = levels.shape[1] * levels.shape[2], levels.shape[2]
    excess = namespace(levels).empty(keys.shape, np.float32)
    _compare_with_surroundings(levels, wider, keys, excess, depth * height, height, width, plane_stride, row_stride)
    _add_ties(keys, excess.view(np.int32), keys.size)
    return keys


@Kernel
def _quantise(image: Array, result: Array, count: int, lowest: float, scale: float) -> None:
    for i in range(thread(), count, threads()):
        level = (np.float64(image[i]) - lowest) * scale + np.float64(0.5)
        result[i] = np.uint32(np.int32(min(max(level, np.float64(0)), np.float64((1 << LEVEL_BITS) - 1))))


@Kernel
def _compare_with_surroundings(
    levels: Array, wider: Array, keys: Array, excess: Array,
    rows: int, height: int, width: int, plane_stride: int, row_stride: int,
) -> None:  # fmt: skip
    for row in range(team(), rows, teams()):
        at = row_start(row, height, plane_stride, row_stride) + _WIDER_RADIUS * (plane_stride + row_stride + 1)
        for x in range(lane(), width, lanes()):
            level = np.int64(levels[at + x])
            keys[row * width + x] = np.uint32(level << TIE_BITS)
            difference = np.int64(wider[row * row_stride + x]) - (level << _WIDER_EXTRA_BITS)
            excess[row * width + x] = np.float32(np.int32(difference))


@Kernel
def _add_ties(keys: Array, excess_bits: Array, count: int) -> None:
    # A float's exponent and first four digits are a logarithmic scale that serves dim and bright images alike.
    for i in range(thread(), count, threads()):
        bits = excess_bits[i]
        magnitude = max(np.int32(((bits & 0x7FFFFFFF) >> 19) - (126 << 4)), np.int32(0))
        keys[i] += np.uint32(LOWEST - magnitude if bits < 0 else LOWEST + magnitude)
