"""Compiles one plain Python function for the CPU, with Numba, and for the GPU, with cupyx.jit.

A kernel sees each array as a flat pointer. It shares out its work with either of two loops, both of which are
plain loops on the CPU::

    for i in range(thread(), count, threads()): ...

    for row in range(team(), rows, teams()):
        for x in range(lane(), width, lanes()): ...

The second lets the CPU vectorise and the GPU coalesce its reads. The GPU fixes a variable's type at its first
assignment, does not promise to short-circuit `and`, and takes uint64 for signed in `<` and `>`, though not in `min`.
Numba turns a mix of uint64 and signed integers into floats.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, cached_property
from threading import RLock
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from bigseg.kernels.backend.arrays import Array, load_cupy, namespace, on_gpu
from bigseg.kernels.backend.cache import digest_of

GPU_TEAMS = 2048
GPU_LANES = 128
_SHORT_ARRAY_BYTES = 2**31  # CuPy compiles other code for longer arrays.
_compiling = RLock()
_launched: set[tuple[Any, ...]] = set()


class Helper:
    """A function for kernels to call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"only kernels can call {self.function.__name__}")

    @cached_property
    def _globals(self) -> dict[str, Any]:
        """The helpers, constants and libraries that the function names."""
        code, known = self.function.__code__, self.function.__globals__
        return {name: known[name] for name in _names_in(code) if name in known and name != code.co_name}

    @cached_property
    def digest(self) -> str:
        """Of the function's code, and of every constant and helper that it uses, however indirectly."""
        used = [(name, value.digest if isinstance(value, Helper) else value) for name, value in self._globals.items()]
        recipe = type(self).cpu.func.__code__, Helper._bound.__code__  # type: ignore[attr-defined]
        return digest_of(self.function.__module__, self.function.__name__, self.function.__code__, used, recipe)

    def _bound(self, target: str) -> FunctionType:
        """The function, with each helper that it calls replaced by its form for `target`."""
        helpers = {name: getattr(value, target) for name, value in self._globals.items() if isinstance(value, Helper)}
        return FunctionType(self.function.__code__, self.function.__globals__ | self._globals | helpers)

    @cached_property
    def cpu(self) -> Any:
        from bigseg.kernels.backend import cpu

        return cpu.inlined(self._bound("cpu"))

    @cached_property
    def gpu(self) -> Any:
        from bigseg.kernels.backend import cuda

        return cuda.rawkernel(device=not isinstance(self, Kernel))(self._bound("gpu"))


def _names_in(code: CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant))
    return [*code.co_names, *inner]


class HostFunction(Helper):
    """An ordinary Numba function on whole NumPy arrays, for work that no GPU does. Use it for `njit(cache=True)`."""

    @cached_property
    def cpu(self) -> Any:
        from bigseg.kernels.backend import cpu

        return cpu.compiled(self._bound("cpu"), self.digest, on_pointers=False)

    def __call__(self, *arguments: Any) -> Any:
        with _compiling:
            dispatcher = self.cpu
        return dispatcher(*arguments)


class Primitive(Helper):
    """A helper whose body is for the CPU's single thread. The GPU's form has the same name in `cuda.py`."""

    @cached_property
    def gpu(self) -> Any:
        from bigseg.kernels.backend import cuda

        return getattr(cuda, self.function.__name__)


class Kernel(Helper):
    """Runs where its first argument lies. Arrays must be contiguous and must not overlap; integers become int64."""

    @cached_property
    def cpu(self) -> Any:
        from bigseg.kernels.backend import cpu

        return cpu.compiled(self._bound("cpu"), self.digest, on_pointers=True)

    def __call__(self, *arguments: Any) -> None:
        if on_gpu(arguments[0]):
            self._launch(tuple(_checked(a).reshape(-1) if on_gpu(a) else np.asarray(a)[()] for a in arguments))
            return
        signature: Any = tuple([_checked(a).dtype if type(a) is np.ndarray else type(a) for a in arguments])
        _entry_point(self, signature)(*arguments)

    def _launch(self, arguments: tuple[Any, ...]) -> None:
        """CuPy compiles for each card and list of types."""
        types = tuple((a.dtype, a.ndim, a.nbytes > _SHORT_ARRAY_BYTES) for a in arguments)
        variant = self, load_cupy().cuda.runtime.getDevice(), types
        with nullcontext() if variant in _launched else _transpiling():
            self.gpu((GPU_TEAMS,), (GPU_LANES,), arguments)
            _launched.add(variant)


@contextmanager
def _transpiling() -> Iterator[None]:
    """CuPy parses the kernel's source, and up to Python 3.11.7 a parse breaks if another one interrupts it.

    The lock keeps other kernels out. A thread that imports a library may parse too, but gets its turn within our
    parse only if garbage is collected there.
    """
    with _compiling:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()


def _checked(array: Array) -> Array:
    if not array.flags.c_contiguous:
        raise TypeError("kernels need contiguous arrays")
    return array


@cache
def _entry_point(kernel: Kernel, signature: tuple[np.dtype | type, ...]) -> Callable[..., None]:
    """An array stands in the signature as its dtype, a scalar as its class."""
    with _compiling:
        from numba import from_dtype

        from bigseg.kernels.backend.cpu import pointer_to

        return kernel.cpu.compile(
            tuple(pointer_to(t) if isinstance(t, np.dtype) else from_dtype(np.dtype(t)) for t in signature)
        )


def row_buffer(beside: Array, width: int, dtype: Any) -> Array:
    """Working space of one row per team; a team's row starts at `team() * width`."""
    return namespace(beside).empty((GPU_TEAMS if on_gpu(beside) else 1, width), dtype)


@Primitive
def team() -> int:
    return 0


@Primitive
def teams() -> int:
    return 1


@Primitive
def lane() -> int:
    return 0


@Primitive
def lanes() -> int:
    return 1


@Helper
def thread() -> int:
    return team() * lanes() + lane()


@Helper
def threads() -> int:
    return teams() * lanes()


@Primitive
def atomic_add(array: Array, index: int, value: Any) -> Any:
    old = array[index]
    array[index] = old + value
    return old


@Primitive
def atomic_min(array: Array, index: int, value: Any) -> Any:
    old = array[index]
    array[index] = min(old, value)
    return old


@Primitive
def atomic_cas(array: Array, index: int, expected: Any, value: Any) -> Any:
    old = array[index]
    if old == expected:
        array[index] = value
    return old


@Primitive
def wide(value: Any) -> Any:
    """An unsigned integer whose products have 64 bits, as all of Numba's do. A float stays as it is."""
    return value


@Primitive
def sum_of(one: Any, other: Any) -> Any:
    """Of two floats, or of two unsigned integers below 2³¹. The CPU multiplies 32 bits much faster than 64."""
    if isinstance(one, (np.float32, np.float64)):
        return one + other
    return np.uint32(one + other)


@Primitive
def weighted(weight: Any, value: Any) -> Any:
    """The product in the weight's type. Numba would take float64 for a float32 times a uint16, unlike the GPU."""
    return weight * type(weight)(value)


@Primitive
def sqrt(value: Any) -> Any:
    return np.sqrt(value)


@Primitive
def exp(value: Any) -> Any:
    return np.exp(value)


@Primitive
def log(value: Any) -> Any:
    return np.log(value)


@Helper
def row_start(row: int, height: int, plane_stride: int, row_stride: int) -> int:
    """Where a row of a box `height` rows high starts, in a larger array."""
    z = row // height
    return z * plane_stride + (row - z * height) * row_stride
