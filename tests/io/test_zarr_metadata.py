import json

import numpy as np
import pytest
import zarr
from numcodecs import Blosc
from zarr.codecs import ZstdCodec

from bigseg.io.zarr_metadata import array_files, group_files

SHAPE, CHUNK, SHARD = [4, 9, 9], [1, 4, 4], [2, 8, 8]


def parsed(files):
    return {name: json.loads(data if isinstance(data, bytes) else data.to_bytes()) for name, data in files.items()}


@pytest.mark.parametrize("dtype", [np.dtype(name) for name in ("u1", "i2", "u4", "u8", "f4", "f8")], ids=str)
def test_arrays_are_described_as_zarr_python_describes_them(dtype):
    common = {"shape": SHAPE, "dtype": dtype, "chunks": tuple(CHUNK), "fill_value": 0, "filters": None}
    old, new = {}, {}
    blosc = Blosc("zstd", clevel=1, shuffle=Blosc.SHUFFLE)
    zarr.create_array(
        old, zarr_format=2, compressors=blosc, chunk_key_encoding={"name": "v2", "separator": "/"}, **common
    )
    zstd = ZstdCodec(level=1, checksum=True)
    zarr.create_array(new, compressors=zstd, shards=tuple(SHARD), dimension_names=list("zyx"), **common)
    assert parsed(array_files(list("zyx"), SHAPE, dtype, CHUNK, None)) == parsed(old)
    assert parsed(array_files(list("zyx"), SHAPE, dtype, CHUNK, SHARD)) == parsed(new)


def test_groups_are_described_as_zarr_python_describes_them():
    old, new = {}, {}
    zarr.create_group(old, zarr_format=2, attributes={"labels": ["µ"], "other": 1})
    zarr.create_group(new, attributes={"ome": {"version": "0.5", "labels": ["µ"]}, "other": 1})
    assert parsed(group_files("0.4", {"labels": ["µ"]}, {"other": 1})) == parsed(old)
    assert parsed(group_files("0.5", {"labels": ["µ"]}, {"other": 1})) == parsed(new)
