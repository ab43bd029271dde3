"""Settles the regions that cross tiles, on the workers, in rounds whose tasks do not grow with the volume.

Each round has a grid of *groups*, twice as coarse as the one before and shifted so that their faces do not meet. A
task hands each edge that it cannot settle to the next round's group that holds the edge. A node may thus be in
several groups at once, each of which has a *share* of it. A group that gathers the whole has all of the node's edges:
only then may the node spill or, if it has no edge left, leave the rounds as a finished object.

A task's record holds `piece/G` for each group G that it sends any node to, and `objects`. For each source S that it
received from, `destinations/S` says where each of those nodes went: to a `group` and a `row` of that piece, or to a row
of `objects`. A task that received nothing has an empty record. A tile's has `destinations` for its own nodes.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bigseg.cost import Cost
from bigseg.geometry import Box, Grid, coordinates, triple
from bigseg.kernels.backend.arrays import dense_ranks
from bigseg.kernels.backend.table import Table
from bigseg.kernels.graph.regions import (
    NO_LINKS,
    NO_PORTS,
    RANK_BITS,
    Merged,
    RegionGraph,
    Rule,
    counting_only,
    grouped,
)
from bigseg.ops.schema import Measurements, TileObjects
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Records, Sections

WHOLE = 2**62  # All the shares of a node together. A round splits one eight ways at most, so it lasts for 20 rounds.
_FINISHED = -1  # in place of a group
_FEW_GROUPS = 8  # So many are settled by a single task.


def round_grids(tiles: Grid) -> list[Grid]:
    """The tiles, then the groups of each round, down to a single one."""
    grids, pitch = [tiles], np.array(tiles.pitch)
    while len(grids[-1]) > 1:
        span = pitch << (len(grids) - 1)
        first_face = pitch // 2 if len(grids) == 1 else span // 2 - 3 * pitch // 4
        undivided = (span >= tiles.shape) | (len(grids[-1]) <= _FEW_GROUPS)
        size = np.where(undivided, tiles.shape, span)
        shift = np.where(undivided, 0, (span - first_face) % span)
        grids.append(Grid(tiles.shape, triple(size), triple(shift)))
    return grids


def shares_of(weight: np.ndarray, total: np.ndarray, is_owned: np.ndarray) -> np.ndarray:
    """A tile's share of objects of which it has `weight` in `total`. An object's owner always has some."""
    portion, remainder = np.divmod(WHOLE, total + 1)
    return portion * weight + (portion + remainder) * is_owned


def with_copies_joined(graph: RegionGraph) -> Merged:
    """Makes one node of those that have the same id, with all their shares."""
    joined, new_index, _ = grouped(graph, graph.nodes.id)
    share = np.zeros(len(joined.nodes), np.int64)
    np.add.at(share, new_index, graph.nodes.share)
    return Merged(replace(joined, nodes=joined.nodes.having(share=share)), new_index)


def hand_on(graph: RegionGraph, box: Box, groups: Grid | None) -> tuple[Sections, Table]:
    """The sections for the next round, and the destination of each node."""
    nodes, edges = graph.nodes, graph.edges
    is_tied = _is_tied(graph)
    is_open = is_tied | (nodes.share < WHOLE)
    destinations = Table(group=np.full(len(nodes), _FINISHED, np.int32), row=dense_ranks(~is_open))
    sections: Sections = {"objects": nodes.without("id", "seed", "share")[~is_open]}
    if groups is None or not is_open.any():
        return sections, destinations

    of_edge = _group_near(edges.order >> RANK_BITS, box, groups)
    of_link, of_port = groups.cell_of_voxel(graph.links.voxel), groups.cell_of_voxel(graph.ports.voxel)
    # A node without edges here heads for the voxel that names it, where its other copies are also bound.
    lone = np.flatnonzero(is_open & ~is_tied)
    named_by = np.maximum(nodes.id[lone], ~nodes.id[lone])  # A seed's id is the complement of a voxel.
    of_lone = _group_near(named_by, box, groups)
    addressed = np.concatenate([of_edge, of_link, of_port, of_lone])
    targets = [group for group in groups.overlapping(box) if group in addressed]
    pieces = [
        RegionGraph(nodes, edges[of_edge == group], graph.links[of_link == group], graph.ports[of_port == group])
        for group in targets
    ]
    members = np.array([_is_tied(piece) for piece in pieces])
    members[np.searchsorted(targets, of_lone), lone] = True

    share, remainder = np.divmod(nodes.share, np.maximum(members.sum(axis=0), 1))
    for group, member, piece in zip(targets, members, pieces, strict=True):
        # The first piece that holds a node carries its measurements, and is its destination.
        rows = np.flatnonzero(member)
        is_first = destinations.group[rows] == _FINISHED
        destinations.group[rows[is_first]] = group
        destinations.row[rows[is_first]] = np.flatnonzero(is_first)
        sent = counting_only(nodes[rows], is_first).having(share=share[rows] + remainder[rows] * is_first)
        sections[f"piece/{group}"] = vars(piece.renumbered(dense_ranks(member), sent))
    return sections, destinations


def _is_tied(graph: RegionGraph) -> np.ndarray:
    """Per node, whether it has an edge, a link or a port."""
    is_tied = graph.on_a_face()
    is_tied[graph.edges.a] = is_tied[graph.edges.b] = True
    return is_tied


def _group_near(voxels: np.ndarray, box: Box, groups: Grid) -> np.ndarray:
    """The group of the point of `box` that is nearest to each voxel."""
    z, y, x = map(np.clip, coordinates(voxels, groups.shape), box.start, np.subtract(box.stop, 1))
    return groups.cell_of((z, y, x))


@dataclass(frozen=True)
class Seams:
    """The records of the tiles, and then those of each round."""

    records: list[Records]

    @staticmethod
    def settle(
        run: Run, grids: list[Grid], tiles: Records, rule: Rule, cost: Cost, with_water_levels: bool = False
    ) -> "Seams":
        records = [tiles]
        for number in range(1, len(grids)):
            sources, groups, following = grids[number - 1], grids[number], [*grids, None][number + 1]
            task = partial(_settle_group, sources, groups, following, records[-1], rule, with_water_levels)
            records.append(run.map(f"seams {number}", task, groups, cost=cost))
        return Seams(records)

    def resolve(self, tile: int) -> TileObjects:
        """The objects in which a tile's nodes end."""
        objects, rows, _ = self._follow(tile)
        _, first, same = np.unique(objects.anchor, return_index=True, return_inverse=True)
        return TileObjects(Measurements(**vars(objects[first])), same.astype(np.int32).take(rows))

    def water_levels(self, tile: int) -> np.ndarray:
        """How high the rounds raise the water level of each of a tile's nodes."""
        return self._follow(tile)[2]

    def _follow(self, tile: int) -> tuple[Table, np.ndarray, np.ndarray]:
        """Follows a tile's nodes through the rounds: the objects they end in, and each node's row and water level."""
        record = self.records[0][tile]
        own, found = record["destinations"], [record["objects"]]
        final_row, water_level = own.row.copy(), np.zeros(len(own), np.uint32)
        # The nodes that are still on their way, and where each is in this round.
        nodes = np.flatnonzero(own.group != _FINISHED)
        source, group, row = np.full(len(nodes), tile), own.group[nodes], own.row[nodes]
        for records in self.records[1:]:
            onward = np.empty(len(nodes), int)
            for index in np.unique(group):
                record, here = records[index], np.flatnonzero(group == index)
                for sender in np.unique(source[here]):
                    sent = here[source[here] == sender]
                    ends = record[f"destinations/{sender}"][row[sent]]
                    onward[sent], row[sent] = ends.group, ends.row
                    if "water_level" in ends:
                        water_level[nodes[sent]] = np.maximum(water_level[nodes[sent]], ends.water_level)
                ended = here[onward[here] == _FINISHED]
                if len(ended):
                    rows, inverse = np.unique(row[ended], return_inverse=True)
                    final_row[nodes[ended]] = sum(map(len, found)) + inverse
                    found.append(record["objects"][rows])
            goes_on = onward != _FINISHED
            nodes, row = nodes[goes_on], row[goes_on]
            source, group = group[goes_on], onward[goes_on]
        return Table.concat(found), final_row, water_level


def _settle_group(
    sources: Grid,
    groups: Grid,
    following: Grid | None,
    previous: Records,
    rule: Rule,
    with_water_levels: bool,
    index: int,
) -> Sections:
    box = groups[index]
    piece = f"piece/{index}"
    senders = {sender: record for sender in sources.overlapping(box) if piece in (record := previous[sender])}
    if not senders:
        return {}
    pieces = [RegionGraph(**record[piece]) for record in senders.values()]
    counts = [len(each.nodes) for each in pieces]
    graph = RegionGraph.concat(pieces)
    del pieces

    graph, same, _ = with_copies_joined(graph)
    graph = replace(graph.with_links_joined(np.ones(len(graph.links), bool)), links=NO_LINKS, ports=NO_PORTS)
    graph, new_index, water_level = rule(graph, graph.nodes.share < WHOLE)
    sections, destinations = hand_on(graph, box, following)
    destinations = destinations[new_index]
    if with_water_levels:
        destinations = destinations.having(water_level=water_level)
    for sender, rows in zip(senders, np.split(same, np.cumsum(counts)[:-1]), strict=True):
        sections[f"destinations/{sender}"] = destinations[rows]
    return sections
