"""A folder on a file system. It needs no file locks, which many parallel file systems lack or keep within one node."""

import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self, TypeVar
from uuid import uuid4
from zlib import crc32

from bigseg.io.folder import UNFINISHED_SUFFIX, Folder, Stamp, storage_errors

T = TypeVar("T")
ABANDONED_SECONDS = 10  # A turn takes a moment, so one that lasts this long is that of a killed process.
_ABSENT = (FileNotFoundError, NotADirectoryError)


class LocalFolder(Folder):
    is_local = is_writable = True

    @staticmethod
    def of(path: str) -> "LocalFolder":
        if path.startswith("file://"):
            from urllib.request import url2pathname

            path = url2pathname(path.removeprefix("file://"))
        return LocalFolder(_with_slashes(os.path.realpath(os.path.expanduser(path))))

    @property
    def parent(self) -> Self:
        return type(self)(os.path.dirname(self.path))

    @property
    def spec(self) -> Any:
        return {"driver": "file", "path": f"{self.path.rstrip('/')}/"}

    def contains(self, other: Folder) -> bool:
        if "://" in other.path:
            return False
        own, path = (os.path.normcase(os.path.realpath(folder.path)) for folder in (self, other))
        while path != own and not _is_same_file(path, own):
            if path == os.path.dirname(path):
                return False
            path = os.path.dirname(path)
        return True

    def read(self, name: str, part: slice | None = None) -> bytes | None:
        def read(path: str) -> bytes:
            with open(path, "rb") as file:
                span = range(file.seek(0, os.SEEK_END))[part or slice(None)]
                file.seek(span.start)
                return file.read(len(span))

        with storage_errors(f"read {self / name}"), suppress(IsADirectoryError):
            return _if_present(read, f"{self.path}/{name}")
        return None

    def read_versioned(self, name: str) -> tuple[bytes | None, bytes]:
        data = self.read(name)
        return data, _version(data)

    def _write(self, name: str, data: bytes | None, if_version: bytes | None, durable: bool) -> bytes:
        path = f"{self.path}/{name}"
        with _drafted(path, None if data is None else [data], durable) as put_in_place:
            if if_version is None:
                put_in_place()
                return b""
            # A hard link takes only a free name, and so spares the turn. Not every file system has them.
            if if_version == _version(None) and data is not None:
                with suppress(OSError):
                    put_in_place(os.link)
                    return _version(data)
            with _turn_at(path):
                if self.read_versioned(name)[1] != if_version:
                    return b""
                put_in_place()
        return _version(data)

    def _write_joined(self, name: str, pieces: Iterable[bytes]) -> None:
        with _drafted(f"{self.path}/{name}", pieces, durable=True) as put_in_place:
            put_in_place()

    def stamps(self, names: list[str]) -> list[Any]:
        with storage_errors(f"read {self}"):
            found = [_if_present(os.stat, f"{self.path}/{name}") for name in names]
        return [status and _stamp(status) for status in found]

    def size_of(self, name: str) -> int:
        [stamp] = self.stamps([name])
        return stamp.size if stamp else 0

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def entries(self) -> list[str]:
        with storage_errors(f"list {self}"):
            return sorted(_if_present(os.listdir, self.path) or [])

    def files(self) -> Iterator[tuple[str, Stamp]]:
        for name in self.entries():
            path = f"{self.path}/{name}"
            with storage_errors(f"list {self}"):
                status = _if_present(os.stat, path) or _if_present(os.lstat, path)
            if status and stat.S_ISDIR(status.st_mode):
                yield from ((f"{name}/{below}", stamp) for below, stamp in (self / name).files())
            elif status:
                yield name, _stamp(status)

    def move(self, to: Folder) -> None:
        with storage_errors(f"write {to}"):
            os.makedirs(to.parent.path, exist_ok=True)
            os.replace(self.path, to.path)

    def remove(self) -> None:
        with storage_errors(f"remove {self}"), suppress(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(self.path).st_mode):
                shutil.rmtree(self.path)
            else:
                os.unlink(self.path)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            os.rmdir(self.path)

    def make_private(self) -> None:
        with storage_errors(f"write {self}"):
            os.makedirs(self.path, mode=stat.S_IRWXU, exist_ok=True)
        # The folder may be older. Some file systems, such as Windows shares, have no modes to change.
        with suppress(OSError):
            os.chmod(self.path, stat.S_IMODE(os.stat(self.path).st_mode) & ~(stat.S_IRWXG | stat.S_IRWXO))


def _with_slashes(path: str) -> str:
    return path.replace(os.path.sep, "/")


def _is_same_file(first: str, second: str) -> bool:
    """Also by another mount, another hard link or another case."""
    try:
        ours, theirs = os.stat(first), os.stat(second)
    except OSError:
        return False
    # Some network shares give every file the number 0.
    return bool(ours.st_ino) and os.path.samestat(ours, theirs)


def _stamp(status: os.stat_result) -> Stamp:
    return Stamp(status.st_size, status.st_mtime, f"{status.st_ino} {status.st_mtime_ns}")


def _version(data: bytes | None) -> bytes:
    return b"absent" if data is None else b"%d %d" % (len(data), crc32(data))


def _if_present(function: Callable[[str], T], path: str) -> T | None:
    """`function(path)`, or None if there is no such file.

    NFS remembers for up to a minute that a name was absent, even if another node has made it since. Opening the
    folder that lacked the name makes it ask the server again.
    """
    with suppress(*_ABSENT):
        return function(path)
    folder = os.path.dirname(path)
    while not os.path.exists(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    with suppress(OSError):
        os.scandir(folder).close()
    with suppress(*_ABSENT):
        return function(path)
    return None


@contextmanager
def _drafted(path: str, data: Iterable[bytes] | None, durable: bool) -> Iterator[Callable[..., None]]:
    """Writes `data` beside `path`, and gives the function that puts it there in one step. None deletes."""
    folder = os.path.dirname(path)
    draft = f"{folder}/.{uuid4().hex}{UNFINISHED_SUFFIX}"

    def put_in_place(give_name: Callable[[str, str], None] = os.replace) -> None:
        if data is None:
            with suppress(*_ABSENT):
                os.unlink(path)
            return
        give_name(draft, path)
        if durable:
            _flush_folder(folder)

    try:
        if data is not None:
            with _created(draft) as file:
                file.writelines(data)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
        yield put_in_place
    finally:
        with suppress(OSError):
            os.unlink(draft)


def _created(path: str) -> Any:
    # More than once, since a run that ends removes its folder if that is empty.
    for _ in range(3):
        try:
            return open(path, "xb")
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
    return open(path, "xb")


def _flush_folder(path: str) -> None:
    # Windows and some network file systems cannot flush a folder.
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _turn_at(path: str) -> Iterator[None]:
    """One process at a time, on any node: every file system lets only one of them make a folder."""
    turn, deadline = f"{path}{UNFINISHED_SUFFIX}", time.monotonic() + ABANDONED_SECONDS
    while True:
        try:
            os.mkdir(turn)
            break
        except FileExistsError:
            time.sleep(0.002)
            if time.monotonic() > deadline:
                LocalFolder(turn).remove()
                deadline = time.monotonic() + ABANDONED_SECONDS
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            os.rmdir(turn)
