"""Writes one TIFF file that Fiji opens with its voxel size."""

import json
import os
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from bigseg.errors import BigsegError
from bigseg.geometry import Grid
from bigseg.io.folder import storage_errors
from bigseg.io.image import Image
from bigseg.log import log

_EXACT_IN_FIJI = 2**24  # It opens 32-bit integers as floats.
_SLAB_BYTES = 2**27
_LARGEST_ORDINARY_TIFF = 2**32 - 2**26


def tiff_type(dtype: np.dtype) -> np.dtype:
    if dtype.kind in "iu" and dtype.itemsize == 8:
        raise BigsegError(f"Fiji cannot open a TIFF of {dtype} values. Write to a name ending in .zarr.")
    # Fiji would take signed bytes for unsigned ones.
    return np.dtype(np.int16) if dtype == np.int8 else dtype


def write_tiff(image: Image, path: str, provenance: dict[str, Any]) -> None:
    import tifffile

    dtype, shape = tiff_type(image.dtype), tuple(map(image.size_of, "tzcyx"))
    depth, height, width = image.voxel_size
    calibration: dict[str, Any] = {"unit": "um", "spacing": depth or 0} if width and height else {}
    # ImageJ's origin is the voxel at which the coordinates are 0.
    calibration |= {
        f"{a}origin": -at / (size or 1) for a, at, size in zip("zyx", image.origin, image.voxel_size, strict=True) if at
    }
    with storage_errors(f"write {path}"), open(path, "wb") as file:
        tifffile.imwrite(
            file,
            _planes(image, dtype),
            shape=shape,
            dtype=dtype,
            bigtiff=False,
            # Beyond 4 GB, ImageJ's convention is one page header followed by all the planes.
            truncate=prod(shape) * dtype.itemsize + 256 * prod(shape[:3]) > _LARGEST_ORDINARY_TIFF,
            photometric="minisblack",
            description=tifffile.imagej_description(shape, "TZCYX", **calibration),
            resolution=(1 / width, 1 / height) if width and height else None,
            resolutionunit="NONE",
            software=f"bigseg {json.dumps(provenance)}",
            metadata=None,
        )
        file.flush()
        os.fsync(file.fileno())


def _planes(image: Image, dtype: np.dtype) -> Iterator[np.ndarray]:
    _, height, width = shape = image.volume_shape
    depth = max(1, _SLAB_BYTES // (height * width * dtype.itemsize * image.size_of("c")))
    warned = False
    for time in range(image.size_of("t")):
        moment = image.narrowed("t", slice(time, time + 1))
        for slab in Grid(shape, (depth, height, width)):
            channels = [moment.volume(frame).read(slab) for frame in moment.frames]
            if dtype.kind in "iu" and not warned and max(int(each.max()) for each in channels) > _EXACT_IN_FIJI:
                warned = True
                log.warning("The file holds every value exactly, but Fiji rounds those above 16,777,216 on opening it.")
            for planes in zip(*channels, strict=True):
                yield from (plane.astype(dtype, copy=False) for plane in planes)
