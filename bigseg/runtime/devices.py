"""Where a task computes."""

import ctypes
import threading
from functools import cache
from typing import Literal

import numpy as np

from bigseg.errors import BigsegError
from bigseg.kernels.arrays import Array

Device = Literal["auto", "cpu", "gpu"]
WORKER_PREFIX = "bigseg-"

_thread = threading.local()


@cache
def gpu_problem() -> str | None:
    """Why this process cannot use a GPU, or None if one of our kernels has run on it."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "no NVIDIA driver was found"
    try:
        import cupy
    except ImportError:
        return "CuPy is not installed (use bigseg's extra `cuda12` or `cuda13`)"
    from bigseg.kernels.flood import relabel

    try:
        with cupy.cuda.Device(_own_gpu()):
            labels = cupy.zeros(1, np.int32)
            relabel(labels, cupy.full(1, 7, np.int32))
            return None if int(labels[0]) == 7 else "a test kernel gave a wrong result"
    except Exception as error:  # the driver, the compiler and CuPy each have their own
        return f"CuPy cannot use it ({type(error).__name__}: {str(error).strip().splitlines()[0]})"


def uses_gpu(device: Device) -> bool:
    if device == "gpu" and gpu_problem():
        raise BigsegError(f"--device gpu needs a working GPU, but {gpu_problem()}. Use --device cpu.")
    return device != "cpu" and not gpu_problem()


def survey(device: Device) -> tuple[str, int, int]:
    """What this process would compute on: a description, the number of GPUs, and the free bytes of one."""
    if not uses_gpu(device):
        return "the CPU" + (f" (no GPU: {gpu_problem()})" if device == "auto" else ""), 0, 0
    from cupy.cuda import Device, runtime

    name = runtime.getDeviceProperties(_own_gpu())["name"].decode()
    return f"the GPU ({name})", runtime.getDeviceCount(), Device(_own_gpu()).mem_info[0]


def upload(array: np.ndarray, device: Device) -> Array:
    if not uses_gpu(device):
        return array
    import cupy

    if not hasattr(_thread, "stream"):
        # A stream per thread lets one block's transfers overlap another's kernels.
        cupy.cuda.Device(_own_gpu()).use()
        _thread.stream = cupy.cuda.Stream(non_blocking=True).use()
    return cupy.asarray(array)


def gpu_of_worker(name: object, gpus: int) -> int:
    """Workers that bigseg starts are numbered, and take a machine's GPUs in turn. Others take the first they see."""
    return int(str(name).rpartition("-")[2]) % gpus if str(name).startswith(WORKER_PREFIX) else 0


def own_gpu(gpus: int) -> int:
    from distributed import get_worker

    try:
        return gpu_of_worker(get_worker().name, gpus)
    except ValueError:
        return 0


def _own_gpu() -> int:
    from cupy.cuda import runtime

    return own_gpu(runtime.getDeviceCount())
