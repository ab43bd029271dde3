"""Run-length coding of a block's labels, along X."""

from dataclasses import dataclass

import numpy as np

from bigseg.geometry import Box, Triple, coordinates, flat_index, minus, strides, triple
from bigseg.kernels.backend.arrays import Array, namespace
from bigseg.kernels.backend.bits import WORD, differences, lowest_bit
from bigseg.kernels.backend.jit import Helper, Kernel, atomic_add, row_start, thread, threads
from bigseg.kernels.backend.table import Table

_STROKE = 16  # voxels that are painted at once


def interior(padded: Array, halo: int = 1) -> tuple[int, int, int, int, int, int]:
    """How kernels walk a block within its halo: rows, height, width, both strides, first voxel."""
    depth, height, width = (n - 2 * halo for n in padded.shape)
    plane_stride, row_stride, _ = strides(padded.shape)
    return depth * height, height, width, plane_stride, row_stride, halo * (plane_stride + row_stride + 1)


def runs_of(values: np.ndarray) -> Table:
    """The `start`, `length` and `value` of each run of equal values, in raster order and across rows."""
    flat = values.reshape(-1)
    starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
    return Table(start=starts, length=np.diff(starts, append=flat.size).astype(np.int32), value=flat[starts])


def cut_at_rows(runs: Table, box: Box, volume_shape: Triple) -> Table:
    """Cuts runs that have a `start` in the raster order of `box` and a `length`, so that none leaves its row.

    In place of its `start`, each part has its first `voxel` in the volume. It keeps the run's other columns.
    """
    width = box.shape[2]
    first_row = runs.start // width
    rows = (runs.start + runs.length - 1) // width - first_row + 1
    if rows.sum() > len(runs):
        run = np.repeat(np.arange(len(runs)), rows)
        row = first_row[run] + np.arange(len(run)) - (np.cumsum(rows) - rows)[run]
        runs = runs[run]
        start = np.maximum(runs.start, row * width)
        stop = np.minimum(runs.start + runs.length, (row + 1) * width)
        runs = runs.having(start=start, length=(stop - start).astype(np.int32))
    voxel = flat_index(coordinates(runs.start, box.shape), volume_shape) + flat_index(box.start, volume_shape)
    return runs.without("start").having(voxel=voxel)


@dataclass(frozen=True)
class Runs:
    """Run r covers the block's voxels `bounds[r]` to `bounds[r + 1]`, in raster order; no run leaves its row.

    Each row is also divided into *words* of voxels, by which `run_at` finds a voxel's run without a search.
    """

    shape: Triple
    first_of_row: Array
    bounds: Array
    values: Array
    ends: Array  # for each word, a bit for each of its voxels that ends a run
    first_of_word: Array  # the run of each word's first voxel

    @staticmethod
    def of(padded: Array, halo: int = 1) -> "Runs":
        xp, layout = namespace(padded), interior(padded, halo)
        rows, _, width = layout[:3]
        words = (width + WORD - 1) // WORD
        ends, counts = xp.empty(rows * words, np.uint32), xp.zeros(rows * words + 1, np.int32)
        _find_ends(padded, ends, counts, words, *layout)
        first_of_word = xp.cumsum(counts, dtype=np.int32)
        total = int(first_of_word[-1])
        bounds, values = xp.zeros(total + 1, np.int32), xp.empty(total, padded.dtype)
        _list_runs(padded, ends, first_of_word, bounds, values, words, *layout)
        shape = triple(n - 2 * halo for n in padded.shape)
        return Runs(shape, first_of_word[::words].copy(), bounds, values, ends, first_of_word)

    @property
    def lengths(self) -> Array:
        return self.bounds[1:] - self.bounds[:-1]

    def values_at(self, padded_index: Array) -> Array:
        """The values at voxels given by their index in the block with a halo of one voxel."""
        found = namespace(self.values).empty(len(padded_index), self.values.dtype)
        _look_up(self.values, self.ends, self.first_of_word, padded_index, found, len(found), *self.shape[1:])
        return found


def count_voxels(lengths: Array, nodes: Array, count: int) -> Array:
    """The voxels of each of `count` nodes, from the lengths of their runs. Runs of the node −1 do not count."""
    voxels = namespace(nodes).zeros(count, np.uint64)
    _count_voxels(lengths, nodes, voxels, len(nodes))
    return voxels.view(np.int64)


def paint(lengths: Array, nodes: Array, of_node: Array, block: Box, canvas: Array, box: Box, part: Box) -> None:
    """Paints the runs of `block` within `part`, on a `canvas` that holds `box` and is still zero there.

    A run gets the value of its node in `of_node`, whose first entry is for the node −1.
    """
    xp, part = namespace(nodes), block & part
    if len(nodes) == 1:
        if value := of_node[nodes[0] + 1]:
            canvas[part.within(box)] = value
        return
    depth, height, width = part.shape
    z, y = xp.arange(depth, dtype=np.int32), xp.arange(height, dtype=np.int32)
    source = flat_index(minus(part.start, block.start), block.shape)
    starts = (source + flat_index((z[:, None], y, 0), block.shape)).reshape(-1)
    stops = xp.cumsum(lengths, dtype=np.int32)
    first_run = xp.searchsorted(stops, starts, "right")
    target = flat_index(minus(part.start, box.start), box.shape)
    _paint(
        nodes, of_node, stops, starts, first_run, canvas, len(starts), height, width, *strides(box.shape)[:2], target
    )


@Helper
def _count_bits(word: int) -> np.int32:
    # Compilers know this idiom, and use the processor's instruction for it.
    bits = np.uint32(word)
    bits = np.uint32(bits - ((bits >> np.uint32(1)) & np.uint32(0x55555555)))
    bits = np.uint32((bits & np.uint32(0x33333333)) + ((bits >> np.uint32(2)) & np.uint32(0x33333333)))
    bits = np.uint32((bits + (bits >> np.uint32(4))) & np.uint32(0x0F0F0F0F))
    return np.int32(np.uint32(bits * np.uint32(0x01010101)) >> np.uint32(24))


@Helper
def run_at(ends: Array, first_of_word: Array, width: int, row: int, x: int) -> np.int32:
    word = row * ((width + WORD - 1) // WORD) + x // WORD
    voxels_before = (np.int64(1) << (x % WORD)) - 1
    return np.int32(first_of_word[word] + _count_bits(np.int64(ends[word]) & voxels_before))


@Kernel
def _find_ends(
    labels: Array, ends: Array, counts: Array, words: int,
    rows: int, height: int, width: int, plane_stride: int, row_stride: int, first: int,
) -> None:  # fmt: skip
    for row in range(thread(), rows, threads()):
        at = first + row_start(row, height, plane_stride, row_stride)
        for word in range(words):
            left = width - word * WORD
            # Without a halo, nothing follows the last row.
            bits = differences(labels, at + word * WORD, 1, left - np.int64(row == rows - 1))
            if left <= WORD:
                bits |= np.int64(1) << (left - 1)
            ends[row * words + word] = np.uint32(bits)
            counts[row * words + word + 1] = _count_bits(bits)


@Kernel
def _list_runs(
    labels: Array, ends: Array, first_of_word: Array, bounds: Array, values: Array, words: int,
    rows: int, height: int, width: int, plane_stride: int, row_stride: int, first: int,
) -> None:  # fmt: skip
    for row in range(thread(), rows, threads()):
        at = first + row_start(row, height, plane_stride, row_stride)
        run = np.int64(first_of_word[row * words])
        for word in range(words):
            bits = np.int64(ends[row * words + word])
            while bits:
                end = word * WORD + lowest_bit(bits)
                bounds[run + 1], values[run] = np.int32(row * width + end + 1), labels[at + end]
                run, bits = run + 1, bits & (bits - 1)


@Kernel
def _look_up(
    values: Array, ends: Array, first_of_word: Array, voxels: Array, found: Array, count: int, height: int, width: int
) -> None:
    for i in range(thread(), count, threads()):
        padded_row = voxels[i] // (width + 2)
        z = padded_row // (height + 2)
        row = (z - 1) * height + padded_row - z * (height + 2) - 1
        found[i] = values[run_at(ends, first_of_word, width, row, voxels[i] - padded_row * (width + 2) - 1)]


@Kernel
def _count_voxels(lengths: Array, nodes: Array, voxels: Array, count: int) -> None:
    for run in range(thread(), count, threads()):
        if nodes[run] >= 0:
            atomic_add(voxels, nodes[run], np.uint64(lengths[run]))


@Kernel
def _paint(
    nodes: Array, of_node: Array, stops: Array, starts: Array, first_run: Array, canvas: Array,
    rows: int, height: int, width: int, plane_stride: int, row_stride: int, first: int,
) -> None:  # fmt: skip
    for row in range(thread(), rows, threads()):
        at = first + row_start(row, height, plane_stride, row_stride)
        run, done = first_run[row], np.int64(0)
        while done < width:
            value, stop = of_node[nodes[run] + 1], np.int64(min(stops[run] - starts[row], width))
            # Whole strokes spare the CPU its guesses at the ends of loops, and the next run paints over their excess.
            # Empty rows stay untouched, and so take no memory.
            if (value != 0) | (done > 0):
                reach = min((stop - done + _STROKE - 1) // _STROKE * _STROKE, width - done)
                for x in range(done, done + reach):
                    canvas[at + x] = value
            run, done = run + 1, stop
