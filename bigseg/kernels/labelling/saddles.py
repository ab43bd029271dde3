"""The edges between basins that may be a pass.

An edge is no pass if a *detour* of lower edges joins its ends. Most edges have one that leads over two voxels right
beside them, and looking for those needs no branches. The few edges that are left are the *saddles*.
"""

from itertools import product

import numpy as np

from bigseg.geometry import Triple, strides
from bigseg.kernels.backend.arrays import Array, namespace
from bigseg.kernels.backend.bits import lowest_bit
from bigseg.kernels.backend.jit import Helper, Kernel, atomic_add, lane, lanes, team, teams, thread, threads
from bigseg.kernels.backend.table import Table
from bigseg.kernels.filters.smooth import SEGMENT
from bigseg.kernels.graph.regions import RANK_BITS
from bigseg.kernels.labelling.faces import PaddedBlock, is_lower, neighbour_steps, rank_among_neighbours
from bigseg.kernels.labelling.runs import interior

_DETOURS = 4  # that are tried for each edge
_COLUMNS = 1 + 2 * _DETOURS  # of `_directions`


def find_saddles(block: PaddedBlock, crossings: Table, basins: Array) -> Table:
    """The saddles within a block, and its crossings. Basin 0, always an edge's `b`, is the halo."""
    keys = block.keys
    xp, first = namespace(keys), interior(keys)[-1]
    directions = _directions(block.connectivity, keys.shape)
    length = keys.size - 2 * first
    is_saddle = xp.empty((-(-length // SEGMENT), len(directions), SEGMENT), bool)
    is_saddle[-1] = False
    _mark_saddles(keys, basins, is_saddle, xp.asarray(directions), len(directions), length, first)

    count, marks = int(xp.count_nonzero(is_saddle)), is_saddle.reshape(-1).view(np.uint32)
    a, b = (xp.concatenate([xp.empty(count, np.int32), ends]) for ends in (crossings.inside, crossings.outside))
    _list_marks(marks, a, b, xp.zeros(1, np.int32), xp.asarray(directions), len(directions), first, len(marks))
    key, order = xp.empty(len(a), np.uint32), xp.empty(len(a), np.int64)
    _describe_edges(keys, basins, block.offsets, a, b, key, order, len(a))
    return Table(a=a, b=b, key=key, order=order)


def _directions(connectivity: int, shape: Triple) -> np.ndarray:
    """For each neighbour that comes later in raster order: its offset, and those of both voxels of each detour.

    A detour runs parallel to the edge or, if that is diagonal, over one voxel between its ends.
    """
    axes, found = np.array(strides(shape)), []
    for step in neighbour_steps(connectivity)[connectivity // 2 :]:
        offset = step @ axes
        between = {np.dot(step * corner, axes) for corner in product((0, 1), repeat=3)} - {0, offset}
        beside = [sign * axis for axis in axes[step == 0] for sign in (-1, 1)]
        detours = [(voxel, voxel) for voxel in sorted(between)] + [(side, offset + side) for side in beside]
        found.append([offset, *np.ravel(detours[:_DETOURS])])
    return np.array(found)


@Helper
def _steps_aside(keys: Array, basins: Array, voxel: int, end: int, other_end: int, aside: int) -> bool:
    """Whether the step from an edge's end to a voxel is lower than the edge, or leads down within the end's basin."""
    stays = (basins[voxel + aside] == basins[voxel + end]) & is_lower(keys, voxel, aside, end)
    return stays | is_lower(keys, voxel, aside, other_end)


@Helper
def _has_detour(keys: Array, basins: Array, voxel: int, offset: int, first: int, second: int) -> bool:
    # A detour must stay in the block, since `flood_plain` leaves out edges that one through the halo would need.
    is_inside = basins[voxel + first] != 0
    leaves = _steps_aside(keys, basins, voxel, 0, offset, first)
    return is_inside & leaves & _steps_aside(keys, basins, voxel, offset, 0, second)


@Kernel
def _mark_saddles(
    keys: Array, basins: Array, is_saddle: Array, table: Array, directions: int, length: int, first: int
) -> None:
    for segment in range(team(), (length + SEGMENT - 1) // SEGMENT, teams()):
        start = segment * SEGMENT
        for direction in range(directions):
            n = direction * _COLUMNS
            offset = table[n]
            for x in range(lane(), min(length - start, SEGMENT), lanes()):
                voxel = first + start + x
                a, b = basins[voxel], basins[voxel + offset]
                needless = (a == b) | (a == 0) | (b == 0)
                needless |= _has_detour(keys, basins, voxel, offset, table[n + 1], table[n + 2])
                needless |= _has_detour(keys, basins, voxel, offset, table[n + 3], table[n + 4])
                needless |= _has_detour(keys, basins, voxel, offset, table[n + 5], table[n + 6])
                needless |= _has_detour(keys, basins, voxel, offset, table[n + 7], table[n + 8])
                is_saddle[start * directions + direction * SEGMENT + x] = not needless


@Kernel
def _list_marks(
    marks: Array, near: Array, far: Array, found: Array, table: Array, directions: int, first: int, words: int
) -> None:
    # A word holds four marks, of a byte each.
    for word in range(thread(), words, threads()):
        bits = np.int64(marks[word])
        while bits:
            mark, bits = 4 * word + lowest_bit(bits) // 8, bits & (bits - 1)
            segment = mark // SEGMENT // directions
            direction = mark // SEGMENT - segment * directions
            voxel, slot = first + segment * SEGMENT + mark % SEGMENT, atomic_add(found, 0, 1)
            near[slot], far[slot] = np.int32(voxel), np.int32(voxel + table[direction * _COLUMNS])


@Kernel
def _describe_edges(
    keys: Array, basins: Array, offsets: Array, a: Array, b: Array, key: Array, order: Array, count: int
) -> None:
    # The edges' ends come as voxels, and leave as basins.
    for edge in range(thread(), count, threads()):
        near, far = np.int64(a[edge]), np.int64(b[edge])
        higher = near + (far - near) * np.int64(is_lower(keys, near, 0, far - near))
        a[edge], b[edge], key[edge], order[edge] = basins[near], basins[far], keys[higher], higher << RANK_BITS
        if basins[higher] != 0:
            order[edge] += rank_among_neighbours(keys, offsets, higher, near + far - higher)
