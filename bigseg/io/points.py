"""Tables of centroids, as people save them."""

import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigseg.errors import BigsegError
from bigseg.io.tables import read_table
from bigseg.io.units import micrometres_per

POINT_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")
_COORDINATE = re.compile(
    r"(?:(?:centroid|position|pos|center|centre)[ _.-]?)?([zyx])(?:[ _.-]*[(\[]?\s*([^\s()\[\]]+?)\s*[)\]]?)?"
)
_VOXELS = ("px", "pixel", "pixels", "voxel", "voxels", "vx")
_TIMES = ("time", "t", "frame")


@dataclass(frozen=True)
class Points:
    name: str
    positions: np.ndarray  # (z, y, x)
    times: np.ndarray
    unit: str | None  # "um", "voxel", or None if the table does not say


def _column_key(name: str) -> str:
    """z, y, x and time for the columns that hold those, whatever they are called."""
    match = _COORDINATE.fullmatch(name)
    if match and (not match[2] or match[2] in _VOXELS or micrometres_per(match[2])):
        return match[1]
    return "time" if name in _TIMES else name


def read_points(data: Any, name: str) -> Points:
    """From a file, or from a data frame that messages call `name`."""
    table = read_table(
        data if hasattr(data, "columns") else os.fspath(data), "table of centroids", ("y", "x"), _column_key
    )
    path = name if hasattr(data, "columns") else table.path
    axes = [axis for axis in "zyx" if axis in table.names]
    units = {_COORDINATE.fullmatch(table.names[axis])[2] for axis in axes}  # type: ignore[index]
    factors = [micrometres_per(_COORDINATE.fullmatch(table.names[axis])[2]) for axis in axes]  # type: ignore[index]
    if not (all(factors) or units <= set(_VOXELS) or units == {None}):
        raise BigsegError(f"The columns {', '.join(table.names[axis] for axis in axes)} of {path} mix units.")
    positions = np.zeros((len(table.lines), 3))
    for axis, factor in zip(axes, factors, strict=True):
        positions[:, "zyx".index(axis)] = table.numbers(axis) * (factor or 1)
    unit = "um" if all(factors) else None if units == {None} else "voxel"
    if unit is None and {"voxels", "volume", "start_z"} <= table.names.keys():  # from `bigseg measure`
        unit = "voxel" if np.array_equal(table.numbers("voxels"), table.numbers("volume")) else "um"
    return Points(path, positions, table.numbers("time") if "time" in table.names else np.zeros(len(positions)), unit)
