"""Outputs that are plain files: tables, reports and meshes."""

import json
import os
import re
from collections.abc import Iterable

from bigseg.errors import BigsegError
from bigseg.io.folder import Folder, storage_errors
from bigseg.version import __version__

_MANIFEST = "bigseg.json"
FOLDER_FORMAT = 1
# How the files that stand alone begin or, for Parquet, end.
_SIGNATURE = re.compile(
    rb'\A"(time|label|z_um|z_voxel|region_z)",|\A<!doctype html>\s*<!-- bigseg |\APAR1.*bigseg'
    rb"|\APK.{0,200}bigseg_model|\A<!-- bigseg -->",
    re.DOTALL,
)


class ResultFile:
    def __init__(self, path: str | os.PathLike[str], suffixes: tuple[str, ...], overwrite: bool) -> None:
        self.name, self.place = os.fspath(path), Folder.at(path)
        if suffixes and not self.name.lower().endswith(suffixes):
            raise BigsegError(f"The output {self.name} must end in {' or '.join(suffixes)}.")
        if self.place.exists():
            size = self.place.parent.size_of(self.place.name)
            ends = slice(0, min(size, 256)), slice(max(0, size - 2**16), size)
            if not _SIGNATURE.search(b"".join(self.place.parent.read(self.place.name, part) or b"" for part in ends)):
                raise BigsegError(f"{self.name} exists and bigseg did not write it. Choose another name, or remove it.")
            if not overwrite:
                raise BigsegError(f"{self.name} exists. Use --overwrite to replace it.")

    def write(self, data: bytes) -> None:
        self.place.parent.write(self.place.name, data, durable=True)


class ResultFolder:
    """A manifest lists the files that are bigseg's, before they are written, and says whether all of them were."""

    def __init__(self, path: str | os.PathLike[str], names: Iterable[str], overwrite: bool) -> None:
        self.name, self.place, self.names = os.fspath(path), Folder.at(path), list(names)
        try:
            with storage_errors(f"write {self.name}"):
                manifest, present = self.place.read(_MANIFEST), self.place.entries()
            earlier = json.loads(manifest or '{"files": [], "finished": false}')
            self._earlier, is_finished = (
                [str(name) for name in earlier["files"] if name in present],
                earlier["finished"],
            )
        except (json.JSONDecodeError, KeyError, TypeError):
            raise BigsegError(f"{self.name}/{_MANIFEST} is damaged, or is not bigseg's.") from None
        if os.path.isfile(self.place.path):
            raise BigsegError(f"{self.name} is a file; name a folder.")
        for name in (name for name in self.names if name in present and name not in self._earlier):
            raise BigsegError(f"{self.name}/{name} exists and bigseg did not write it. Choose another folder.")
        if is_finished and not overwrite:
            raise BigsegError(f"{self.name} holds finished results. Use --overwrite to replace them.")

    def write(self, files: Iterable[tuple[str, bytes]]) -> None:
        """Files of an earlier result that are not written again go, so that none is taken for a new one."""
        self._note(sorted({*self.names, *self._earlier}), finished=False)
        written = []
        for name, data in files:
            self.place.write(name, data, durable=True)
            written.append(name)
        for name in set(self._earlier) - set(written):
            self.place.write(name, None)
        self._note(written, finished=True)

    def _note(self, files: list[str], finished: bool) -> None:
        manifest = {"format": FOLDER_FORMAT, "version": __version__, "finished": finished, "files": files}
        self.place.write(_MANIFEST, json.dumps(manifest, indent=2).encode(), durable=True)
