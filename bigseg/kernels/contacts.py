"""The contacts between regions, with the values of an image on them.

A table of contacts has the regions a > b; their `area`; the `total` of each face's value times its area; and the
lowest face, by its value, `key`, and its place, `order`. A face's value is the sum of its two voxels'.
"""

import numpy as np

from bigseg.geometry import Triple
from bigseg.kernels.arrays import Array, namespace
from bigseg.kernels.jit import Helper, Kernel, atomic_add, atomic_min, lane, lanes, row_start, team, teams
from bigseg.kernels.pairs import VACANT, collect_pairs, has_room, pair_of, scatter, value_index
from bigseg.kernels.regions import RANK_BITS
from bigseg.kernels.runs import interior
from bigseg.kernels.table import Table


def find_contacts(labels: Array, values: Array, areas: Triple) -> Table:
    """Of the faces after a block's voxels. Both arrays have a halo of one voxel; label 0 touches nothing."""
    xp, sums = namespace(labels), []

    def fill(table: Array, slots: int) -> None:
        sums[:] = [xp.zeros((slots + 1, 2), np.uint64)]
        _add_faces(labels, values, table, sums[0], slots, *areas, *interior(labels))

    a, b, lowest, slot = collect_pairs(xp, 1024 + labels.size // 128, VACANT, fill)
    area, total = sums[0].take(slot, axis=0).astype(np.int64).T
    place = (lowest & np.uint64(2**32 - 1)).astype(np.int64)
    key, order = (lowest >> np.uint64(32)).astype(np.uint32), (place >> 2 << RANK_BITS) + (place & 3)
    return Table(a=a.view(np.int32), b=b.view(np.int32), area=area, total=total, key=key, order=order)


def add_contacts(parts: Table) -> Table:
    """One row per pair of different regions, sorted by the pair."""
    parts = parts.having(a=np.maximum(parts.a, parts.b), b=np.minimum(parts.a, parts.b))[parts.a != parts.b]
    if not len(parts):
        return parts
    pairs = (parts.a.astype(np.int64) << 32) | parts.b
    parts = parts[sorting := np.argsort(pairs)]
    starts = np.flatnonzero(np.diff(pairs[sorting], prepend=-1))
    key = np.minimum.reduceat(parts.key, starts)
    is_lowest = parts.key == np.repeat(key, np.diff(starts, append=len(parts)))
    return Table(
        a=parts.a[starts],
        b=parts.b[starts],
        area=np.add.reduceat(parts.area, starts),
        total=np.add.reduceat(parts.total, starts),
        key=key,
        order=np.minimum.reduceat(np.where(is_lowest, parts.order, np.iinfo(np.int64).max), starts),
    )


@Helper
def _add_face(
    labels: Array, values: Array, table: Array, sums: Array, slots: int, voxel: int, step: int, axis: int, area: int
) -> None:
    a, b = labels[voxel], labels[voxel + step]
    if (a != b) & (min(a, b) != 0):
        pair, value = pair_of(max(a, b), min(a, b)), np.int64(values[voxel]) + np.int64(values[voxel + step])
        at = value_index(table, slots, pair, scatter(pair, slots))
        atomic_min(table, at, pair_of(value, 4 * voxel + axis))
        atomic_add(sums, at - (at & 1), np.uint64(area))
        atomic_add(sums, at | 1, np.uint64(area * value))


@Kernel
def _add_faces(
    labels: Array, values: Array, table: Array, sums: Array, slots: int, z_area: int, y_area: int, x_area: int,
    rows: int, height: int, width: int, plane_stride: int, row_stride: int, first: int,
) -> None:  # fmt: skip
    for row in range(team(), rows, teams()):
        at = first + row_start(row, height, plane_stride, row_stride)
        if has_room(table, slots):
            for x in range(lane(), width, lanes()):
                _add_face(labels, values, table, sums, slots, at + x, plane_stride, 0, z_area)
                _add_face(labels, values, table, sums, slots, at + x, row_stride, 1, y_area)
                _add_face(labels, values, table, sums, slots, at + x, 1, 2, x_area)
