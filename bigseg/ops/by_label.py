"""From a label volume to objects: all the voxels with one id are one object, wherever they lie."""

from functools import partial
from math import ceil, prod

import numpy as np

from bigseg.cost import Cost
from bigseg.errors import BadVoxels
from bigseg.geometry import Box, Grid, coordinates, flat_index
from bigseg.io.volume import Volume
from bigseg.kernels.backend.table import Table
from bigseg.kernels.labelling.fragments import one_block
from bigseg.kernels.labelling.runs import runs_of
from bigseg.kernels.measure.groups import distinct, order_by, ranked
from bigseg.ops.exchange import Hashed, Parts, regrouped
from bigseg.ops.schema import Measurements, Objects, TileObjects
from bigseg.runtime.run import FAN_IN, Run
from bigseg.runtime.scratch.records import Records, Sections

_RUN_MEMORY, _RUN_SCRATCH = 20, 2.5  # bytes per voxel, for runs that are four voxels long on average
_TABLE_BYTES = 1  # per voxel, for objects of a hundred voxels or more
_NO_ROWS = "none"


def objects_of(run: Run, labels: Volume) -> Objects:
    """Makes an object of each id in a label volume, so that the other operations can work on it.

    Parameters
    ----------
    run
        The job that the stages belong to.
    labels
        Whole numbers from 0, the background, to 2⁶⁴ − 1. The voxels of one id need not be connected.

    Returns
    -------
    Objects
        Each is anchored at its first voxel, and has its id as its `label`.

    Examples
    --------
    >>> def renumbered(run, labels):
    ...     return bigseg.ops.number(run, bigseg.ops.objects_of(run, labels))
    """
    tiles = run.tiling(labels.shape).tiles
    tile = tiles.largest.size
    cost = Cost(host_memory=(2 * labels.dtype.itemsize + _RUN_MEMORY) * tile, scratch=_RUN_SCRATCH * tile)
    task = partial(_scan_tile, labels, tiles)
    scanned = run.map("ids", task, tiles, cost=cost, reads=[labels], voxels=prod(labels.shape))

    # The rows of one id meet and are added up, and then each returns to its tile.
    partition = partition_for(tiles)
    by_id = regrouped(run, "by id", Parts.of(scanned, "rows"), partition, "label")
    by_tile = regrouped(run, "by tile", by_id.map(_with_totals), partition, "tile")
    of_tile, of_part = _TABLE_BYTES * tile, _TABLE_BYTES * min(prod(labels.shape), FAN_IN * tile)
    dealt = run.map("deal", partial(_deal, by_tile), by_tile, cost=Cost(host_memory=of_part, scratch=of_part))
    cost = Cost(host_memory=of_tile, scratch=of_tile)
    resolved = run.map("resolve", partial(_resolve, dealt, partition), tiles, cost=cost)
    return Objects(tiles, scanned, resolved, ("voxels", "label"))


def partition_for(tiles: Grid) -> Hashed:
    """A part holds about as many rows as up to FAN_IN tiles."""
    return Hashed(2 ** (ceil(len(tiles) / FAN_IN) - 1).bit_length())


def _scan_tile(labels: Volume, tiles: Grid, index: int) -> Sections:
    """A tile's nodes are its ids in ascending order."""
    tile = tiles[index]
    runs = _runs_in(labels, tile)
    ids, rank = ranked(runs.value.view(np.uint8) if labels.dtype == bool else runs.value)
    if ids.min() < 0:
        raise BadVoxels(f"The labels hold {ids.min()}, but ids are not negative. The background must be 0.")
    first = np.full(len(ids), tile.size)
    np.minimum.at(first, rank, runs.start)
    rows = Table(
        label=ids.astype(np.uint64),
        anchor=flat_index(coordinates(first, tile.shape), tiles.shape) + flat_index(tile.start, tiles.shape),
        voxels=np.bincount(rank, runs.length, len(ids)).astype(np.int64),
        tile=np.full(len(ids), index),
    )
    # The background has the rank 0, and so becomes NO_NODE.
    node, rows = rank.astype(np.int32) - 1, rows[1:]
    return {"blocks": one_block(tile, runs), "runs": Table(length=runs.length, node=node), "rows": rows}


def _runs_in(labels: Volume, tile: Box) -> Table:
    if labels.is_zero(tile):
        return Table(start=np.zeros(1, int), length=np.array([tile.size], np.int32), value=np.zeros(1, labels.dtype))
    return runs_of(labels.read(tile))


def _with_totals(rows: Table) -> Table:
    """Each row with the anchor and the voxels of its whole object."""
    ids, same = ranked(rows.label)
    anchor, voxels = np.full(len(ids), np.iinfo(np.int64).max), np.zeros(len(ids), np.int64)
    np.minimum.at(anchor, same, rows.anchor)
    np.add.at(voxels, same, rows.voxels)
    return rows.having(anchor=anchor.take(same), voxels=voxels.take(same))


def _deal(by_tile: Parts, index: int) -> Sections:
    """A section for each tile that has rows in this part, and one without rows for the others."""
    rows = by_tile[index]
    of_tiles = {str(tile): rows[rows.tile == tile].without("tile") for tile in distinct(rows.tile)}
    return of_tiles | {_NO_ROWS: rows[:0].without("tile")}


def _resolve(dealt: Records, partition: Hashed, index: int) -> Sections:
    record = dealt[int(partition.part_of(np.array([index]))[0])]
    rows = record[str(index) if str(index) in record else _NO_ROWS]
    rows = rows[order_by(rows.anchor)]
    table = Measurements(**vars(rows), floor=np.zeros(len(rows), np.uint32))
    return TileObjects(table, order_by(rows.label).astype(np.int32)).sections()
