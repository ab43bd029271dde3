"""Names a stage by all that its task holds: its function, its parameters, and the stages and inputs that it reads.

Equal keys must mean equal results, so whatever would be pickled counts. Unlike a pickle, a key is the same in the next
process. An object that holds something incidental, or very large, says what counts in an attribute `key_parts`.
"""

import copyreg
from collections.abc import Iterator, Mapping
from functools import cache, cached_property, lru_cache, partial
from hashlib import sha256
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_PLAIN = {type(None), bool, int, float, str, bytes, range, slice}


def key_of(value: Any, known: Mapping[int, str]) -> str:
    """Returns twenty digits. `known` gives the names of the job's inputs by their `id`, which spares reading them."""
    text = _described(value, dict(known))
    return f"{int.from_bytes(sha256(text.encode()).digest()[:8]):020d}"


def _described(value: Any, known: dict[int, str]) -> str:
    if type(value) in _PLAIN:
        return repr(value)
    if type(value) is tuple:
        return f"({','.join([_described(item, known) for item in value])})"
    if isinstance(value, type) or (type(value) is FunctionType and _is_at_top_level(value)):
        return _described_once(value)
    if id(value) in known:
        return known[id(value)]
    known[id(value)] = f"ancestor {len(known)}"  # An object may refer back to itself.
    description = _described(_parts(value, known), known)
    del known[id(value)]
    return type(value).__name__ + description


def _is_at_top_level(function: FunctionType) -> bool:
    """Whether it was defined once, and holds no values."""
    return "<" not in function.__qualname__ and not (
        function.__closure__ or function.__defaults__ or function.__kwdefaults__
    )


@lru_cache(maxsize=1024)
def _described_once(definition: type | FunctionType) -> str:
    return type(definition).__name__ + _described(_parts(definition, {}), {})


def _parts(value: Any, known: dict[int, str]) -> Any:
    """The simpler values of which `value` consists."""
    if isinstance(value, type | ModuleType):
        return getattr(value, "__module__", None), getattr(value, "__qualname__", value.__name__)
    if hasattr(type(value), "key_parts"):
        return value.key_parts
    if isinstance(value, list | Iterator):
        return tuple(value)
    if isinstance(value, dict):
        return tuple(value.items())
    if isinstance(value, set | frozenset):
        return tuple(sorted(_described(item, known) for item in value))
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return value.dtype.str, value.shape, sha256(value.tobytes()).hexdigest()
    if isinstance(value, np.dtype):
        return value.str
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, FunctionType):
        captured = tuple(cell.cell_contents for cell in value.__closure__ or ())
        # Lambdas have no names, and only their code tells them apart.
        code = value.__code__ if value.__name__ == "<lambda>" else value.__code__.co_firstlineno
        return value.__module__, value.__qualname__, code, value.__defaults__, value.__kwdefaults__, captured
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    return _pickled_parts(value)


def _pickled_parts(value: Any) -> Any:
    reducer: Any = copyreg.dispatch_table.get(type(value))
    reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return getattr(value, "__module__", None), reduced
    function, arguments, *rest = reduced
    state = rest.pop(0) if rest else None
    if isinstance(state, dict):
        cached = _cached_properties(value.__class__)
        state = tuple(item for item in state.items() if item[0] not in cached)
    return function.__name__, arguments, state, *rest


@cache
def _cached_properties(kind: type) -> frozenset[str]:
    """Whether these have been computed yet says nothing of the result."""
    attributes = (item for base in kind.__mro__ for item in vars(base).items())
    return frozenset(name for name, attribute in attributes if isinstance(attribute, cached_property))
