"""Finds each object's exact median by narrowing histograms, so that no voxels are sorted or gathered.

A *search* is a table with a row for each `label`. For each channel, and for both middle values of the object, it says
that the value's `sortable` code lies from `low` to `low + span`, and has the given `rank` among the codes there. A
histogram of that interval tells which bin holds it, and the bin is the next interval.
"""

from collections.abc import Sequence

import numpy as np

from bigseg.kernels.backend.arrays import Array, from_sortable, namespace, sortable, to_host
from bigseg.kernels.backend.jit import Kernel, atomic_add, thread, threads
from bigseg.kernels.backend.table import Table
from bigseg.kernels.labelling.runs import Runs
from bigseg.kernels.measure.groups import rows_of

_FEWEST_BITS, _MOST_BITS = 3, 11  # of a histogram's number of bins
_VOXELS_PER_BIN = 8  # Finer histograms take longer to sum up than to fill.


def begin_search(sums: Table) -> Table:
    """From a table of sums with intensities. Its columns low, span and rank are indexed by row, channel and value."""
    low = np.repeat(sums.lowest[:, :, None], 2, axis=2)
    middles = np.stack([(sums.voxels - 1) // 2, sums.voxels // 2], axis=1)
    rank = np.repeat(middles[:, None, :], low.shape[1], axis=1)
    return Table(label=sums.label, low=low, span=sums.highest[:, :, None] - low, rank=rank)


def is_open(search: Table) -> np.ndarray:
    return search.span.any(axis=(1, 2))


def medians_of(search: Table, dtypes: Sequence[np.dtype]) -> Table:
    """The columns label and median, which has a value for each channel, from a search that has ended."""
    median = np.empty((len(search), len(dtypes)))
    for channel, dtype in enumerate(dtypes):
        middles = from_sortable(search.low[:, channel].astype(f"u{dtype.itemsize}"), dtype)
        median[:, channel] = middles.mean(axis=1, dtype=np.float64)
    return Table(label=search.label, median=median)


class Histograms:
    """Counts the voxels of one block for a search among the objects with these `ids`."""

    def __init__(self, labels: Array, channels: Sequence[Array], ids: np.ndarray) -> None:
        self._xp, self._runs = namespace(labels), Runs.of(labels, halo=0)
        self._codes = [sortable(image) for image in channels]
        self._rows = self._xp.asarray(rows_of(ids, to_host(self._runs.values)))  # of each run in the search, or −1

    def count(self, search: Table, bits: int) -> np.ndarray:
        """The counts by row, channel, middle value and bin."""
        counts = np.zeros((*search.low.shape, 1 << bits), np.int32)
        for channel in range(len(self._codes)):
            low, span = search.low[:, channel], search.span[:, channel]
            # Mostly the two middle values lie in the same interval.
            is_same = (low[:, 0] == low[:, 1]) & (span[:, 0] == span[:, 1])
            counts[:, channel] = self._count(channel, low[:, 0], span[:, 0], bits)[:, None]
            if not is_same.all():
                upper = self._count(channel, low[:, 1], span[:, 1] * ~is_same, bits)
                counts[~is_same, channel, 1] = upper[~is_same]
        return counts

    def _count(self, channel: int, low: np.ndarray, span: np.ndarray, bits: int) -> np.ndarray:
        counts = self._xp.zeros((len(low), 1 << bits), np.int32)
        if span.any():
            intervals = [self._xp.asarray(each.copy()) for each in (low, span, _shifts(span, bits))]
            _count_bins(counts, self._codes[channel], self._runs.bounds, self._rows, *intervals, len(self._rows), bits)
        return to_host(counts)


def narrowed(search: Table, counts: np.ndarray) -> Table:
    """The search after one round, given the `counts` of all the objects' voxels."""
    bits = counts.shape[-1].bit_length() - 1
    at_most = np.cumsum(counts, axis=-1, dtype=counts.dtype)
    is_below = at_most <= search.rank[..., None].astype(counts.dtype)
    found = is_below.argmin(axis=-1)
    below = np.take_along_axis(at_most, found[..., None] - 1, axis=-1)[..., 0] * (found > 0)
    shifts = _shifts(search.span, bits)
    skipped = found.astype(np.uint64) << shifts
    width = (np.uint64(1) << shifts) - np.uint64(1)
    span = np.minimum(search.span - skipped, width)
    return search.having(low=search.low + skipped, span=span, rank=search.rank - below)


def search_block(labels: Array, channels: Sequence[Array], search: Table, voxels: int) -> Table:
    """Ends the search for objects that lie wholly in the block, and have so many `voxels` in all."""
    histograms = Histograms(labels, channels, search.label)
    bins = voxels // (_VOXELS_PER_BIN * len(search))
    bits = min(max(bins.bit_length(), _FEWEST_BITS), _MOST_BITS)
    while is_open(search).any():
        search = narrowed(search, histograms.count(search, bits))
    return search


def _shifts(span: np.ndarray, bits: int) -> np.ndarray:
    """How many bits of a code's offset in its interval lie below the number of its bin."""
    length = np.frexp(span.astype(np.float64))[1]
    return np.maximum(length - bits, 0).astype(np.uint64)


@Kernel
def _count_bins(
    counts: Array, codes: Array, bounds: Array, rows: Array, lows: Array, spans: Array, shifts: Array,
    runs: int, bits: int,
) -> None:  # fmt: skip
    for run in range(thread(), runs, threads()):
        row = np.int64(rows[run])
        if row >= 0:
            low, span, shift = lows[row], spans[row], shifts[row]
            if span != 0:
                for voxel in range(np.int64(bounds[run]), np.int64(bounds[run + 1])):
                    offset = np.uint64(codes[voxel]) - low  # A lower code wraps around, far beyond the span.
                    if min(offset, span) == offset:  # On the GPU, <= would compare them as signed numbers.
                        atomic_add(counts, (row << bits) + np.int64(offset >> shift), np.int32(1))
