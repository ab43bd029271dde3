"""NRRD, with the voxels in its file or in another. Positions are ITK's: towards the left, the back and the head."""

import io
import os
import re
from dataclasses import replace
from math import prod
from typing import Any

import nrrd
import numpy as np

from bigseg.errors import BigsegError
from bigseg.io.folder import Folder
from bigseg.io.image import UNKNOWN_AXIS, Image, Source
from bigseg.io.intervals import Interval
from bigseg.io.locations import folder_at
from bigseg.io.readers.affine import placed
from bigseg.io.readers.raw import RawArray, Stream
from bigseg.io.readers.scenes import chosen_scene
from bigseg.io.selection import Selection
from bigseg.io.sources import PlaneSource, blaming
from bigseg.io.units import micrometres_per

_LONGEST_HEADER = 2**22
_CODECS = {"gzip": "gzip", "gz": "gzip", "bzip2": "bzip2", "bz2": "bzip2"}
_TEXT = ("ascii", "text", "txt")
_SPATIAL_KINDS = ("domain", "space", "???", "none")
_TO_ITK = {
    "rightanteriorsuperior": (-1, -1, 1),
    "ras": (-1, -1, 1),
    "leftanteriorsuperior": (1, -1, 1),
    "las": (1, -1, 1),
}


def _parse_text(path: str) -> np.ndarray:
    return nrrd.read(path, index_order="C")[0]


class _TextArray(PlaneSource):
    """Numbers that are written out can only be read all at once."""

    def __init__(self, location: Folder) -> None:
        super().__init__(location, _parse_text)
        with self.opened() as array:
            self.shape, self.dtype = array.shape, array.dtype

    def plane(self, index: tuple[int, ...]) -> np.ndarray:
        with self.opened() as array:
            return array[index]


def open_image(location: Folder, name: str, selection: Selection) -> Image:
    with blaming(name):
        with open(location.path, "rb") as file:
            text = re.split(rb"(?<=\n\n)|(?<=\n\r\n)", file.read(_LONGEST_HEADER), maxsplit=1)[0]
        if b"NRRD" not in text[:8]:
            raise ValueError("it has no NRRD header")
        # Given bytes, the library would drop all but ASCII, and so take µm for m.
        header = nrrd.read_header(text.decode("utf-8-sig", "replace").splitlines())
        axes = _axes(header)
        source = _source(location, name, header, len(text), plane_rank=len(axes) - max(0, axes.find("y")))
        # 3D Slicer describes each segment of a segmentation.
        image = Image(source, name, axes, is_labels="Segment0_ID" in header)
        return chosen_scene(_calibrated(image, header), selection)


def _source(location: Folder, name: str, header: dict[str, Any], offset: int, plane_rank: int) -> Source:
    fields = {key.replace(" ", ""): value for key, value in header.items()}
    encoding, shape = header["encoding"].lower(), tuple(map(int, header["sizes"][::-1]))
    if encoding in _TEXT:
        return _TextArray(location)
    if encoding != "raw" and encoding not in _CODECS:
        raise BigsegError(f"{name} has the encoding {encoding}; bigseg reads raw, gzip, bzip2 and text.")
    if other := fields.get("datafile"):
        location, offset = folder_at(os.path.join(location.parent.path, other)), 0
        if not os.path.isfile(location.path):
            raise BigsegError(f"The voxels of {name} lie in {other}, which is not one file beside it.")
    with open(location.path, "rb") as file:
        file.seek(offset)
        for _ in zip(range(fields.get("lineskip", 0)), file, strict=False):
            pass
        offset = file.tell()
    dtype, skipped = _dtype(header), fields.get("byteskip", 0)
    if encoding in _CODECS:
        return RawArray(location, skipped, shape, dtype, Stream(_CODECS[encoding], offset), plane_rank)
    # -1 stands for whatever lies before the last bytes.
    skipped = os.path.getsize(location.path) - offset - prod(shape) * dtype.itemsize if skipped == -1 else skipped
    return RawArray(location, offset + max(0, skipped), shape, dtype, None, plane_rank)


def _dtype(header: dict[str, Any]) -> np.dtype:
    """The library knows the many names of the types, and tells by reading a voxel."""
    one_voxel: dict[str, Any] = {key: header[key] for key in ("type", "endian") if key in header}
    one_voxel |= {"dimension": 1, "sizes": np.array([1]), "encoding": "raw"}
    return nrrd.read_data(one_voxel, io.BytesIO(bytes(8))).dtype


def _axes(header: dict[str, Any]) -> str:
    """In our order, which is the reverse of the header's."""
    rank = len(header["sizes"])
    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * rank)]
    letters = ["t" if kind == "time" else UNKNOWN_AXIS if kind in _SPATIAL_KINDS else "c" for kind in kinds]
    is_spatial = [letter == UNKNOWN_AXIS for letter in letters]
    if "space directions" in header:
        is_spatial = [
            each and np.isfinite(row).all() for each, row in zip(is_spatial, _directions(header), strict=True)
        ]
    if sum(is_spatial) in (2, 3):
        names = iter("xyz")
        letters = [next(names) if each else letter for letter, each in zip(letters, is_spatial, strict=True)]
    return "".join(reversed(letters))


def _directions(header: dict[str, Any]) -> list[np.ndarray]:
    return [np.array([np.nan] if row is None else row, float) for row in header["space directions"]]


def _calibrated(image: Image, header: dict[str, Any]) -> Image:
    axes = image.stored_axes[::-1]
    spatial = [index for index, axis in enumerate(axes) if axis in "zyx"]
    units = header.get("units") or [None] * len(axes)
    if "t" in axes and "spacings" in header:
        image = replace(image, interval=Interval.stated(header["spacings"][axes.index("t")], units[axes.index("t")]))
    if spatial and "space directions" in header:
        steps = np.array([_three_columns(_directions(header)[index]) for index in spatial])
        origin = _three_columns(header["space origin"]) if "space origin" in header else None
        units = header.get("space units") or [None]
    elif spatial and "spacings" in header:
        steps = np.array([_three_columns(row) for row in np.diag(np.asarray(header["spacings"])[spatial])])
        origin, units = None, [units[index] for index in spatial]
    else:
        return image
    factors = [micrometres_per(unit) for unit in units[:3]]
    to_common = np.array((factors * 3)[:3] if all(factors) else [1] * 3, float)
    to_common *= _TO_ITK.get(re.sub(r"[^a-z]|time|(?<=as)t$", "", header.get("space", "").lower()), 1)
    origin = None if origin is None else (origin * to_common)[::-1]
    return placed(image, (steps * to_common)[::-1, ::-1], origin, "um" if all(factors) else None)


def _three_columns(vector: np.ndarray) -> np.ndarray:
    return np.append(vector, [0.0] * 3)[:3]
