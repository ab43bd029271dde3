"""The edges that cross a block's faces. Blocks come with a halo of one voxel, and voxels as indices into them."""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from bigseg.geometry import Box, Triple, coordinates, flat_index, minus
from bigseg.kernels.backend.arrays import Array, namespace
from bigseg.kernels.backend.jit import Helper, Kernel, atomic_add, thread, threads
from bigseg.kernels.backend.table import Table
from bigseg.kernels.graph.regions import RANK_BITS
from bigseg.kernels.labelling.runs import Runs, interior

ONE = (1, 1, 1)


@cache
def neighbour_steps(connectivity: int) -> np.ndarray:
    """The (z, y, x) steps to a voxel's neighbours, in raster order. 4 stays within a slice."""
    most_axes, dz = {4: 1, 6: 1, 18: 2, 26: 3}[connectivity], (0,) if connectivity == 4 else (-1, 0, 1)
    return np.array([step for step in product(dz, (-1, 0, 1), (-1, 0, 1)) if 0 < np.count_nonzero(step) <= most_axes])


@dataclass(frozen=True)
class PaddedBlock:
    keys: Array  # the type's largest value marks absent voxels
    box: Box
    volume_shape: Triple
    connectivity: int

    @property
    def offsets(self) -> Array:
        """How far each neighbour's index is from a voxel's, ascending."""
        return namespace(self.keys).asarray(flat_index(neighbour_steps(self.connectivity).T, self.keys.shape))

    def in_volume(self, index: Array) -> Array:
        """The volume's raster index of the given voxels."""
        position = (p.astype(np.int64) for p in coordinates(index, self.keys.shape))
        return flat_index(position, self.volume_shape) + flat_index(minus(self.box.start, ONE), self.volume_shape)

    def crossings(self, in_any_order: bool = False) -> Table:
        """Pairs of present neighbours, one `inside` and one `outside`, and whether the inside one is `higher`.

        A pair is left out if the pair beside it on the same face makes a detour of lower edges. If the edges may be
        taken `in_any_order`, any pair before it will do and, for a diagonal pair, any voxel between the two.
        """
        xp, steps, shape = namespace(self.keys), neighbour_steps(self.connectivity), np.array(self.box.shape)
        has_before, has_after = np.greater(self.box.start, 0), np.less(self.box.stop, self.volume_shape)
        steps = steps[((steps < 0) & has_before | (steps > 0) & has_after).any(axis=1)]
        most = int((shape.prod() - (shape - np.abs(steps)).prod(axis=1)).sum())
        inside, outside, found = xp.empty(most, np.int32), xp.empty(most, np.int32), xp.zeros(1, np.int32)
        absent = self.keys.dtype.type(np.iinfo(self.keys.dtype).max)
        if len(steps):
            rule = xp.asarray(steps), len(steps), self.connectivity > 4, in_any_order
            _list_crossings(self.keys, absent, *rule, inside, outside, found, *interior(self.keys))
        count = int(found[0])
        inside, outside = inside[:count], outside[:count]
        here, there = self.keys.take(inside), self.keys.take(outside)
        return Table(inside=inside, outside=outside, higher=(here > there) | ((here == there) & (inside > outside)))

    def links_and_ports(self, crossings: Table, runs: Runs) -> tuple[Table, Table]:
        """Each crossing is a link of the block that holds its higher voxel, and a port of the other."""
        xp, down, up = namespace(self.keys), crossings[crossings.higher], crossings.inside[~crossings.higher]
        rank = xp.empty(len(down), np.uint8)
        _rank_lower_voxels(self.keys, self.offsets, down.inside, down.outside, rank, len(rank))
        links = Table(
            node=runs.values_at(down.inside),
            voxel=self.in_volume(down.outside),
            key=self.keys.take(down.inside).astype(np.uint32),
            order=(self.in_volume(down.inside) << RANK_BITS) + rank,
        )
        if self.connectivity > 6:
            up = xp.unique(up)
        return links.on_host(), Table(node=runs.values_at(up), voxel=self.in_volume(up)).on_host()


@Helper
def is_lower(keys: Array, voxel: int, one: int, other: int) -> bool:
    """Compares the voxels at two offsets from a voxel, of which the other is present. The earlier one wins a tie."""
    return keys[voxel + one] < np.uint32(keys[voxel + other] + np.uint32(one < other))


@Helper
def rank_among_neighbours(keys: Array, offsets: Array, voxel: int, neighbour: int) -> np.int64:
    rank, own, n = np.int64(0), np.int64(neighbour - voxel), np.int64(0)
    # In opposite pairs, and not as a counted loop, which the CPU would vectorise with slow gathers.
    while offsets[n] < 0:
        rank += np.int64(is_lower(keys, voxel, offsets[n], own)) + np.int64(is_lower(keys, voxel, -offsets[n], own))
        n += 1
    return rank


@Kernel
def _rank_lower_voxels(keys: Array, offsets: Array, higher: Array, lower: Array, rank: Array, count: int) -> None:
    for i in range(thread(), count, threads()):
        rank[i] = np.uint8(rank_among_neighbours(keys, offsets, higher[i], lower[i]))


@Helper
def _has_voxel_between(keys: Array, absent: int, voxel: int, dz: int, dy: int, dx: int) -> bool:
    for corner in range(1, 7):
        offset = (corner >> 2) * dz + ((corner >> 1) & 1) * dy + (corner & 1) * dx
        if (offset != 0) & (offset != dz + dy + dx) & (keys[voxel + offset] != absent):
            return True
    return False


@Helper
def _is_pair(keys: Array, absent: int, voxel: int, offset: int) -> bool:
    return (keys[voxel] != absent) & (keys[voxel + offset] != absent)


@Helper
def _has_detour(
    keys: Array, absent: int, in_any_order: bool, voxel: int, offset: int, side: int, position: int, size: int
) -> bool:
    """Over either pair that lies `side` away, along an axis of the block on which the voxel has this position."""
    if in_any_order:
        return (position > 0) & _is_pair(keys, absent, voxel - side, offset)
    before = is_lower(keys, voxel, -side, offset) & is_lower(keys, voxel, offset - side, 0)
    after = is_lower(keys, voxel, side, offset) & is_lower(keys, voxel, offset + side, 0)
    return (before & (position > 0)) | (after & (position < size - 1))


@Kernel
def _list_crossings(
    keys: Array, absent: int, steps: Array, neighbours: int, joins_slices: bool, in_any_order: bool,
    inside: Array, outside: Array, found: Array,
    rows: int, height: int, width: int, plane_stride: int, row_stride: int, first: int,
) -> None:  # fmt: skip
    depth = rows // height
    for row in range(thread(), rows, threads()):
        z = row // height
        y = row - z * height
        at = first + z * plane_stride + y * row_stride
        for n in range(neighbours):
            dz, dy, dx = steps[3 * n], steps[3 * n + 1], steps[3 * n + 2]
            leaves = (z + dz < 0) | (z + dz >= depth) | (y + dy < 0) | (y + dy >= height)
            if (dx == 0) & (not leaves):
                continue
            offset, is_diagonal = dz * plane_stride + dy * row_stride + dx, dz * dz + dy * dy + dx * dx > 1
            start = at + width - 1 if (dx > 0) & (not leaves) else at
            for voxel in range(start, at + width if leaves else start + 1):
                if not _is_pair(keys, absent, voxel, offset):
                    continue
                needless = False
                if not is_diagonal:
                    if (dz == 0) & joins_slices:
                        needless |= _has_detour(keys, absent, in_any_order, voxel, offset, plane_stride, z, depth)
                    if dy == 0:
                        needless |= _has_detour(keys, absent, in_any_order, voxel, offset, row_stride, y, height)
                    if dx == 0:
                        needless |= _has_detour(keys, absent, in_any_order, voxel, offset, 1, voxel - at, width)
                elif in_any_order:
                    needless = _has_voxel_between(keys, absent, voxel, dz * plane_stride, dy * row_stride, dx)
                if not needless:
                    slot = atomic_add(found, 0, 1)
                    inside[slot], outside[slot] = np.int32(voxel), np.int32(voxel + offset)
