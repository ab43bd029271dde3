"""A table with a row for each object, which stays on the workers, and volumes that are painted from one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from bigseg.geometry import Box
from bigseg.io.folder import Folder
from bigseg.io.volume import Volume
from bigseg.kernels.backend.table import Table
from bigseg.kernels.labelling.runs import runs_of
from bigseg.kernels.measure.groups import distinct, rows_of, values_at
from bigseg.ops.exchange import Parts, Ranges
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import DamagedRecord, Records, Sections, is_whole


@dataclass(frozen=True)
class ObjectTable:
    """The objects of one time point, sorted by their column `label`, in parts that are `ranges` of labels."""

    ranges: Ranges
    records: Records
    section: str = "rows"

    @staticmethod
    def store(run: Run, name: str, parts: Parts, ranges: Ranges) -> "ObjectTable":
        """Computes the parts, each of which must be sorted and lie in its range."""
        return ObjectTable(ranges, run.map(name, partial(_stored, parts), parts, cost=ranges.cost))

    def __len__(self) -> int:
        """The number of parts."""
        return len(self.records)

    def __getitem__(self, index: int) -> Table:
        return self.records[index][self.section]

    @property
    def parts(self) -> Parts:
        return Parts.of(self.records, self.section)

    def map(self, run: Run, name: str, function: Callable[[Table], Table]) -> "ObjectTable":
        """The table that `function` makes of each part. It may drop rows, and must keep their order and labels."""
        return ObjectTable.store(run, name, self.parts.map(function), self.ranges)

    def sizes(self, run: Run) -> np.ndarray:
        """The number of rows in each part."""
        assumed = np.zeros(len(self), np.int64)
        return run.fold("count rows", self.records, np.concatenate, f"{self.section} size", assume=assumed)

    def copied_to(self, folder: Folder) -> "ObjectTable":
        """The same table, from records that outlast the job. The driver copies their bytes, one record at a time."""
        for index in range(len(self)):
            data = self.records.folder.read(Records.name(index))
            if data is None or not is_whole(data):
                raise DamagedRecord(self.records.folder, index)
            folder.write(Records.name(index), data)
        return replace(self, records=Records(folder, len(self)))

    def numbered(self, run: Run) -> "ObjectTable":
        """The columns label and number, which counts the objects from 1."""
        sizes = self.sizes(run)
        numbered = Parts(len(self), partial(_numbered, self.parts, np.cumsum(sizes) - sizes))
        return ObjectTable.store(run, "number rows", numbered, self.ranges)

    def rows_of(self, labels: np.ndarray) -> Table:
        """The rows of those labels that the table has, sorted. It reads only the parts that they lie in."""
        labels = distinct(labels)
        parts, starts = np.unique(self.ranges.part_of(labels), return_index=True)
        found = []
        for part, wanted in zip(parts if len(parts) else [0], np.split(labels, starts[1:]), strict=True):
            table = self[part]
            rows = rows_of(table.label, wanted)
            found.append(table[rows[rows >= 0]])
        return Table.concat(found)

    def values_of(self, labels: np.ndarray, column: str) -> np.ndarray:
        """A column's value for each label, and 0 for those that the table lacks."""
        return values_at(self.rows_of(labels), column, labels)


def sections_of(rows: Table, section: str = "rows") -> Sections:
    """What a task records for one part of an `ObjectTable`."""
    return {section: rows, f"{section} size": np.array([len(rows)])}


class LookedUp(Volume):
    """Each voxel has the value of its label in a column of a table, or 0. A table of few columns is read fastest."""

    def __init__(self, labels: Volume, table: ObjectTable, column: str, dtype: DTypeLike) -> None:
        self.labels, self.table, self.column = labels, table, column
        self.shape, self.dtype = labels.shape, np.dtype(dtype)

    def read(self, box: Box) -> np.ndarray:
        runs = runs_of(self.labels.read(box))
        is_object = runs.value != 0
        values = np.zeros(len(runs), self.dtype)
        values[is_object] = self.table.values_of(runs.value[is_object], self.column)
        return np.repeat(values, runs.length).reshape(box.shape)

    def is_zero(self, box: Box) -> bool:
        return self.labels.is_zero(box)


def _stored(parts: Parts, index: int) -> Sections:
    return sections_of(parts[index])


def _numbered(parts: Parts, earlier: np.ndarray, index: int) -> Table:
    labels = parts[index].label
    return Table(label=labels, number=earlier[index] + 1 + np.arange(len(labels)))
