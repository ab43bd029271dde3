"""Average linkage on a part of a graph, after Lu, Zlateski and Seung (arXiv:2106.10795). It runs on the host.

The weakest contact goes first. A region is *frozen* if not all of its edges are known, or if its weakest contact could
not be decided. A merge never makes a contact weaker than both of its parts, so the merges of two other regions are
those that the whole graph would get. Two regions that each hold a seed never merge, as if their contact were infinitely
strong.

A region may also join a frozen one that is its only frozen neighbour. Whatever that one merges with elsewhere touches
nothing here, and so leaves their contact as it is. Without this rule, all that is to join the medium around many small
organs would wait for the last round of seams.
"""

from heapq import heapify, heappop, heappush
from typing import Any

import numpy as np

from bigseg.kernels.backend.jit import Helper, HostFunction


@Helper
def _frozen_neighbours(
    node: int, first: np.ndarray, following: np.ndarray, ends: np.ndarray, area: np.ndarray, frozen: np.ndarray
) -> int:
    count, end = 0, first[node]
    while end >= 0:
        if area[end >> 1] and frozen[ends[end ^ 1]]:
            count += 1
        end = following[end]
    return count


@HostFunction
def link_averages(
    ends: np.ndarray,
    area: np.ndarray,
    total: np.ndarray,
    key: np.ndarray,
    order: np.ndarray,
    frozen: np.ndarray,
    is_seed: np.ndarray,
    limit: float,
) -> np.ndarray:
    """Merges over contacts whose mean is below `limit`, and returns each node's root. It changes all its arguments.

    A frozen node stays the root of those that join it.
    """
    count = len(frozen)
    root, degree = np.arange(count), np.zeros(count, np.int64)
    # Each node has a linked list of its edges' ends. `ends[i ^ 1]` is the neighbour across end i.
    first, following = np.full(count, -1), np.empty(len(ends), np.int64)
    edge_between = dict()  # noqa: C408  (Numba infers no type for a literal)
    for end, node in enumerate(ends):
        following[end], first[node] = first[node], end
        degree[node] += 1
        if node > ends[end ^ 1]:
            edge_between[node * count + ends[end ^ 1]] = end >> 1
    queue: list[Any] = [
        (total[e] / area[e], key[e], order[e], area[e], e) for e in np.flatnonzero(total / area < limit)
    ]
    heapify(queue)
    while queue:
        _, _, _, area_then, edge = heappop(queue)
        if area[edge] != area_then:
            continue
        kept, gone = ends[2 * edge], ends[2 * edge + 1]
        if is_seed[kept] and is_seed[gone]:
            continue
        if (frozen[kept], degree[kept]) < (frozen[gone], degree[gone]):
            kept, gone = gone, kept
        # A seed must wait too, since a frozen region may yet gain one.
        if frozen[kept] and (
            frozen[gone] or is_seed[gone] or _frozen_neighbours(gone, first, following, ends, area, frozen) > 1
        ):
            frozen[gone] = True
            continue
        root[gone] = kept
        is_seed[kept] |= is_seed[gone]
        area[edge] = 0
        after = first[gone]
        while after >= 0:
            end, after = after, following[after]
            moved, other = end >> 1, ends[end ^ 1]
            if not area[moved]:
                continue
            twin = edge_between.setdefault(max(kept, other) * count + min(kept, other), moved)
            if twin == moved:
                ends[end], following[end], first[kept] = kept, first[kept], end
                degree[kept] += 1
                continue
            area[twin] += area[moved]
            total[twin] += total[moved]
            area[moved] = 0
            if (key[moved], order[moved]) < (key[twin], order[twin]):
                key[twin], order[twin] = key[moved], order[moved]
            if total[twin] / area[twin] < limit:
                heappush(queue, (total[twin] / area[twin], key[twin], order[twin], area[twin], twin))
    for node in range(count):
        while root[root[node]] != root[node]:
            root[node] = root[root[node]]
    return root
