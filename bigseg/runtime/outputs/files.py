"""Outputs that are plain files, alone or in a folder: tables, reports, models and meshes."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from typing import Any
from uuid import uuid4

from bigseg.errors import BigsegError
from bigseg.io import parquet
from bigseg.io.folder import UNFINISHED_SUFFIX, Folder, storage_errors
from bigseg.io.locations import folder_at
from bigseg.io.tables import is_parquet
from bigseg.runtime.outputs import checksums
from bigseg.runtime.outputs.guard import Inputs, edited, foreign, taken
from bigseg.runtime.outputs.target import Target
from bigseg.runtime.run import Run
from bigseg.version import __version__
from bigseg.wording import option

_MANIFEST = "bigseg.json"
FOLDER_FORMAT = 2  # The first had no checksums.
_START_BYTES = 2**14
_PIECE_BYTES = 2**24
# How a page, a plot and a model begin.
_MARK = re.compile(rb"<!doctype html>\s*<!-- bigseg |<!-- bigseg -->|PK.{0,200}bigseg_(model|format)", re.DOTALL)
# The first release kept no checksum of a table. It wrote those of objects, contacts, blobs and simulated nuclei.
_FIRST_TABLES = re.compile(
    rb'("time",)?(?:'
    rb'"label","voxels","volume",("(centroid|min|max|start|stop)_[zyx]",){15}"surface_area",("\w+_\w+",){7}'
    rb'"neighbours","layer"(,"intensity_[^"]+")*\n(\Z|[^"\n]*,(true|false),\d+,"\w+"[^"\r\n]*\n)'
    rb'|"label","neighbour","area"\n'
    rb'|("[zyx]_(um|voxel)",){3}"response"\n'
    rb'|"label",("[zyx]_um",){3}"direction_z","direction_y","direction_x"(,"donor")?\n)'
)


@dataclass(frozen=True)
class Joined:
    """One file that is too large to hold, as its pieces."""

    pieces: Iterable[bytes]


@dataclass(frozen=True)
class Parted:
    """A folder of Parquet files that are one table."""

    pieces: Iterable[bytes]


Contents = bytes | Joined | Parted


def write_contents(place: Folder, contents: Contents) -> None:
    """Replaces what is at the place, once the new contents are whole."""
    if isinstance(contents, Parted):
        _write_parts(place, contents.pieces)
    elif isinstance(contents, Joined):
        place.parent.write_joined(place.name, contents.pieces)
    else:
        if is_parquet(place.name) and place.entries():
            place.remove()  # A file cannot take the place of a folder in one step.
        place.parent.write(place.name, contents, durable=True)


def _write_parts(place: Folder, pieces: Iterable[bytes]) -> None:
    prefix, count = f".{place.name}.", 0
    for name in place.parent.entries():
        if re.fullmatch(re.escape(prefix) + "[0-9a-f]{32}" + re.escape(UNFINISHED_SUFFIX), name):
            (place.parent / name).remove()  # the draft of a run that was killed
    draft = place.parent / f"{prefix}{uuid4().hex}{UNFINISHED_SUFFIX}"
    try:
        for piece in pieces:
            draft.write(parquet.part_name(count), piece, durable=True)
            count += 1
        if len(draft.entries()) != count:
            raise BigsegError(f"Another run is writing {place}.")
        place.remove()
        draft.move(place)
    finally:
        draft.remove()


class ResultFile:
    """A file that stands alone. `inputs` are all that the call reads; see `Inputs`.

    A CSV file has no room for a mark, so its checksum lies beside it, in the hidden file .NAME.sha256.
    """

    def __init__(
        self, path: str | os.PathLike[str], suffixes: tuple[str, ...], overwrite: bool, inputs: Iterable[Any] = ()
    ) -> None:
        self.name, self.place, self.overwrite = os.fspath(path), folder_at(path), overwrite
        if suffixes and not self.name.lower().endswith(suffixes):
            raise BigsegError(f"The output {self.name} must end in {' or '.join(suffixes)}.")
        _require_writable(self.place, self.name)
        self._folder, self._checksum_name = self.place.parent, f".{self.place.name}.sha256"
        self._inputs = _watched(inputs)
        self._inputs.require_outside(self.place, f"The output {self.name}")
        self._require_replaceable()

    def write(self, contents: Contents) -> None:
        self._inputs.require_unchanged()
        self._require_replaceable()
        if self._is_csv:
            assert not isinstance(contents, Parted)
            self._write_csv(contents)
        else:
            write_contents(self.place, contents)
        self.overwrite = True  # A job that has to repair its scratch comes here again.

    @property
    def _is_csv(self) -> bool:
        return self.name.lower().endswith(".csv")

    def _write_csv(self, contents: bytes | Joined) -> None:
        """Both checksums are noted first: whenever the process is killed, the file is the old one or the new."""
        earlier, new = [self._digest()] if self.place.exists() else [], sha256()

        def noting(pieces: Iterable[bytes]) -> Iterator[bytes]:
            for piece in pieces:
                new.update(piece)
                yield piece
            self._note(*earlier, new.hexdigest())

        if isinstance(contents, bytes):
            write_contents(self.place, b"".join(noting([contents])))
        else:
            write_contents(self.place, Joined(noting(contents.pieces)))
        self._note(new.hexdigest())

    def _require_replaceable(self) -> None:
        if not self.place.exists():
            return
        if self._is_csv and (noted := self._folder.read(self._checksum_name)):
            if self._digest().encode() not in noted.split():
                raise edited(self.name)
        elif not self._is_marked():
            raise foreign(self.name)
        if not self.overwrite:
            raise taken(self.name)

    def _is_marked(self) -> bool:
        name = self.place.name
        if is_parquet(name):
            return parquet.is_ours(self.place)
        start = self._folder.read(name, slice(0, min(self._folder.size_of(name), _START_BYTES))) or b""
        return bool((_FIRST_TABLES if self._is_csv else _MARK).match(start))

    def _digest(self) -> str:
        name, digest = self.place.name, sha256()
        size = self._folder.size_of(name)
        for start in range(0, size, _PIECE_BYTES):
            digest.update(self._folder.read(name, slice(start, min(size, start + _PIECE_BYTES))) or b"")
        return digest.hexdigest()

    def _note(self, *digests: str) -> None:
        """As sha256sum writes it."""
        lines = "".join(f"{digest}  {self.place.name}\n" for digest in digests)
        self._folder.write(self._checksum_name, lines.encode(errors="surrogateescape"), durable=True)


class ResultFolder(Target):
    """A folder that may get the files and folders with these `names`, and may hold others that are not bigseg's.

    A manifest lists bigseg's before they are written, and at the end has their checksums. Small files are given to
    `write`. For large ones, a `Job` builds them in the workspace, and publishes them.
    """

    def __init__(
        self, path: str | os.PathLike[str], names: Iterable[str], overwrite: bool, inputs: Iterable[Any] = ()
    ) -> None:
        self.name, self.place, self.names, self.overwrite = os.fspath(path), folder_at(path), list(names), overwrite
        self.workspace = self.place / "unfinished.bigseg"
        _require_writable(self.place, self.name)
        if os.path.isfile(self.place.path):
            raise BigsegError(f"{self.name} is a file; name a folder.")
        self._inputs, self._checksums = _watched(inputs), dict[str, str]()
        self.require_apart_from(self._inputs)
        self.require_replaceable()

    def replaces(self, folder: Folder) -> bool:
        return any((self.place / name).contains(folder) for name in self.names)

    def require_apart_from(self, inputs: Inputs) -> None:
        for name in {*self.names, *self._earlier()[0]}:
            inputs.require_outside(self.place / name, f"The output {self.name}/{name}")

    def require_replaceable(self) -> None:
        (earlier, is_finished), present = self._earlier(), self.place.entries()
        for name in self.names:
            if name in present and name not in earlier:
                raise BigsegError(f"{self.name}/{name} exists and bigseg did not write it. Choose another folder.")
        if is_finished and not self.overwrite:
            raise BigsegError(f"{self.name} holds finished results. Use {option('overwrite', True)} to replace them.")
        for name, checksum in earlier.items():
            if checksum and checksum != checksums.of_entry(self.place / name):
                raise edited(f"{self.name}/{name}")

    def write(self, files: Iterable[tuple[str, Contents]]) -> None:
        self.fill(files)
        self.finish()

    def fill(self, files: Iterable[tuple[str, Contents]]) -> None:
        """Writes the files, and leaves the folder marked as unfinished."""
        earlier, self._checksums = self._begin(), {}
        for name, contents in files:
            write_contents(self.place / name, contents)
            if isinstance(contents, bytes):
                self._checksums[name] = checksums.of_bytes(contents)
            else:
                self._checksums[name] = checksums.of_entry(self.place / name)
        self._remove_unwritten(earlier)

    def seal(self, result: Folder, run: Run) -> None:
        self._checksums = {name: checksums.of_entry(result / name, run) for name in result.entries()}
        assert set(self._checksums) <= set(self.names)

    def publish(self, result: Folder) -> None:
        earlier = self._begin()
        for name in self._checksums:
            (self.place / name).remove()
            (result / name).move(self.place / name)
        self._remove_unwritten(earlier)

    def finish(self) -> None:
        self._note(list(self._checksums), finished=True, checksums=self._checksums)

    def _begin(self) -> list[str]:
        self._inputs.require_unchanged()
        self.require_replaceable()
        earlier = list(self._earlier()[0])
        self._note(sorted({*self.names, *earlier}), finished=False)
        return earlier

    def _remove_unwritten(self, earlier: list[str]) -> None:
        """So that nothing of an earlier result is taken for part of the new one."""
        for name in set(earlier) - set(self._checksums):
            (self.place / name).remove()

    def _earlier(self) -> tuple[dict[str, str | None], bool]:
        """The entries that bigseg wrote here, with their checksums where those are known, and whether it finished."""
        with storage_errors(f"write {self.name}"):
            text, present = self.place.read(_MANIFEST), set(self.place.entries())
        try:
            manifest = json.loads(text or '{"files": [], "finished": false}')
            known = manifest.get("checksums", {})
            return {name: known.get(name) for name in manifest["files"] if name in present}, manifest["finished"]
        except (ValueError, KeyError, TypeError, AttributeError):
            raise BigsegError(f"{self.name}/{_MANIFEST} is damaged, or is not bigseg's.") from None

    def _note(self, files: list[str], **facts: Any) -> None:
        manifest = {"format": FOLDER_FORMAT, "version": __version__, "files": files, **facts}
        self.place.write(_MANIFEST, json.dumps(manifest, indent=2).encode(), durable=True)


def _require_writable(place: Folder, name: str) -> None:
    if not (place.is_writable and place.can_list):
        raise BigsegError(f"Cannot write {name}: results go to a file system, or to a place on S3 that may be listed.")


def _watched(given: Iterable[Any]) -> Inputs:
    inputs = Inputs(given)
    inputs.watch()
    return inputs
