"""Finds which ids a label volume holds, in a pass that measures little else and so is quicker than `survey`."""

from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np

from bigseg.cost import Cost
from bigseg.geometry import Box, Grid, Triple, border_faces
from bigseg.io.layout import shard_shape
from bigseg.io.volume import Volume
from bigseg.kernels.backend.table import Table
from bigseg.kernels.editing.relabelling import object_runs, objects_in
from bigseg.kernels.measure.groups import Groups, rows_of
from bigseg.ops.census import NO_CENSUS, Census, add_censuses, border_of, census_of
from bigseg.ops.exchange import Parts, Ranges, Sampler, add_samples, regrouped
from bigseg.ops.object_table import ObjectTable
from bigseg.ops.slabs import slabs
from bigseg.ops.sparse import SparseGrid, occupied
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Records, Sections

COLUMNS = ("label", "voxels", "touches_border")
_BYTES_PER_VOXEL = 8  # for the ids of a tile, besides its voxels
_SCRATCH_PER_VOXEL = 1  # bytes, for runs of four voxels or more


@dataclass(frozen=True)
class Inventory:
    """Each tile has a record that lists its objects, with the COLUMNS. Most empty tiles are left out."""

    shape: Triple
    tiles: Grid | SparseGrid
    records: Records

    @staticmethod
    def take(run: Run, labels: Volume, wanted: np.ndarray | None = None, with_runs: bool = False) -> "Inventory":
        """`wanted` are ids of which `found` is to say where they are. `with_runs` keeps the voxels, for `runs_in`."""
        grid = boxes_of(labels)
        tiles = occupied(run, labels, grid)
        wanted = np.empty(0, np.int64) if wanted is None else wanted
        task = partial(_count_tile, labels, tiles, Sampler.usual(), wanted, with_runs)
        cost = Cost(
            host_memory=(2 * labels.dtype.itemsize + _BYTES_PER_VOXEL) * grid.largest.size,
            scratch=_SCRATCH_PER_VOXEL * grid.largest.size * with_runs,
        )
        voxels = prod(grid.shape) * len(tiles) // len(grid)
        records = run.map("list objects", task, tiles, cost=cost, reads=[labels], voxels=voxels)
        return Inventory(labels.shape, tiles, records)

    def runs_in(self, box: Box) -> tuple[Table, np.ndarray] | None:
        """What `paint_runs` takes for a box, if that is a tile whose runs were kept."""
        tiles = self.tiles.overlapping(box)
        if len(tiles) != 1 or self.tiles[tiles[0]] != box:
            return None
        record = self.records[tiles[0]]
        return (record["runs"], record["ids"]) if "runs" in record else None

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


def boxes_of(labels: Volume) -> Grid:
    """Those in which the labels are read, and their edited form is written."""
    return slabs(labels.shape) if labels.is_in_memory else Grid(labels.shape, shard_shape(labels.shape))


def _count_tile(
    labels: Volume, tiles: Grid | SparseGrid, sampler: Sampler, wanted: np.ndarray, with_runs: bool, index: int
) -> Sections:
    tile = tiles[index]
    voxels = on_faces = np.empty(0, labels.dtype)
    if not labels.is_zero(tile):
        voxels = labels.read(tile)
        faces = [voxels[face.within(tile)].ravel() for face in border_faces(tile, labels.shape)]
        on_faces = np.concatenate([on_faces, *faces])
    rows, sections = _in_runs(voxels) if with_runs and voxels.size else (objects_in(voxels), {})
    outermost = objects_in(on_faces)
    present = wanted[rows_of(rows.label, wanted) >= 0]
    return sections | {
        "rows": rows.having(touches_border=rows_of(outermost.label, rows.label) >= 0),
        "sample": sampler.objects(rows.label),
        "census": census_of(rows.label, rows.voxels, border_of([on_faces])),
        "found": (Table(label=present, tile=np.full(len(present), index)), int(rows.label.max(initial=0))),
    }


def _in_runs(voxels: np.ndarray) -> tuple[Table, Sections]:
    """What `objects_in` gives, and the sections for `Inventory.runs_in`."""
    runs = object_runs(voxels)
    objects = Groups(runs.label)
    rows = Table(label=objects.ids, voxels=objects.sum(runs.length))[1:]
    kept = Table(start=runs.start, length=_narrowed(runs.length), object=_narrowed(objects.of_row))
    return rows, {"ids": objects.ids, "runs": kept}


def _narrowed(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.uint16 if numbers.max(initial=0) < 2**16 else np.uint32)


def _joined(parts: list[tuple[Table, int]]) -> tuple[Table, int]:
    places, highest = zip(*parts, strict=True)
    return Table.concat(places), max(highest)


def _added(tables: list[Table]) -> Table:
    rows = Table.concat(tables)
    objects = Groups(rows.label)
    sums = {"voxels": objects.sum(rows.voxels), "touches_border": objects.sum(rows.touches_border) > 0}
    return Table(label=objects.ids, **sums)[1:]  # without the background
