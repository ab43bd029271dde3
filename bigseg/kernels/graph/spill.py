"""Borůvka's algorithm with a stopping rule: the one piece of logic behind floods, components and their seams.

Edges are strictly ordered by (key, order). A region's *pass* is its lowest outgoing edge. If the pass lies `depth`
levels or more above the region's floor, the region is a seed and stays. Otherwise it *spills*: it joins the region
across its pass. Whether a spill is right depends on that region alone, so spills may be made in any order.

The highest pass over which a node's regions spill on their way to a seed is its *water level*: how high the water must
rise from the seeds before it reaches the node.
"""

from dataclasses import dataclass

import numpy as np

from bigseg.kernels.backend.arrays import Array, namespace
from bigseg.kernels.backend.jit import Helper, Kernel, atomic_cas, atomic_min, thread, threads
from bigseg.kernels.backend.pairs import VACANT, pair_of
from bigseg.kernels.backend.table import Table
from bigseg.kernels.labelling.keys import LEVEL_BITS, TIE_BITS

FREE = 0
WAITING = 1  # Not all of its edges are known: others may spill into it, but it cannot spill.
SEED = 2
OUTSIDE = 3  # Stands for everything beyond a block: a region whose pass leads here waits.
BOTTOMLESS = 1 << LEVEL_BITS  # a depth that no region reaches


@dataclass(frozen=True)
class Spills:
    root: Array  # per node, the node that stands for its region
    water_level: Array  # per node, as far as these spills raise it
    state: Array  # per root
    crossed: Array  # per edge, whether a region spilled over it


def spill(floor: Array, state: Array, edges: Table, depth: int) -> Spills:
    """Makes every spill that can be made. `edges` has the columns a, b, key and order."""
    xp, nodes = namespace(floor), len(floor)
    floor, state = floor.copy(), state.astype(np.uint8)
    root, crossed = xp.arange(nodes, dtype=np.int32), xp.zeros(len(edges), bool)
    target, passes = root.copy(), xp.empty(nodes, np.uint64)
    water_level = xp.zeros(nodes, np.uint32)
    live = xp.arange(len(edges), dtype=np.int32)
    while len(live):
        passes.fill(VACANT)
        is_live = xp.empty(len(live), bool)
        _find_passes(root, state, edges.a, edges.b, edges.key, live, len(live), passes, is_live)
        live = live.take(xp.flatnonzero(is_live))
        if len(live):
            _break_ties(root, edges.a, edges.b, edges.key, edges.order, live, len(live), passes)
            _choose_targets(
                root, state, floor, passes, edges.a, edges.b, edges.key, target, crossed, water_level, nodes, depth
            )
            _break_mutual_spills(target, nodes)
            _follow_targets(root, target, floor, water_level, nodes)
    return Spills(root, water_level, state, crossed)


@Helper
def find_root(parent: Array, node: int) -> np.int32:
    at = np.int32(node)
    above = parent[at]
    while above != at:
        higher = parent[above]
        if higher != above:
            atomic_cas(parent, at, above, higher)
        at, above = above, higher
    return at


@Kernel
def _find_passes(
    root: Array, state: Array, a: Array, b: Array, key: Array, live: Array, count: int, passes: Array, is_live: Array
) -> None:
    # A pass is the pair of its key and its edge. Masks stand in for branches, at which the CPU would guess wrong.
    for i in range(thread(), count, threads()):
        edge = live[i]
        first, second = root[a[edge]], root[b[edge]]
        is_first_free, is_second_free = (state[first] == FREE), (state[second] == FREE)
        is_live[i] = (first != second) & (is_first_free | is_second_free)
        offer = pair_of(key[edge], edge) | np.uint64(-np.int64(first == second))
        atomic_min(passes, first, offer | np.uint64(np.int64(is_first_free) - 1))
        atomic_min(passes, second, offer | np.uint64(np.int64(is_second_free) - 1))


@Helper
def _break_tie(passes: Array, region: int, offer: np.uint64, edge: int, order: Array) -> None:
    held = passes[region]
    # The two differ in their edges alone.
    while (((held ^ offer) - np.uint64(1)) >> np.uint64(32)) == 0:
        if order[np.uint32(held)] <= order[edge]:
            break
        found = atomic_cas(passes, region, held, offer)
        held = offer if found == held else found


@Kernel
def _break_ties(
    root: Array, a: Array, b: Array, key: Array, order: Array, live: Array, count: int, passes: Array
) -> None:
    for i in range(thread(), count, threads()):
        edge = live[i]
        _break_tie(passes, root[a[edge]], pair_of(key[edge], edge), edge, order)
        _break_tie(passes, root[b[edge]], pair_of(key[edge], edge), edge, order)


@Kernel
def _choose_targets(
    root: Array, state: Array, floor: Array, passes: Array, a: Array, b: Array, key: Array,
    target: Array, crossed: Array, water_level: Array, nodes: int, depth: int,
) -> None:  # fmt: skip
    for region in range(thread(), nodes, threads()):
        if passes[region] != VACANT:
            edge = np.uint32(passes[region])
            across = root[b[edge]] if root[a[edge]] == region else root[a[edge]]
            if (np.int64(key[edge]) >> TIE_BITS) - (np.int64(floor[region]) >> TIE_BITS) >= depth:
                state[region] = np.uint8(SEED)
            elif state[across] == OUTSIDE:
                state[region] = np.uint8(WAITING)
            else:
                target[region] = across
                crossed[edge] = True
                water_level[region] = max(water_level[region], key[edge])


@Kernel
def _break_mutual_spills(target: Array, nodes: int) -> None:
    for region in range(thread(), nodes, threads()):
        if (target[target[region]] == region) & (region < target[region]):
            target[region] = np.int32(region)


@Kernel
def _follow_targets(root: Array, target: Array, floor: Array, water_level: Array, nodes: int) -> None:
    for node in range(thread(), nodes, threads()):
        before = root[node]
        after = find_root(target, before)
        root[node] = after
        water_level[node] = max(water_level[node], water_level[before])
        if before == node:
            atomic_min(floor, after, floor[node])
