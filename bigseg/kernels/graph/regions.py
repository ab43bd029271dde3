"""The graph of regions that a part of a volume leaves undecided, and how such graphs are joined and contracted.

Voxels are named by their raster index in the whole volume.

nodes   id: names the node in every graph that holds it; floor: its lowest key; anchor: the first voxel with that key;
        seed: whether it stays where others spill. Nodes that grew from markers also have a `label`, and those in the
        rounds of seams a `share`. Every other column is a measurement, such as `voxels`, that adds up when nodes merge.
edges   a, b: nodes; key: that of the higher voxel; order: that voxel × 32 + the rank of the lower among its neighbours.
links   Edges whose lower voxel lies in another part: node, voxel, key, order.
ports   Where other parts' links arrive: voxel, node.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np

from bigseg.kernels.backend.arrays import Array, dense_ranks, namespace
from bigseg.kernels.backend.jit import Kernel, atomic_add, atomic_min, thread, threads
from bigseg.kernels.backend.table import Table
from bigseg.kernels.graph.spill import BOTTOMLESS, FREE, SEED, WAITING, spill
from bigseg.kernels.measure.groups import order_by

RANK_BITS = 5
_NOT_ADDED = frozenset({"id", "floor", "anchor", "seed", "label", "share"})

NO_EDGES = Table(a=np.empty(0, np.int32), b=np.empty(0, np.int32), key=np.empty(0, np.uint32), order=np.empty(0, int))
NO_LINKS = Table(node=NO_EDGES.a, voxel=NO_EDGES.order, key=NO_EDGES.key, order=NO_EDGES.order)
NO_PORTS = NO_LINKS.only("node", "voxel")


@dataclass(frozen=True)
class RegionGraph:
    nodes: Table
    edges: Table = NO_EDGES
    links: Table = NO_LINKS
    ports: Table = NO_PORTS

    @staticmethod
    def concat(graphs: Sequence["RegionGraph"]) -> "RegionGraph":
        """The graphs side by side, with their nodes in the given order."""
        starts = np.cumsum([0] + [len(graph.nodes) for graph in graphs], dtype=np.int32)
        moved = [
            graph.renumbered(np.arange(start, stop, dtype=np.int32), graph.nodes)
            for graph, start, stop in zip(graphs, starts, starts[1:], strict=False)
        ]
        return RegionGraph(**{part: Table.concat([getattr(graph, part) for graph in moved]) for part in vars(moved[0])})

    def renumbered(self, new_index: Array, nodes: Table) -> "RegionGraph":
        return RegionGraph(
            nodes,
            self.edges.having(a=new_index.take(self.edges.a), b=new_index.take(self.edges.b)),
            self.links.having(node=new_index.take(self.links.node)),
            self.ports.having(node=new_index.take(self.ports.node)),
        )

    def with_links_joined(self, arrived: np.ndarray) -> "RegionGraph":
        """Turns the links that have `arrived` into edges. One that finds no port is implied by other edges."""
        if not arrived.any():
            return self
        links, ports = self.links[arrived], self.ports[np.argsort(self.ports.voxel, kind="stable")]
        port = np.searchsorted(ports.voxel, links.voxel)
        found = np.append(ports.voxel, -1)[port] == links.voxel
        links = links[found]
        joined = Table(a=links.node, b=ports.node[port[found]], key=links.key, order=links.order)
        return replace(self, edges=Table.concat([self.edges, joined]), links=self.links[~arrived])

    def on_a_face(self) -> np.ndarray:
        """Per node, whether it has a link or a port."""
        found = np.zeros(len(self.nodes), bool)
        found[self.links.node] = found[self.ports.node] = True
        return found


class Merged(NamedTuple):
    """What a rule makes of a graph."""

    graph: RegionGraph
    new_index: np.ndarray  # of each old node
    water_level: np.ndarray | None = None  # of each old node, after spills; see spill.py


# A rule takes a graph, and which of its nodes have edges elsewhere. It merges what it can be sure of.
Rule = Callable[[RegionGraph, np.ndarray], Merged]


def spilled(depth: int, graph: RegionGraph, waiting: np.ndarray) -> Merged:
    """The rule of floods and components."""
    state = np.where(graph.nodes.seed, SEED, np.where(waiting, WAITING, FREE))
    nodes, edges, new_index, water_level = contract(graph.nodes, graph.edges, state, depth)
    graph = replace(graph, edges=NO_EDGES).renumbered(new_index, nodes)
    return Merged(replace(graph, edges=spanning_edges(nodes, edges)), new_index, water_level)


def grouped(graph: RegionGraph, groups: np.ndarray) -> Merged:
    """Merges the nodes that have the same number in `groups`."""
    order = order_by(groups - groups.min(initial=0))
    is_leader = np.diff(groups.take(order), prepend=groups.min(initial=0) - 1) != 0
    new_index = np.empty(len(groups), np.int32)
    new_index[order] = dense_ranks(is_leader)
    return Merged(graph.renumbered(new_index, merge_nodes(graph.nodes, new_index, order[is_leader])), new_index)


def rooted(graph: RegionGraph, root: np.ndarray) -> Merged:
    """Merges each node into its root, which keeps its id and its share."""
    is_root = root == np.arange(len(root))
    new_index = dense_ranks(is_root).take(root)
    return Merged(graph.renumbered(new_index, merge_nodes(graph.nodes, new_index, np.flatnonzero(is_root))), new_index)


def contract(nodes: Table, edges: Table, state: Array, depth: int) -> tuple[Table, Table, Array, Array]:
    """The nodes after all spills and the edges that may yet be a pass; each old node's new index and water level."""
    xp = namespace(state)
    spills = spill(nodes.floor, state, edges, depth)
    is_root = spills.root == xp.arange(len(nodes))
    new_index = dense_ranks(is_root).take(spills.root)
    merged = merge_nodes(nodes.having(seed=spills.state == SEED), new_index, xp.flatnonzero(is_root))
    edges = renumbered_edges(edges, new_index)
    joins_seeds = merged.seed.take(edges.a) & merged.seed.take(edges.b)
    return merged, edges[~joins_seeds], new_index, spills.water_level


def renumbered_edges(edges: Table, new_index: Array) -> Table:
    """Those that still join two nodes."""
    a, b = new_index.take(edges.a), new_index.take(edges.b)
    return edges.having(a=a, b=b)[a != b]


def spanning_edges(nodes: Table, edges: Table) -> Table:
    """The minimum spanning forest, with all seeds taken as one node. No other edge can ever be a pass."""
    if not len(edges):
        return edges
    xp, count = namespace(nodes.seed), len(nodes)
    node = xp.where(nodes.seed, count, xp.arange(count)).astype(np.int32)
    grounded = edges.having(a=node.take(edges.a), b=node.take(edges.b))
    return edges[spill(xp.zeros(count + 1, np.uint32), xp.zeros(count + 1, np.uint8), grounded, BOTTOMLESS).crossed]


def blank_nodes(anchors: np.ndarray, floor: int, columns: Sequence[str]) -> Table:
    """Nodes that are no seeds and are named by their anchors, with zeros in the further `columns`."""
    count = len(anchors)
    zeros = {name: np.zeros(count, np.uint64 if name == "label" else np.int64) for name in columns}
    return Table(
        id=anchors, anchor=anchors, floor=np.full(count, floor, np.uint32), seed=np.zeros(count, bool), **zeros
    )


def measurements_of(nodes: Table) -> list[str]:
    """The names of the columns that add up."""
    return [name for name in vars(nodes) if name not in _NOT_ADDED]


def counting_only(nodes: Table, counts: np.ndarray) -> Table:
    """The nodes with measurements of 0 where `counts` is false, since another copy of those nodes carries them."""
    return nodes.having(**{name: (getattr(nodes, name).T * counts).T.copy() for name in measurements_of(nodes)})


def merge_nodes(nodes: Table, group: Array, leaders: Array) -> Table:
    """One node per group, with the id and the share of the group's leader.

    The deepest node gives its anchor, unless some have a label: then the first of those gives anchor and label.
    """
    xp, merged = namespace(group), nodes[leaders]
    _merge_floors_and_seeds(group, nodes.floor, nodes.seed, merged.floor, merged.seed, len(nodes))
    for name in measurements_of(nodes):
        totals = getattr(merged, name)
        totals.fill(0)
        width = prod(totals.shape[1:])
        _add_up(group, getattr(nodes, name).view(np.uint64), totals.view(np.uint64), len(nodes), width)
    if "label" not in nodes:
        return merged.having(anchor=_first_of_lowest(group, nodes.floor, nodes.anchor, merged.floor))

    is_labelled = nodes.label != 0
    has_label = xp.zeros(len(merged), bool)
    has_label[group[is_labelled]] = True
    anchor = _first_of_lowest(
        group, xp.maximum(nodes.floor, 1) * ~is_labelled, nodes.anchor, xp.maximum(merged.floor, 1) * ~has_label
    )
    gives_label = is_labelled & (nodes.anchor == anchor.take(group))
    merged.label[group[gives_label]] = nodes.label[gives_label]
    return merged.having(anchor=anchor)


def _first_of_lowest(group: Array, floor: Array, anchor: Array, group_floor: Array) -> Array:
    first = namespace(group).full(len(group_floor), np.iinfo(np.int64).max)
    _merge_anchors(group, floor, anchor, group_floor, first.view(np.uint64), len(group))
    return first


@Kernel
def _merge_floors_and_seeds(
    group: Array, floor: Array, seed: Array, group_floor: Array, group_seed: Array, count: int
) -> None:
    for node in range(thread(), count, threads()):
        atomic_min(group_floor, group[node], floor[node])
        if seed[node]:
            group_seed[group[node]] = True


@Kernel
def _add_up(group: Array, values: Array, totals: Array, count: int, width: int) -> None:
    for node in range(thread(), count, threads()):
        for column in range(width):
            atomic_add(totals, group[node] * width + column, values[node * width + column])


@Kernel
def _merge_anchors(
    group: Array, floor: Array, anchor: Array, group_floor: Array, group_anchor: Array, count: int
) -> None:
    for node in range(thread(), count, threads()):
        if floor[node] == group_floor[group[node]]:
            atomic_min(group_anchor, group[node], np.uint64(anchor[node]))
