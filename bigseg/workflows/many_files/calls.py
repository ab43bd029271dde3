"""Makes a call for each file from the arguments that were given once, and keeps their outputs apart."""

import glob
import os
from collections import Counter
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

from bigseg.errors import BigsegError
from bigseg.io.folder import Folder
from bigseg.io.image import digest
from bigseg.io.locations import folder_at
from bigseg.options import Options
from bigseg.wording import either
from bigseg.workflows.many_files.listing import File, is_template, list_files, matches, paths_in

# Functions and commands keep these names for what they write.
OUTPUTS = ("out", "output", "table", "contacts", "counts", "points", "page", "folder")
TABLE_SUFFIXES = (".csv", ".parquet")
_PART_NAME_LENGTH = 20


@dataclass(frozen=True)
class Call:
    """The arguments for one file. `title` is what tables and messages call the file."""

    title: str
    path: str
    arguments: dict[str, Any]
    parts: dict[str, str]  # for each output that is a part of a shared table, that table

    @property
    def outputs(self) -> dict[str, str]:
        return outputs_among(self.arguments)

    @property
    def inputs(self) -> dict[str, Any]:
        """All that the outputs depend on."""
        return {name: value for name, value in self.arguments.items() if name not in (*OUTPUTS, "overwrite")}


def outputs_among(arguments: dict[str, Any]) -> dict[str, str]:
    return {name: os.fspath(value) for name, value in arguments.items() if name in OUTPUTS and value is not None}


def shared_tables(arguments: dict[str, Any]) -> dict[str, str]:
    """The outputs that get the rows of all files."""
    shared = {name: path for name, path in outputs_among(arguments).items() if not is_template(path)}
    for path in shared.values():
        if not path.lower().endswith(TABLE_SUFFIXES):
            stem, suffix = os.path.splitext(path.rstrip("/"))
            example = either(python="{!r}", command="'{}'").format(f"{stem}/{{name}}{suffix}")
            raise BigsegError(f"All files would be written to {path}. Put {{name}} into it, as in {example}.")
    return shared


def parts_folder(table: str) -> Folder:
    """Each file's rows of a shared table are kept here, so that a repeated call need not compute them again."""
    place = folder_at(table)
    return place.parent / f".{place.name}.parts"


def listed_among(positional: dict[str, Any]) -> str:
    """The argument that stands for the files is the first input without `{name}`."""
    for name, value in positional.items():
        if name not in OUTPUTS and not (is_template(value) or isinstance(value, Options)):
            return name
    raise BigsegError("Give the files as a folder or a glob, such as 'raw/*.tif'. {name} goes into the other paths.")


def make_calls(arguments: dict[str, Any], listed: str) -> list[Call]:
    """`listed` names the argument that stands for the files."""
    tables = shared_tables(arguments)
    templates = [path for name, path in outputs_among(arguments).items() if name not in tables]
    files = _without_outputs(list_files(arguments[listed]), templates)
    _require_apart(files, templates, list(tables.values()))
    are_names_unique = max(Counter(file.name for file in files).values()) == 1
    calls = []
    for file in files:
        own = {name: _filled(value, file, is_input=name not in OUTPUTS) for name, value in arguments.items()}
        own[listed] = file.path
        part = f"{digest(folder_at(file.path).path)[:_PART_NAME_LENGTH]}.parquet"
        own |= {name: (parts_folder(table) / part).path for name, table in tables.items()}
        parts = {own[name]: table for name, table in tables.items()}
        calls.append(Call(file.name if are_names_unique else file.path, file.path, own, parts))
    return calls


def _filled(value: Any, file: File, is_input: bool) -> Any:
    if isinstance(value, Options) and any(map(is_template, paths_in(value))):
        return type(value)(**_filled(value.model_dump(exclude_unset=True), file, is_input))
    if isinstance(value, list):
        return [_filled(each, file, is_input) for each in value]
    if isinstance(value, dict):
        return {key: _filled(each, file, is_input) for key, each in value.items()}
    if not is_template(value):
        return value
    template = os.fspath(value)
    if not (is_input and glob.has_magic(template)) or os.path.exists(file.fill(template)):
        return file.fill(template)
    # Such as raw/{name}.*, where the files have different formats. Several matches are a series of slices.
    pattern = file.fill(template, escape=True)
    found = matches(pattern)
    return found[0] if len(found) == 1 else pattern


def _without_outputs(files: list[File], templates: list[str]) -> list[File]:
    """An earlier run may have left its results among the files."""
    outputs = {
        _key(output)
        for file in files
        for output in map(file.fill, templates)
        if _key(output) != _key(file.path)  # That one is refused later, as it would change its input.
    }
    return [file for file in files if _key(file.path) not in outputs]


def _require_apart(files: list[File], templates: list[str], tables: list[str]) -> None:
    aimed = [(table, "the table of all files") for table in tables]
    aimed += [(file.fill(template), file.path) for template in templates for file in files]
    writers: dict[str, str] = {}
    for output, writer in aimed:
        if other := writers.get(_key(output)):
            if other == writer:
                raise BigsegError(f"Two outputs are called {output}. Give each its own name.")
            raise BigsegError(
                f"{other} and {writer} would both be written to {output}. Rename one, take fewer files with a glob, "
                "or put {folder}, the name of each file's folder, into the output."
            )
        writers[_key(output)] = writer


def _key(path: str) -> str:
    """The same for names that some file systems take for one."""
    return normalize("NFC", folder_at(path).path).casefold()
