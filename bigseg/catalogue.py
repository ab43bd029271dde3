"""Classes by their names, of which each is imported only when it is asked for."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import EntryPoint, entry_points
from pkgutil import resolve_name
from typing import Any

from bigseg.errors import BigsegError


@dataclass(frozen=True)
class Catalogue:
    """The subclasses of `base`: bigseg's own, and those that other packages add as entry points of a `group`."""

    base: type[Any]
    group: str
    own: Mapping[str, str]  # where each class lies, as MODULE:NAME

    def without(self, *names: str) -> "Catalogue":
        return replace(self, own={name: place for name, place in self.own.items() if name not in names})

    def names(self) -> list[str]:
        return [*self.own, *self.packages()]

    def packages(self) -> dict[str, str]:
        """The other package that offers each name. None can take the name of one of bigseg's own classes."""
        entries = sorted(entry_points(group=self.group), key=_name)
        return {entry.name: _package(entry) for entry in entries if entry.name not in self.own}

    def find(self, name: str) -> Any:
        """The class of this name, or None if there is none."""
        if name in self.own:
            return resolve_name(self.own[name])
        entries = list(entry_points(group=self.group, name=name))
        if len(entries) > 1:
            packages = " and ".join(sorted(map(_package, entries)))
            raise BigsegError(f"The packages {packages} each offer {name!r}. Remove all but one.")
        return self._loaded(entries[0]) if entries else None

    def unusable(self, name: str, why: str) -> BigsegError:
        return BigsegError(f"Cannot use {name!r} of the package {self.packages()[name]}: {why.rstrip('.')}.")

    def _loaded(self, entry: EntryPoint) -> Any:
        name = entry.name
        try:
            kind = entry.load()
        except (Exception, SystemExit) as error:
            raise self.unusable(name, f"importing it gave {type(error).__name__}: {error}") from error
        if not (inspect.isclass(kind) and issubclass(kind, self.base)):
            raise self.unusable(name, f"{entry.value} is no subclass of bigseg.{self.base.__name__}")
        if missing := getattr(kind, "__abstractmethods__", None):
            raise self.unusable(name, f"{entry.value} lacks {', '.join(sorted(missing))}")
        if getattr(kind, "name", None) != name:
            raise self.unusable(name, f"{entry.value} must have name = {name!r}")
        return kind


def _name(entry: EntryPoint) -> str:
    return entry.name


def _package(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module
