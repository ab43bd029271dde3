"""Lists the ids of a block, and changes them."""

import numpy as np

from bigseg.kernels.backend.arrays import Array, namespace
from bigseg.kernels.backend.jit import Helper, Kernel, thread, threads
from bigseg.kernels.backend.table import Table
from bigseg.kernels.labelling.runs import Runs
from bigseg.kernels.measure.overlap import count_overlaps

_SEGMENT = 1024  # voxels that one thread walks
_PIECE = 2**19  # voxels that stay in the cache while their runs are found and listed
_STRIP = 16  # voxels that are passed over at once if all are background
_SMALL_TABLE = 2**12  # entries
_VOXELS_PER_ENTRY = 8  # A longer table takes more time to make than it saves.


def objects_in(labels: Array) -> Table:
    """The ids other than 0 as `label`, sorted, and their `voxels`."""
    pairs = count_overlaps(labels, labels)
    objects = Table(label=pairs.first, voxels=pairs.voxels)[pairs.first != 0]
    return objects[np.argsort(objects.label)]


def object_runs(labels: np.ndarray) -> Table:
    """The `start` in raster order, the `length` and the `label` of each run that is no background."""
    flat, pieces = labels.reshape(1, 1, -1), []
    for start in range(0, labels.size, _PIECE):
        runs = Runs.of(flat[:, :, start : start + _PIECE], halo=0)
        piece = Table(start=runs.bounds[:-1] + start, length=runs.lengths, label=runs.values)
        pieces.append(piece[piece.label != 0])
    return Table.concat(pieces)


def paint_runs(runs: Table, ids: Array, canvas: Array) -> None:
    """Paints a canvas of zeros. A run has a `start` in raster order, a `length`, and an `object` among the `ids`."""
    _paint_runs(canvas, runs.start, runs.length, runs.object, ids, len(runs))


def relabel(
    labels: Array, old: np.ndarray, new: np.ndarray, keep_others: bool = True, out: Array | None = None
) -> Array:
    """Turns each id of `old` into that of `new`, whose type the result has. Other ids stay, or else become 0.

    0 always stays. The result is written to `out`, if that is given.
    """
    xp, unsigned = namespace(labels), np.dtype(f"u{labels.itemsize}")
    limits = np.iinfo(labels.dtype)
    can_occur = (old >= limits.min) & (old <= limits.max) & (old != 0)
    if keep_others and out is None and not can_occur.any():
        return labels.astype(new.dtype, copy=False)
    result = xp.empty(labels.shape, new.dtype) if out is None else out
    if not can_occur.any():
        result[...] = labels if keep_others else 0
        return result
    # Unsigned codes need one comparison to find out whether they lie in a table.
    codes, new = old[can_occur].astype(labels.dtype).view(unsigned), new[can_occur]
    lowest, span = codes.min(), int(codes.max() - codes.min()) + 1
    others = new.dtype.type(keep_others)
    if span <= max(_SMALL_TABLE, labels.size // _VOXELS_PER_ENTRY):
        table = (np.arange(span, dtype=unsigned) + lowest).view(labels.dtype).astype(new.dtype) * others
        table[codes - lowest] = new
        entries, all_bits = xp.asarray(table), ~unsigned.type(0)
        _by_table(labels, result, labels.size, entries, lowest, np.uint64(span - 1), others, all_bits)
    else:
        ids = codes.view(labels.dtype)
        order = np.argsort(ids)
        _by_search(labels, result, labels.size, xp.asarray(ids[order]), xp.asarray(new[order]), len(ids), others)
    return result


@Kernel
def _paint_runs(canvas: Array, starts: Array, lengths: Array, objects: Array, ids: Array, runs: int) -> None:
    for run in range(thread(), runs, threads()):
        label = ids[objects[run]]
        if label != 0:
            start = np.int64(starts[run])
            for voxel in range(start, start + np.int64(lengths[run])):
                canvas[voxel] = label


@Helper
def _look_up(
    labels: Array, result: Array, at: int, table: Array, lowest: int, last: np.uint64, others: int, all_bits: int
) -> None:
    """It has no branch, so that a loop over it vectorises."""
    entry = (np.uint64(labels[at]) - np.uint64(lowest)) & np.uint64(all_bits)
    nearest = min(entry, last)
    found = table[nearest]
    result[at] = labels[at]
    result[at] *= others
    result[at] = found if nearest == entry else result[at]


@Kernel
def _by_table(
    labels: Array, result: Array, count: int, table: Array, lowest: int, last: np.uint64, others: int, all_bits: int
) -> None:
    in_strips = count - count % _STRIP
    for start in range(thread() * _STRIP, in_strips, threads() * _STRIP):
        has_object = False
        for step in range(_STRIP):
            has_object |= labels[start + step] != 0
        if has_object:
            for step in range(_STRIP):
                _look_up(labels, result, start + step, table, lowest, last, others, all_bits)
        else:
            for step in range(_STRIP):
                result[start + step] = labels[start + step]
    for at in range(in_strips + thread(), count, threads()):
        _look_up(labels, result, at, table, lowest, last, others, all_bits)


@Kernel
def _by_search(labels: Array, result: Array, count: int, old: Array, values: Array, length: int, others: int) -> None:
    for start in range(thread() * _SEGMENT, count, threads() * _SEGMENT):
        for at in range(start, min(start + _SEGMENT, count)):
            if (at > start) & (labels[at] == labels[max(at - 1, start)]):
                result[at] = result[at - 1]
                continue
            low, high = np.int64(0), np.int64(length - 1)
            while low < high:
                middle = (low + high) >> 1
                is_beyond = min(old[middle], labels[at]) != labels[at]  # On the GPU, `<` takes uint64 for signed.
                low = middle + 1 if is_beyond else low
                high = high if is_beyond else middle
            result[at] = labels[at]
            result[at] *= others
            if old[low] == labels[at]:
                result[at] = values[low]
