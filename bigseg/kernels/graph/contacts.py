"""The contacts between regions, with the values of an image on them.

A table of contacts has the regions a > b; their `area`; the `total` of each face's value times its area; and the
lowest face, by its value, `key`, and its place, `order`. A face's value is the sum of its two voxels' 16-bit values.
"""

import numpy as np

from bigseg.geometry import Triple, strides
from bigseg.kernels.backend.arrays import Array, namespace
from bigseg.kernels.backend.bits import WORD, differences, lowest_bit
from bigseg.kernels.backend.jit import Helper, Kernel, atomic_add, atomic_min, row_start, thread, threads
from bigseg.kernels.backend.pairs import VACANT, collect_pairs, has_room, pair_of, scatter, value_index
from bigseg.kernels.backend.table import Table
from bigseg.kernels.graph.regions import NO_EDGES, RANK_BITS
from bigseg.kernels.labelling.runs import interior
from bigseg.kernels.measure.groups import order_by

_AXIS_BITS = 2  # Within a block, a face's place is its voxel, followed by so many bits for its axis.
_SUMS = "area", "total"
_LEAST_SLOTS, _SLOTS_PER_REGION = 1024, 16

NO_CONTACTS = NO_EDGES.having(**dict.fromkeys(_SUMS, np.empty(0, np.int64)))


def find_contacts(labels: Array, values: Array, areas: Triple, regions: int) -> Table:
    """Of the faces after a block's voxels. Both arrays have a halo of one voxel; label 0 touches nothing.

    `regions` is about how many the block holds.
    """
    xp, sums = namespace(labels), list[Array]()
    steps = xp.asarray(strides(labels.shape))

    def fill(table: Array, slots: int) -> None:
        sums[:] = [xp.zeros((slots + 1, len(_SUMS)), np.uint64)]
        _add_faces(labels, values, table, sums[0], slots, steps, xp.asarray(areas), *interior(labels))

    a, b, lowest, slot = collect_pairs(xp, _LEAST_SLOTS + _SLOTS_PER_REGION * regions, VACANT, fill)
    columns = dict(zip(_SUMS, sums[0].take(slot, axis=0).T.astype(np.int64, order="C"), strict=True))
    place, key = lowest.view(np.uint32).reshape(-1, 2).T
    voxel, axis = xp.divmod(place.astype(np.int64), 2**_AXIS_BITS)
    order = (voxel << RANK_BITS) + axis
    return Table(a=a.view(np.int32), b=b.view(np.int32), key=key.copy(), order=order, **columns)


def sums_of_regions(labels: Array, values: Array, count: int) -> Array:
    """The sum of the values over each of `count` labels. Both arrays have a halo of one voxel, which is left out."""
    sums = namespace(labels).zeros(count, np.uint64)
    _add_values(labels, values, sums, *interior(labels))
    return sums.view(np.int64)


def add_contacts(parts: Table) -> Table:
    """One row per pair of different regions, sorted by the pair."""
    parts = parts.having(a=np.maximum(parts.a, parts.b), b=np.minimum(parts.a, parts.b))[parts.a != parts.b]
    if not len(parts):
        return parts
    pairs = (parts.a.astype(np.int64) << 32) | parts.b
    if (pairs[1:] < pairs[:-1]).any():
        order = order_by(parts.a, parts.b)
        parts, pairs = parts[order], pairs.take(order)
    starts = np.flatnonzero(np.diff(pairs, prepend=-1))
    if len(starts) == len(parts):
        return parts
    key = np.minimum.reduceat(parts.key, starts)
    is_lowest = parts.key == np.repeat(key, np.diff(starts, append=len(parts)))
    return Table(
        a=parts.a[starts],
        b=parts.b[starts],
        key=key,
        order=np.minimum.reduceat(np.where(is_lowest, parts.order, np.iinfo(np.int64).max), starts),
        **{name: np.add.reduceat(getattr(parts, name), starts) for name in _SUMS},
    )


@Helper
def _add_face(
    labels: Array, values: Array, table: Array, sums: Array, slots: int, voxel: int, step: int, axis: int, area: int
) -> None:
    a, b = labels[voxel], labels[voxel + step]
    if min(a, b) != 0:
        pair = pair_of(max(a, b), min(a, b))
        value = np.int64(values[voxel]) + np.int64(values[voxel + step])
        at = value_index(table, slots, pair, scatter(pair, slots))
        atomic_min(table, at, pair_of(value, (voxel << _AXIS_BITS) + axis))
        # A slot has two entries in both arrays, and `at` is the second.
        own = (at >> 1) * 2
        atomic_add(sums, own, np.uint64(area))
        atomic_add(sums, own + 1, np.uint64(area * value))


@Kernel
def _add_faces(
    labels: Array, values: Array, table: Array, sums: Array, slots: int, steps: Array, areas: Array,
    rows: int, height: int, width: int, plane_stride: int, row_stride: int, first: int,
) -> None:  # fmt: skip
    for row in range(thread(), rows, threads()):
        start = first + row_start(row, height, plane_stride, row_stride)
        if not has_room(table, slots):
            continue
        for axis in range(3):
            for at in range(start, start + width, WORD):
                faces = differences(labels, at, steps[axis], start + width - at)
                while faces:
                    voxel, faces = at + lowest_bit(faces), faces & (faces - 1)
                    _add_face(labels, values, table, sums, slots, voxel, steps[axis], axis, areas[axis])


@Kernel
def _add_values(
    labels: Array, values: Array, sums: Array,
    rows: int, height: int, width: int, plane_stride: int, row_stride: int, first: int,
) -> None:  # fmt: skip
    for row in range(thread(), rows, threads()):
        at, total = first + row_start(row, height, plane_stride, row_stride), np.int64(0)
        for voxel in range(at, at + width):
            total += np.int64(values[voxel])
            if (labels[voxel] != labels[voxel + 1]) | (voxel == at + width - 1):
                atomic_add(sums, labels[voxel], np.uint64(total))
                total = np.int64(0)
