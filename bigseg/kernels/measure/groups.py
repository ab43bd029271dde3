"""The rows of a table, grouped by the object that they belong to."""

from typing import Any

import numpy as np

from bigseg.kernels.backend.arrays import Array, namespace
from bigseg.kernels.backend.table import Table

EVERY_ROW = slice(None)
_MANY_ROWS, _REPEATS = 2**12, 4  # from which it pays to search for each distinct id only once
_MOST_UNUSED_IDS = 4  # for each row; ids that are denser than this are ranked without sorting


class Groups:
    """Group 0 is the background, also where that has no rows. The objects follow in the order of their `ids`."""

    def __init__(self, ids: np.ndarray) -> None:
        self.ids, self.of_row = ranked(ids)

    def __len__(self) -> int:
        return len(self.ids)

    def sum(self, values: np.ndarray) -> np.ndarray:
        """The sum of each group's whole numbers or flags."""
        sums = np.zeros(len(self), np.int64)
        np.add.at(sums, self.of_row, values.astype(np.int64, copy=False))
        return sums

    def max(self, values: np.ndarray) -> np.ndarray:
        """The highest of each group's values, and at least 0."""
        highest = np.zeros(len(self), values.dtype)
        np.maximum.at(highest, self.of_row, values)
        return highest

    def any(self, flags: np.ndarray) -> np.ndarray:
        """Whether each group has a row with the flag."""
        return self.pick(flags, flags)

    def pick(self, chosen: np.ndarray | slice, values: np.ndarray, default: Any = 0) -> np.ndarray:
        """For each group, the value that its chosen rows share, or the default if it has none."""
        picked = np.full(len(self), default, values.dtype)
        picked[self.of_row[chosen]] = values[chosen]
        return picked

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Gives each row the value of its group."""
        return values.take(self.of_row)

    def is_best(self, merit: np.ndarray, partners: np.ndarray) -> np.ndarray:
        """Marks each group's row with the highest merit, if that is above 0. Ties go to the lowest partner."""
        highest = self.max(merit)
        is_best = (merit > 0) & (merit == self.spread(highest))
        if np.count_nonzero(is_best) == np.count_nonzero(highest):
            return is_best
        tied = np.flatnonzero(is_best)
        lowest = np.full(len(self), np.iinfo(partners.dtype).max, partners.dtype)
        np.minimum.at(lowest, self.of_row[tied], partners[tied])
        return is_best & (partners == self.spread(lowest))


def distinct(ids: np.ndarray) -> np.ndarray:
    """As `np.unique`, whose hash table takes several times as long for ids as sorting does."""
    ids = np.sort(ids)
    return np.concatenate([ids[:1], ids[1:][ids[1:] != ids[:-1]]])


def order_by(*columns: np.ndarray) -> np.ndarray:
    """The rows in the order of these columns of whole numbers, of which the first counts most. Ties keep their order.

    Where a row's values and its number fit in one word, sorting those words takes a fraction of `np.lexsort`'s time.
    """
    rows = len(columns[0])
    if not rows:
        return np.empty(0, np.intp)
    lowest = [column.min() for column in columns]
    widths = [(int(column.max()) - int(low)).bit_length() for column, low in zip(columns, lowest, strict=True)]
    shift = row_bits = rows.bit_length()
    if min(lowest) < 0 or row_bits + sum(widths) >= 64:
        return np.lexsort(columns[::-1])
    words = np.arange(rows, dtype=np.int64)
    for column, low, width in reversed(list(zip(columns, lowest, widths, strict=True))):
        words |= np.left_shift(column - low, shift, dtype=np.int64, casting="unsafe")
        shift += width
    words.sort()
    words &= (1 << row_bits) - 1
    return words


def values_at(table: Table, column: str, labels: np.ndarray, default: Any = 0) -> np.ndarray:
    """The column of a table that is sorted by label, at these labels. Those that it lacks get the default."""
    values = getattr(table, column)
    found = np.full((len(labels), *values.shape[1:]), default, values.dtype)
    rows = rows_of(table.label, labels)
    found[rows >= 0] = values[rows[rows >= 0]]
    return found


def rows_of(sorted_ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each wanted id stands among the sorted ones, or −1. The two may be of different types."""
    if not len(sorted_ids):
        return np.full(len(wanted), -1)
    if wanted.dtype.kind in "iu" and len(wanted) > _REPEATS * len(sorted_ids) + _MANY_ROWS:
        ids, ranks = ranked(wanted)
        return _searched(sorted_ids, ids).take(ranks)
    return _searched(sorted_ids, wanted)


def _searched(sorted_ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    cast = wanted.astype(sorted_ids.dtype, copy=False)
    rows = np.searchsorted(sorted_ids, cast).clip(max=len(sorted_ids) - 1)
    return np.where(sorted_ids[rows] == wanted, rows, -1)


def ranked(ids: Array) -> tuple[Array, Array]:
    """A 0 followed by the other distinct ids in order, and the place of each id among them. It works on a GPU too."""
    xp, codes = namespace(ids), ids.view(f"u{ids.itemsize}")
    # Less one, the background wraps around to the highest code. Negative ids have high codes too.
    below, highest = (int((codes - 1).min()), int(codes.max())) if len(ids) else (0, 0)
    if not below < highest <= min(below + _MOST_UNUSED_IDS * len(ids), np.iinfo(ids.dtype).max):
        is_object, ranks = ids != 0, xp.zeros(len(ids), np.intp)
        objects, ranks[is_object] = xp.unique(ids[is_object], return_inverse=True)
        return xp.concatenate([xp.zeros(1, ids.dtype), objects]), ranks + is_object
    # The background takes the place of the id below the lowest.
    offsets = (xp.maximum(ids, below) - below if below else ids).astype(np.intp)
    in_range = xp.arange(highest - below + 1, dtype=ids.dtype) + below
    is_used = xp.zeros(len(in_range), bool)
    in_range[0], is_used[0], is_used[offsets] = 0, True, True
    if is_used.all():
        return in_range, offsets
    used, ranks = xp.flatnonzero(is_used), xp.empty(len(is_used), np.intp)
    ranks[used] = xp.arange(len(used))
    return in_range.take(used), ranks.take(offsets)
