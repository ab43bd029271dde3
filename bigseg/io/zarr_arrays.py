"""Moves the voxels of Zarr arrays, through tensorstore."""

import hashlib
import json
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import Any
from uuid import uuid4

import numpy as np

from bigseg.errors import BadVoxels, BigsegError
from bigseg.geometry import Triple
from bigseg.io.folder import Folder, reason, storage_errors, tensorstore_context
from bigseg.io.image import Source

_DAMAGE = ("DATA_LOSS", "FAILED_PRECONDITION", "INVALID_ARGUMENT", "OUT_OF_RANGE")
_METADATA_FILES = {"zarr3": "zarr.json", "zarr": ".zarray", "n5": "attributes.json"}


@lru_cache(maxsize=64)
def _open(folder: Folder, driver: str, is_flat: bool, opening: str) -> Any:
    import tensorstore

    with storage_errors(f"open {folder}"):
        store = tensorstore.open({"driver": driver, "kvstore": folder.spec}, context=tensorstore_context(True)).result()
    return store.T if driver == "n5" else store[..., None, :, :] if is_flat else store


class ZarrArray(Source):
    location: Folder

    def __init__(self, location: Folder, driver: str = "zarr3", is_flat: bool = False) -> None:
        """An array that `is_flat` is given a Z axis of length 1."""
        # Each process keeps the array open, but not from one opening to the next: the array may have been replaced.
        self.location, self._key = location, (location, driver, is_flat, uuid4().hex)
        store = self._store
        self.shape, self.dtype = store.shape, store.dtype.numpy_dtype
        self._absent_is_zero = store.fill_value is None or not store.fill_value.any()
        self.grain = tuple(max(side or 1, 1) for side in store.chunk_layout.read_chunk.shape)

    @staticmethod
    def create(
        location: Folder,
        axes: str,
        shape: tuple[int, ...],
        dtype: np.dtype,
        shard: Triple | None,
        chunk: Triple,
        is_flat: bool = False,
        is_scratch: bool = False,
    ) -> "ZarrArray":
        """Version 3 or, without a `shard`, version 2. Data that is already there stays. Scratch is fast, not small."""

        def stored(sides: Sequence[Any]) -> list[Any]:
            sides = [*[1] * (len(axes) - len(sides)), *sides]
            return sides[:-3] + sides[-2:] if is_flat else sides

        if shard is None:
            compressor = {"id": "blosc", "cname": "zstd", "clevel": 1, "shuffle": 1, "blocksize": 0}
            old = {
                "zarr_format": 2,
                "shape": stored(shape),
                "chunks": stored(chunk),
                "dtype": dtype.str,
                "compressor": compressor,
            }
            old |= {"fill_value": 0, "order": "C", "filters": None, "dimension_separator": "/"}
            location.write(".zarray", json.dumps(old, indent=2).encode(), durable=True)
            return ZarrArray(location, "zarr", is_flat)
        raw = {"name": "bytes", "configuration": {"endian": "little"}}
        small = {"name": "zstd", "configuration": {"level": 1, "checksum": True}}
        lz4 = {"cname": "lz4", "clevel": 1, "shuffle": "shuffle", "typesize": dtype.itemsize, "blocksize": 0}
        quick = {"name": "blosc", "configuration": lz4}
        sharding = {
            "chunk_shape": stored(chunk),
            "codecs": [raw, quick, {"name": "crc32c"}] if is_scratch else [raw, small],
            "index_codecs": [raw, {"name": "crc32c"}],
            "index_location": "end",
        }
        metadata = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": stored(shape),
            "data_type": dtype.name,
            "fill_value": 0,
            "dimension_names": stored(axes),
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": stored(shard)}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            "attributes": {},
        }
        location.write("zarr.json", json.dumps(metadata, indent=2).encode(), durable=True)
        return ZarrArray(location, "zarr3", is_flat)

    @property
    def _store(self) -> Any:
        return _open(*self._key)

    def read(self, region: tuple[slice, ...]) -> np.ndarray:
        try:
            return self._store[region].read().result()
        except ValueError as error:
            raise self._unreadable(error) from error

    def is_zero(self, region: tuple[slice, ...]) -> bool:
        # A web server cannot list its files.
        if not (self._absent_is_zero and self.location.is_writable):
            return False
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

    def shard_sizes(self, region: tuple[slice, ...]) -> list[int]:
        """In bytes, for an array that `create` made; 0 for a shard of zeros, which is not stored."""
        _, driver, is_flat, _ = self._key
        shard = list(self._store.chunk_layout.write_chunk.shape)
        if is_flat:
            region, shard = region[:-3] + region[-2:], shard[:-3] + shard[-2:]
        spans = (range(part.start // side, -(-part.stop // side)) for part, side in zip(region, shard, strict=True))
        return [
            self.location.size_of("/".join(map(str, ("c",) * (driver == "zarr3") + cell))) for cell in product(*spans)
        ]

    def fingerprint(self) -> str:
        state = hashlib.sha256(self.location.path.encode())
        if self.location.is_writable:
            for entry in self.location.files():
                state.update(repr(entry).encode())
        else:
            state.update(repr(self.location.read_versioned(_METADATA_FILES[self._key[1]])).encode())
        return state.hexdigest()

    def _unreadable(self, error: ValueError) -> BigsegError:
        if str(error).startswith(_DAMAGE):
            return BadVoxels(f"{self.location} has a corrupt chunk: {reason(error)}")
        return BigsegError(f"Cannot read {self.location}: {reason(error)}")
