"""Rules that merge the nodes of a graph of contacts. Each has the form of `regions.Rule`."""

from dataclasses import replace

import numpy as np

from bigseg.errors import BigsegError
from bigseg.kernels.graph.contacts import add_contacts
from bigseg.kernels.graph.regions import Merged, RegionGraph, grouped, rooted
from bigseg.wording import option

STRONGEST = 2 * (2**16 - 1)  # a face's value between two voxels of the highest 16-bit value
_LEAST_CHANCE = 0.001  # keeps the logarithms of the multicut's costs finite


def average_linkage(limit: float, graph: RegionGraph, waiting: np.ndarray) -> Merged:
    """GASP: merges while the weakest contact's mean is below `limit`, a share of the strongest. Seeds stay apart."""
    from bigseg.kernels.graph.linkage import link_averages

    edges, frozen = add_contacts(graph.edges), waiting.copy()
    ends = np.stack([edges.a, edges.b], axis=1).ravel().astype(np.int64)
    area, total, key, order = (column.astype(np.int64) for column in (edges.area, edges.total, edges.key, edges.order))
    root = link_averages(ends, area, total, key, order, frozen, graph.nodes.seed.copy(), limit * STRONGEST)
    # A region that is not frozen has no weak contact left that it could merge over, and never will.
    undecided = edges[frozen[root[edges.a]] & frozen[root[edges.b]]]
    graph, new_index, _ = rooted(replace(graph, edges=undecided), root)
    return Merged(replace(graph, edges=add_contacts(graph.edges)), new_index)


def solve_whole(solver: str, limit: float, graph: RegionGraph, _: np.ndarray) -> Merged:
    """`mutex` or `multicut`, on a graph that is complete. Both are given it in an order that the image decides."""
    try:
        from bioimage_cpp import graph as solvers
    except ImportError:
        chosen = option("partition", solver)
        raise BigsegError(f"{chosen} needs the package bioimage-cpp. Install it, or use gasp.") from None

    group, edges = np.arange(len(graph.nodes)), graph.edges
    if len(edges):
        used = np.unique(np.r_[edges.a, edges.b])
        used, rank = used[np.argsort(graph.nodes.id[used])], np.empty(len(group), np.int32)
        rank[used] = np.arange(len(used))
        edges = add_contacts(edges.having(a=rank[edges.a], b=rank[edges.b]))
        pairs, mean = np.stack([edges.b, edges.a], axis=1).astype(np.uint64), edges.total / edges.area / STRONGEST
        if solver == "mutex":
            weak = mean < limit
            attractions = solvers.UndirectedGraph.from_edges(len(used), pairs[weak])
            parts = solvers.mutex_watershed.mutex_watershed_clustering(
                attractions, limit - mean[weak], pairs[~weak], mean[~weak] - limit
            )
        else:
            cut = _LEAST_CHANCE + (1 - 2 * _LEAST_CHANCE) * mean
            costs = edges.area / edges.area.max() * np.log((1 - cut) / cut * limit / (1 - limit))
            problem = solvers.multicut.MulticutObjective(solvers.UndirectedGraph.from_edges(len(used), pairs), costs)
            chain = [solvers.multicut.GreedyAdditiveMulticut(), solvers.multicut.KernighanLinMulticut()]
            parts = solvers.multicut.ChainedMulticutSolvers(chain).optimize(problem)
        group[used] = len(group) + parts.astype(int)
    return grouped(replace(graph, edges=graph.edges[:0]), group)
