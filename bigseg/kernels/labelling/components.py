"""Connected components of one block, by union-find on its runs."""

from dataclasses import replace
from functools import lru_cache
from math import prod

import numpy as np

from bigseg.geometry import Triple, coordinates, flat_index, strides
from bigseg.kernels.backend.arrays import Array, namespace, to_host, trimmed
from bigseg.kernels.backend.bits import WORD, lowest_bit
from bigseg.kernels.backend.jit import Helper, Kernel, atomic_add, atomic_cas, row_start, thread, threads
from bigseg.kernels.filters.histogram import histogram
from bigseg.kernels.graph.regions import NO_EDGES, RegionGraph, blank_nodes
from bigseg.kernels.graph.spill import find_root
from bigseg.kernels.labelling.faces import ONE, PaddedBlock, neighbour_steps
from bigseg.kernels.labelling.fragments import NO_NODE, Fragments
from bigseg.kernels.labelling.runs import Runs, interior, run_at

PRESENT, MISSING = 0, 255  # the block's uint8 keys
_STEP_COLUMNS = 7  # of `_earlier_neighbours`


def measured_in_components(connectivity: int) -> tuple[str, ...]:
    """Components within slices also count their runs that lie `on_edge` of the slice."""
    return ("voxels", "on_edge") if connectivity == 4 else ("voxels",)


def label_block(block: PaddedBlock) -> Fragments:
    """A component's anchor is its first voxel, and it has the measurements that `measured_in_components` names."""
    xp, runs = namespace(block.keys), Runs.of(block.keys)
    index = xp.arange(len(runs.values), dtype=np.int32)
    parent, steps = index.copy(), xp.asarray(_earlier_neighbours(block.connectivity, block.keys.shape))
    _unite_runs(parent, _as_bits(block.keys), runs.ends, runs.first_of_word, steps, len(steps), *interior(block.keys))
    first_runs = xp.flatnonzero((parent == index) & (runs.values == PRESENT))
    first_voxel = runs.bounds.take(first_runs).astype(np.int64)
    node_of_root = xp.empty_like(parent)
    node_of_root[first_runs] = index[: len(first_runs)]
    node, voxels = xp.empty_like(parent), xp.zeros(len(first_runs), np.int64)
    _number_runs(parent, runs.bounds, runs.values, node_of_root, node, voxels.view(np.uint64), len(node))
    runs = replace(runs, values=node)

    anchor = flat_index(coordinates(first_voxel, runs.shape), block.volume_shape)
    anchor += flat_index(block.box.start, block.volume_shape)
    nodes = blank_nodes(to_host(anchor), 0, ()).having(voxels=to_host(voxels))
    if block.connectivity == 4:
        nodes = nodes.having(on_edge=to_host(_runs_on_edge(block, runs, len(nodes))))
    links, ports = block.links_and_ports(block.crossings(in_any_order=True), runs)
    return Fragments.of_block(block.box, runs, RegionGraph(nodes, NO_EDGES, links, ports))


def _runs_on_edge(block: PaddedBlock, runs: Runs, count: int) -> Array:
    _, y, x = (at + start for at, start in zip(coordinates(runs.bounds[:-1], runs.shape), block.box.start, strict=True))
    on_edge = (y == 0) | (y == block.volume_shape[1] - 1) | (x == 0) | (x + runs.lengths == block.volume_shape[2])
    return histogram((runs.values + 1) * on_edge, 0, 1, count + 1)[1:]


def _as_bits(keys: Array) -> Array:
    """Words with a bit for each voxel of a padded block, which is set if the voxel is present and not in the halo."""
    xp = namespace(keys)
    bits, is_missing = xp.array(_bits_within_halo(keys.shape)), xp.packbits(keys, bitorder="little")
    bits[: len(is_missing)] &= ~is_missing
    return bits.view(np.uint32)


@lru_cache(maxsize=8)
def _bits_within_halo(shape: Triple) -> np.ndarray:
    """In whole words, and one to spare."""
    is_inside = np.zeros((prod(shape) // WORD + 2) * WORD, bool)
    trimmed(is_inside[: prod(shape)].reshape(shape), ONE).fill(True)
    return np.packbits(is_inside, bitorder="little")


def _earlier_neighbours(connectivity: int, shape: Triple) -> np.ndarray:
    """For each neighbour in an earlier row: how many rows and columns away it is, its offset, and two *detours*.

    A detour is the offsets of two voxels. If both are present, they join the voxel to this neighbour anyway.
    """
    plane, row, _ = strides(shape)
    found = []
    for dz, dy, dx in neighbour_steps(connectivity).tolist():
        if (dz, dy) >= (0, 0):
            continue
        offset = dz * plane + dy * row + dx
        to_the_left, above = (-1, offset - 1), (-row, offset - row)
        if dx:
            detours = (dx, dx, offset - dx, offset - dx)
        elif dz and dy:
            detours = (*to_the_left, dy * row, dy * row)
        else:
            detours = (*to_the_left, *(above if dz else to_the_left))
        found.append((dz * (shape[1] - 2) + dy, dx, offset, *detours))
    return np.array(found)


@Helper
def _unite(parent: Array, one: int, other: int) -> None:
    a, b = find_root(parent, one), find_root(parent, other)
    while a != b:
        high, low = max(a, b), min(a, b)
        a, b = find_root(parent, atomic_cas(parent, high, high, low)), find_root(parent, low)


@Helper
def _word_at(bits: Array, voxel: int) -> np.int64:
    """The bits of a word of voxels from this one on. Higher bits mean nothing."""
    word = voxel >> 5
    return (np.int64(bits[word]) | (np.int64(bits[word + 1]) << WORD)) >> (voxel & (WORD - 1))


@Kernel
def _unite_runs(
    parent: Array, present: Array, ends: Array, first_of_word: Array, steps: Array, neighbours: int,
    rows: int, height: int, width: int, plane_stride: int, row_stride: int, first: int,
) -> None:  # fmt: skip
    for row in range(thread(), rows, threads()):
        for start in range(0, width, WORD):
            at = first + row_start(row, height, plane_stride, row_stride) + start
            own = _word_at(present, at) & ((np.int64(1) << min(width - start, WORD)) - 1)
            if own == 0:
                continue
            for n in range(0, neighbours * _STEP_COLUMNS, _STEP_COLUMNS):
                joins = own & _word_at(present, at + steps[n + 2])
                joins &= ~(_word_at(present, at + steps[n + 3]) & _word_at(present, at + steps[n + 4]))
                joins &= ~(_word_at(present, at + steps[n + 5]) & _word_at(present, at + steps[n + 6]))
                while joins:
                    x, joins = start + lowest_bit(joins), joins & (joins - 1)
                    other = run_at(ends, first_of_word, width, row + steps[n], x + steps[n + 1])
                    _unite(parent, run_at(ends, first_of_word, width, row, x), other)


@Kernel
def _number_runs(
    parent: Array, bounds: Array, values: Array, node_of_root: Array, node: Array, sizes: Array, count: int
) -> None:
    for run in range(thread(), count, threads()):
        node[run] = NO_NODE
        if values[run] == PRESENT:
            node[run] = node_of_root[find_root(parent, run)]
            atomic_add(sizes, node[run], np.uint64(bounds[run + 1] - bounds[run]))
