"""The watershed from seeds as Meyer defined it: a voxel goes to the seed whose water reaches it first.

In a plain flood a voxel goes with its *lowest* neighbour, which may lie in a pit that the water reaches late. So the
relief is flooded twice. The first flood finds the level to which each pit fills. In the filled relief, the lowest
neighbour is the one that the water reaches first, and the second flood gives the objects.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bigseg.cost import Cost
from bigseg.errors import BigsegError
from bigseg.geometry import Box, Grid, triple
from bigseg.io.volume import Volume
from bigseg.kernels.backend.arrays import namespace
from bigseg.kernels.graph.spill import BOTTOMLESS
from bigseg.kernels.labelling.faces import ONE, PaddedBlock, neighbour_steps
from bigseg.kernels.labelling.flood import flood_block
from bigseg.kernels.labelling.fragments import Fragments, of_nodes
from bigseg.kernels.labelling.keys import ExactKeys
from bigseg.kernels.labelling.runs import paint
from bigseg.ops.by_label import objects_of
from bigseg.ops.flood import Flooder
from bigseg.ops.markers import Seeds
from bigseg.ops.schema import Objects, runs_by_block
from bigseg.ops.stitching.seams import Seams
from bigseg.ops.stitching.stitch import label_and_settle, resolving_cost, stitch
from bigseg.runtime.gpu.devices import upload
from bigseg.runtime.plan import Tiling
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Records, Sections

_LAKE_MEMORY, _LAKE_SCRATCH = 12, 3  # bytes per voxel of a tile, for the water levels in pure noise


def watershed(run: Run, relief: Volume, seeds: Objects | Volume, mask: Volume | None = None) -> Objects:
    """Grows each seed over a relief, through the faces of the voxels, until it meets the others.

    Where the relief has no two equal values, the result is that of `skimage.segmentation.watershed`.

    Parameters
    ----------
    run
        The job that the stages belong to.
    relief
        An image of any real type that is low in the objects and high between them. 64 bits are rounded to float32.
    seeds
        Objects, or labels of the relief's shape. Seeds may touch, and one may lie in several pieces.
    mask
        The water stays where it is true.

    Returns
    -------
    Objects
        One for each seed that has a voxel in the mask, with that seed's `anchor` and `label`.

    Examples
    --------
    >>> def segment(self, run, stack):
    ...     return bigseg.ops.relabel(run, bigseg.ops.watershed(run, stack.image, stack.seeds, stack.mask))
    """
    objects = seeds if isinstance(seeds, Objects) else objects_of(run, seeds)
    if objects.tiles.shape != relief.shape:
        raise BigsegError(f"The seeds have the shape {objects.tiles.shape}, but the relief has {relief.shape}.")
    if "label" in objects.columns and not _has_any(run, objects):
        return objects
    tiling = run.tiling(relief.shape)
    same = relief, mask, ExactKeys(relief.dtype), BOTTOMLESS, run.device, Seeds(objects)
    seams = label_and_settle(run, "fill", _Filler(*same, measurements=()), tiling, with_water_levels=True)
    cost = resolving_cost(tiling) + _lake_cost(tiling)
    settled = run.map("water levels", partial(_settle_water, seams, tiling.tiles), tiling.tiles, cost=cost)
    water = _Water(tiling.tiles, seams.records[0], settled)
    return stitch(run, "flood", _FilledFlooder(*same, needs_seed=True, measurements=("voxels",), water=water))


def _has_any(run: Run, objects: Objects) -> bool:
    looked = run.map("seeds", partial(_look_for_objects, objects), objects.tiles)
    return run.fold("seeds sum", looked, any, assume=True)


def _look_for_objects(objects: Objects, index: int) -> Sections:
    return {"value": len(objects.resolved[index]["anchors"]) > 0}


def _lake_cost(tiling: Tiling) -> Cost:
    return Cost(host_memory=_LAKE_MEMORY * tiling.padded_tile(ONE))


class _Filler(Flooder):
    """The first flood, of which only the water levels count."""

    def cost(self, tiling: Tiling) -> Cost:
        return super().cost(tiling) + _lake_cost(tiling) + Cost(scratch=_LAKE_SCRATCH * tiling.tiles.largest.size)

    def without_reading(self, box: Box) -> Fragments | None:
        empty = super().without_reading(box)
        return empty and empty.with_water_levels(np.zeros(1, np.uint32))

    def label(self, box: Box) -> Fragments:
        markers = self.markers and self.markers.within(box)
        return flood_block(self.block_of(box), self.depth, markers, measurements=(), with_water_levels=True)


@dataclass(frozen=True)
class _Water:
    """The water level at each voxel, as a key."""

    tiles: Grid
    fragments: Records
    settled: Records  # for each tile, the levels of its `nodes`, and of the layer of voxels that faces each neighbour

    def around(self, tile: Box) -> np.ndarray:
        """In a tile, and in the voxels that face it."""
        index, padded = self.tiles.cell_of(tile.start), tile.grown(ONE)
        [levels] = _painted(self.fragments, index, self.settled[index]["nodes"], [padded])
        for other, layer in _layers_beyond(self.tiles, index).items():
            levels[layer.within(padded)] = self.settled[other][f"facing/{index}"]
        return levels


@dataclass
class _FilledFlooder(Flooder):
    """The second flood."""

    water: _Water | None = None
    levels: tuple[np.ndarray, Box] | None = None  # around the tile, once it is loaded

    def cost(self, tiling: Tiling) -> Cost:
        return super().cost(tiling) + _lake_cost(tiling)

    def loaded(self, tile: Box) -> Flooder:
        assert self.water
        return Flooder.loaded(replace(self, levels=(self.water.around(tile), tile.grown(ONE))), tile)

    def block_of(self, box: Box) -> PaddedBlock:
        assert self.levels
        block, (levels, held) = super().block_of(box), self.levels
        water = upload(levels[box.grown(ONE).within(held)], self.device)
        namespace(water).maximum(block.keys, water, out=block.keys)
        return block


def _layers_beyond(tiles: Grid, index: int) -> dict[int, Box]:
    """For each tile that shares a face with this one, its layer of voxels at that face."""
    layers: dict[int, Box] = {}
    for step in neighbour_steps(6):
        moved = tiles[index].shifted(triple(step))
        layers |= {other: moved & tiles[other] for other in tiles.overlapping(moved) if other != index}
    return layers


def _painted(fragments: Records, index: int, of_node: np.ndarray, boxes: list[Box]) -> list[np.ndarray]:
    """A tile's water levels in each of the boxes, and 0 beyond the tile."""
    canvases = [np.zeros(box.shape, np.uint32) for box in boxes]
    for block, runs in runs_by_block(fragments[index]):
        levels = np.append(np.uint32(0), np.maximum(runs.water_level, of_nodes(of_node, runs.node)))
        for canvas, box in zip(canvases, boxes, strict=True):
            if (block & box).size:
                paint(runs.length, np.arange(len(runs), dtype=np.int32), levels, block, canvas, box, box)
    return canvases


def _settle_water(seams: Seams, tiles: Grid, index: int) -> Sections:
    of_node, neighbours = seams.water_levels(index), _layers_beyond(tiles, index)
    own_layers = [_layers_beyond(tiles, other)[index] for other in neighbours]
    painted = _painted(seams.records[0], index, of_node, own_layers) if neighbours else []
    return {"nodes": of_node} | {f"facing/{other}": layer for other, layer in zip(neighbours, painted, strict=True)}
