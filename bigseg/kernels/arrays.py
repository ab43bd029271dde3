"""The switch between NumPy and CuPy."""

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


def dense_ranks(chosen: Array) -> Array:
    """0, 1, 2… at the true entries."""
    return namespace(chosen).cumsum(chosen, dtype=np.int32) - np.int32(1)
