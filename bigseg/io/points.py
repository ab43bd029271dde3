"""Tables of centroids, as people and their programs save them."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from bigseg.errors import BigsegError
from bigseg.io.folder import storage_errors
from bigseg.io.locations import folder_at
from bigseg.io.parquet import files_of, in_memory, is_lazy
from bigseg.io.tables import Excerpt, TextTable, is_parquet, read_table, text_errors
from bigseg.io.units import micrometres_per
from bigseg.log import log

POINT_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")
_COORDINATE = re.compile(
    r"(?:(?:centroid|position|pos|(?:location_)?center|centre)[ _.-]?)?([zyx])"
    r"(?:[ _.-]*[(\[]?\s*([^\s()\[\]]+?)\s*[)\]]?)?"
)
_NUMBERED_AXIS = re.compile(r"(?:axis|centroid)[-_.](\d)")  # napari's, and scikit-image's regionprops_table
_VOXELS = ("px", "pix", "pixel", "pixels", "voxel", "voxels", "vx")
# Where there are several, the first is the likeliest to count frames rather than seconds.
_TIMES = ("frame", "time index", "timepoint", "time point", "time_point", "time", "t")
_SUMMARY = re.compile(
    r"(grand )?(total|sum|mean|average|avg|median|sd|sem|std|st(andard|d)?\.? ?dev(iation)?|min(imum)?|max(imum)?"
    r"|count|summe|mittelwert|gesamt|moyenne)s?\s*[:=]?"
)
PIECE = 2**16  # rows
_MOST_HEADING_ROWS = 3  # TrackMate repeats its column names twice, and then gives their units.
_MOST_SUMMARY_ROWS = 12


@dataclass(frozen=True)
class Points:
    name: str
    positions: np.ndarray  # (z, y, x)
    times: np.ndarray
    unit: str | None  # "um", "voxel", or None if the table does not say
    has_times: bool = True
    has_depth: bool = True
    is_depth_in_slices: bool = False  # whatever the unit is, as in Fiji's tables
    are_times_indices: bool = False  # whether they count frames from 0, and are not the frames' own numbers
    table: TextTable | None = field(default=None, repr=False)  # the same rows, with all their columns

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def labels(self) -> np.ndarray | None:
        """The table's `label` column, unless that holds names, as in the tables of Fiji and TrackMate."""
        if self.table is None or "label" not in self.table.names:
            return None
        if not any(map(_is_number, self.table.cells["label"])):
            return None
        return self.table.numbers("label")

    def where(self, is_kept: np.ndarray) -> "Points":
        table = self.table and _rows(self.table, np.flatnonzero(is_kept))
        return replace(self, positions=self.positions[is_kept], times=self.times[is_kept], table=table)

    def scaled(self, steps: Any, origin: Any = (0, 0, 0)) -> "Points":
        """The points in µm, where the voxel with index i lies at origin + i * steps. The unit must be known."""
        if self.unit == "voxel":
            positions = origin + self.positions * steps
        else:
            positions = self.positions.copy()
            if self.is_depth_in_slices:
                positions[:, 0] = origin[0] + positions[:, 0] * steps[0]
        return replace(self, positions=positions, unit="um", is_depth_in_slices=False)


def read_points(data: Any, name: str) -> Points:
    """From a file, or from a data frame that messages call `name`."""
    table = _read_columns(data if hasattr(data, "columns") else os.fspath(data))
    if hasattr(data, "columns"):
        table = replace(table, path=name)
    axes = [axis for axis in "zyx" if axis in table.names]
    table, units = _below_headings(table, axes)
    return points_of(_above_summary(table, axes), units, _is_from_fiji(table))


def read_point_pieces(data: Any, name: str) -> Iterator[Points]:
    """The same points as `read_points` gives, some thousands at a time, so that a file is never held whole."""
    tables = _table_pieces(data if hasattr(data, "columns") else os.fspath(data), name)
    table = next(tables)
    axes = [axis for axis in "zyx" if axis in table.names]
    table, units = _below_headings(table, axes)
    is_from_fiji = _is_from_fiji(table)
    for following in tables:
        yield points_of(table, units, is_from_fiji)
        table = following
    yield points_of(_above_summary(table, axes), units, is_from_fiji)


def _table_pieces(data: Any, name: str) -> Iterator[TextTable]:
    if hasattr(data, "columns"):
        rows = 0
        for frame in map(in_memory, data.partitions) if is_lazy(data) else [data]:
            for start in range(0, max(len(frame), 1), PIECE):
                yield _numbered(_read_columns(frame.iloc[start : start + PIECE]), name, rows + start)
            rows += len(frame)
    elif is_parquet(data):
        import pyarrow.parquet

        start = 0
        for part in files_of(folder_at(data)):
            with storage_errors(f"read {data}"), pyarrow.parquet.ParquetFile(part.path) as file:
                for batch in file.iter_batches(PIECE) if file.metadata.num_rows else [file.read()]:
                    yield _numbered(_read_columns(batch.to_pandas()), data, start)
                    start += len(batch)
    else:
        yield from _text_pieces(data)


def _numbered(table: TextTable, name: str, start: int) -> TextTable:
    return replace(table, path=name, lines=range(start + 1, start + 1 + len(table.lines)))


def _text_pieces(path: str) -> Iterator[TextTable]:
    """Each later piece is read below the file's own heading."""
    with text_errors(path, "table of centroids"), open(os.path.expanduser(path), encoding="utf-8-sig") as file:
        lines = list(islice(file, PIECE))
        table = _read_columns(Excerpt(path, "".join(lines), 0))
        yield table
        head, read = lines[: table.lines[0] - 1] if table.lines else lines, len(lines)
        while lines := list(islice(file, PIECE)):
            yield _read_columns(Excerpt(path, "".join(head + lines), read - len(head)))
            read += len(lines)


def points_of(table: TextTable, units: dict[str, str | None], is_from_fiji: bool = False) -> Points:
    """`units` has the unit that the headings state for each of the columns z, y and x that the table has."""
    if "unit" in table.names and len(stated := set(map(str, table.cells["unit"]))) == 1 and _is_unit(min(stated)):
        units = {axis: unit or min(stated).lower() for axis, unit in units.items()}
    factors = {axis: micrometres_per(unit) for axis, unit in units.items()}
    if all(factors.values()):
        unit = "um"
    elif set(units.values()) <= set(_VOXELS):
        unit = "voxel"
    elif any(units.values()):
        raise BigsegError(f"The columns {', '.join(table.names[axis] for axis in units)} of {table.path} mix units.")
    elif {"voxels", "volume", "start_z"} <= table.names.keys():  # from `bigseg measure`
        unit = "voxel" if np.array_equal(table.numbers("voxels"), table.numbers("volume")) else "um"
    else:
        unit = None

    positions = np.zeros((len(table.lines), 3))
    for axis, factor in factors.items():
        positions[:, "zyx".index(axis)] = table.numbers(axis) * (factor or 1)
    in_slices = "z" not in units and any(map(_is_number, table.cells.get("slice", ())))
    if in_slices:
        positions[:, 0] = _counted_from_one(table, "slice")

    time = next((key for key in _TIMES if key in table.names), None)
    counts_from_one = in_slices or is_from_fiji or {"category", "collection"} <= table.names.keys()  # Imaris
    times = np.zeros(len(positions))
    if time:
        times = _counted_from_one(table, time) if counts_from_one else table.numbers(time)
    are_indices = counts_from_one or table.names["x"] == "position_x" or table.names.get("t") == "axis-0"
    return Points(
        table.path, positions, times, unit, time is not None, "z" in units or in_slices, in_slices, are_indices, table
    )


def _read_columns(data: Any) -> TextTable:
    """Columns that are named after their axes or, failing those, numbered."""
    headings: set[str] = set()

    def named(heading: str) -> str:
        headings.add(heading)
        return _column_key(heading)

    try:
        return read_table(data, "table of centroids", ("y", "x"), named)
    except BigsegError:
        if {"y", "x"} <= set(map(_column_key, headings)) or not {"0", "1"} <= set(map(_axis_number, headings)):
            raise
    table = read_table(data, "table of centroids", ("0", "1"), _axis_number)
    numbers = sorted(key for key in table.names if key.isdecimal() and _NUMBERED_AXIS.fullmatch(table.names[key]))
    if len(numbers) > 4:
        raise BigsegError(f"{table.path} has {len(numbers)} axes. Name the columns of time, z, y and x so.")
    keys = dict(zip(numbers, "tzyx"[-len(numbers) :], strict=True))
    names, cells = ({keys.get(key, key): value for key, value in each.items()} for each in (table.names, table.cells))
    return replace(table, names=names, cells=cells)  # type: ignore[arg-type]


def _column_key(heading: str) -> str:
    """z, y and x for the columns that hold those, whatever they are called."""
    match = _COORDINATE.fullmatch(heading)
    if match and (not match[2] or _is_unit(match[2])) and heading not in ("xm", "ym", "zm"):  # Fiji's centres of mass
        return match[1]
    return heading


def _axis_number(heading: str) -> str:
    match = _NUMBERED_AXIS.fullmatch(heading)
    return match[1] if match else heading


def _is_unit(text: str) -> bool:
    return text.lower() in _VOXELS or micrometres_per(text) is not None


def _is_number(cell: Any) -> bool:
    return re.fullmatch(r"[-+−]?[\d.,]+(e[-+]?\d+)?", str(cell), re.IGNORECASE) is not None


def _below_headings(table: TextTable, axes: list[str]) -> tuple[TextTable, dict[str, str | None]]:
    """The table without further rows of names or units, and the unit that any of them gives for each axis."""
    matches = {axis: _COORDINATE.fullmatch(table.names[axis]) for axis in axes}
    units = {axis: match[2] if match else None for axis, match in matches.items()}
    skipped = 0
    while skipped < min(_MOST_HEADING_ROWS, len(table.lines)):
        row = {axis: str(table.cells[axis][skipped]).lower() for axis in axes}
        bare = {axis: text.strip("()[] ") for axis, text in row.items()}
        if all(map(_is_unit, bare.values())):
            units |= bare
        elif any(_column_key(text) != axis for axis, text in row.items()):
            break
        skipped += 1
    return (_rows(table, range(skipped, len(table.lines))) if skipped else table), units


def _above_summary(table: TextTable, axes: list[str]) -> TextTable:
    """The table without the totals and means that a spreadsheet, or Fiji's Summarize, puts at its end."""
    count = len(table.lines)
    kept = count
    while kept > max(1, count - _MOST_SUMMARY_ROWS) and _is_called_summary(table, kept - 1):
        kept -= 1
    if kept == count and _sums_up_the_rest(table, axes):
        kept -= 1
    if kept == count:
        return table
    log.info(f"From line {table.lines[kept]} on, {table.path} holds a summary, which is left out.")
    return _rows(table, range(kept))


def _is_called_summary(table: TextTable, row: int) -> bool:
    return any(_SUMMARY.fullmatch(str(cells[row]).lower()) for cells in table.cells.values())


def _sums_up_the_rest(table: TextTable, axes: list[str]) -> bool:
    """Whether a last row without a name is the sum of the others, or is set off from them and is their mean."""
    if len(table.lines) < 4 or not all(_is_number(table.cells[axis][-1]) for axis in axes):
        return False
    values = np.array([table.numbers(axis) for axis in axes]).T  # Contiguous columns are reduced fastest.
    others, last = values[:-1], values[-1]
    if (last > 2 * np.abs(others).max(axis=0))[-2:].all() and np.allclose(last, others.sum(axis=0), rtol=1e-3):
        return True
    # A spreadsheet saves a mean as it shows it, which may be rounded to whole numbers.
    is_mean = np.ptp(others, axis=0).any() and np.allclose(last, others.mean(axis=0), rtol=0, atol=0.5)
    is_blank = any(not str(cells[-1]) and str(cells[-2]) and str(cells[0]) for cells in table.cells.values())
    if is_mean and (is_blank or table.lines[-1] > table.lines[-2] + 1):
        return True
    if is_mean and np.allclose(last, others.mean(axis=0), rtol=0, atol=0.006):
        log.warning(f"Line {table.lines[-1]} of {table.path} is the mean of the others. Delete it if it is no point.")
    return False


def _is_from_fiji(table: TextTable) -> bool:
    """Its rows are numbered from 1, in a column without a name."""
    return bool(len(table.lines)) and "" in table.names and table.cells[""][0] == "1" and "area" in table.names


def _counted_from_one(table: TextTable, key: str) -> np.ndarray:
    """The column, counted from 0. One that holds a 0 is so already."""
    numbers = table.numbers(key)
    return numbers - 1 if numbers.all() else numbers


def _rows(table: TextTable, rows: Any) -> TextTable:
    def picked(cells: Any) -> Any:
        return cells[rows] if isinstance(cells, np.ndarray) else [cells[row] for row in rows]

    return replace(table, cells={key: picked(cells) for key, cells in table.cells.items()}, lines=picked(table.lines))
