"""CuPy's rules on NumPy's memory: only its own functions and keywords, and no array of the host's among its own."""

import inspect
import sys
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from unittest import mock

import cupy
import cupyx.scipy.ndimage
import numpy as np
from scipy import ndimage

from bigseg.kernels import jit
from bigseg.runtime import devices

TAKE_THE_HOSTS = {"array", "asarray", "take"}


def inward(value, takes_the_hosts=False):
    if isinstance(value, tuple | list):
        return type(value)(inward(each, takes_the_hosts) for each in value)
    if isinstance(value, np.ndarray) and not takes_the_hosts:
        raise TypeError("CuPy does not take a NumPy array here")
    return value.memory if isinstance(value, DeviceArray) else value


def outward(value):
    if isinstance(value, tuple):
        return tuple(map(outward, value))
    return DeviceArray(value) if isinstance(value, np.ndarray | np.generic) else value


def call(name, real, function, /, *arguments, **keywords):
    if inspect.isfunction(real):
        inspect.signature(real).bind(*arguments, **keywords)
    elif isinstance(real, cupy.ufunc):
        assert set(keywords) <= {"out", "dtype", "casting"}
    if name in ("array", "asarray") and isinstance(arguments[0], np.ndarray):
        arguments = (np.array(arguments[0]), *arguments[1:])
    keywords = {key: inward(value) for key, value in keywords.items()}
    return outward(function(*inward(arguments, name in TAKE_THE_HOSTS), **keywords))


class Library(ModuleType):
    def __init__(self, real, host):
        super().__init__(real.__name__)
        self.real, self.host = real, host

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return partial(call, name, getattr(self.real, name), getattr(self.host, name))


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    __cuda_array_interface__ = None

    def __init__(self, memory):
        self.memory = np.asarray(memory)

    def get(self):
        return self.memory.copy()

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        real, own = getattr(cupy.ndarray, name), getattr(self.memory, name)
        return partial(call, name, real, own) if inspect.isbuiltin(own) else outward(own)

    def __array__(self, *_, **__):
        raise TypeError("CuPy allows no implicit conversion to a NumPy array")

    def __array_ufunc__(self, ufunc, method, *arguments, **keywords):
        assert method == "__call__"
        return call(ufunc.__name__, getattr(cupy, ufunc.__name__), ufunc, *arguments, **keywords)

    def __array_function__(self, function, types, arguments, keywords):
        return call(function.__name__, getattr(cupy, function.__name__), function, *arguments, **keywords)

    def __getitem__(self, where):
        return outward(self.memory[inward(where, takes_the_hosts=True)])

    def __setitem__(self, where, value):
        self.memory[inward(where, takes_the_hosts=True)] = inward(value)

    def __len__(self):
        return len(self.memory)

    def __iter__(self):
        return map(outward, self.memory)

    def __bool__(self):
        return bool(self.memory)

    def __int__(self):
        return int(self.memory)

    def __float__(self):
        return float(self.memory)


def launch(kernel, teams, lanes, arguments):
    launch.count += 1
    kernel(*inward(arguments))


@contextmanager
def cupy_on_cpu():
    """Kernels run as Numba compiles them, and are counted in `launch.count`."""
    launch.count = 0
    cuda = mock.MagicMock(**{"runtime.getDeviceCount.return_value": 1, "Device.return_value.mem_info": [2**34]})
    modules = {
        "cupy": Library(cupy, np),
        "cupy.cuda": cuda,
        "cupyx.scipy.ndimage": Library(cupyx.scipy.ndimage, ndimage),
    }
    modules["cupy"].cuda, before = cuda, {name: sys.modules[name] for name in modules}
    with (
        mock.patch.object(jit.Kernel, "gpu", property(lambda kernel: partial(launch, kernel)), create=True),
        mock.patch.object(jit, "GPU_TEAMS", 1),
        mock.patch.object(devices, "gpu_problem", lambda: None),
    ):
        sys.modules.update(modules)
        try:
            yield
        finally:
            sys.modules.update(before)
