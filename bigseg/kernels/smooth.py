"""Separable, symmetric smoothing. Each pass trims the array by its radius, so callers supply the halo."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bigseg.kernels.arrays import Array, namespace
from bigseg.kernels.jit import Helper, Kernel, lane, lanes, row_buffer, row_start, team, teams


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


def smooth_floats(image: Array, weights: Sequence[np.ndarray]) -> Array:
    """Smooths along Z, Y and X, in float32 unless the image's type needs more."""
    precision = np.result_type(image.dtype, np.float32)
    for axis, side in enumerate(weights):
        if len(side) > 1 or image.dtype != precision:
            result, layout = _prepare(image, axis, side, precision)
            _smooth_floats(image, result, namespace(image).asarray(side, precision), *layout)
            image = result
    return image


def rounded_to(dtype: np.dtype, values: Array) -> Array:
    """`values` are floats, and are overwritten."""
    if dtype.kind == "f":
        return values.astype(dtype, copy=False)
    xp, limits = namespace(values), np.iinfo(dtype)
    highest = limits.max if dtype.itemsize < 8 else np.nextafter(float(limits.max), 0)
    return xp.rint(xp.clip(values, limits.min, highest, out=values), out=values).astype(dtype)


def smooth_integers(image: Array, axis: int, weights: np.ndarray, shift: int, sum_type: Any) -> Array:
    """The weighted sums along `axis`, divided by 2**shift and rounded. The CPU and the GPU agree bit for bit."""
    result, layout = _prepare(image, axis, weights, np.uint32)
    sums = row_buffer(image, result.shape[2], sum_type)
    _smooth_integers(image, result, sums, namespace(image).asarray(weights), shift, *layout)
    return result


def _prepare(image: Array, axis: int, weights: np.ndarray, dtype: Any) -> tuple[Array, tuple[int, ...]]:
    radius = len(weights) - 1
    shape = list(image.shape)
    shape[axis] -= 2 * radius
    strides = (image.shape[1] * image.shape[2], image.shape[2], 1)
    layout = (radius, strides[axis], shape[0] * shape[1], shape[1], shape[2], strides[0], strides[1])
    return namespace(image).empty(shape, dtype), layout


@Helper
def _sum_row(image: Array, at: int, sums: Array, to: int, weights: Array, radius: int, step: int, width: int) -> None:
    # Two taps a side in each sweep halve the traffic to `sums`.
    centre = weights[0]
    first = 1 + radius % 2
    if first == 1:
        for x in range(lane(), width, lanes()):
            sums[to + x] = centre * image[at + x]
    else:
        near = weights[1]
        for x in range(lane(), width, lanes()):
            sums[to + x] = centre * image[at + x] + near * image[at + x - step] + near * image[at + x + step]
    for tap in range(first, radius, 2):
        near, far = weights[tap], weights[tap + 1]
        left, right = at - tap * step, at + tap * step
        for x in range(lane(), width, lanes()):
            inner = near * image[left + x] + near * image[right + x]
            sums[to + x] += inner + far * image[left - step + x] + far * image[right + step + x]


@Kernel
def _smooth_floats(
    image: Array, result: Array, weights: Array,
    radius: int, step: int, rows: int, height: int, width: int, plane_stride: int, row_stride: int,
) -> None:  # fmt: skip
    for row in range(team(), rows, teams()):
        at = row_start(row, height, plane_stride, row_stride) + radius * step
        _sum_row(image, at, result, row * width, weights, radius, step, width)


@Kernel
def _smooth_integers(
    image: Array, result: Array, sums: Array, weights: Array, shift: int,
    radius: int, step: int, rows: int, height: int, width: int, plane_stride: int, row_stride: int,
) -> None:  # fmt: skip
    own = team() * width
    half = np.uint64((1 << shift) >> 1)
    for row in range(team(), rows, teams()):
        at = row_start(row, height, plane_stride, row_stride) + radius * step
        _sum_row(image, at, sums, own, weights, radius, step, width)
        for x in range(lane(), width, lanes()):
            result[row * width + x] = np.uint32((np.uint64(sums[own + x]) + half) >> np.uint64(shift))
