"""The GPU's forms of the primitives in `jit.py`."""

import warnings
from typing import Any

import cupy
import numpy as np
from cupyx import jit

warnings.filterwarnings("ignore", "cupyx.jit.rawkernel is experimental")
warnings.filterwarnings("ignore", "Decorator (Kernel|Helper|_TrailingZeros) may not supported")

rawkernel = jit.rawkernel
sqrt, exp, log = cupy.sqrt, cupy.exp, cupy.log
atomic_add = jit.atomic_add
atomic_min = jit.atomic_min
atomic_cas = jit.atomic_cas


@jit.rawkernel(device=True)
def team() -> np.int64:
    return np.int64(jit.blockIdx.x)


@jit.rawkernel(device=True)
def teams() -> np.int64:
    return np.int64(jit.gridDim.x)


@jit.rawkernel(device=True)
def lane() -> np.int64:
    return np.int64(jit.threadIdx.x)


@jit.rawkernel(device=True)
def lanes() -> np.int64:
    return np.int64(jit.blockDim.x)


@jit.rawkernel(device=True)
def wide(value: Any) -> Any:
    return value * np.uint64(1)


@jit.rawkernel(device=True)
def sum_of(one: Any, other: Any) -> Any:
    return wide(one) + other


@jit.rawkernel(device=True)
def weighted(weight: Any, value: Any) -> Any:
    return weight * value
