"""A user's own function, given as itself or named as MODULE:NAME."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from importlib import import_module, util
from operator import attrgetter
from pathlib import Path
from threading import RLock
from types import ModuleType
from typing import Annotated, Any
from uuid import uuid4

import numpy as np
from pydantic import BeforeValidator

from bigseg.errors import BigsegError
from bigseg.ops.normalising import Scaling

_importing = RLock()


@dataclass(frozen=True)
class NamedFunction:
    """It travels as its name, and each process imports it once. So a model that it loads is never pickled."""

    module: str  # a module's name, or a file's absolute path
    name: str
    digest: str | None = None  # of the file

    @staticmethod
    def parse(text: str) -> "NamedFunction":
        """A module is first looked for as a file in the current folder, as Python does for a script."""
        module, _, name = text.rpartition(":")
        if not (module and name):
            raise ValueError("give MODULE:NAME or FILE.py:NAME")
        is_file = module.endswith(".py")
        path = Path(module if is_file else f"{module.replace('.', '/')}.py").expanduser().absolute()
        if path.is_file():
            function = NamedFunction(str(path), name, sha256(path.read_bytes()).hexdigest())
        elif is_file or module.startswith("."):
            raise ValueError(f"there is no file {path}")
        else:
            function = NamedFunction(module, name)
        function.load()
        return function

    def load(self) -> Callable[..., Any]:
        with _importing:
            try:
                module = _run_file(self.module, self.digest) if self.digest else import_module(self.module)
            except (ImportError, OSError, SyntaxError) as error:
                raise BigsegError(f"Cannot import {self.module}: {error}") from error
        try:
            function = attrgetter(self.name)(module)
        except AttributeError:
            function = None
        if not callable(function):
            raise BigsegError(f"{self.module} has no function {self.name}.")
        return function

    def __call__(self, block: np.ndarray) -> Any:
        return self.load()(block)

    def __str__(self) -> str:
        return f"{Path(self.module).stem if self.digest else self.module}:{self.name}"


@cache
def _run_file(path: str, digest: str) -> ModuleType:
    """Under a name of its own, so that a file such as cellpose.py hides no package."""
    source = Path(path).read_bytes()
    if sha256(source).hexdigest() != digest:
        raise BigsegError(f"{path} has changed while the job was running. Start it again.")
    spec = util.spec_from_file_location(f"bigseg_user_{digest}", path)
    assert spec
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    if (folder := str(Path(path).parent)) not in sys.path:
        sys.path.append(folder)  # for the files beside it
    exec(compile(source, path, "exec"), vars(module))
    return module


def _function(value: Any) -> Any:
    return NamedFunction.parse(value) if isinstance(value, str) else value


Function = Annotated[Callable[[np.ndarray], Any], BeforeValidator(_function)]


def identity_of(function: Callable[..., Any], version: str | None) -> dict[str, str]:
    """A function may depend on files and modules that no digest sees, so only the user's `version` can vouch for it."""
    vouched = {"version": version or uuid4().hex}
    if isinstance(function, NamedFunction):
        return {"function": str(function), **({"source": function.digest} if function.digest else {}), **vouched}
    return {"function": getattr(function, "__qualname__", type(function).__name__), **vouched}


class Call:
    """Hands a tile to the function: scaled, and without an axis for its channel if it has only one."""

    def __init__(self, function: Callable[[np.ndarray], Any], version: str | None, scaling: Scaling | None) -> None:
        self.function, self.version, self.scaling = function, version, scaling

    @property
    def key_parts(self) -> tuple[Any, ...]:
        """What a function holds, such as a model, may be large and may change as it runs."""
        return identity_of(self.function, self.version or str(id(self.function))), self.scaling

    def __call__(self, channels: np.ndarray) -> Any:
        block = self.scaling(channels) if self.scaling else channels
        return self.function(block[0] if len(block) == 1 else block)
