"""Stores the cells that `edit` has removed with the labels that are left, so that their neighbours stay the same.

They form a label volume of their own, at full resolution. An OME-Zarr holds it as the array `removed`, whose axes are
T, Z, Y and X. A TIFF and a result in memory hold its runs in their record, a box at a time, as compressed Base64 text.
"""

import zlib
from base64 import b64decode, b64encode
from typing import Any

import numpy as np

from bigseg.errors import BigsegError
from bigseg.geometry import Box, Grid, Triple, triple
from bigseg.io.folder import Folder
from bigseg.io.image import Image
from bigseg.io.layout import Level
from bigseg.io.volume import Volume
from bigseg.io.zarr_arrays import ZarrArray
from bigseg.io.zarr_metadata import array_files
from bigseg.kernels.backend.table import Table

NAME = "removed"
REMOVED_FORMAT = 1
_LENGTH = np.dtype("<i4")

Entry = dict[str, Any]  # what the labels' record says under NAME


def create_array(group: Folder, times: int, level: Level, dtype: np.dtype) -> ZarrArray:
    """Data that is already there stays."""
    shard = [1, *level.shard] if level.is_sharded else None
    for name, data in array_files(list("tzyx"), [times, *level.shape], dtype, [1, *level.chunk], shard).items():
        (group / NAME).write(name, data, durable=True)
    return ZarrArray(group / NAME, _driver(level), is_ours=True)


def array_entry(level: Level) -> Entry:
    return {"format": REMOVED_FORMAT, "shape": list(level.shape), "array": _driver(level)}


def runs_entry(boxes: Grid, dtype: np.dtype, texts: list[list[str]]) -> Entry:
    """`texts` has, for each time point, what `as_text` makes of each box."""
    layout = {"shape": list(boxes.shape), "box": list(boxes.pitch), "dtype": dtype.str}
    return {"format": REMOVED_FORMAT, **layout, "runs": texts}


def as_text(runs: Table) -> str:
    """From the `length` and the `value` of a box's runs."""
    if not runs.value.any():
        return ""
    return b64encode(zlib.compress(runs.length.astype(_LENGTH).tobytes() + runs.value.tobytes(), level=1)).decode()


def entry_of(labels: Image) -> Entry | None:
    entry = (labels.provenance or {}).get(NAME)
    if entry and entry["format"] > REMOVED_FORMAT:
        raise BigsegError(f"A newer bigseg has edited {labels.name}. Upgrade to read it.")
    return entry


def open_removed(labels: Image, entry: Entry, time: int) -> Volume | None:
    """All the removed cells of the stored time point with this index, or None if their array cannot be reached."""
    if "runs" in entry:
        return _Runs(Grid(triple(entry["shape"]), triple(entry["box"])), np.dtype(entry["dtype"]), entry["runs"][time])
    groups = (labels.source.location and labels.source.location.parent, labels.location)
    metadata = "zarr.json" if entry["array"] == "zarr3" else ".zarray"
    group = next((group for group in groups if group and (group / NAME).read(metadata)), None)
    if group is None:
        return None
    cells = Image(ZarrArray(group / NAME, entry["array"]), f"the removed cells of {labels.name}", "tzyx")
    return cells.narrowed("t", slice(time, time + 1)).volume()


def _driver(level: Level) -> str:
    return "zarr3" if level.is_sharded else "zarr"


class _Runs(Volume):
    def __init__(self, boxes: Grid, dtype: np.dtype, texts: list[str]) -> None:
        self.boxes, self.texts, self.dtype = boxes, texts, dtype
        self.shape: Triple = boxes.shape

    def read(self, box: Box) -> np.ndarray:
        cells = np.zeros(box.shape, self.dtype)
        for index in filter(self.texts.__getitem__, self.boxes.overlapping(box)):
            data, whole = zlib.decompress(b64decode(self.texts[index])), self.boxes[index]
            count = len(data) // (_LENGTH.itemsize + self.dtype.itemsize)
            lengths = np.frombuffer(data, _LENGTH, count)
            voxels = np.repeat(np.frombuffer(data, self.dtype, offset=lengths.nbytes), lengths).reshape(whole.shape)
            cells[(whole & box).within(box)] = voxels[(whole & box).within(whole)]
        return cells

    def is_zero(self, box: Box) -> bool:
        return not any(self.texts[index] for index in self.boxes.overlapping(box))
