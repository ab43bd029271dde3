"""From a kernel that labels one block to the objects of the whole volume."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from bigseg.cost import Cost
from bigseg.geometry import Box, Grid, Triple
from bigseg.kernels.graph.regions import Merged, RegionGraph, spilled
from bigseg.kernels.labelling.fragments import Fragments
from bigseg.ops.blockwise import halving_if_out_of_memory
from bigseg.ops.schema import Measurements, Objects
from bigseg.ops.stitching.seams import WHOLE, Seams, hand_on, round_grids
from bigseg.runtime.plan import Tiling
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Sections

# Bytes per voxel on the faces of a tile, in the worst case: pure noise, unsmoothed.
_FACE_MEMORY, _FACE_SCRATCH = 260, 26
# Bytes per voxel of a tile, in the same case.
_RUN_MEMORY, _RUN_SCRATCH, _OBJECT_SCRATCH = 12, 2.5, 0.5


class BlockLabeller(ABC):
    """Labels any box of a volume on its own."""

    shape: Triple
    depth: int  # see kernels/graph/spill.py
    columns: tuple[str, ...] = ("voxels",)  # of the objects, besides the anchor

    @abstractmethod
    def cost(self, tiling: Tiling) -> Cost:
        """What reading one tile and labelling its blocks takes."""

    def for_tile(self, tile: Box) -> "BlockLabeller":
        """A copy that holds what it needs even if it reads none of the tile's voxels."""
        return self

    @abstractmethod
    def without_reading(self, box: Box) -> Fragments | None:
        """The fragments of a box that is known to be empty."""

    @abstractmethod
    def loaded(self, tile: Box) -> "BlockLabeller":
        """A copy that holds in memory what the tile's blocks will read."""

    @abstractmethod
    def label(self, box: Box) -> Fragments:
        """The fragments of a block."""

    def with_shares(self, graph: RegionGraph, tile: Box) -> Merged:
        """Gives each node of a tile its share; see seams.py. By default no other tile has a copy of any."""
        nodes = graph.nodes.having(share=np.full(len(graph.nodes), WHOLE))
        return Merged(replace(graph, nodes=nodes), np.arange(len(nodes)))

    def is_object(self, regions: Measurements) -> np.ndarray:
        """Which of the finished regions are objects. The others become background."""
        return np.ones(len(regions), bool)


def stitch(run: Run, name: str, labeller: BlockLabeller, tiling: Tiling | None = None) -> Objects:
    """Labels the tiles in a stage of this name, and joins their regions."""
    tiling = tiling or run.tiling(labeller.shape)
    seams = label_and_settle(run, name, labeller, tiling)
    resolved = run.map("resolve", partial(_resolve, seams, labeller), tiling.tiles, cost=resolving_cost(tiling))
    return Objects(tiling.tiles, seams.records[0], resolved, labeller.columns)


def label_and_settle(
    run: Run, name: str, labeller: BlockLabeller, tiling: Tiling, with_water_levels: bool = False
) -> Seams:
    """The stages of `stitch` before each tile looks up what has become of its nodes."""
    tiles, grids = tiling.tiles, round_grids(tiling.tiles)
    tile, outer = tiles.largest, _outer_faces(tiles)
    inner = 2 * sum(tile.size // side for side, block in zip(tile.shape, tiling.block, strict=True) if block < side)
    graphs = Cost(
        host_memory=_FACE_MEMORY * (outer + inner) / 2 + _RUN_MEMORY * tile.size,
        scratch=_RUN_SCRATCH * tile.size + _FACE_SCRATCH * outer,
        has_seams=True,
    )
    task = partial(_label_tile, labeller, tiling, grids[1] if len(grids) > 1 else None)
    fragments = run.map(name, task, tiles, cost=labeller.cost(tiling) + graphs, voxels=prod(labeller.shape))
    rule = partial(spilled, labeller.depth)
    return Seams.settle(run, grids, fragments, rule, _settling_cost(tiles), with_water_levels)


def resolving_cost(tiling: Tiling) -> Cost:
    return _settling_cost(tiling.tiles) + Cost(scratch=_OBJECT_SCRATCH * tiling.tiles.largest.size)


def _settling_cost(tiles: Grid) -> Cost:
    """Up to eight tiles are settled by one task, which holds all their faces."""
    return Cost(host_memory=_FACE_MEMORY * _outer_faces(tiles) * (4 if len(tiles) <= 8 else 1))


def _outer_faces(tiles: Grid) -> int:
    """The voxels of a tile that face other tiles."""
    tile = tiles.largest
    return 2 * sum(tile.size // side for side, count in zip(tile.shape, tiles.counts, strict=True) if count > 1)


def _label_tile(labeller: BlockLabeller, tiling: Tiling, groups: Grid | None, index: int) -> Sections:
    tile = tiling.tiles[index]
    labeller = labeller.for_tile(tile)
    fragments = labeller.without_reading(tile) or _label_box(labeller.loaded(tile), tiling.block, tile)
    graph, new_index, _ = labeller.with_shares(fragments.graph, tile)
    sections, destinations = hand_on(graph, tile, groups)
    return sections | {"destinations": destinations[new_index], "blocks": fragments.blocks, "runs": fragments.runs}


def _label_box(labeller: BlockLabeller, block: Triple, box: Box) -> Fragments:
    """Joins octants as it goes, so that the graphs in memory follow the faces and not the number of blocks."""

    def join(parts: list[Fragments], whole: Box) -> Fragments:
        return Fragments.joined(parts, whole, labeller.shape, labeller.depth)

    if fragments := labeller.without_reading(box):
        return fragments
    octants = box.octants(block)
    if len(octants) == 1:
        return halving_if_out_of_memory(labeller.label, join, box)
    return join([_label_box(labeller, block, octant) for octant in octants], box)


def _resolve(seams: Seams, labeller: BlockLabeller, index: int) -> Sections:
    regions = seams.resolve(index)
    return regions.keeping(labeller.is_object(regions.table)).sections()
