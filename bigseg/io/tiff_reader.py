"""Opens TIFF files: ImageJ hyperstacks, OME-TIFF, LSM and plain stacks."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from math import prod
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from bigseg.errors import BadVoxels, BigsegError
from bigseg.io.folder import Folder
from bigseg.io.image import AXES, UNKNOWN_AXIS, Image, KnownSizes, Source, digest
from bigseg.io.selection import Selection, pick_scene
from bigseg.io.units import voxel_length

_CENTIMETRE = 3


def file_stamp(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=8)
def _open(path: str, stamp: tuple[int, ...]) -> tifffile.TiffFile:
    tiff = tifffile.TiffFile(path)
    kinds = {(series.kind, series.shape, series.dtype, len(series)) for series in tiff.series}
    if len(tiff.series) > 1 and kinds == {("shaped", tiff.pages[0].shape, tiff.pages[0].dtype, 1)}:
        # Planes that a script wrote one by one are a stack, not scenes.
        tiff.close()
        tiff = tifffile.TiffFile(path, is_shaped=False)
    tiff.filehandle.set_lock(True)
    return tiff


class TiffArray(Source):
    location: Folder

    def __init__(self, location: Folder, scene: int) -> None:
        self.location, self.scene, self.stamp = location, scene, file_stamp(location.path)
        series = self.tiff.series[scene]
        self.shape, self.dtype = series.shape, np.dtype(self.tiff.byteorder + series.dtype.char)
        self.offset = None if series.is_multifile else series.dataoffset
        self.whole_planes = self.offset is None
        self.page_rank = next(
            n for n in range(len(self.shape) + 1) if prod(self.shape[::-1][:n]) >= series.keyframe.size
        )

    @property
    def tiff(self) -> tifffile.TiffFile:
        return _open(self.location.path, self.stamp)

    def read(self, region: tuple[slice, ...]) -> np.ndarray:
        result = np.empty([part.stop - part.start for part in region], self.dtype)
        outer = len(self.shape) - self.page_rank
        for index in np.ndindex(result.shape[:outer]):
            position = [part.start + i for part, i in zip(region, index, strict=False)]
            try:
                result[index] = self._page(int(np.ravel_multi_index(position, self.shape[:outer])))[region[outer:]]
            except OSError as error:
                raise BigsegError(f"Cannot read {self.location}: {error}") from error
            except Exception as error:  # each codec has its own
                raise BadVoxels(f"{self.location} is corrupt or truncated: {error}") from error
        return result

    def _page(self, number: int) -> np.ndarray:
        shape = self.shape[len(self.shape) - self.page_rank :]
        if self.offset is not None:
            start = self.offset + number * prod(shape) * self.dtype.itemsize
            return np.memmap(self.location.path, self.dtype, "r", start, shape)
        with self.tiff.filehandle.lock:
            page: Any = self.tiff.series[self.scene][number]
        if page is None:
            raise ValueError(f"plane {number} is missing")
        return page.asarray(lock=self.tiff.filehandle.lock, maxworkers=1).reshape(shape)

    def fingerprint(self) -> str:
        return digest(self.location.path, self.stamp, self.scene)


@contextmanager
def _refusing_damage(name: str) -> Iterator[None]:
    """tifffile logs most damage, and goes on with the planes that it has; we must not."""

    def refuse(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR or "missing" in record.getMessage():
            complaints.append(record.getMessage().rpartition("> ")[2])
        return False

    complaints: list[str] = []
    tifffile.logger().addFilter(refuse)
    try:
        yield
    except (BigsegError, OSError):
        raise
    except Exception as error:
        complaints.append(str(error))
    finally:
        tifffile.logger().removeFilter(refuse)
        if complaints:
            _open.cache_clear()
            raise BigsegError(f"{name} is truncated, corrupt or not a TIFF file: {complaints[0]}")


def open_image(location: Folder, name: str, selection: Selection) -> Image:
    with _refusing_damage(name):
        tiff = _open(location.path, file_stamp(location.path))
        scenes = [f"{series.axes} {series.shape}" for series in tiff.series]
        if not scenes:
            raise ValueError("it holds no image")
        scene = pick_scene(name, scenes, selection.scene)
        source, series = TiffArray(location, scene), tiff.series[scene]
        if _end_of_data(source, series) > tiff.filehandle.size:
            raise ValueError(f"it ends after {tiff.filehandle.size} bytes, before its voxels do")
        pixels = _ome_pixels(tiff, scene)
        channels = (
            tuple(channel.get("Name", "") for channel in pixels.findall("{*}Channel")) if pixels is not None else ()
        )
        return Image(
            source,
            name,
            _axes(series.axes),
            _voxel_size(tiff, series.keyframe, pixels),
            channel_names=channels if any(channels) else (),
            provenance=_provenance(series.keyframe),
        )


def _end_of_data(source: TiffArray, series: Any) -> int:
    if source.offset is not None:
        return source.offset + series.nbytes
    last = series[len(series) - 1]
    return 0 if series.is_multifile else max(map(sum, zip(last.dataoffsets, last.databytecounts, strict=True)))


def _axes(tiff_axes: str) -> str:
    """Colour samples are channels, and a lone nameless axis, such as a plain file's pages, is Z."""
    axes = "".join(axis if axis in AXES else UNKNOWN_AXIS for axis in tiff_axes.lower().replace("s", "c"))
    return axes.replace(UNKNOWN_AXIS, "z") if axes.count(UNKNOWN_AXIS) == 1 and "z" not in axes else axes


def _ome_pixels(tiff: tifffile.TiffFile, scene: int) -> ElementTree.Element | None:
    return ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image/{*}Pixels")[scene] if tiff.ome_metadata else None


def _voxel_size(tiff: tifffile.TiffFile, page: Any, pixels: ElementTree.Element | None) -> KnownSizes:
    if pixels is not None:
        z, y, x = (
            voxel_length(pixels.get(f"PhysicalSize{a}"), pixels.get(f"PhysicalSize{a}Unit", "µm")) for a in "ZYX"
        )
        return z, y, x
    if lsm := tiff.lsm_metadata:
        z, y, x = (voxel_length(lsm[f"VoxelSize{axis}"], "m") for axis in "ZYX")
        return z, y, x
    # Dots per inch are a printer's setting, not a measurement.
    imagej = tiff.imagej_metadata or {}
    unit = imagej.get("unit", "cm" if page.tags.valueof("ResolutionUnit") == _CENTIMETRE else None)
    dots = [page.tags.valueof(f"{axis}Resolution", (0, 0)) for axis in "YX"]
    height, width = (length / count if count else None for count, length in dots)
    depth = imagej.get("spacing", 1 if imagej.get("slices", 1) > 1 else None)
    return (
        voxel_length(depth, imagej.get("zunit", unit)),
        voxel_length(height, imagej.get("yunit", unit)),
        voxel_length(width, unit),
    )


def _provenance(page: Any) -> dict[str, Any] | None:
    program, _, record = page.software.partition(" ")
    return json.loads(record) if program == "bigseg" else None
