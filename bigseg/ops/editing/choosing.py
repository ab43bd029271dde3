"""Keeps the objects that a table lists, under their own ids or new ones."""

from abc import abstractmethod

import numpy as np

from bigseg.cost import Cost
from bigseg.geometry import Box
from bigseg.io.volume import Volume
from bigseg.kernels.backend.table import Table
from bigseg.kernels.editing.relabelling import objects_in, paint_runs, relabel
from bigseg.kernels.labelling.runs import runs_of
from bigseg.kernels.measure.groups import distinct
from bigseg.ops.editing.inventory import Inventory
from bigseg.ops.object_table import ObjectTable
from bigseg.ops.volumes.recoded import Recoded


class _ByTable(Recoded):
    """An inventory of the labels, with their runs, spares reading them again."""

    def __init__(self, labels: Volume, table: ObjectTable, inventory: Inventory | None) -> None:
        self.source, self.table, self.inventory = labels, table, inventory
        self.shape, self.dtype = labels.shape, labels.dtype

    def read(self, box: Box, out: np.ndarray | None = None) -> np.ndarray:
        if not (kept := self._kept_runs(box)):
            return self._recoded(self.source.read(box), out)
        canvas = np.zeros(box.shape, self.dtype) if out is None else out
        paint_runs(*kept, canvas)
        return canvas

    def reading_cost(self, box: Box) -> Cost:
        own = Cost(host_memory=self.dtype.itemsize * box.size + self.table.ranges.cost.host_memory)
        return own + self.source.reading_cost(box)

    @abstractmethod
    def _recoded(self, labels: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """What becomes of these ids."""

    def _kept_runs(self, box: Box) -> tuple[Table, np.ndarray] | None:
        """The inventory's runs, and the new id of each of their objects."""
        if not (kept := self.inventory and self.inventory.runs_in(box)):
            return None
        runs, ids = kept
        return runs, self._recoded(ids)

    def _rows_for(self, labels: np.ndarray) -> Table:
        """To read a small table whole is quicker than to find out which of its rows are needed."""
        return self.table[0] if len(self.table) == 1 else self.table.rows_of(objects_in(labels).label)


class Chosen(_ByTable):
    """The objects that the table lists, each with its value in `column` as its id."""

    def __init__(self, labels: Volume, table: ObjectTable, inventory: Inventory | None, column: str) -> None:
        super().__init__(labels, table, inventory)
        self.column = column

    def is_zero(self, box: Box) -> bool:
        return super().is_zero(box) if self.inventory is None else not len(self.inventory.ids_in(box))

    def _recoded(self, labels: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        rows = self._rows_for(labels)
        return relabel(labels, rows.label, getattr(rows, self.column).astype(self.dtype), keep_others=False, out=out)


class LeftOut(_ByTable):
    """The objects that the table lacks."""

    def runs_in(self, box: Box) -> Table:
        """The `length` and the `value` of runs that fill the box in raster order."""
        if not (kept := self._kept_runs(box)):
            return runs_of(self.read(box))
        runs, ids = kept
        runs = runs[(ids != 0).take(runs.object)]
        # Background lies before and after each run, and may have no length.
        edges = np.column_stack([runs.start, runs.start + runs.length]).ravel()
        values = np.zeros(len(edges) + 1, self.dtype)
        values[1::2] = ids.take(runs.object)
        return Table(length=np.diff(edges, prepend=0, append=box.size), value=values)

    def is_zero(self, box: Box) -> bool:
        if self.inventory is None:
            return super().is_zero(box)
        ids = distinct(self.inventory.ids_in(box))
        return not len(ids) or len(self.table.rows_of(ids)) == len(ids)

    def _recoded(self, labels: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        rows = self._rows_for(labels)
        return relabel(labels, rows.label, np.zeros(len(rows), self.dtype), out=out)
