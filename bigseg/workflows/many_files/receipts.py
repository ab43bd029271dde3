"""Tells whether a call has been made before, for outputs that have no room for a record of how they were made."""

import glob
import json
import os
from typing import Any

from bigseg.io.folder import METADATA_FILES, Folder
from bigseg.io.image import digest
from bigseg.io.locations import folder_at
from bigseg.options import Options
from bigseg.version import __version__
from bigseg.workflows.many_files.listing import matches

RECEIPT_FORMAT = 1


class Receipt:
    """A hidden file beside the first of the `outputs`. It names the `recipe` that they come from."""

    def __init__(self, outputs: list[str], recipe: Any) -> None:
        place = receipt_of(folder_at(outputs[0]))
        self._folder, self._name = place.parent, place.name
        self._outputs = outputs
        self._recipe = digest([__version__, json.dumps(recipe, sort_keys=True, default=_plain)])
        try:
            stored = json.loads(self._folder.read(self._name) or "{}")
        except ValueError:
            stored = {}
        self._stored = stored if stored.get("recipe") == self._recipe else {}

    @property
    def was_interrupted(self) -> bool:
        """Whether this very call was killed, perhaps after it had written some outputs."""
        return bool(self._stored) and "outputs" not in self._stored

    @property
    def is_finished(self) -> bool:
        """Whether the outputs are those that this very call left."""
        return "outputs" in self._stored and self._stored["outputs"] == self._state()

    @property
    def summary(self) -> Any:
        return self._stored.get("summary")

    def begin(self) -> None:
        self._write()

    def finish(self, summary: Any = None) -> None:
        self._write(outputs=self._state(), summary=summary)

    def remove(self) -> None:
        self._folder.write(self._name, None)
        self._folder.remove_if_empty()

    def _state(self) -> str:
        return digest(list(map(state_of, self._outputs)))

    def _write(self, **facts: Any) -> None:
        record = {"format": RECEIPT_FORMAT, "recipe": self._recipe, **facts}
        self._folder.write(self._name, json.dumps(record).encode())


def receipt_of(output: Folder) -> Folder:
    return output.parent / f".{output.name}.receipt"


def state_of(path: str) -> Any:
    """Something that changes when the files at `path` do. None if there are none."""
    place = folder_at(path)
    if glob.has_magic(place.path) and not (place.is_local and place.exists()) and place.can_list:
        return list(map(state_of, matches(path)))
    if not place.can_list:
        return place.stamps(list(METADATA_FILES))
    if not place.exists():
        return None
    if os.path.isfile(place.path):
        return place.parent.stamps([place.name])
    return digest(list(place.files()) or place.parent.stamps([place.name]))


def _plain(value: Any) -> Any:
    from dask.tokenize import tokenize

    if isinstance(value, Options):
        return [type(value).__name__, value.model_dump()]
    return os.fspath(value) if isinstance(value, os.PathLike) else tokenize(value)
