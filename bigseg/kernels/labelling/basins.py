"""Steepest descent, which is the first round of spills."""

import numpy as np

from bigseg.kernels.backend.arrays import Array, namespace
from bigseg.kernels.backend.jit import (
    Kernel,
    atomic_cas,
    atomic_min,
    lane,
    lanes,
    row_buffer,
    row_start,
    team,
    teams,
    thread,
    threads,
)  # fmt: skip
from bigseg.kernels.backend.table import Table
from bigseg.kernels.labelling.faces import PaddedBlock
from bigseg.kernels.labelling.keys import ABSENT
from bigseg.kernels.labelling.markers import Markers
from bigseg.kernels.labelling.runs import interior


def find_basins(block: PaddedBlock, crossings: Table, markers: Markers) -> tuple[Array, Table]:
    """Each voxel's basin; and for each basin its `anchor`, the voxel at its bottom, and its `floor`, the lowest key.

    The halo and absent voxels are basin 0. Then come the seeds, each with all its markers as its bottom and no anchor.
    A voxel whose steepest descent leaves the block is a bottom too.
    """
    keys, offsets = block.keys, block.offsets
    xp, layout = namespace(keys), interior(keys)
    # A voxel points to the next one downhill, or holds the complement of its basin once that is known.
    pointer = xp.full(keys.shape, ~0, np.int32)
    is_bottom = xp.zeros(keys.shape, bool)
    lowest, steps = (row_buffer(keys, keys.shape[2], dtype) for dtype in (np.uint32, np.int32))
    _descend(keys, pointer, is_bottom, lowest, steps, offsets[len(offsets) // 2 :], len(offsets) // 2, *layout)
    is_bottom.reshape(-1)[crossings.inside[pointer.take(crossings.inside) == crossings.outside]] = True

    first_unmarked = 1 + len(markers.seeds)
    marked_floors = xp.full(first_unmarked, ABSENT, np.uint32)
    if len(markers.runs):
        starts, lengths, seeds = map(xp.asarray, (markers.starts_in(block.box), markers.runs.length, markers.runs.seed))
        _mark(keys, pointer, is_bottom, marked_floors, starts, lengths, seeds, len(seeds))
    bottoms = xp.flatnonzero(is_bottom)
    pointer.reshape(-1)[bottoms] = ~xp.arange(first_unmarked, first_unmarked + len(bottoms), dtype=np.int32)

    for start, step in ((pointer.size - 1, -1), (0, 1), (pointer.size - 1, -1)):
        _sweep(pointer, start, step, pointer.size)
    _reach_bottoms(pointer, pointer.size)
    basins = Table(
        anchor=xp.concatenate([xp.zeros(first_unmarked, bottoms.dtype), bottoms]),
        floor=xp.concatenate([marked_floors, keys.take(bottoms)]),
    )
    return xp.invert(pointer, out=pointer), basins


@Kernel
def _descend(
    keys: Array, pointer: Array, is_bottom: Array, lowest: Array, steps: Array, ahead: Array, directions: int,
    rows: int, height: int, width: int, plane_stride: int, row_stride: int, first: int,
) -> None:  # fmt: skip
    own = team() * row_stride
    for row in range(team(), rows, teams()):
        at = first + row_start(row, height, plane_stride, row_stride)
        for x in range(lane(), width, lanes()):
            lowest[own + x], steps[own + x] = keys[at + x], np.int32(0)
        # Outwards from the voxel, so that the first in raster order wins a tie. Masks stand in for branches.
        for n in range(directions):
            step = np.int32(ahead[n])
            for x in range(lane(), width, lanes()):
                before, after, held = keys[at + x - step], keys[at + x + step], steps[own + x]
                key = min(lowest[own + x], before)
                held = np.int32(held ^ ((held ^ -step) & -np.int32(key == before)))
                steps[own + x] = np.int32(held ^ ((held ^ step) & -np.int32(after < key)))
                lowest[own + x] = min(key, after)
        for x in range(lane(), width, lanes()):
            is_absent = keys[at + x] == ABSENT
            pointer[at + x] = np.int32(np.int32(at + x + steps[own + x]) | -np.int32(is_absent))
            is_bottom[at + x] = (steps[own + x] == 0) & (not is_absent)


@Kernel
def _mark(
    keys: Array, pointer: Array, is_bottom: Array, floors: Array, starts: Array, lengths: Array, seeds: Array,
    count: int,
) -> None:  # fmt: skip
    for run in range(thread(), count, threads()):
        basin, lowest = np.int32(seeds[run] + 1), np.uint32(ABSENT)
        for voxel in range(starts[run], starts[run] + lengths[run]):
            if keys[voxel] != ABSENT:
                pointer[voxel] = np.int32(-1 - basin)
                is_bottom[voxel] = False
                lowest = min(lowest, keys[voxel])
        atomic_min(floors, basin, lowest)


@Kernel
def _sweep(pointer: Array, start: int, step: int, count: int) -> None:
    # Without branches: a finished voxel reads voxel 0, in the halo, whose bits are all set.
    for i in range(thread(), count, threads()):
        to = pointer[start + i * step]
        finished = np.int32(to >> 31)
        pointer[start + i * step] = np.int32(pointer[to & ~finished] & (to | ~finished))


@Kernel
def _reach_bottoms(pointer: Array, count: int) -> None:
    for voxel in range(thread(), count, threads()):
        # Other threads change this pointer too, so it is read only once.
        to = pointer[voxel]
        while to >= 0:
            beyond = pointer[to]
            if beyond >= 0:
                # Shortening the way for the next voxel, unless its owner has got further meanwhile.
                atomic_cas(pointer, to, beyond, pointer[beyond])
            pointer[voxel] = beyond
            to = beyond
