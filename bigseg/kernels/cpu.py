"""How Numba must see a kernel's arrays to vectorise its loops: as pointers, which overlap no other."""

from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys
from numba.extending import NativeValue, models, register_model, unbox


class NoAliasCompiler(Compiler):
    def define_pipelines(self) -> Any:
        self.state.flags.noalias = True
        return super().define_pipelines()


class QuickCache(FunctionCache):
    """Numba would first import all that it can compile, which takes a third of a second that no kernel needs."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        return self._load_overload(signature, context)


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
