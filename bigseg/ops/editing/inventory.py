"""Finds which ids a label volume holds, in a pass that measures little else and so is quicker than `survey`."""

from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np

from bigseg.cost import Cost
from bigseg.geometry import Box, Grid, Triple, border_faces
from bigseg.io.volume import Volume
from bigseg.kernels.backend.table import Table
from bigseg.kernels.editing.relabelling import objects_in
from bigseg.kernels.measure.groups import Groups, rows_of
from bigseg.ops.census import NO_CENSUS, Census, add_censuses, border_of, census_of
from bigseg.ops.exchange import Parts, Ranges, Sampler, add_samples, regrouped
from bigseg.ops.object_table import ObjectTable
from bigseg.ops.sparse import SparseGrid, occupied
from bigseg.ops.volumes.recoded import slabs
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Records, Sections

COLUMNS = ("label", "voxels", "touches_border")
_BYTES_PER_VOXEL = 8  # for the ids of a tile, besides its voxels


@dataclass(frozen=True)
class Inventory:
    """Each tile has a record that lists its objects, with the COLUMNS. Most empty tiles are left out."""

    shape: Triple
    tiles: Grid | SparseGrid
    records: Records

    @staticmethod
    def take(run: Run, labels: Volume, wanted: np.ndarray | None = None) -> "Inventory":
        """`wanted` are ids of which `found` is to say where they are."""
        grid = slabs(labels.shape) if labels.is_in_memory else run.tiling(labels.shape).tiles
        tiles = occupied(run, labels, grid)
        wanted = np.empty(0, np.int64) if wanted is None else wanted
        task = partial(_count_tile, labels, tiles, Sampler.usual(), wanted)
        cost = Cost(host_memory=(2 * labels.dtype.itemsize + _BYTES_PER_VOXEL) * grid.largest.size)
        voxels = prod(grid.shape) * len(tiles) // len(grid)
        records = run.map("list objects", task, tiles, cost=cost, reads=[labels], voxels=voxels)
        return Inventory(labels.shape, tiles, records)

    def found(self, run: Run) -> tuple[Table, int]:
        """The `label` and the `tile` for each tile that holds a wanted id, and the highest id of all."""
        nothing = Table(label=np.empty(0, np.int64), tile=np.empty(0, np.int64))
        places, highest = run.fold("list objects sum", self.records, _joined, "found", assume=(nothing, 0))
        return places, highest

    def census(self, run: Run) -> Census:
        census = run.fold("list objects sum", self.records, add_censuses, "census", assume=NO_CENSUS)
        return Census(**census | {"voxels": prod(self.shape)})

    def sample(self, run: Run) -> Table | None:
        """Of the ids, for `Ranges`. None while planning."""
        return run.fold("list objects sum", self.records, add_samples, "sample", assume=None)

    @property
    def rows(self) -> Parts:
        """The objects of each tile."""
        return Parts.of(self.records, "rows")

    def ids_in(self, box: Box) -> np.ndarray:
        """Those of the tiles that the box overlaps. One may come several times."""
        ids = [self.rows[tile].label for tile in self.tiles.overlapping(box)]
        return np.concatenate(ids) if ids else np.empty(0, np.int64)

    def table(self, run: Run) -> ObjectTable:
        """A row for each object."""
        sample = self.sample(run)
        ranges = Ranges.assumed(prod(self.shape)) if sample is None else Ranges.of(sample)
        parts = regrouped(run, "sort objects", self.rows, ranges, "label", _added)
        return ObjectTable.store(run, "sort objects", parts, ranges)


def _count_tile(labels: Volume, tiles: Grid | SparseGrid, sampler: Sampler, wanted: np.ndarray, index: int) -> Sections:
    tile = tiles[index]
    voxels = on_faces = np.empty(0, labels.dtype)
    if not labels.is_zero(tile):
        voxels = labels.read(tile)
        faces = [voxels[face.within(tile)].ravel() for face in border_faces(tile, labels.shape)]
        on_faces = np.concatenate([on_faces, *faces])
    rows, outermost = objects_in(voxels), objects_in(on_faces)
    present = wanted[rows_of(rows.label, wanted) >= 0]
    return {
        "rows": rows.having(touches_border=rows_of(outermost.label, rows.label) >= 0),
        "sample": sampler.objects(rows.label),
        "census": census_of(rows.label, rows.voxels, border_of([on_faces])),
        "found": (Table(label=present, tile=np.full(len(present), index)), int(rows.label.max(initial=0))),
    }


def _joined(parts: list[tuple[Table, int]]) -> tuple[Table, int]:
    places, highest = zip(*parts, strict=True)
    return Table.concat(places), max(highest)


def _added(tables: list[Table]) -> Table:
    rows = Table.concat(tables)
    objects = Groups(rows.label)
    sums = {"voxels": objects.sum(rows.voxels), "touches_border": objects.sum(rows.touches_border) > 0}
    return Table(label=objects.ids, **sums)[1:]  # without the background
