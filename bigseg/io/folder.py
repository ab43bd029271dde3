"""A folder on a file system, in an object store, on a web server or in an archive. Each write is atomic."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple, Self
from uuid import uuid4

from bigseg.errors import BigsegError, Denied

UNFINISHED_SUFFIX = ".__lock"  # of a file that is being written, by tensorstore or by bigseg
METADATA_FILES = ("zarr.json", ".zarray", ".zgroup", ".zattrs", "attributes.json")
_folders_that_answered: set["Folder"] = set()  # on servers, with metadata


@cache
def tensorstore_context() -> Any:
    import tensorstore

    # Without a bound, an unreachable server would be tried for a quarter of an hour.
    retries = {"max_retries": 7, "max_delay": "10s"}
    return tensorstore.Context(
        {
            **{f"{kind}_request_retries": retries for kind in ("s3", "gcs", "http")},
            # Many parallel file systems have no locks, and none is needed: each shard has one writer.
            "file_io_locking": {"mode": "none"},
            "memory_key_value_store": {},
        }
    )


def reason(error: Exception) -> str:
    """A tensorstore error, without the lengthy details that it appends."""
    return re.sub(r"^[A-Z_]+: ", "", re.split(r" \[[\w -]+='", str(error))[0])


@contextmanager
def storage_errors(action: str) -> Iterator[None]:
    try:
        yield
    except BigsegError:
        raise
    except (ValueError, OSError) as error:
        is_denied = isinstance(error, PermissionError) or str(error).startswith("PERMISSION_DENIED")
        raise (Denied if is_denied else BigsegError)(f"Cannot {action}: {reason(error)}") from error


class Stamp(NamedTuple):
    """What a listing says of a file. It changes when the file does."""

    size: int
    modified: float  # in seconds since 1970
    version: str


@dataclass(frozen=True)
class Folder(ABC):
    """It may also stand for a file, which is then read through its `parent`."""

    path: str  # absolute or a URL, with forward slashes on every system

    is_local = False  # whether the operating system can open `path`
    is_writable = False

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.path

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return replace(self, path=self.path.rpartition("/")[0])

    @property
    def can_list(self) -> bool:
        return True

    @property
    def spec(self) -> Any:
        """How tensorstore names it, or None if tensorstore cannot read it."""
        return None

    def contains(self, other: "Folder") -> bool:
        """Whether `other` is this folder or lies below it, by whichever name."""
        return _without_user(f"{other.path}/").startswith(_without_user(f"{self.path.rstrip('/')}/"))

    @abstractmethod
    def read(self, name: str, part: slice | None = None) -> bytes | None:
        """None for a file that is not there. A `part` must lie within the file, and may count from its end."""

    def read_versioned(self, name: str) -> tuple[bytes | None, bytes]:
        """The file, and the version to give to `write`."""
        raise BigsegError(f"Cannot write to {self}.")

    def write(self, name: str, data: bytes | None, if_version: bytes | None = None, durable: bool = False) -> bytes:
        """Writes or, given None, deletes. With `if_version`, returns the new one, or b"" if that was not current.

        Only a `durable` write is sure to survive a power cut.
        """
        with storage_errors(f"write {self / name}"):
            return self._write(name, data, if_version, durable)

    def write_joined(self, name: str, pieces: Iterable[bytes]) -> None:
        """Writes one durable file from pieces, of which only a few are held at a time."""
        with storage_errors(f"write {self / name}"):
            self._write_joined(name, pieces)

    def _write_joined(self, name: str, pieces: Iterable[bytes]) -> None:
        raise BigsegError(f"Cannot write to {self}.")

    def _write(self, name: str, data: bytes | None, if_version: bytes | None, durable: bool) -> bytes:
        raise BigsegError(f"Cannot write to {self}.")

    @abstractmethod
    def stamps(self, names: list[str]) -> list[Any]:
        """For each file, a value that changes when the file does. No listing is needed."""

    def size_of(self, name: str) -> int:
        """0 for a file that is not there."""
        return len(self.read(name) or b"")

    def exists(self) -> bool:
        return self.parent.read(self.name, slice(0, 0)) is not None or any(self.files())

    def entries(self) -> list[str]:
        """The names of the files and folders in it. There are none where it cannot be listed."""
        return sorted({name.partition("/")[0] for name, _ in self.files()}) if self.can_list else []

    def files(self) -> Iterator[tuple[str, Stamp]]:
        """Every file below, in a fixed order."""
        raise Denied(f"Cannot list {self}.")

    def copy(self, names: list[str], to: "Folder") -> None:
        for name in names:
            to.write(name, self.read(name))

    def move(self, to: "Folder") -> None:
        """To a place where nothing is, on the same file system or server."""
        names = [name for name, _ in self.files()]
        if names:
            self.copy(names, to)
        else:
            to.parent.write(to.name, self.parent.read(self.name))
        self.remove()

    def remove(self) -> None:
        """Removes it with all that lies below. Its name is never taken for a pattern, and no link is followed."""
        raise BigsegError(f"Cannot remove {self}.")

    def remove_if_empty(self) -> None:  # noqa: B027
        """Only a file system has empty folders."""

    def make_private(self) -> None:  # noqa: B027
        """On a file system, makes the folder, for its owner alone. In an object store the bucket's policy decides."""


def _without_user(url: str) -> str:
    return re.sub(r"^(\w+://)[^/]*@", r"\1", url)


@lru_cache(maxsize=256)
def _open(folder: Folder) -> Any:
    import tensorstore

    return tensorstore.KvStore.open(folder.spec, context=tensorstore_context()).result()


class StoreFolder(Folder):
    """One that tensorstore reads. This kind is on a web server, which cannot be listed."""

    @property
    def can_list(self) -> bool:
        return False

    @property
    def spec(self) -> Any:
        return f"{self.path}/"

    def read(self, name: str, part: slice | None = None) -> bytes | None:
        try:
            return self._fetch(name, part)[0]
        except Denied:
            # A server that may not be listed calls every absent file forbidden, and most kinds of metadata are absent.
            if name in METADATA_FILES and self._is_open_to_us():
                return None
            raise

    def read_versioned(self, name: str) -> tuple[bytes | None, bytes]:
        return self._fetch(name, None)

    def stamps(self, names: list[str]) -> list[Any]:
        with storage_errors(f"read {self}"):
            requests = [_open(self).read(name, byte_range=slice(0, 0)) for name in names]
        # A file that cannot be read has no stamp. Reading its voxels says why.
        return [None if request.exception() else request.result().stamp.generation.hex() for request in requests]

    def exists(self) -> bool:
        return any(self.read(name) is not None for name in METADATA_FILES) or bool(self.parent.size_of(self.name))

    def _write(self, name: str, data: bytes | None, if_version: bytes | None, durable: bool) -> bytes:
        return _open(self).write(name, data, if_equal=if_version).result().generation

    def _fetch(self, name: str, part: slice | None) -> tuple[bytes | None, bytes]:
        with storage_errors(f"read {self / name}"):
            result = _open(self).read(name, byte_range=part).result()
        if result.state != "value":
            return None, result.stamp.generation
        if name in METADATA_FILES and not isinstance(self, MemoryFolder):
            _folders_that_answered.add(self)
        return result.value, result.stamp.generation

    def _is_open_to_us(self) -> bool:
        """Whether some metadata here, above or below can be read, as none can with the wrong keys."""
        if any(each.contains(self) or self.contains(each) for each in list(_folders_that_answered)):
            return True
        for name in METADATA_FILES:
            with suppress(Denied):
                if self._fetch(name, None)[0] is not None:
                    return True
        return False


class MemoryFolder(StoreFolder):
    """It lasts until it is removed, and only this process sees it."""

    is_writable = True

    @staticmethod
    def new() -> "MemoryFolder":
        return MemoryFolder(f"memory://{uuid4().hex}")

    @property
    def can_list(self) -> bool:
        return True

    def entries(self) -> list[str]:
        return sorted({key.decode().partition("/")[0] for key in _open(self).list().result()})

    def remove(self) -> None:
        import tensorstore

        _open(self).delete_range(tensorstore.KvStore.KeyRange()).result()
