"""Separable, symmetric smoothing. Each pass trims the array by its radius, so callers supply the halo.

A pass along X runs over the rows as if they were one, since short loops vectorise badly. It leaves the width as it
is, with the valid voxels at the left; the caller cuts off the rest.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from bigseg.kernels.backend.arrays import Array, namespace, on_gpu
from bigseg.kernels.backend.jit import (
    Helper,
    Kernel,
    lane,
    lanes,
    row_buffer,
    sum_of,
    team,
    teams,
    thread,
    threads,
    wide,
)

SEGMENT = 1024  # voxels whose sums stay in the nearest cache
_SLAB = 2**16  # voxels whose passes stay in the next cache
_NO_FRACTION = 1.5 * 2**23  # A float32 this large is a whole number, so adding it rounds half to even.


def gaussian_weights(sigma: float, truncate: float = 4.0) -> np.ndarray:
    """The centre weight and one side of a sampled Gaussian, as SciPy samples it."""
    radius = int(truncate * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(radius + 1) / sigma) ** 2) if radius else np.ones(1)
    return weights / (2 * weights.sum() - weights[0])


def whole_weights(weights: np.ndarray, bits: int) -> np.ndarray:
    """Integers that add up to exactly 2**bits over both sides, so that a flat image keeps its value."""
    tails = np.rint(np.cumsum(weights[:0:-1]) * 2**bits)
    side = np.diff(tails, prepend=0)[::-1]
    return np.trim_zeros(np.r_[2**bits - 2 * side.sum(), side], "b").astype(np.uint32)


def in_slabs(smooth: Callable[[Array], Array], image: Array, halo: int) -> Array:
    """The same as `smooth(image)`, which trims `halo` slices from both ends.

    The CPU takes a few slices at a time. Arrays as large as a block would pass through main memory at each step.
    """
    depth, step = len(image) - 2 * halo, max(1, _SLAB // max(1, prod(image.shape[1:])))
    if on_gpu(image) or depth <= step:
        return smooth(image)
    for start in range(0, depth, step):
        slab = smooth(image[start : start + step + 2 * halo])
        if start == 0:
            result = np.empty((depth, *slab.shape[1:]), slab.dtype)
        result[start : start + step] = slab
    return result


def smooth_floats(image: Array, weights: Sequence[np.ndarray], dtype: np.dtype | None = None) -> Array:
    """Smooths along Z, Y and X, in float32 unless the image's type needs more. The result is `rounded_to` a `dtype`."""
    xp, width = namespace(image), image.shape[2] - 2 * (len(weights[2]) - 1)
    image = xp.ascontiguousarray(image, np.result_type(image.dtype, np.float32))
    passes = [(axis, xp.asarray(side, image.dtype)) for axis, side in enumerate(weights) if len(side) > 1]

    def smooth(slab: Array) -> Array:
        for axis, side in passes:
            result, layout = prepare_pass(slab, axis, side, slab.dtype)
            _smooth_floats(slab, result, side, *layout)
            slab = result
        return (slab if dtype is None else rounded_to(dtype, slab))[:, :, :width]

    return in_slabs(smooth, image, len(weights[0]) - 1)


def rounded_to(dtype: np.dtype, values: Array) -> Array:
    """Floats in another type: integers are rounded, and clipped to its range. The values may be overwritten."""
    xp = namespace(values)
    if dtype.kind == "f":
        return xp.ascontiguousarray(values, dtype)
    limits = np.iinfo(dtype)
    if is_short(dtype) and values.dtype == np.float32 and values.flags.c_contiguous:
        result = xp.empty(values.shape, dtype)
        _round(values, result, values.size, np.float32(limits.min), np.float32(limits.max))
        return result
    highest = values.dtype.type(limits.max)
    if int(highest) > limits.max:  # It has been rounded up.
        highest = np.nextafter(highest, values.dtype.type(0))
    xp.clip(xp.rint(values, out=values), limits.min, highest, out=values)
    return xp.ascontiguousarray(values, dtype)


def is_short(dtype: np.dtype) -> bool:
    """Whether it holds integers of up to 16 bits, which float32 does exactly."""
    return dtype.kind in "iu" and dtype.itemsize <= 2


def smooth_integers(image: Array, axis: int, weights: np.ndarray, shift: int, sum_type: Any, gap: int = 1) -> Array:
    """The weighted sums along `axis` of taps `gap` apart, divided by 2**shift and rounded. All devices agree."""
    result, layout = prepare_pass(image, axis, weights, np.uint32, gap)
    sums = row_buffer(image, SEGMENT, sum_type)
    _smooth_integers(image, result, sums, namespace(image).asarray(weights), shift, *layout)
    return result


def prepare_pass(
    image: Array, axis: int, weights: np.ndarray, dtype: Any, gap: int = 1
) -> tuple[Array, tuple[int, ...]]:
    """The result, and: the radius, the step between taps, how many stretches, their stride and their length."""
    radius, step = len(weights) - 1, gap * prod(image.shape[axis + 1 :])
    shape = [size - 2 * radius * gap * (each == axis < 2) for each, size in enumerate(image.shape)]
    result, stretches = namespace(image).empty(shape, dtype), shape[0] if axis == 1 else 1
    length = image.size // stretches - 2 * radius * step
    result.reshape(-1)[stretches * length :] = 0
    return result, (radius, step, stretches, image.size // stretches, length)


@Helper
def _sum_taps(image: Array, at: int, sums: Array, to: int, weights: Array, radius: int, step: int, count: int) -> None:
    # Two taps a side in each sweep halve the traffic to `sums`.
    centre = wide(weights[0])
    first = 1 + radius % 2
    if first == 1:
        for x in range(lane(), count, lanes()):
            sums[to + x] = centre * image[at + x]
    else:
        near = wide(weights[1])
        for x in range(lane(), count, lanes()):
            sums[to + x] = centre * image[at + x] + near * sum_of(image[at + x - step], image[at + x + step])
    for tap in range(first, radius, 2):
        near, far = wide(weights[tap]), wide(weights[tap + 1])
        left, right = at - tap * step, at + tap * step
        for x in range(lane(), count, lanes()):
            inner = near * sum_of(image[left + x], image[right + x])
            sums[to + x] += inner + far * sum_of(image[left - step + x], image[right + step + x])


@Kernel
def _smooth_floats(
    image: Array, result: Array, weights: Array, radius: int, step: int, stretches: int, stride: int, length: int
) -> None:
    per_stretch = (length + SEGMENT - 1) // SEGMENT
    for segment in range(team(), stretches * per_stretch, teams()):
        stretch, start = segment // per_stretch, segment % per_stretch * SEGMENT
        at, count = stretch * stride + start + radius * step, min(length - start, SEGMENT)
        _sum_taps(image, at, result, stretch * length + start, weights, radius, step, count)


@Kernel
def _smooth_integers(
    image: Array, result: Array, sums: Array, weights: Array, shift: int,
    radius: int, step: int, stretches: int, stride: int, length: int,
) -> None:  # fmt: skip
    own, per_stretch = team() * SEGMENT, (length + SEGMENT - 1) // SEGMENT
    bits, half_bit, rounds = np.uint64(shift & 31), np.uint64((shift - 1) & 31), np.uint64(shift > 0)
    for segment in range(team(), stretches * per_stretch, teams()):
        stretch, start = segment // per_stretch, segment % per_stretch * SEGMENT
        at, count = stretch * stride + start + radius * step, min(length - start, SEGMENT)
        _sum_taps(image, at, sums, own, weights, radius, step, count)
        for x in range(lane(), count, lanes()):
            # Adding a half first could carry, which would keep the compiler from using lanes of 32 bits.
            total = np.uint64(sums[own + x])
            result[stretch * length + start + x] = np.uint32((total >> bits) + ((total >> half_bit) & rounds))


@Helper
def nearest_whole(value: np.float32) -> np.uint32:
    # The GPU stores only unsigned numbers in an unsigned array. A negative one gets its sign back in a signed array.
    return np.uint32(np.int32(value + np.float32(_NO_FRACTION) - np.float32(_NO_FRACTION)))


@Kernel
def _round(values: Array, result: Array, count: int, lowest: np.float32, highest: np.float32) -> None:
    for i in range(thread(), count, threads()):
        result[i] = nearest_whole(min(max(values[i], lowest), highest))
