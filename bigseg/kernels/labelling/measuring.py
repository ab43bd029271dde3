"""Measures the regions of a block from its runs. `ops/schema.py` says what the measurements mean."""

from collections.abc import Sequence

import numpy as np

from bigseg.geometry import Box, flat_index, minus, triple
from bigseg.kernels.backend.arrays import Array, namespace
from bigseg.kernels.backend.bits import WORD
from bigseg.kernels.backend.jit import Kernel, atomic_add, atomic_min, row_start, thread, threads
from bigseg.kernels.labelling.faces import PaddedBlock, neighbour_steps
from bigseg.kernels.labelling.keys import ABSENT, COARSE_SHIFT
from bigseg.kernels.labelling.runs import Runs, count_voxels, interior

MEASUREMENTS = "voxels", "intensity", "border"


def measure_regions(
    block: PaddedBlock, runs: Runs, count: int, names: Sequence[str], is_masked: bool
) -> dict[str, Array]:
    """The named ones of `MEASUREMENTS`, for each of `count` regions. A run's value is its region, or negative."""
    xp = namespace(block.keys)
    sums = {name: xp.zeros(count, np.uint64) for name in names}
    if "voxels" in sums:
        sums["voxels"] = count_voxels(runs.lengths, runs.values, count)
    if "intensity" in sums:
        so_far = xp.empty(len(runs.values), np.int64)
        arrays = runs.first_of_row, runs.ends, runs.values, so_far, sums["intensity"]
        _sum_levels(block.keys, *arrays, *interior(block.keys))
    if "border" in sums:
        _count_border(block, runs, sums["border"], is_masked)
    return {name: column.view(np.int64) for name, column in sums.items()}


def floors_of_regions(block: PaddedBlock, runs: Runs, count: int) -> Array:
    """The lowest key in each region, or ABSENT."""
    floors = namespace(block.keys).full(count, ABSENT, np.uint32)
    _find_floors(block.keys, runs.first_of_row, runs.bounds, runs.values, floors, *interior(block.keys))
    return floors


def _count_border(block: PaddedBlock, runs: Runs, border: Array, is_masked: bool) -> None:
    """Without a mask, only the volume's outermost voxels can face an absent one."""
    whole, keys = Box.whole(block.volume_shape), block.keys
    for step in neighbour_steps(6):
        # A single slice has no top and bottom.
        if np.dot(np.abs(step), whole.shape) == 1:
            continue
        outermost = whole.shifted(triple(step * np.subtract(whole.shape, 1)))
        part = block.box if is_masked else block.box & outermost
        if part.size:
            start, offset = minus(part.start, block.box.start), int(flat_index(step, keys.shape))
            _count_exposed(
                keys, runs.first_of_row, runs.bounds, runs.values, border, offset,
                *start, *part.shape, *interior(keys)[1:],
            )  # fmt: skip


@Kernel
def _sum_levels(
    keys: Array, first_of_row: Array, ends: Array, regions: Array, so_far: Array, sums: Array,
    rows: int, height: int, width: int, plane_stride: int, row_stride: int, first: int,
) -> None:  # fmt: skip
    # Each run keeps the row's sum up to its end. A loop for each run would cost the CPU a wrong guess at that end.
    words = (width + WORD - 1) // WORD
    for row in range(thread(), rows, threads()):
        at = first + row_start(row, height, plane_stride, row_stride)
        run, total = np.int64(first_of_row[row]), np.int64(0)
        for word in range(words):
            bits = np.int64(ends[row * words + word])
            for x in range(word * WORD, min(word * WORD + WORD, width)):
                total += np.int64(keys[at + x]) >> COARSE_SHIFT
                so_far[run] = total
                run, bits = run + (bits & 1), bits >> 1
        total = np.int64(0)
        for each in range(np.int64(first_of_row[row]), run):
            if regions[each] >= 0:
                atomic_add(sums, regions[each], np.uint64(so_far[each] - total))
            total = so_far[each]


@Kernel
def _find_floors(
    keys: Array, first_of_row: Array, bounds: Array, regions: Array, floors: Array,
    rows: int, height: int, width: int, plane_stride: int, row_stride: int, first: int,
) -> None:  # fmt: skip
    for row in range(thread(), rows, threads()):
        at = first + row_start(row, height, plane_stride, row_stride) - row * width
        for run in range(np.int64(first_of_row[row]), np.int64(first_of_row[row + 1])):
            if regions[run] >= 0:
                lowest = np.uint32(ABSENT)
                for voxel in range(at + bounds[run], at + bounds[run + 1]):
                    lowest = min(lowest, keys[voxel])
                atomic_min(floors, regions[run], lowest)


@Kernel
def _count_exposed(
    keys: Array, first_of_row: Array, bounds: Array, regions: Array, border: Array, offset: int,
    z0: int, y0: int, x0: int, part_depth: int, part_height: int, part_width: int,
    height: int, width: int, plane_stride: int, row_stride: int, first: int,
) -> None:  # fmt: skip
    # Counts the voxels of a part of the block whose neighbour at `offset` is absent.
    for i in range(thread(), part_depth * part_height, threads()):
        row = (z0 + i // part_height) * height + y0 + i % part_height
        at = first + row_start(row, height, plane_stride, row_stride) - row * width + offset
        start, stop = row * width + x0, row * width + x0 + part_width
        for run in range(np.int64(first_of_row[row]), np.int64(first_of_row[row + 1])):
            exposed = np.int64(0)
            for voxel in range(at + max(np.int64(bounds[run]), start), at + min(np.int64(bounds[run + 1]), stop)):
                exposed += np.int64(keys[voxel] == ABSENT)
            if (exposed > 0) & (regions[run] >= 0):
                atomic_add(border, regions[run], np.uint64(exposed))
