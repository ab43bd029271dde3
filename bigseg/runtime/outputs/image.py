"""Puts a whole image in its place, and guards what is there already."""

import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from bigseg.errors import BigsegError, Denied
from bigseg.io.folder import UNFINISHED_SUFFIX, Folder, Stamp, storage_errors
from bigseg.io.label_images import fitted, host_of, register, store_of
from bigseg.io.locations import folder_at
from bigseg.io.opening import open_whole
from bigseg.io.readers.nodes import Node
from bigseg.io.selection import Selection
from bigseg.io.writers.ome_zarr import Description, first_foreign_file
from bigseg.options import Options
from bigseg.runtime.outputs import checksums
from bigseg.runtime.outputs.guard import Inputs, edited, foreign, taken
from bigseg.runtime.outputs.target import Target
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.workspace import PUBLISHING
from bigseg.wording import option

# It stands in the record for the checksum until that is known, and is as long.
UNSEALED = "not-yet-computed"
_GROUP_FILES = ("zarr.json", ".zattrs")
_LONGEST_COPY_SECONDS = 300
_TIFF_SUFFIXES = (".tif", ".tiff")
_kept = ContextVar[list[str] | None]("kept", default=None)


@contextmanager
def keeping_finished() -> Iterator[list[str]]:
    """Within it, a job whose very result is in its output already does nothing. It gives those outputs' names."""
    kept: list[str] = []
    token = _kept.set(kept)
    try:
        yield kept
    finally:
        _kept.reset(token)


def was_kept(name: str) -> bool:
    """Whether the output was left as it was, within `keeping_finished`."""
    return name in (_kept.get() or ())


def is_image_output(name: str) -> bool:
    return name.lower().rstrip(f"/{os.sep}").endswith((".zarr", *_TIFF_SUFFIXES)) or bool(host_of(folder_at(name)))


class Writing(Options):
    overwrite: bool = False
    """Replace a result of bigseg's, once the new one is whole."""
    ngff: Annotated[Literal["0.5", "0.4"], BeforeValidator(str)] = "0.5"
    """The version of OME-Zarr. 0.4 is for older viewers; it has no shards, and so many more files."""


class Output(Target):
    def __init__(self, location: str | os.PathLike[str], overwrite: bool, ngff: str = "0.5") -> None:
        self.name, self.place, self.overwrite, self.ngff = os.fspath(location), folder_at(location), overwrite, ngff
        self.host = host_of(self.place)
        self.is_tiff = self.name.lower().endswith(_TIFF_SUFFIXES) and not self.host
        self.store = store_of(self.host) if self.host else None
        beside = self.place
        if self.host and self.store:
            # Unfinished work lies beside the store, so that no reader of the image meets it.
            within = self.host.path.removeprefix(self.store.path).replace("/", ".")
            beside = self.store.parent / f"{self.store.name}{within}.{self.place.name}"
        self.workspace = beside.parent / f"{beside.name}.bigseg"
        if not (self.is_tiff or self.host or self.name.lower().rstrip(f"/{os.sep}").endswith(".zarr")):
            raise BigsegError(f"The output {self.name} must end in .zarr or .tif, or be IMAGE.zarr/labels/NAME.")
        if not (self.place.is_local if self.is_tiff else self.place.is_writable):
            raise BigsegError(f"Cannot write {self.name}: Zarr goes to a file system or S3, TIFF to a file system.")
        self._coming: tuple[str, bool] | None = None
        self._found_unedited: Any = None

    @property
    def form(self) -> Any:
        return self.is_tiff, self.ngff

    def expect(self, operation: str, is_labels: bool) -> None:
        """Says what is coming, which may replace only its own kind."""
        self._coming = operation, is_labels

    def described(self, description: Description) -> Description:
        if self.host:
            return fitted(description, self.place, self.name)
        return description if self.is_tiff else replace(description, ngff=self.ngff)

    def require_apart_from(self, given: Inputs | Iterable[Any]) -> None:
        inputs = given if isinstance(given, Inputs) else Inputs(given)
        subject = f"The output {self.name}"
        inputs.require_outside(self.place, subject)
        inputs.require_not_around(self.place, subject, self.host)
        inputs.require_not_read_from((self.provenance() or {}).get("fingerprint"), subject)

    def provenance(self) -> dict[str, Any] | None:
        """What bigseg recorded in the finished result that is here, if there is one."""
        try:
            if self.is_tiff:
                return open_whole(self.name, Selection()).provenance
            return group.attributes.get("bigseg") if (group := Node.at(self.place)) else None
        except (ValueError, KeyError, TypeError):
            return None

    def holds(self, fingerprint: str) -> bool:
        return (self.provenance() or {}).get("fingerprint") == fingerprint

    def is_kept(self, fingerprint: str) -> bool:
        """Whether the job with this fingerprint is to be skipped; see `keeping_finished`."""
        kept = _kept.get()
        if kept is None or not self.holds(fingerprint):
            return False
        kept.append(self.name)
        return True

    def was_interrupted(self) -> bool:
        """While it is, a part of an output is ours to replace."""
        try:
            return self.workspace.read(PUBLISHING) is not None
        except Denied as error:
            raise Denied(f"{error}. It may be the unfinished work of another user.") from None

    def require_replaceable(self) -> None:
        with storage_errors(f"write {self.name}"):
            is_folder = os.path.isdir(self.place.path) or not self.place.is_local
            if not self.place.is_local and self.place.parent.size_of(self.place.name):
                raise foreign(self.name)
            if not self.place.exists() or (is_folder and not self.is_tiff and not self.place.entries()):
                return
            record = self.provenance()
            if record is None and not (self.was_interrupted() and not self.place.is_local):
                raise foreign(self.name)
            if record is not None and not self.overwrite:
                raise taken(self.name)
            if is_folder and (name := first_foreign_file(self.place)):
                raise BigsegError(f"{self.name} holds {name}, which replacing it would remove. Move that away first.")
            if record is not None:
                self._require_same_kind(record)
                self._require_unedited(record)

    def seal(self, result: Folder, run: Run) -> None:
        if self.is_tiff:
            with storage_errors(f"write {self.name}"):
                _seal_file(result.path)
            return
        files = list(result.files())
        for name in (name for name, _ in files if name.endswith(UNFINISHED_SUFFIX)):
            result.write(name, None)
        group = Node.at(result)
        assert group
        checksum = _checksum(result, files, group.attributes["bigseg"], run)
        for name in _GROUP_FILES:
            if text := result.read(name):
                result.write(name, text.replace(UNSEALED.encode(), checksum.encode()), durable=True)

    def publish(self, result: Folder) -> None:
        """Safe to repeat after a kill at any point. The old output goes only now that the new one is whole."""
        self.require_replaceable()
        self.workspace.write(PUBLISHING, b"")
        with storage_errors(f"write {self.name}"):
            if not self.place.is_local:
                self._copy(result)
                return
            if os.path.isdir(self.place.path):
                (replaced := result.parent / "replaced").remove()
                self.place.move(replaced)
            result.move(self.place)

    def finish(self) -> None:
        if self.host:
            register(self.place)
        self.workspace.write(PUBLISHING, None)

    def _require_same_kind(self, record: dict[str, Any]) -> None:
        """A copy may be all that is left of the original, and labels take an image's name only by a slip."""
        if not self._coming:
            return
        operation, is_labels = self._coming
        if record.get("operation") == "convert":
            is_same, held = operation == "convert", f"converted {'labels' if record.get('labels') else 'voxels'}"
        else:
            is_same, held = record.get("labels") == is_labels, "labels" if record.get("labels") else "an image"
        if not is_same:
            raise BigsegError(
                f"{self.name} holds {held}, and {option('overwrite', True)} replaces only a result of the same kind. "
                "Choose another name, or remove it."
            )

    def _require_unedited(self, record: dict[str, Any]) -> None:
        files = self.place.parent.stamps([self.place.name]) if self.is_tiff else list(self.place.files())
        if files == self._found_unedited:
            return
        if "checksum" not in record:
            is_unedited = self.is_tiff or _is_of_one_age(files)
        elif self.is_tiff:
            is_unedited = _is_sealed(self.place.path, record["checksum"])
        else:
            is_unedited = _checksum(self.place, files, record) == record["checksum"]
        if not is_unedited:
            raise edited(self.name)
        self._found_unedited = files

    def _copy(self, result: Folder) -> None:
        """An object store cannot rename, so the group's metadata goes first and comes last."""
        for name in _GROUP_FILES:
            self.place.write(name, None)
        self.place.remove()
        names = (name for name, _ in result.files() if name not in _GROUP_FILES)
        while batch := list(islice(names, 1000)):
            result.copy(batch, self.place)
        result.copy([name for name in _GROUP_FILES if result.size_of(name)], self.place)


def _checksum(group: Folder, files: list[tuple[str, Stamp]], record: dict[str, Any], run: Run | None = None) -> str:
    """Labels are small, and people correct them, so all their bytes count. Of an image, the shards' sizes do."""
    arrays = [(name, size) for name, size in checksums.listing(files) if "/" in name]
    return checksums.of_contents(group, arrays, run) if record.get("labels") else checksums.of_sizes(arrays)


def _is_of_one_age(files: list[tuple[str, Stamp]]) -> bool:
    """For a result of the first release, which has no checksum. Its group was written last."""
    stamps = dict(files)
    finished = max(stamps[name].modified for name in _GROUP_FILES if name in stamps)
    return all(stamps[name].modified < finished + _LONGEST_COPY_SECONDS for name, _ in checksums.listing(files))


def _seal_file(path: str) -> None:
    with open(path, "r+b") as file:
        start, checksum = _checksum_around(file, UNSEALED)
        file.seek(start)
        file.write(checksum.encode())
        file.flush()
        os.fsync(file.fileno())


def _is_sealed(path: str, checksum: str) -> bool:
    with open(path, "rb") as file:
        return _checksum_around(file, checksum)[1] == checksum


def _checksum_around(file: Any, mark: str) -> tuple[int, str]:
    """Where the mark stands in the file, and the checksum of all else."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped, memoryview(mapped) as data:
        start = mapped.find(mark.encode())
        return start, checksums.of_bytes(data[:start], data[start + len(mark) :])
