"""What a task leaves in scratch: one file of named sections, each checksummed and readable on its own.

A file is the header's length and CRC, the header (name → offset, length, CRC), and the sections. All is MessagePack,
with large arrays compressed by Blosc. A record is the proof that its task is done. It is not flushed to disk, since
one that a power cut damages is found out and computed again.
"""

import struct
from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np

from bigseg.errors import BigsegError
from bigseg.io.folder import Folder
from bigseg.kernels.backend.table import Table

Sections = dict[str, Any]

_PREFIX = struct.Struct("<II")
_FIRST_READ = 4096  # Files are padded to this, so that a small record takes one read.
_ARRAY, _TABLE, _SMALL_ARRAY = 1, 2, 3
_SMALL_BYTES = 2**12  # Compressing less would take longer than it saves.
_FILES_PER_FOLDER = 4096


class DamagedRecord(Exception):
    """Arguments: the stage's folder and the task's index."""


def _pack(value: Any) -> bytes:
    import msgpack
    from numcodecs import blosc

    def extension(item: Any) -> Any:
        if isinstance(item, Table):
            return msgpack.ExtType(_TABLE, _pack(vars(item)))
        if isinstance(item, np.generic):
            return item.item()
        if item.nbytes < _SMALL_BYTES:
            return msgpack.ExtType(_SMALL_ARRAY, msgpack.packb([item.dtype.str, item.shape, item.tobytes()]))
        compressed = blosc.compress(np.ascontiguousarray(item).reshape(-1), b"lz4", 5, blosc.SHUFFLE)
        return msgpack.ExtType(_ARRAY, msgpack.packb([item.dtype.str, item.shape, compressed]))

    return msgpack.packb(value, default=extension)


def _unpack(data: bytes) -> Any:
    import msgpack
    from numcodecs import blosc

    def extension(code: int, payload: bytes) -> Any:
        if code == _TABLE:
            return Table(**_unpack(payload))
        dtype, shape, stored = msgpack.unpackb(payload)
        if code == _SMALL_ARRAY:
            return np.frombuffer(stored, dtype).reshape(shape).copy()
        array = np.empty(shape, dtype)
        blosc.decompress(stored, array.reshape(-1))
        return array

    return msgpack.unpackb(data, ext_hook=extension)


def encode(sections: Sections) -> bytes:
    packed, header, offset = [], {}, 0
    for name, value in sections.items():
        data = _pack(value)
        packed.append(data)
        header[name] = offset, len(data), crc32(data)
        offset += len(data)
    head = _pack(header)
    return b"".join([_PREFIX.pack(len(head), crc32(head)), head, *packed]).ljust(_FIRST_READ, b"\0")


def is_whole(data: bytes) -> bool:
    if len(data) < _FIRST_READ:
        return False
    length, checksum = _PREFIX.unpack_from(data)
    head, body = data[_PREFIX.size :][:length], memoryview(data)[_PREFIX.size + length :]
    if not head or crc32(head) != checksum:
        return False
    return all(crc32(body[start : start + size]) == crc for start, size, crc in _unpack(head).values())


@dataclass(frozen=True)
class Records:
    """The records of one stage."""

    folder: Folder
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> "Record":
        return Record(self.folder, int(index))

    def section(self, name: str) -> list[Any]:
        """One section of every record, for stages whose results are small."""
        return [self[index][name] for index in range(self.count)]

    @property
    def key_parts(self) -> str:
        return self.folder.name

    @staticmethod
    def name(index: int) -> str:
        return f"{index // _FILES_PER_FOLDER}/{index}"


class Record:
    def __init__(self, folder: Folder, index: int) -> None:
        self._folder, self._index, self._start = folder, index, b""
        self._start = self._read(0, _FIRST_READ)
        length, checksum = _PREFIX.unpack_from(self._start)
        self._header = _unpack(self._read(_PREFIX.size, length, checksum))
        self._body = _PREFIX.size + length

    def __getitem__(self, section: str) -> Any:
        offset, length, checksum = self._header[section]
        return _unpack(self._read(self._body + offset, length, checksum))

    def __contains__(self, section: str) -> bool:
        return section in self._header

    def _read(self, start: int, length: int, checksum: int | None = None) -> bytes:
        try:
            part = slice(start, start + length)
            data = (
                self._start[part]
                if part.stop <= len(self._start)
                else self._folder.read(Records.name(self._index), part)
            )
        except BigsegError as error:
            if not str(error.__cause__).startswith("OUT_OF_RANGE"):
                raise
            data = None
        if not data or len(data) < length or checksum not in (None, crc32(data)):
            raise DamagedRecord(self._folder, self._index)
        return data
