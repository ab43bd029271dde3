"""A Numba type for an array passed as its address.

Indexing a pointer skips the test for a negative index, which would stop the CPU's loops from vectorising.
"""

from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.extending import NativeValue, models, register_model, unbox


class Pointer(types.CPointer):
    pass


def pointer_to(dtype: np.dtype) -> Pointer:
    # Numba's booleans are one bit wide, unlike NumPy's.
    return Pointer(types.uint8 if dtype.kind == "b" else from_dtype(dtype))


register_model(Pointer)(models.PointerModel)


@unbox(Pointer)
def _unbox(pointer: Pointer, address: Any, context: Any) -> NativeValue:
    raw = context.pyapi.long_as_voidptr(address)
    return NativeValue(context.builder.bitcast(raw, context.context.get_value_type(pointer)))
