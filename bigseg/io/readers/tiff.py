"""Opens TIFF files: ImageJ hyperstacks, OME-TIFF, Micro-Manager, ScanImage, LSM and plain stacks."""

import json
import os
from dataclasses import replace
from typing import Any

import numpy as np
import tifffile

from bigseg.geometry import three
from bigseg.io.folder import Folder
from bigseg.io.image import AXES, UNKNOWN_AXIS, Image
from bigseg.io.intervals import Interval
from bigseg.io.locations import folder_at
from bigseg.io.readers import micromanager, ome_xml, scanimage
from bigseg.io.readers.scenes import SCENE, described, pick_scene, positions, scene_at
from bigseg.io.readers.tiff_pages import ABSENT, TiffArray, files_of, open_tiff, page_rank, recorded_planes
from bigseg.io.selection import Selection
from bigseg.io.sources import blaming, opened
from bigseg.io.units import voxel_length
from bigseg.log import log

_CENTIMETRE = 3
_PRINTERS_DOTS_PER_INCH = (2.54, 72, 96, 150, 300, 600)  # The first is one dot per centimetre.
# tifffile's letters for colours, wavelengths and lifetimes, and for axes that have no name. Any others are scenes.
_CHANNEL_AXES, _NAMELESS_AXES = "SEH", "IQ"


def open_image(location: Folder, name: str, selection: Selection) -> Image:
    if location.name.lower().endswith(".ome"):
        with blaming(name):
            location = folder_at(ome_xml.first_file(location.path))
    with opened(location, open_tiff) as tiff:
        # Thumbnails, as in LSM files, are no scenes.
        numbers = [
            n for n, series in enumerate(tiff.series) if n == 0 or not (series.keyframe.is_reduced or tiff.is_lsm)
        ]
        layouts = {number: _layout(tiff, tiff.series[number], name) for number in numbers}
        scenes = [
            (
                number,
                position,
                f"{described(position) or axes.upper()} {tiff.series[number].shape * (not position) or ''}",
            )
            for number, (axes, shape, _) in layouts.items()
            for position in positions(name, axes, shape, selection)
        ]
        number, position, _ = scenes[pick_scene(name, [text.strip() for *_, text in scenes], selection.scene)]
        series, (axes, _, table) = tiff.series[number], layouts[number]
        pixels = ome_xml.pixels_of(tiff, number, files_of(series))
        image = Image(TiffArray(location, number, table), name, axes, provenance=_provenance(series.keyframe))
        image = _calibrated(image, tiff, series.keyframe, pixels)
        return scene_at(image, position, selection, recorded_planes(series) if table is None else table != ABSENT)


def files_in_set(location: Folder) -> set[str]:
    """The paths of all files that this one's images lie in."""
    with opened(location, open_tiff) as tiff:
        return {path for series in tiff.series for path in files_of(series)}


def _layout(tiff: tifffile.TiffFile, series: Any, name: str) -> tuple[str, tuple[int, ...], np.ndarray | None]:
    """The axes and the shape of a series, and a table of its pages if tifffile does not know their order."""
    outer = series.ndim - page_rank(series)
    page_axes, page_shape = _letters(series.axes[outer:]), series.shape[outer:]
    table: np.ndarray | None
    if series.kind in ("uniform", "generic", "scanimage") and scanimage.wrote(tiff):
        table = scanimage.page_table(scanimage.Settings.of(tiff), len(series), ABSENT)
        return scanimage.AXES + page_axes, table.shape + page_shape, table
    axes = _letters(series.axes)
    if UNKNOWN_AXIS not in axes:
        return axes, series.shape, None
    if tiff.is_micromanager and (table := micromanager.page_table(series, ABSENT)) is not None:
        return micromanager.AXES + page_axes, table.shape + page_shape, table
    if series.kind in ("uniform", "generic") and (found := ome_xml.page_table(tiff, len(series))):
        return found[0] + page_axes, found[1].shape + page_shape, found[1]
    if companion := ome_xml.companion_of(tiff):
        log.warning(f"The axes of {name} are described in {os.path.basename(companion)}, which is not beside it.")
    elif axes.count(UNKNOWN_AXIS) == 1 and "z" not in axes:
        # A plain file's pages are its slices.
        axes = axes.replace(UNKNOWN_AXIS, "z")
    return axes, series.shape, None


def _letters(tiff_axes: str) -> str:
    known = {axis.upper(): axis for axis in AXES} | dict.fromkeys(_CHANNEL_AXES, "c")
    known |= dict.fromkeys(_NAMELESS_AXES, UNKNOWN_AXIS)
    return "".join(known.get(axis, SCENE) for axis in tiff_axes)


def _calibrated(image: Image, tiff: tifffile.TiffFile, page: Any, pixels: ome_xml.Element | None) -> Image:
    if pixels is not None:
        image = ome_xml.calibrated(image, pixels)
    elif lsm := tiff.lsm_metadata:
        sizes = three(voxel_length(lsm[f"VoxelSize{axis}"], "m") for axis in "ZYX")
        image = replace(image, voxel_size=sizes, interval=Interval.stated(lsm.get("TimeIntervall"), "s"))
    else:
        image = _calibrated_by_tags(image, page, tiff.imagej_metadata or {})
    if tiff.is_micromanager:
        return micromanager.calibrated(image, tiff)
    if scanimage.wrote(tiff) and not (tiff.is_imagej or tiff.is_ome):
        return scanimage.calibrated(image, scanimage.Settings.of(tiff))
    return image


def _calibrated_by_tags(image: Image, page: Any, imagej: dict[str, Any]) -> Image:
    dots = [page.tags.valueof(f"{axis}Resolution", (0, 0)) for axis in "YX"]
    height, width = (length / count if count else None for count, length in dots)
    unit = imagej.get("unit", "cm" if page.tags.valueof("ResolutionUnit") == _CENTIMETRE else None)
    # Dots per inch are a printer's setting, not a measurement, even when they are given per centimetre.
    if "unit" not in imagej and width and np.isclose(2.54 / width, _PRINTERS_DOTS_PER_INCH, rtol=2e-3).any():
        unit = None
    depth = imagej.get("spacing", 1 if imagej.get("slices", 1) > 1 else None)
    sizes = (
        voxel_length(depth, imagej.get("zunit", unit)),
        voxel_length(height, imagej.get("yunit", unit)),
        voxel_length(width, unit),
    )
    # ImageJ's origin is the voxel at which the coordinates are 0.
    origin = three(-imagej.get(f"{axis}origin", 0) * (size or 1) + 0.0 for axis, size in zip("zyx", sizes, strict=True))
    return replace(
        image,
        voxel_size=sizes,
        origin=origin,
        has_origin=any(f"{axis}origin" in imagej for axis in "zyx"),
        interval=Interval.stated(imagej.get("finterval"), imagej.get("tunit", "s")),
    )


def _provenance(page: Any) -> dict[str, Any] | None:
    program, _, record = page.software.partition(" ")
    return json.loads(record) if program == "bigseg" else None
