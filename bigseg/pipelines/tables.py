"""Takes tables from the workers to their files and to the caller. A large one is never whole in any process."""

import atexit
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import numpy as np

from bigseg.errors import BigsegError
from bigseg.io.folder import Folder
from bigseg.io.image import Image
from bigseg.io.locations import folder_at
from bigseg.io.parquet import DataFrame, in_memory, is_large, is_lazy, join_parquet, read_parquet
from bigseg.io.tables import encode_table, is_parquet
from bigseg.kernels.backend.table import Table
from bigseg.log import log
from bigseg.metrics.columns import as_frame
from bigseg.ops.object_table import ObjectTable
from bigseg.pipelines.results import Path
from bigseg.runtime.outputs.files import Contents, Joined, Parted, ResultFile
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Sections
from bigseg.runtime.scratch.workspace import Workspace, cache_folder
from bigseg.runtime.session import Session

if TYPE_CHECKING:
    import pandas

TABLE_SUFFIXES = (".parquet", ".csv")


@dataclass(frozen=True)
class FrameParts:
    """Tables with the same columns, one after another, as a sequence of data frames that tasks can read."""

    tables: Sequence[ObjectTable]
    times: Sequence[int] | None = None  # each table's value in a first column, time
    texts: Sequence[str] = ()  # columns of categories that are given as plain text

    @staticmethod
    def of(image: Image, tables: Sequence[ObjectTable], texts: Sequence[str] = ()) -> "FrameParts":
        """From a table for each time point of the image. Only a time-lapse gets the column time."""
        return FrameParts(tables, image.time_points if "t" in image.axes else None, texts)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: int) -> "pandas.DataFrame":
        return as_frame(self.rows(index), self.texts)

    def rows(self, index: int) -> Table:
        which = int(np.searchsorted(self._starts, index, side="right")) - 1
        rows = self.tables[which][index - int(self._starts[which])]
        return rows if self.times is None else Table(time=np.full(len(rows), self.times[which]), **vars(rows))

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.tables)])


@dataclass(frozen=True)
class KeptTable:
    """A table that outlasts its job. Its data frame is made only if it is asked for."""

    frame: Callable[[], DataFrame]


class FinishedTable:
    """A table whose parts are computed. It is made and used on the driver, within `Run.decide`."""

    def __init__(self, run: Run, parts: FrameParts) -> None:
        self._run, self._parts = run, parts
        self._sizes = np.concatenate(run.each(lambda table: table.sizes(run), parts.tables))
        self.count, self._filled = int(self._sizes.sum()), np.flatnonzero(self._sizes)

    @cached_property
    def rows(self) -> Table:
        """All of it, on the driver."""
        return Table.concat([self._parts.rows(int(index)) for index in self._filled] or [self._parts.rows(0)])

    def contents(self, name: str) -> Contents:
        """What a file of this name holds. The workers encode a large table, and the driver only copies the bytes."""
        if not is_large(self.count):
            return encode_table(as_frame(self.rows, self._parts.texts), name)
        suffix = ".parquet" if is_parquet(name) else ".csv"
        task = partial(_encoded, self._parts, self._filled, suffix)
        encoded = self._run.map("encode table", task, self._filled, cost=self._parts.tables[0].ranges.cost)
        return _in_pieces((encoded[index]["bytes"] for index in range(len(encoded))), name)

    def write(self, file: ResultFile) -> None:
        file.write(self.contents(file.name))
        log.info(f"Wrote {self.count:,} row(s) to {file.name}.")

    def kept(self, session: Session, file: ResultFile | None = None) -> KeptTable:
        """The table for the caller. A large one is read from its `file`, if it has been written there as Parquet."""
        if not is_large(self.count):
            return KeptTable(partial(as_frame, self.rows, self._parts.texts))
        if file and is_parquet(file.name):
            return KeptTable(partial(read_parquet, file.place))
        folder = _temporary_folder(session)
        copies = [table.copied_to(folder / str(number)) for number, table in enumerate(self._parts.tables)]
        return KeptTable(partial(_lazy_frame, replace(self._parts, tables=copies), self._sizes))


def table_files(paths: Mapping[str, Path | None], overwrite: bool, inputs: Sequence[Any]) -> list[ResultFile | None]:
    """The files for one or two tables, which messages call by their keys. None stands for one that is not wanted."""
    files = [None if path is None else ResultFile(path, TABLE_SUFFIXES, overwrite, inputs) for path in paths.values()]
    wanted = [file for file in files if file]
    if len({file.place for file in wanted}) < len(wanted):
        raise BigsegError(f"The {' and their '.join(paths)} cannot both go to {wanted[0].name}.")
    return files


def deliver_table(run: Run, parts: FrameParts, file: ResultFile | None, session: Session) -> KeptTable:
    """Writes a table if it has a file, and keeps it for the caller. Call it within `Run.decide`."""
    table = FinishedTable(run, parts)
    if file:
        table.write(file)
    return table.kept(session, file)


def join_tables(files: Mapping[str, Path], column: str = "file") -> DataFrame:
    """Parquet results as one table, whose first `column` has their names. It is pandas or Dask, by its size."""
    return join_parquet({name: folder_at(path) for name, path in files.items()}, column)


def write_table(file: ResultFile, table: DataFrame) -> None:
    """Writes a data frame; one of Dask a partition at a time."""
    if not is_lazy(table):
        file.write(encode_table(table, file.name))
        return
    frames = map(in_memory, table.partitions)
    pieces = (encode_table(frame, file.name, is_first=not number) for number, frame in enumerate(frames))
    file.write(_in_pieces(pieces, file.name))


def _lazy_frame(parts: FrameParts, sizes: np.ndarray) -> DataFrame:
    """A Dask DataFrame, with a partition for each part that has rows."""
    import dask.dataframe

    filled, starts = np.flatnonzero(sizes), np.cumsum(sizes) - sizes
    empty = as_frame(parts.rows(filled[0])[:0], parts.texts)
    divisions = [*starts[filled].tolist(), int(sizes.sum()) - 1]
    return dask.dataframe.from_map(partial(_partition, parts, starts), filled.tolist(), meta=empty, divisions=divisions)


def _partition(
    parts: FrameParts, starts: np.ndarray, index: int, columns: Sequence[str] | None = None
) -> "pandas.DataFrame":
    """Dask passes the `columns` that a computation needs."""
    rows = parts.rows(index)
    frame = as_frame(rows if columns is None else rows.only(*columns), parts.texts)
    return frame.reindex(range(len(rows))).set_axis(range(starts[index], starts[index] + len(rows)))


def _in_pieces(pieces: Iterator[bytes], name: str) -> Contents:
    return Parted(pieces) if is_parquet(name) else Joined(pieces)


def _encoded(parts: FrameParts, chosen: np.ndarray, suffix: str, index: int) -> Sections:
    return {"bytes": encode_table(parts[chosen[index]], suffix, is_first=index == 0)}


def _temporary_folder(session: Session) -> Folder:
    """A folder that lasts until Python ends. It is a workspace, so that a later run removes it after a crash."""
    scratch = session.execution.scratch
    parent = folder_at(scratch) if scratch else cache_folder()
    workspace = Workspace(parent / f"bigseg-{uuid4().hex}", "table", "a table")
    atexit.register(_remove, workspace)
    return workspace.begin((1, 1, 1), None, insist=False, can_continue=False)[1]


def _remove(workspace: Workspace) -> None:
    with closing(workspace):
        workspace.discard(everything=True)
