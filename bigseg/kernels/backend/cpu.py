"""All that bigseg asks of Numba: arrays as pointers that overlap no other, and a cache of our own.

Numba's own cache watches only the file in which a function stands, and numbers its entries without a lock. It offers
no public way to replace it, so this module uses private ones. Numba's version is capped for that reason, and
`tests/kernels/test_cache.py` fails if one of them stops working.
"""

import inspect
import pickle
import sys
from types import FunctionType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba import from_dtype, types
from numba.core import cgutils, config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import Compiler, CompileResult
from numba.core.runtime import rtsys
from numba.extending import NativeValue, models, register_model, unbox

from bigseg.kernels.backend import cache

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_SETTINGS = ("OPT", "BOUNDSCHECK", "LOOP_VECTORIZE", "SLP_VECTORIZE", "USING_SVML", "DEBUGINFO_DEFAULT")
# This module's code as it is running, which its file may no longer hold.
_COMPILER = cache.digest_of(
    inspect.currentframe().f_code,  # type: ignore[union-attr]
    (sys.version, numba.__version__, llvmlite.__version__, np.__version__),
    [repr(getattr(config, name)) for name in _SETTINGS],
)


def inlined(function: FunctionType) -> Any:
    return numba.jit(function, inline="always", **_OPTIONS)


def compiled(function: FunctionType, digest: str, on_pointers: bool) -> Any:
    """A dispatcher whose machine code is kept under the digest of its source."""
    name = function.__name__.lstrip("_")
    # Numba links by name, so different code must never share one.
    function.__qualname__ = f"{name}_{digest}"
    dispatcher: Any = numba.jit(function, pipeline_class=NoAliasCompiler if on_pointers else Compiler, **_OPTIONS)
    dispatcher._cache = ContentCache(name, digest)
    return dispatcher


class NoAliasCompiler(Compiler):
    def define_pipelines(self) -> Any:
        self.state.flags.noalias = True
        return super().define_pipelines()


class ContentCache(NullCache):
    """Has an entry for each source, list of types, compiler and processor."""

    def __init__(self, name: str, digest: str) -> None:
        self.name, self.digest = name, digest

    def load_overload(self, signature: Any, context: Any) -> Any:
        stored = cache.load(self._entry(signature, context))
        if stored is None:
            return None
        # Numba's own cache would import all that Numba can compile, which takes a third of a second.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, signature: Any, result: Any) -> None:
        # Code that holds addresses is of no use to another process.
        if not result.library.has_dynamic_globals:
            cache.store(self._entry(signature, result.target_context), serialize.dumps(result._reduce()))

    def _entry(self, signature: Any, context: Any) -> str:
        processor = context.codegen().magic_tuple()
        return f"{self.name}-{cache.digest_of(self.digest, repr(signature), _COMPILER, processor)}"


class Pointer(types.CPointer):
    """An array, seen as its address alone. Indexing it skips the test for a negative index."""


def pointer_to(dtype: np.dtype) -> Pointer:
    # Numba's booleans are one bit wide, unlike NumPy's.
    return Pointer(types.uint8 if dtype.kind == "b" else from_dtype(dtype))


register_model(Pointer)(models.PointerModel)


@unbox(Pointer)
def _unbox(pointer: Pointer, array: Any, context: Any) -> NativeValue:
    """As NumPy's PyArray_DATA: the address is an array's first field. Asking for it in Python takes microseconds."""
    builder, field_type = context.builder, context.context.get_value_type(pointer).as_pointer()
    return NativeValue(builder.load(cgutils.pointer_add(builder, array, object.__basicsize__, field_type)))
