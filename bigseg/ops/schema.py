"""The objects of a volume, which every operation on objects takes and returns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bigseg.geometry import Box, Grid, coordinates, triple
from bigseg.kernels.backend.arrays import dense_ranks
from bigseg.kernels.backend.table import Table
from bigseg.kernels.labelling.fragments import NO_NODE, of_nodes, one_block
from bigseg.kernels.labelling.keys import COARSE_SHIFT
from bigseg.kernels.labelling.runs import count_voxels, cut_at_rows, paint
from bigseg.runtime.scratch.records import Record, Records, Sections


class Measurements(Table):
    """Objects and their measurements, a row each. Indexing picks rows, and `"border" in table` asks for a column.

    All objects have `anchor` and `voxels`. `Objects.columns` says what else they have. Grey values are *levels* from 0
    to 65,535, which span the type of an unsigned image of up to 16 bits, and the range of any other.

    Attributes
    ----------
    anchor
        The raster index of the voxel that names the object: its seed, its lowest voxel, or else its first one.
    voxels
        How many it has.
    border
        How many faces of its voxels lie on the border of the volume or of the mask.
    intensity
        The sum of its voxels' levels.
    minimum
        The lowest level in it. It comes with `intensity`.
    label
        The id that it has from a label volume or from its seed.

    Examples
    --------
    >>> import numpy as np
    >>> table = bigseg.ops.Measurements(anchor=np.array([4, 70]), voxels=np.array([12, 300]))
    >>> table[table.voxels > 100].anchor
    array([70])
    """

    anchor: np.ndarray
    voxels: np.ndarray
    border: np.ndarray
    intensity: np.ndarray
    label: np.ndarray
    floor: np.ndarray  # its lowest key, by which the deeper of two objects that merge gives the anchor

    def __getattr__(self, name: str) -> np.ndarray:
        raise AttributeError(
            f"These objects have no measurement {name!r}, only {', '.join(vars(self))}. "
            "`with_measurements` gives them border and intensity."
        )

    @property
    def minimum(self) -> np.ndarray:
        return self.floor >> COARSE_SHIFT


Choice = Callable[[Measurements], np.ndarray]  # from a table of objects, which ones are meant


@dataclass(frozen=True)
class TileObjects:
    """The objects that have voxels or their anchor in one tile."""

    table: Measurements  # in the order of their anchors
    of_node: np.ndarray  # for each node of the tile's runs, the row of its object, or NO_NODE
    parts: Table | None = None  # with contacts: a row per object, of what this tile holds of it; see contacts.py
    contacts: Table | None = None  # of the faces after the tile's voxels; see kernels/graph/contacts.py

    def keeping(self, is_kept: np.ndarray) -> "TileObjects":
        """Without the other objects, whose voxels become background."""
        if is_kept.all():
            return self
        row = np.where(is_kept, dense_ranks(is_kept), np.int32(NO_NODE))
        kept = TileObjects(self.table[is_kept], of_nodes(row, self.of_node, NO_NODE))
        if self.parts is None or self.contacts is None:
            return kept
        contacts = self.contacts[is_kept[self.contacts.a] & is_kept[self.contacts.b]]
        return replace(kept, parts=self.parts[is_kept], contacts=contacts.having(a=row[contacts.a], b=row[contacts.b]))

    def sections(self) -> Sections:
        """The anchors have a section of their own, since painting needs nothing else of the table."""
        own = {"anchors": self.table.anchor, "table": self.table.without("anchor"), "of node": self.of_node}
        return own if self.parts is None else own | {"parts": self.parts, "contacts": self.contacts}


@dataclass(frozen=True)
class Objects:
    """The objects of a whole volume, kept in scratch tile by tile. `number` and `relabel` turn them into labels.

    Attributes
    ----------
    tiles
        The parts of the volume. An object may span any number of them, and the one that holds its anchor *owns* it.
    columns
        The columns of their `Measurements`, besides `anchor`.
    has_contacts
        Whether they know which of them touch.

    Examples
    --------
    >>> def count_large(run, objects):
    ...     return run.decide(lambda: sum(int((table.voxels > 100).sum()) for table in objects), assume=0)
    """

    tiles: Grid
    fragments: Records  # each tile's `runs` of nodes, and the `blocks` that they cover
    resolved: Records  # the sections of each tile's `TileObjects`
    columns: tuple[str, ...] = ("voxels",)
    has_contacts: bool = False
    pending: tuple[str, ...] = ()  # measurements that the tiles hold in parts, until the next merge adds them up

    def __iter__(self) -> Iterator[Measurements]:
        """The objects that each tile owns. It reads records, so it belongs in a task or in `run.decide`."""
        return map(self.owned_by, range(len(self.tiles)))

    def table_of(self, tile: int) -> Measurements:
        """The objects that have voxels or their anchor in the tile."""
        record = self.resolved[tile]
        return Measurements(anchor=record["anchors"], **vars(record["table"]))

    def in_tile(self, tile: int) -> TileObjects:
        record = self.resolved[tile]
        graph = (record["parts"], record["contacts"]) if "parts" in record else ()
        return TileObjects(self.table_of(tile), record["of node"], *graph)

    def owned_by(self, tile: int) -> Measurements:
        table = self.table_of(tile)
        return table[self.is_anchored(table, self.tiles[tile])] if len(self.tiles) > 1 else table

    def is_anchored(self, table: Table, box: Box) -> np.ndarray:
        """For each row, whether its anchor lies in the box."""
        return box.holds(coordinates(table.anchor, self.tiles.shape))

    def voxels_in(self, tile: int, count: int) -> np.ndarray:
        """How many voxels each of the `count` rows of the tile's table has there."""
        runs = self.fragments[tile]["runs"]
        row = self.resolved[tile]["of node"]
        return np.bincount(row + 1, count_voxels(runs.length, runs.node, len(row)), count + 1)[1:].astype(np.int64)

    def runs_in(self, tile: int) -> Table:
        """The objects' runs along X: each one's first `voxel`, its `length`, and the `row` in the tile's table."""
        of_node, found = self.resolved[tile]["of node"], []
        for block, runs in runs_by_block(self.fragments[tile]):
            start = np.cumsum(runs.length, dtype=np.int64) - runs.length
            runs = Table(start=start, length=runs.length, row=of_nodes(of_node, runs.node, NO_NODE))
            found.append(cut_at_rows(runs[runs.row != NO_NODE], block, self.tiles.shape))
        return Table.concat(found)

    def paint(self, tile: int, values: np.ndarray, canvas: np.ndarray, box: Box, part: Box | None = None) -> None:
        """Paints a value for each row of the tile's table on `canvas`: zeros that stand for `box`. Or only a `part`."""
        rows, part = np.append(np.int32(NO_NODE), self.resolved[tile]["of node"]), part or box
        of_node = of_nodes(values.astype(canvas.dtype), rows)
        for block, runs in runs_by_block(self.fragments[tile]):
            if (block & part).size:
                paint(runs.length, runs.node, of_node, block, canvas, box, part)


def runs_by_block(fragments: Record) -> Iterator[tuple[Box, Table]]:
    """Each block of a tile, with the runs that cover it in raster order."""
    blocks, runs = fragments["blocks"], fragments["runs"]
    for start, stop, count, end in zip(blocks.start, blocks.stop, blocks.runs, blocks.runs.cumsum(), strict=True):
        yield Box(triple(start), triple(stop)), runs[end - count : end]


def settled_tile(tiles: Grid, index: int, runs: Table, objects: Table) -> Sections:
    """The sections of both records of `Objects`, for runs that cover a tile and whose nodes are whole objects.

    The objects have an `anchor`, by which they are sorted, and their `voxels` in the whole volume.
    """
    tile, table = tiles[index], Measurements(**vars(objects), floor=np.zeros(len(objects), np.uint32))
    is_here = np.bincount(runs.node + 1, minlength=len(table) + 1)[1:] > 0
    is_owned = tile.holds(coordinates(table.anchor, tiles.shape))
    own = TileObjects(table, np.arange(len(table), dtype=np.int32)).keeping(is_here | is_owned)
    return {"blocks": one_block(tile, runs), "runs": runs} | own.sections()


def tiles_facing(tiles: Grid, box: Box, steps: Sequence[int] = (-1, 1)) -> list[int]:
    """The tiles that overlap a box, or would after one of the steps along an axis."""
    shifts = [triple(step * unit) for step in steps for unit in np.eye(3)]
    return sorted({tile for shift in [(0, 0, 0), *shifts] for tile in tiles.overlapping(box.shifted(shift))})
