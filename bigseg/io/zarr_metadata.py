"""The metadata files of Zarr outputs. They reach the store through a `Folder`.

They say what zarr-python would, and a test holds that. Importing it would take a fifth of a short run.
"""

import json
from typing import Any

import numpy as np

Files = dict[str, bytes]
Document = dict[str, Any]

_LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}
_ZSTD = {"name": "zstd", "configuration": {"level": 1, "checksum": True}}
_BLOSC = {"id": "blosc", "cname": "zstd", "clevel": 1, "shuffle": 1, "blocksize": 0}  # for version 2


def array_files(
    names: list[str], shape: list[int], dtype: np.dtype, chunk: list[int], shard: list[int] | None
) -> Files:
    """Version 3 or, without a `shard`, version 2."""
    if shard is None:
        return _encoded({".zarray": _plain_array(shape, dtype, chunk), ".zattrs": {}})
    return _encoded({"zarr.json": _sharded_array(names, shape, dtype, chunk, shard)})


def group_files(ngff: str, ome: dict[str, Any], others: dict[str, Any]) -> Files:
    """The file with the attributes comes last, since it is what makes the group an image."""
    if ngff == "0.4":
        return _encoded({".zgroup": {"zarr_format": 2}, ".zattrs": ome | others})
    attributes = {"ome": {"version": ngff} | ome} | others
    return _encoded({"zarr.json": {"attributes": attributes, "zarr_format": 3, "node_type": "group"}})


def _plain_array(shape: list[int], dtype: np.dtype, chunk: list[int]) -> Document:
    return {
        "shape": shape,
        "chunks": chunk,
        "dtype": dtype.str,
        "fill_value": dtype.type(0).item(),
        "order": "C",
        "filters": None,
        "dimension_separator": "/",
        "compressor": _BLOSC,
        "zarr_format": 2,
    }


def _sharded_array(names: list[str], shape: list[int], dtype: np.dtype, chunk: list[int], shard: list[int]) -> Document:
    as_bytes = _LITTLE_ENDIAN if dtype.itemsize > 1 else {"name": "bytes"}
    sharding = {
        "chunk_shape": chunk,
        "codecs": [as_bytes, _ZSTD],
        "index_codecs": [_LITTLE_ENDIAN, {"name": "crc32c"}],
        "index_location": "end",
    }
    return {
        "shape": shape,
        "data_type": dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shard}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": dtype.type(0).item(),
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
        "attributes": {},
        "dimension_names": names,
        "zarr_format": 3,
        "node_type": "array",
        "storage_transformers": [],
    }


def _encoded(documents: dict[str, Document]) -> Files:
    return {name: json.dumps(document, indent=2).encode() for name, document in documents.items()}
