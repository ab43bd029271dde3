"""Methods and filters that other packages add through entry points. Each is imported only when it is asked for."""

import inspect
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from bigseg.errors import BigsegError
from bigseg.filters.base import Filter
from bigseg.methods.base import Method


@dataclass(frozen=True)
class Plugins:
    """The entry points of one `group`. Each names a subclass of `base`."""

    group: str
    base: type[Method] | type[Filter]

    def packages(self) -> dict[str, str]:
        """The package that offers each name."""
        return {entry.name: _package(entry) for entry in sorted(entry_points(group=self.group), key=_name)}

    def load(self, name: str) -> Any:
        """The class of this name, or None if no package offers one."""
        entries = list(entry_points(group=self.group, name=name))
        if not entries:
            return None
        if len(entries) > 1:
            packages = " and ".join(sorted(map(_package, entries)))
            raise BigsegError(f"The packages {packages} each offer {name!r}. Remove all but one.")
        [entry] = entries
        try:
            kind = entry.load()
        except (Exception, SystemExit) as error:
            raise self.unusable(name, f"importing it gave {type(error).__name__}: {error}") from error
        if not (inspect.isclass(kind) and issubclass(kind, self.base)):
            raise self.unusable(name, f"{entry.value} is no subclass of bigseg.{self.base.__name__}")
        if inspect.isabstract(kind):
            raise self.unusable(name, f"{entry.value} lacks {', '.join(sorted(kind.__abstractmethods__))}")
        if getattr(kind, "name", None) != name:
            raise self.unusable(name, f"{entry.value} must have name = {name!r}")
        return kind

    def unusable(self, name: str, why: str) -> BigsegError:
        return BigsegError(f"Cannot use {name!r} of the package {self.packages()[name]}: {why.rstrip('.')}.")


def _name(entry: EntryPoint) -> str:
    return entry.name


def _package(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


METHOD_PLUGINS = Plugins("bigseg.methods", Method)
FILTER_PLUGINS = Plugins("bigseg.filters", Filter)
