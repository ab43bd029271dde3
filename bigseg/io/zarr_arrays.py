"""Moves the voxels of Zarr and N5 arrays, through tensorstore or, where that cannot, through zarr-python."""

import hashlib
import json
from functools import lru_cache
from math import prod
from typing import Any
from uuid import uuid4

import numpy as np

from bigseg.errors import BadVoxels, BigsegError
from bigseg.geometry import Triple
from bigseg.io.folder import Folder, reason, storage_errors, tensorstore_context
from bigseg.io.image import Source, digest
from bigseg.io.sources import blaming

_DAMAGE = ("DATA_LOSS", "FAILED_PRECONDITION", "INVALID_ARGUMENT", "OUT_OF_RANGE")
_METADATA_FILES = {"zarr3": "zarr.json", "zarr": ".zarray", "n5": "attributes.json"}
_LARGEST_CHUNK = 2**35  # bytes
_FILES_PER_LISTING = 1000  # An object store lists this many in one request.
_MOST_STAMPS = 256  # that are asked for one by one of a server that cannot list


@lru_cache(maxsize=64)
def _open(folder: Folder, driver: str, is_flat: bool, opening: str) -> Any:
    """tensorstore's array or else zarr-python's, which is read in the same way but returns the voxels at once."""
    import tensorstore

    if folder.spec is None:
        return _open_in_python(folder, driver)
    with storage_errors(f"open {folder}"):
        try:
            store = tensorstore.open({"driver": driver, "kvstore": folder.spec}, context=tensorstore_context()).result()
        except ValueError as error:
            if driver == "n5" or not str(error).startswith(_DAMAGE):
                raise
            return _open_in_python(folder, driver)
    return store.T if driver == "n5" else store[..., None, :, :] if is_flat else store


def _open_in_python(folder: Folder, driver: str) -> Any:
    from bigseg.io.zarr_python import open_array

    if driver == "n5":
        raise BigsegError(f"{folder} is N5 in an archive. Unzip it first.")
    return open_array(folder, _metadata(folder, driver))


def _metadata(folder: Folder, driver: str) -> dict[str, Any]:
    with blaming(folder / _METADATA_FILES[driver]):
        return json.loads(folder.read(_METADATA_FILES[driver]) or "")


class ZarrArray(Source):
    location: Folder

    def __init__(self, location: Folder, driver: str = "zarr3", is_flat: bool = False, is_ours: bool = False) -> None:
        """An array that `is_flat` is given a Z axis of length 1. One that `is_ours` is written by this run's tasks."""
        # Each process keeps the array open, but not from one opening to the next: the array may have been replaced.
        self.location, self._key = location, (location, driver, is_flat, uuid4().hex)
        self._driver, self._is_flat, self._is_ours = driver, is_flat, is_ours
        store = self._store
        self.shape, self._is_in_python = tuple(store.shape), not hasattr(store, "chunk_layout")
        if self._is_in_python:
            self.dtype, chunk, shard = np.dtype(store.dtype), store.chunks, store.shards or store.chunks
        else:
            layout = store.chunk_layout
            self.dtype, chunk, shard = store.dtype.numpy_dtype, layout.read_chunk.shape, layout.write_chunk.shape
        self.grain, self._shard = (tuple(max(side or 1, 1) for side in sides) for sides in (chunk, shard))
        self._absent_is_zero = store.fill_value is None or not np.any(store.fill_value)
        self._key_format = _key_format(driver, _metadata(location, driver))
        if prod(self.grain) * self.dtype.itemsize > _LARGEST_CHUNK:
            raise BigsegError(f"{location} has chunks of {self.grain} voxels, too large to decode.")

    @staticmethod
    def create(
        location: Folder, axes: str, shape: tuple[int, ...], dtype: np.dtype, shard: Triple, chunk: Triple
    ) -> "ZarrArray":
        """An array in scratch, which is fast and not small. Data that is already there stays."""
        import tensorstore

        leading = [1] * (len(axes) - 3)
        lz4 = {"name": "blosc", "configuration": {"cname": "lz4", "clevel": 1, "shuffle": "shuffle"}}
        # tensorstore drafts the metadata in memory, so that it reaches the folder as durably as other records.
        draft: Any = tensorstore.open(
            {"driver": "zarr3", "kvstore": "memory://"},
            create=True,
            domain=tensorstore.IndexDomain(shape=shape, labels=list(axes)),
            dtype=dtype,
            chunk_layout=tensorstore.ChunkLayout(
                write_chunk_shape=[*leading, *shard], read_chunk_shape=[*leading, *chunk]
            ),
            codec=tensorstore.CodecSpec(
                {
                    "driver": "zarr3",
                    "codecs": [{"name": "sharding_indexed", "configuration": {"codecs": ["bytes", lz4, "crc32c"]}}],
                }
            ),
        ).result()
        location.write("zarr.json", draft.kvstore["zarr.json"], durable=True)
        return ZarrArray(location, is_ours=True)

    @property
    def key_parts(self) -> tuple[Any, ...]:
        """What a stage that reads or writes the array is known by."""
        return self.location.path, self._driver, self._is_flat

    @property
    def _store(self) -> Any:
        return _open(*self._key)

    def read(self, region: tuple[slice, ...]) -> np.ndarray:
        if self._is_in_python:
            with blaming(self.location):
                return np.asarray(self._store[region])
        self._look_up(region)
        try:
            return self._store[region].read().result()
        except ValueError as error:
            raise self._unreadable(error) from error

    def is_zero(self, region: tuple[slice, ...]) -> bool:
        if self._is_in_python or not (self._absent_is_zero and self.location.can_list):
            return False
        if (stamps := self._look_up(region)) and not any(stamps):
            return True
        try:
            corner = tuple(slice(part.start, part.start + 1) for part in region)
            return all(
                self._store[part].storage_statistics(query_not_stored=True).result().not_stored
                for part in (corner, region)
            )
        except ValueError as error:
            raise self._unreadable(error) from error

    def write(self, region: tuple[slice, ...], voxels: np.ndarray) -> None:
        """`region` must consist of whole shards, which no other task writes."""
        target = self._store[region]
        with storage_errors(f"write {self.location}"):
            target.write(voxels.reshape(target.shape), can_reference_source_data_indefinitely=True).result()

    def twin_at(self, location: Folder) -> "ZarrArray | None":
        """The array at another place, if it has the very same metadata, so that its files would fit this one."""
        name = _METADATA_FILES[self._driver]
        is_alike = location.read(name) == self.location.read(name)
        return ZarrArray(location, self._driver, self._is_flat) if is_alike else None

    def copy_from(self, twin: "ZarrArray", region: tuple[slice, ...]) -> None:
        """Copies the files of whole shards, between any two stores and as durably as `write` makes them."""
        for name in self._files_in(region):
            if (data := twin.location.read(name)) is not None:
                self.location.write(name, data, durable=True)

    def shard_sizes(self, region: tuple[slice, ...]) -> list[int]:
        """The bytes of each shard in the region, or 0 for a shard of zeros, which is not stored."""
        return [self.location.size_of(name) for name in self._files_in(region)]

    def fingerprint(self) -> str:
        return self.fingerprint_of(())

    def fingerprint_of(self, region: tuple[slice, ...]) -> str:
        """From the region's own files or from a listing, whichever takes fewer requests.

        Of a server that cannot list, only so many files are asked about, spread evenly over the region.
        """
        wanted, stored = (prod(map(len, self._cells(part))) for part in (region, ()))
        is_few = wanted < stored if self.location.is_local else wanted <= -(-stored // _FILES_PER_LISTING)
        if is_few or not self.location.can_list:
            names = self._files_in(region, wanted if self.location.can_list else _MOST_STAMPS)
            return digest(self.location.path, self.location.stamps([_METADATA_FILES[self._driver], *names]))
        state = hashlib.sha256(self.location.path.encode())
        for name, stamp in self.location.files():
            # Chunks end in a number. What a file manager or a viewer leaves beside them changes no voxel.
            if name[-1].isdecimal() or name == _METADATA_FILES[self._driver]:
                state.update(repr((name, stamp)).encode())
        return state.hexdigest()

    def _cells(self, region: tuple[slice, ...]) -> list[range]:
        """Along each stored axis, the shards that the region touches. Axes beyond its last slice are taken whole."""
        parts = [*region, *[slice(None)] * (len(self.shape) - len(region))]
        spans = [range(size)[part] for size, part in zip(self.shape, parts, strict=True)]
        cells = [
            range(each.start // side, -(-each.stop // side)) for each, side in zip(spans, self._shard, strict=True)
        ]
        if self._is_flat:
            del cells[-3]
        return cells[::-1] if self._driver == "n5" else cells

    def _files_in(self, region: tuple[slice, ...], most: int | None = None) -> list[str]:
        cells, (prefix, separator) = self._cells(region), self._key_format
        count = prod(map(len, cells))
        taken, names = min(count, most or count), []
        for sample in range(taken):
            number, position = sample * count // taken, list[str]()
            for along in reversed(cells):
                number, index = divmod(number, len(along))
                position.insert(0, str(along[index]))
            names.append(separator.join(prefix + position))
        return names

    def _look_up(self, region: tuple[slice, ...]) -> list[Any]:
        """The stamps of the region's files, if this run writes them to a file system.

        After this, a shard that another node has just written is not taken for an absent one, which reads as zeros.
        """
        return self.location.stamps(self._files_in(region)) if self._is_ours and self.location.is_local else []

    def _unreadable(self, error: ValueError) -> BigsegError:
        if str(error).startswith(_DAMAGE):
            return BadVoxels(f"{self.location} has a corrupt chunk: {reason(error)}")
        if str(error).startswith("PERMISSION_DENIED") and not self.location.can_list:
            return BigsegError(
                f"The server forbids a chunk of {self.location}. One that may not be listed says so of empty chunks "
                "too, and the two cannot be told apart. Allow listing, or copy the array."
            )
        return BigsegError(f"Cannot read {self.location}: {reason(error)}")


def _key_format(driver: str, metadata: dict[str, Any]) -> tuple[list[str], str]:
    """What a chunk's name begins with, and what stands between its numbers."""
    if driver == "n5":
        return [], "/"
    if driver == "zarr":
        return [], metadata.get("dimension_separator") or "."
    encoding = metadata["chunk_key_encoding"]
    encoding = encoding if isinstance(encoding, dict) else {"name": encoding}
    prefix, usual = (["c"], "/") if encoding["name"] == "default" else ([], ".")
    return prefix, (encoding.get("configuration") or {}).get("separator", usual)
