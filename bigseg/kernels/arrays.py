"""The switch between NumPy and CuPy."""

from importlib import import_module
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

# A NumPy or a CuPy array.
Array: TypeAlias = Any


def on_gpu(array: Array) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def namespace(array: Array) -> ModuleType:
    if on_gpu(array):
        import cupy

        return cupy
    return np


def to_host(array: Array) -> np.ndarray:
    return array.get() if on_gpu(array) else array


def has_only_zeros(array: np.ndarray) -> bool:
    """A sparse sample decides most cases."""
    return not (array[(slice(None, None, 7),) * array.ndim].any() or np.count_nonzero(array))


def weighted_quantile(values: np.ndarray, share: float, weights: np.ndarray) -> float:
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))


def dense_ranks(chosen: Array) -> Array:
    """0, 1, 2… at the true entries."""
    return namespace(chosen).cumsum(chosen, dtype=np.int32) - np.int32(1)


def sortable(image: Array) -> Array:
    """Unsigned integers in the order of the values."""
    codes = image.view(f"u{image.itemsize}")
    sign = codes.dtype.type(1 << (8 * image.itemsize - 1))
    if image.dtype.kind == "f":
        return namespace(image).where(codes >= sign, ~codes, codes ^ sign)
    return codes ^ sign if image.dtype.kind == "i" else codes


def from_sortable(codes: Array, dtype: np.dtype) -> Array:
    sign = codes.dtype.type(1 << (8 * codes.itemsize - 1))
    if dtype.kind == "f":
        return namespace(codes).where(codes >= sign, codes ^ sign, ~codes).view(dtype)
    return (codes ^ sign).view(dtype) if dtype.kind == "i" else codes


def trimmed(array: Array, halo: Any) -> Array:
    return array[tuple(slice(width, size - width) for width, size in zip(halo, array.shape, strict=True))]


def ndimage_for(array: Array) -> ModuleType:
    return import_module("cupyx.scipy.ndimage" if on_gpu(array) else "scipy.ndimage")
