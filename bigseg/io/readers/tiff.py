"""Opens TIFF files: ImageJ hyperstacks, OME-TIFF, LSM and plain stacks."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from threading import get_ident
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from bigseg.geometry import three
from bigseg.io.folder import Folder
from bigseg.io.image import AXES, UNKNOWN_AXIS, Image, KnownSizes, digest
from bigseg.io.selection import Selection, pick_scene
from bigseg.io.sources import PlaneSource, file_stamp, opened
from bigseg.io.units import voxel_length

SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".lsm")
_CENTIMETRE = 3


def _open(path: str) -> tifffile.TiffFile:
    with _refusing_damage():
        tiff = tifffile.TiffFile(path)
        kinds = {(series.kind, series.shape, series.dtype, len(series)) for series in tiff.series}
        if len(tiff.series) > 1 and kinds == {("shaped", tiff.pages[0].shape, tiff.pages[0].dtype, 1)}:
            # Planes that a script wrote one by one are a stack, not scenes.
            tiff.close()
            tiff = tifffile.TiffFile(path, is_shaped=False)
        if not tiff.series:
            raise ValueError("it holds no image")
    tiff.filehandle.set_lock(True)
    return tiff


class TiffArray(PlaneSource):
    def __init__(self, location: Folder, scene: int) -> None:
        super().__init__(location, _open, scene)
        with self.opened() as tiff:
            series = tiff.series[scene]
            self.is_multifile, self.offset = series.is_multifile, None if series.is_multifile else series.dataoffset
            self.files = sorted({page.parent.filehandle.path for page in series if page} if self.is_multifile else ())
            rank = next(n for n in range(series.ndim + 1) if prod(series.shape[::-1][:n]) >= series.keyframe.size)
            self.describe(series.shape, tiff.byteorder + series.dtype.char, rank)
            self.grain = self.grain if self.offset is None else None
            if _end_of_data(self, series) > tiff.filehandle.size:
                raise ValueError(f"it ends after {tiff.filehandle.size:,} bytes, before its voxels do")

    def plane(self, index: tuple[int, ...]) -> np.ndarray:
        if self.offset is not None:
            return self.mapped_plane(self.offset, index)
        with self.opened() as tiff, tiff.filehandle.lock:
            if (page := tiff.series[self.part][self.number(index)]) is None:
                raise ValueError(f"plane {self.number(index)} is missing")
            if self.is_multifile:
                with warnings.catch_warnings(action="ignore"):  # that it opens the plane's file again
                    return page.asarray(maxworkers=1)
        return page.asarray(lock=tiff.filehandle.lock, maxworkers=1)

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), list(map(file_stamp, self.files)))


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """tifffile logs most damage, and goes on with the planes that it has; we must not."""

    def note(record: logging.LogRecord) -> bool:
        if record.thread == get_ident() and (record.levelno >= logging.ERROR or "missing" in record.getMessage()):
            complaints.append(record.getMessage().rpartition("> ")[2])
        return record.thread != get_ident()

    complaints: list[str] = []
    tifffile.logger().addFilter(note)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(note)
    if complaints:
        raise ValueError(complaints[0])


def open_image(location: Folder, name: str, selection: Selection) -> Image:
    with opened(location, _open) as tiff:
        # Thumbnails, as in LSM files, are no scenes.
        numbers = [
            n for n, series in enumerate(tiff.series) if n == 0 or not (series.keyframe.is_reduced or tiff.is_lsm)
        ]
        scenes = [f"{tiff.series[n].axes} {tiff.series[n].shape}" for n in numbers]
        scene = numbers[pick_scene(name, scenes, selection.scene)]
        series, pixels = tiff.series[scene], _ome_pixels(tiff, scene)
        channels = tuple(each.get("Name", "") for each in pixels.findall("{*}Channel")) if pixels is not None else ()
        sizes, imagej = _voxel_size(tiff, series.keyframe, pixels), tiff.imagej_metadata or {}
        origin = three(
            -imagej.get(f"{axis}origin", 0) * (size or 1) + 0.0 for axis, size in zip("zyx", sizes, strict=True)
        )
        names = channels if any(channels) else ()
        return Image(
            TiffArray(location, scene), name, _axes(series.axes), sizes, origin, names, _provenance(series.keyframe)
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
