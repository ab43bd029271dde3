"""The study file: which stacks, methods and artefacts to combine. Paths in it start at its own folder."""

import os
import tomllib
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal, TypeVar

from bigseg.errors import BigsegError
from bigseg.io.selection import Selection
from bigseg.io.tables import read_text
from bigseg.log import log
from bigseg.methods.base import Method
from bigseg.methods.log_detector import LaplacianOfGaussian
from bigseg.methods.registry import SELF_CONTAINED
from bigseg.options import Options
from bigseg.simulations.artefacts import ARTEFACTS, Artefact
from bigseg.workflows.benchmark.sweeps import SweepEntry, SweepPoint, sweep_points

T = TypeVar("T")
CLEAN = "clean"
# Of methods whose insides have changed since the first release. A study that names one that has gone still runs.
_FIRST_OPTIONS = {
    "cells": ("black", "white", "noise", "merging", "background"),
    "nuclei": ("black", "white", "elongation", "faintest", "neck"),
}


class StackEntry(Selection):
    name: str
    image: str
    truth: str
    mask: str | None = None
    options: dict[str, dict[str, Any]] = {}  # noqa: RUF012
    """By the name of a method: options for this stack alone."""

    @property
    def selection(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Selection.model_fields}


class LabelsEntry(Options):
    """A result of another tool."""

    method: str
    stack: str
    artefact: str = CLEAN
    path: str
    seconds: float | None = None


class _Sections(Options):
    version: Literal[1] = 1
    stacks: list[dict[str, Any]] = []  # noqa: RUF012
    sweeps: list[dict[str, Any]] = []  # noqa: RUF012
    methods: list[dict[str, Any]] = []  # noqa: RUF012
    artefacts: list[dict[str, Any]] = []  # noqa: RUF012
    labels: list[dict[str, Any]] = []  # noqa: RUF012


@dataclass(frozen=True)
class Trial:
    stack: StackEntry
    method_name: str
    artefact_name: str
    artefact: Artefact | None
    source: Method | LabelsEntry

    @property
    def names(self) -> dict[str, str]:
        return {"stack": self.stack.name, "method": self.method_name, "artefact": self.artefact_name}


def load_study(path: str) -> tuple[list[Trial], list[SweepPoint]]:
    text, folder = read_text(path, "study"), os.path.dirname(path)
    try:
        return _trials(_Sections(**tomllib.loads(text)), folder)
    except ValueError as error:
        raise BigsegError(f"Cannot use the study {path}: {error}") from None


def _trials(sections: _Sections, folder: str) -> tuple[list[Trial], list[SweepPoint]]:
    def located(entry: dict[str, Any]) -> dict[str, Any]:
        paths = {
            key: value
            for key, value in entry.items()
            if key in ("image", "truth", "mask", "path", "model") and isinstance(value, str)
        }
        return entry | {key: _resolved(value, folder) for key, value in paths.items()}

    stacks = _each("stacks", sections.stacks, lambda entry: StackEntry(**located(entry)))
    methods = _each("methods", sections.methods, lambda entry: _method(located(entry)))
    spoilers = [
        (CLEAN, None),
        *_each("artefacts", sections.artefacts, lambda entry: _named(entry, "artefact", ARTEFACTS)),
    ]
    files = _each("labels", sections.labels, lambda entry: LabelsEntry(**located(entry)))
    for kind, names in (
        ("stacks", [s.name for s in stacks]),
        ("methods", [n for n, _ in methods]),
        ("artefacts", [n for n, _ in spoilers]),
    ):
        _require_distinct(kind, names)

    by_name, artefacts, trials = {stack.name: stack for stack in stacks}, dict(spoilers), []
    for stack in stacks:
        for name in stack.options:
            _require_known(f"the options of the stack {stack.name!r}", "method", name, dict(methods))
        for name, method in (each for each in methods if isinstance(each[1], Method)):
            own = _made(type(method), method.model_dump() | located(stack.options.get(name, {})))
            trials += [Trial(stack, name, title, artefact, own) for title, artefact in artefacts.items()]
    for file in files:
        _require_known("[[labels]]", "stack", file.stack, by_name)
        _require_known("[[labels]]", "artefact", file.artefact, artefacts)
        trials.append(Trial(by_name[file.stack], file.method, file.artefact, artefacts[file.artefact], file))
    _require_distinct("results", [", ".join(trial.names.values()) for trial in trials])
    sweeps = _each("sweeps", sections.sweeps, lambda entry: sweep_points(SweepEntry(**entry), dict(methods)))
    _require_distinct("sweeps", [entry["name"] for entry in sections.sweeps])
    if not (trials or any(sweeps)):
        raise BigsegError("it needs a stack or a sweep, and a method or labels.")
    return trials, list(chain(*sweeps))


def _resolved(path: str, folder: str) -> str:
    return path if "://" in path else os.path.join(folder, os.path.expanduser(path.replace("\\", "/")))


def _each(section: str, entries: list[dict[str, Any]], parse: Callable[[dict[str, Any]], T]) -> list[T]:
    parsed = []
    for number, entry in enumerate(entries, 1):
        try:
            parsed.append(parse(_underscored(entry)))
        except BigsegError as error:
            raise BigsegError(f"[[{section}]] number {number}: {error}") from None
    return parsed


def _underscored(entry: dict[str, Any]) -> dict[str, Any]:
    """Options may be spelled as on the command line."""
    renamed = {key.replace("-", "_"): value for key, value in entry.items()}
    if isinstance(options := renamed.get("options"), dict):
        renamed["options"] = {
            name: _underscored(own) if isinstance(own, dict) else own for name, own in options.items()
        }
    return renamed


def _method(entry: dict[str, Any]) -> tuple[str, Any]:
    name = str(entry.get("method", "")).lower()
    if name == LaplacianOfGaussian.name:
        return _named(entry, "method", [LaplacianOfGaussian])
    _require_known("it", "method", name, [*SELF_CONTAINED.names(), LaplacianOfGaussian.name])
    return _named(entry, "method", [SELF_CONTAINED.find(name)])


def _named(entry: dict[str, Any], key: str, kinds: Sequence[Any]) -> tuple[str, Any]:
    options, known = dict(entry), {kind.name: kind for kind in kinds}
    kind = str(options.pop(key, "")).lower()
    _require_known("it", key, kind, known)
    return str(options.pop("name", kind)), _made(known[kind], options)


def _made(kind: Any, options: dict[str, Any]) -> Any:
    gone = [name for name in _FIRST_OPTIONS.get(kind.name, ()) if name in options and name not in kind.model_fields]
    if gone:
        log.warning(f"The method {kind.name} no longer has {' or '.join(gone)}, so the study runs without.")
    return kind(**{name: value for name, value in options.items() if name not in gone})


def _require_known(where: str, key: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise BigsegError(f"{where} has the {key} {name!r}; choose from: {', '.join(known)}.")


def _require_distinct(kind: str, names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise BigsegError(f"two {kind} are called {name!r}; give each its own name.")
