"""Arrays that the caller holds: NumPy, CuPy, PyTorch, Dask, Zarr, or anything else that can be sliced."""

from dataclasses import replace
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

import numpy as np

from bigseg.io.image import Image, Source, digest
from bigseg.io.tracing import state_behind
from bigseg.kernels.backend.arrays import has_only_zeros, is_tensor, load_cupy, on_gpu, to_host

_held: "WeakValueDictionary[str, HeldArray]" = WeakValueDictionary()


def _find(key: str) -> "HeldArray":
    return _held[key]


def _fetched(array: Any) -> np.ndarray:
    """In the caller's thread, since the workers know neither the array's card nor the streams that write to it."""
    if not is_tensor(array) and isinstance(array, load_cupy().ndarray):
        array.device.synchronize()
    return to_host(array)


class HeldArray(Source):
    """It pickles as a reference, which is good for workers in this process; others need a copy in storage."""

    is_held = True

    def __init__(self, array: Any, is_result: bool = False) -> None:
        if is_tensor(array) or on_gpu(array):
            array = _fetched(array)
        self.array, self.shape, self.dtype = array, tuple(array.shape), np.dtype(array.dtype)
        self.key = uuid4().hex
        self.is_lazy, self.is_result = hasattr(array, "dask"), is_result
        self.is_in_memory = type(array) is np.ndarray
        self.grain = getattr(array, "chunksize", None)
        _held[self.key] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (self.key,)

    def read(self, region: tuple[slice, ...]) -> np.ndarray:
        return np.asarray(self.array[region])

    def is_zero(self, region: tuple[slice, ...]) -> bool:
        return isinstance(self.array, np.ndarray) and has_only_zeros(self.array[region])

    def fingerprint(self) -> str:
        if isinstance(self.array, np.ndarray):
            from dask.base import tokenize

            return tokenize([tokenize(np.ascontiguousarray(part)) for part in self.array])
        if self.is_lazy:
            # Dask's name stands for the computation, but says nothing of what the files that it reads hold now.
            return digest(self.array.name, state_behind(self))
        return self.key


class CarriedArray(HeldArray):
    """A held array that pickles with its voxels, for a Dask graph that the caller may send to any cluster."""

    def __reduce__(self) -> tuple[Any, ...]:
        return CarriedArray, (self.array,)


def carried(image: Image) -> Image:
    """The image with `CarriedArray` in place of the held array that it is computed from, if there is one."""
    source = image.source
    if isinstance(source, HeldArray):
        return replace(image, source=CarriedArray(source.array))
    if source.origin and source.is_held:
        return replace(image, source=source.with_origin(carried(source.origin)))
    return image
