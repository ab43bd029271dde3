"""A folder on a file system or in an object store. Each write is atomic."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any
from uuid import uuid4

from bigseg.errors import BigsegError

_S3 = "s3://"


@cache
def tensorstore_context(durable: bool) -> Any:
    import tensorstore

    if not durable:
        return tensorstore.Context({"file_io_sync": False}, parent=tensorstore_context(True))
    # Without a bound, an unreachable server would be tried for a quarter of an hour.
    return tensorstore.Context(
        {"s3_request_retries": {"max_retries": 7, "max_delay": "10s"}, "memory_key_value_store": {}}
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
        raise BigsegError(f"Cannot {action}: {reason(error)}") from error


@lru_cache(maxsize=256)
def _open(folder: "Folder", durable: bool = False) -> Any:
    import tensorstore

    return tensorstore.KvStore.open(folder.spec, context=tensorstore_context(durable)).result()


@dataclass(frozen=True)
class Folder:
    path: str  # absolute, or a URL
    # The driver's settings travel with the folder, so that workers reach the same server.
    endpoint: str | None = None
    region: str | None = None

    @staticmethod
    def at(location: str | os.PathLike[str]) -> "Folder":
        text = os.fspath(location).removeprefix("file://")
        if text.startswith(_S3):
            endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
            return Folder(
                text.rstrip("/"), endpoint, os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
            )
        if "://" in text:
            if not text.startswith(("http://", "https://", "gs://")):
                raise BigsegError(f"Cannot open {text}: URLs must start with s3://, gs://, http:// or https://.")
            return Folder(text.rstrip("/"))
        return Folder(os.path.realpath(os.path.expanduser(text)))

    def __truediv__(self, name: str) -> "Folder":
        return type(self)(f"{self.path.rstrip('/')}/{name}", self.endpoint, self.region)

    def __str__(self) -> str:
        return self.path

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Folder":
        return Folder(self.path.rpartition("/")[0] or "/", self.endpoint, self.region)

    @property
    def is_local(self) -> bool:
        return "://" not in self.path

    @property
    def is_writable(self) -> bool:
        return self.is_local or self.path.startswith(_S3)

    def contains(self, other: "Folder") -> bool:
        return f"{other.path}/".startswith(f"{self.path.rstrip('/')}/")

    @property
    def spec(self) -> Any:
        """How tensorstore names it."""
        if self.is_local:
            return {"driver": "file", "path": f"{self.path.rstrip('/')}/"}
        if not self.path.startswith(_S3):
            return f"{self.path}/"
        bucket, _, path = f"{self.path}/".removeprefix(_S3).partition("/")
        # Where the environment has keys, tensorstore need not complain of each other place that lacks them.
        credentials = "AWS_ACCESS_KEY_ID" in os.environ and {"type": "environment"}
        settings = {"endpoint": self.endpoint, "aws_region": self.region, "aws_credentials": credentials}
        return {"driver": "s3", "bucket": bucket, "path": path, "use_conditional_write": True} | {
            k: v for k, v in settings.items() if v
        }

    def read(self, name: str, part: slice | None = None) -> bytes | None:
        """A `part` must lie within the file."""
        if not self.is_local:
            return self.read_versioned(name, part)[0]
        # Most records take less time to read than tensorstore takes to wake a thread.
        with storage_errors(f"read {self / name}"), suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            with open(f"{self.path}/{name}", "rb") as file:
                span = range(file.seek(0, os.SEEK_END))[part or slice(None)]
                file.seek(span.start)
                return file.read(len(span))
        return None

    def read_versioned(self, name: str, part: slice | None = None) -> tuple[bytes | None, bytes]:
        with storage_errors(f"read {self / name}"):
            result = _open(self).read(name, byte_range=part).result()
        return (result.value if result.state == "value" else None), result.stamp.generation

    def write(self, name: str, data: bytes | None, if_version: bytes | None = None, durable: bool = False) -> bytes:
        """Writes or, given None, deletes. Returns the new version, which is empty if `if_version` was not current.

        Only a `durable` write is sure to survive a power cut.
        """
        with storage_errors(f"write {self / name}"):
            return _open(self, durable).write(name, data, if_equal=if_version).result().generation

    @property
    def _tree(self) -> Any:
        import fsspec

        if self.is_local:
            return fsspec.filesystem("file")
        if not self.path.startswith(_S3):
            return fsspec.core.url_to_fs(self.path)[0]
        try:
            client = {"region_name": self.region}
            return fsspec.filesystem("s3", endpoint_url=self.endpoint, client_kwargs=client, use_listings_cache=False)
        except ImportError:
            raise BigsegError(f"{self} is on S3, which needs bigseg's extra `s3`: pip install s3fs") from None

    def exists(self) -> bool:
        return bool(self._tree.exists(self.path))

    def size_of(self, name: str) -> int:
        """0 for a file that is not there."""
        with storage_errors(f"read {self / name}"), suppress(FileNotFoundError):
            return self._tree.size((self / name).path)
        return 0

    def entries(self) -> list[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return sorted(path.rstrip("/").rpartition("/")[2] for path in self._tree.ls(self.path, detail=False))
        return []

    def files(self) -> Iterator[tuple[str, tuple[Any, ...]]]:
        """Every file below, in a fixed order, with a stamp that changes when the file does."""
        for entry in sorted(self._tree.ls(self.path, detail=True), key=lambda entry: entry["name"]):
            name = entry["name"].rstrip("/").rpartition("/")[2]
            if entry["type"] == "directory" or (entry.get("islink") and os.path.isdir(entry["name"])):
                yield from ((f"{name}/{below}", stamp) for below, stamp in (self / name).files())
            else:
                yield name, (entry["size"], entry.get("ETag"), entry.get("mtime"), entry.get("ino"))

    def copy(self, names: list[str], to: "Folder") -> None:
        self._tree.copy([(self / name).path for name in names], [(to / name).path for name in names])

    def remove(self) -> None:
        with storage_errors(f"remove {self}"), suppress(FileNotFoundError):
            self._tree.rm(self.path, recursive=True)

    def remove_if_empty(self) -> None:
        if self.is_local:
            with suppress(OSError):
                os.rmdir(self.path)


class MemoryFolder(Folder):
    """It lasts until it is removed, and only this process sees it."""

    is_writable = True

    @staticmethod
    def new() -> "MemoryFolder":
        return MemoryFolder(f"memory://{uuid4().hex}")

    def size_of(self, name: str) -> int:
        return len(self.read(name) or b"")

    def entries(self) -> list[str]:
        return sorted({key.decode().partition("/")[0] for key in _open(self).list().result()})

    def remove(self) -> None:
        import tensorstore

        _open(self).delete_range(tensorstore.KvStore.KeyRange()).result()
