"""Gives each child, an object or a point, the parent that it lies in. Tables of any size stay on the workers."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bigseg.cost import Cost
from bigseg.geometry import Box, Grid, coordinates, flat_index, triple
from bigseg.io.volume import Volume
from bigseg.kernels.backend.table import Table
from bigseg.kernels.measure.groups import Groups, distinct, order_by
from bigseg.kernels.measure.moments import add_objects
from bigseg.kernels.measure.overlap import add_overlaps
from bigseg.ops.exchange import NO_SAMPLE, Parts, Ranges, Sampler, add_samples, regrouped, summarised
from bigseg.ops.object_table import ObjectTable
from bigseg.ops.objects import ranges_for
from bigseg.ops.slabs import tiling_for
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Sections

_POINTS_PER_OBJECT = 8  # An object's measurements take as much room as so many points.


def parents_of_objects(run: Run, pairs: Parts, ranges: Ranges) -> ObjectTable:
    """The columns label, parent and share, from overlaps whose first side is the children."""
    rows = regrouped(run, "by child", pairs.map(_of_children), ranges, "first", add_overlaps)
    return ObjectTable.store(run, "relate", rows.map(_largest_overlaps), ranges)


@dataclass(frozen=True)
class TiledPoints:
    """Points, grouped by the time point and the tile that they lie in, or are nearest to."""

    parts: Parts
    ranges: Ranges
    tiles: Grid

    @staticmethod
    def of(run: Run, points: Parts, volume: Volume) -> "TiledPoints":
        """The points have the columns label, row, frame, voxel and is_inside.

        The frame is the index of their time point, and the voxel is the `flat_index` of the volume's nearest.
        """
        tiles = tiling_for(run, [volume]).tiles
        points = points.map(partial(_with_place, tiles))
        draw = partial(_sample, _sampler())
        sample = summarised(run, "place points", points, draw, add_samples, assume=NO_SAMPLE)
        ranges = ranges_for(run, volume, sample)
        return TiledPoints(regrouped(run, "by tile", points, ranges, "place"), ranges, tiles)

    def parents(self, run: Run, frame: int, volume: Volume) -> ObjectTable:
        """The columns label, parent and share for the points of one time point. `volume` has its parents."""
        task = partial(self._of_tile, _sampler(), frame, volume)
        cost = self.ranges.cost + Cost(host_memory=2 * volume.dtype.itemsize * self.tiles.largest.size)
        tiles = run.map("relate", task, self.tiles, cost=cost, reads=[volume])
        ranges = ranges_for(run, volume, run.fold("relate sum", tiles, add_samples, "sample", assume=NO_SAMPLE))
        rows = regrouped(run, "by child", Parts.of(tiles, "rows"), ranges, "label")
        return ObjectTable.store(run, "sort points", rows.map(_in_order), ranges)

    def _of_tile(self, sampler: Sampler, frame: int, volume: Volume, index: int) -> Sections:
        place = frame * len(self.tiles) + index
        points = self.parts[int(self.ranges.part_of(place))]
        if not (is_here := points.place == place).all():
            points = points[is_here]
        parents = _values_at(volume, self.tiles[index], points.voxel) * points.is_inside
        rows = points.only("label", "row").having(parent=parents)
        return {"rows": rows, "sample": sampler.objects(rows.row, rows.label)}


def children_per_parent(run: Run, parents: Parts, children: ObjectTable, ranges: Ranges) -> ObjectTable:
    """The columns label and children. `parents` have each parent's label, perhaps several times, and 0."""
    rows = Parts.chained([parents.map(_without_children), children.parts.map(_count_children)])
    counts = regrouped(run, "by parent", rows, ranges, "label", add_objects)
    return ObjectTable.store(run, "count children", counts, ranges)


def _of_children(pairs: Table) -> Table:
    return pairs[pairs.first != 0]


def _largest_overlaps(pairs: Table) -> Table:
    children = Groups(pairs.first)
    is_largest = children.is_best(pairs.voxels * (pairs.second != 0), pairs.second)
    shared, sizes = children.pick(is_largest, pairs.voxels)[1:], children.sum(pairs.voxels)[1:]
    return Table(label=children.ids[1:], parent=children.pick(is_largest, pairs.second)[1:], share=shared / sizes)


def _sampler() -> Sampler:
    return Sampler(_POINTS_PER_OBJECT * Sampler.usual().objects_per_part)


def _with_place(tiles: Grid, points: Table) -> Table:
    return points.having(place=points.frame * len(tiles) + tiles.cell_of_voxel(points.voxel))


def _values_at(volume: Volume, tile: Box, voxels: np.ndarray) -> np.ndarray:
    """Of a stored tile, only the box around the voxels is read."""
    if not len(voxels):
        return np.empty(0, volume.dtype)
    position = coordinates(voxels, volume.shape)
    if not volume.is_in_memory:
        tile = Box(triple(each.min() for each in position), triple(each.max() + 1 for each in position))
    return volume.read(tile).take(flat_index(position, tile.shape) - flat_index(tile.start, tile.shape))


def _sample(sampler: Sampler, points: Table) -> Table:
    return sampler.objects(points.row, points.place)


def _in_order(points: Table) -> Table:
    points = points[order_by(points.label, points.row)]
    return points.only("label", "parent").having(share=(points.parent != 0).astype(np.float64))


def _without_children(parents: Table) -> Table:
    labels = distinct(parents.label[parents.label != 0])
    return Table(label=labels, children=np.zeros(len(labels), np.int64))


def _count_children(children: Table) -> Table:
    labels, counts = np.unique(children.parent[children.parent != 0], return_counts=True)
    return Table(label=labels, children=counts.astype(np.int64))
