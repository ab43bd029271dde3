"""Floods one block, as far as that can be done without seeing the others."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bigseg.geometry import Box, Triple, border_faces, flat_index
from bigseg.kernels.backend.arrays import Array, namespace, to_host
from bigseg.kernels.backend.jit import Kernel, thread, threads
from bigseg.kernels.backend.table import Table
from bigseg.kernels.graph.regions import (
    RANK_BITS,
    RegionGraph,
    blank_nodes,
    contract,
    renumbered_edges,
    spanning_edges,
)
from bigseg.kernels.graph.spill import FREE, OUTSIDE, SEED
from bigseg.kernels.labelling.basins import find_basins
from bigseg.kernels.labelling.faces import PaddedBlock
from bigseg.kernels.labelling.fragments import Fragments
from bigseg.kernels.labelling.keys import LOWEST
from bigseg.kernels.labelling.markers import NO_MARKERS, Markers
from bigseg.kernels.labelling.measuring import MEASUREMENTS, measure_regions
from bigseg.kernels.labelling.runs import Runs
from bigseg.kernels.labelling.saddles import find_saddles


def flood_block(
    block: PaddedBlock,
    depth: int,
    markers: Markers | None = None,
    *,
    measurements: Sequence[str] = MEASUREMENTS,
    is_masked: bool = False,
    lowest_is_plain: bool = False,
    for_any_depth: bool = False,
    with_water_levels: bool = False,
) -> Fragments:
    """Divides a block among its minima that are `depth` levels deep, and the seeds of the markers inside it.

    With markers, nodes have a `label`, which is 0 for those of no seed. `for_any_depth` keeps the passes between seeds
    too, so that the graph can be flooded deeper. `with_water_levels` gives each run the water level that it has so far.
    `lowest_is_plain` promises that no key is below LOWEST, and that no marker has that key.
    """
    xp, marked = namespace(block.keys), markers or NO_MARKERS
    crossings = block.crossings()
    voxels, basins = find_basins(block, crossings, marked)
    edges = find_saddles(block, crossings, voxels)
    if lowest_is_plain:
        # Such voxels end up together in any order. If their ways out of the block came first, each would wait alone.
        leaves_plain = (edges.b == 0) & (edges.key == LOWEST)
        edges = edges.having(order=xp.where(leaves_plain, np.iinfo(np.int64).max, edges.order))

    state = xp.full(len(basins), FREE, np.uint8)
    state[0] = OUTSIDE
    state[1 : 1 + len(marked.seeds)] = SEED
    nodes, open_edges, new_index, water_level = contract(basins, edges, state, depth)
    if for_any_depth:
        nodes.seed.fill(False)
    edges = renumbered_edges(edges, new_index) if for_any_depth else open_edges

    # The halo's node goes, which leaves its voxels with NO_NODE.
    nodes, edges, node_of_basin = nodes[1:], edges[edges.b != 0], new_index - 1
    edges = spanning_edges(nodes, edges.having(a=edges.a - 1, b=edges.b - 1))
    if with_water_levels:
        runs, levels = _runs_of_lakes(voxels, node_of_basin, water_level)
    else:
        relabel(voxels, node_of_basin)
        runs = Runs.of(voxels)

    anchor = block.in_volume(nodes.anchor)
    measured = measure_regions(block, runs, len(nodes), measurements, is_masked)
    nodes = nodes.having(id=anchor, anchor=anchor, **measured).on_host()
    if markers:
        nodes = _named_after(markers.seeds, nodes)
    higher_voxel, rank = xp.divmod(edges.order, 2**RANK_BITS)
    edges = edges.having(order=(block.in_volume(higher_voxel) << RANK_BITS) + rank).on_host()
    fragments = Fragments.of_block(block.box, runs, RegionGraph(nodes, edges, *block.links_and_ports(crossings, runs)))
    return fragments.with_water_levels(to_host(levels)) if with_water_levels else fragments


def flood_plain(box: Box, volume_shape: Triple, columns: Sequence[str]) -> Fragments:
    """The same as `flood_block` where the block and its halo have the lowest key and no marker."""
    node = blank_nodes(np.array([flat_index(box.start, volume_shape)]), LOWEST, columns)
    node.voxels[:] = box.size
    node.border[:] = sum(face.size for face in border_faces(box, volume_shape))
    return Fragments.of_plain(box, volume_shape, node)


def seed_ids(anchors: np.ndarray) -> np.ndarray:
    """The ids of the nodes of seeds. They are negative, since an anchor need not be a marker, and may name a basin."""
    return ~anchors


def relabel(labels: Array, new_label: Array) -> None:
    """Changes each of the labels to its entry in `new_label`."""
    _relabel(labels, new_label, labels.size)


def _named_after(seeds: Table, nodes: Table) -> Table:
    """The seeds' nodes come first, as their basins did, since a seed never spills."""
    others = nodes[len(seeds) :]
    return nodes.having(
        id=np.concatenate([seed_ids(seeds.anchor), others.id]),
        anchor=np.concatenate([seeds.anchor, others.anchor]),
        label=np.concatenate([seeds.label, np.zeros(len(others), np.uint64)]),
    )


def _runs_of_lakes(basins: Array, node_of_basin: Array, water_level: Array) -> tuple[Runs, Array]:
    """Runs of nodes that also end where the water level changes, and the level of each. It overwrites `basins`."""
    xp = namespace(basins)
    pairs = (node_of_basin.astype(np.int64) << 32) | water_level.astype(np.int64)
    _, first_basin, lake_of_basin = xp.unique(pairs, return_index=True, return_inverse=True)
    relabel(basins, first_basin.astype(np.int32).take(lake_of_basin))
    runs = Runs.of(basins)
    return replace(runs, values=node_of_basin.take(runs.values)), water_level.take(runs.values)


@Kernel
def _relabel(labels: Array, new_label: Array, count: int) -> None:
    for i in range(thread(), count, threads()):
        labels[i] = new_label[labels[i]]
