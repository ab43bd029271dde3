"""The table of a label volume's objects: measured on the spot, or read from a file that `measure` wrote elsewhere."""

from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas

import bigseg
from bigseg.errors import BigsegError
from bigseg.geometry import Box, minus, triple
from bigseg.io.locations import folder_at
from bigseg.io.parquet import DataFrame, read_parquet
from bigseg.io.tables import TextTable, is_parquet, read_table
from bigseg.viewer.shown import Shown

BOX_COLUMNS = [f"{end}_{axis}" for end in ("start", "stop") for axis in "zyx"]
_measured: "WeakKeyDictionary[Shown, DataFrame]" = WeakKeyDictionary()


def objects_of(labels: Shown, file: str = "", image: Shown | None = None, **options: Any) -> DataFrame:
    """A row per object, with its `time` and `label`. A layer is measured once, unless an `image` adds intensities."""
    if file:
        return _with_time(_read(file), labels, file)
    if image or labels not in _measured:
        calibrated = replace(labels.image, voxel_size=labels.placed.voxel_size)
        table = bigseg.measure(calibrated, image=image and image.image, **options)
        _measured[labels] = _with_time(table, labels, labels.image.name)
    return _measured[labels]


def require_columns(table: DataFrame, columns: list[str]) -> None:
    if missing := [name for name in columns if name not in table.columns]:
        raise BigsegError(f"The table has no column {missing[0]}. Choose one that `bigseg measure` wrote.")


def box_of(row: Any, labels: Shown) -> Box:
    """The voxels around the object of a row. The table counts those of the image that a region was cut from."""
    corner = labels.image.corner or (0, 0, 0)
    ends = [row[name] for name in BOX_COLUMNS]
    return Box(minus(triple(ends[:3]), corner), minus(triple(ends[3:]), corner))


def _with_time(table: DataFrame, labels: Shown, name: str) -> DataFrame:
    if "time" not in table.columns:
        if "t" in labels.image.axes:
            raise BigsegError(f"The labels have several time points, so {name} needs a column called time.")
        table = table.assign(time=labels.image.time_points[0])
    is_small = isinstance(table, pandas.DataFrame)
    for column in ("time", "label"):
        has_numbers = column in table.columns and table[column].dtype.kind in "iuf"
        if not has_numbers or (is_small and table[column].isna().any()):
            raise BigsegError(f"{name} needs a column called {column}, with a number in each row.")
    if is_small and table.duplicated(["time", "label"]).any():
        raise BigsegError(f"{name} has several rows for one object.")
    return table


def _read(file: str) -> DataFrame:
    place = folder_at(file)
    if is_parquet(place.name):
        return read_parquet(place)
    table = read_table(place.path, "table", ("label",))
    return pandas.DataFrame({key: _column(table, key) for key in table.cells if key})


def _column(table: TextTable, key: str) -> Any:
    """Numbers, with NaN for an empty cell, or else text."""
    cells = np.array(table.cells[key], object)
    is_filled = (cells != "") & (cells != "nan")
    if not any(character.isalpha() for character in "".join(cells[is_filled]).lower().replace("e", "")):
        filled = replace(table, cells={key: cells[is_filled].tolist()}, lines=np.array(table.lines)[is_filled].tolist())
        numbers = np.full(len(cells), np.nan)
        numbers[is_filled] = filled.numbers(key)
        return numbers
    return pandas.Series(cells).where(is_filled).astype("category")
