"""How many voxels each pair of labels shares."""

from collections.abc import Sequence

import numpy as np

from bigseg.kernels.backend.arrays import Array, namespace, to_host
from bigseg.kernels.backend.bits import WORD, lowest_bit
from bigseg.kernels.backend.jit import Helper, Kernel, atomic_add, thread, threads
from bigseg.kernels.backend.pairs import VACANT, collect_pairs, has_room, pair_of, scatter, value_index
from bigseg.kernels.backend.table import Table
from bigseg.kernels.measure.groups import order_by

_SEGMENT = 1024  # voxels that one thread walks
_ONE_WORD, _LOW_WORD = np.uint64(WORD), np.uint64(2**WORD - 1)
_FEWEST_SLOTS, _SLOTS_PER_VOXEL = 1024, (1 / 64, 1 / 4)  # with which a table of pairs starts
_SAMPLE_STEP = 4099  # voxels; a prime, so that it does not follow the rows


def count_overlaps(first: Array, second: Array) -> Table:
    """The columns first, second and voxels, on the host. Ids keep their integer types; memory follows the pairs."""
    if not first.size:
        return Table(first=np.empty(0, first.dtype), second=np.empty(0, second.dtype), voxels=np.empty(0, np.int64))
    first_codes, first_ids = in_32_bits(first)
    second_codes, second_ids = (first_codes, first_ids) if second is first else in_32_bits(second)

    def fill(table: Array, slots: int) -> None:
        _count(first_codes, second_codes, first.size, table, slots)

    slots = _slots_for(first_codes, second_codes)
    a, b, voxels = map(to_host, collect_pairs(namespace(first), slots, np.uint64(0), fill)[:3])
    if rest := first.size - int(voxels.sum()):  # the one pair that looks like a vacant slot
        a, b = (np.append(codes, np.uint32(2**32 - 1)) for codes in (a, b))
        voxels = np.append(voxels, np.uint64(rest))
    return Table(
        first=a.astype(first.dtype) if first_ids is None else first_ids[a],
        second=b.astype(second.dtype) if second_ids is None else second_ids[b],
        voxels=voxels.view(np.int64),
    )


def add_overlaps(tables: Sequence[Table]) -> Table:
    """Adds up the other columns of rows with the same pair. Sorted by first, then second."""
    table = Table.concat(tables)
    first, second = table.first, table.second
    if ((first[1:] > first[:-1]) | ((first[1:] == first[:-1]) & (second[1:] > second[:-1]))).all():
        return table
    table = table[order_by(table.first, table.second)]
    differs = (table.first[1:] != table.first[:-1]) | (table.second[1:] != table.second[:-1])
    if differs.all():
        return table
    starts = np.flatnonzero(np.concatenate([[True], differs]))
    sums = {name: np.add.reduceat(column, starts) for name, column in vars(table.without("first", "second")).items()}
    return table.only("first", "second")[starts].having(**sums)


def in_32_bits(labels: Array) -> tuple[Array, np.ndarray | None]:
    """Codes for the labels and, unless a cast turns them back, the id of each code."""
    if labels.itemsize <= 4:
        return labels.view(f"u{labels.itemsize}"), None
    if int(labels.view(np.uint64).max()) < 2**32:
        return labels.astype(np.uint32), None
    xp, flat = namespace(labels), labels.reshape(-1)
    starts_run = xp.concatenate([xp.ones(1, bool), flat[1:] != flat[:-1]])
    ids, codes = xp.unique(flat[starts_run], return_inverse=True)
    return codes.astype(np.uint32).take(xp.cumsum(starts_run, dtype=np.int32) - 1).reshape(labels.shape), to_host(ids)


def _slots_for(*sides: Array) -> int:
    """A crowded table is slow, and a full one is filled again. Short runs in a sample show that objects are small."""
    flat = [side.reshape(-1) for side in sides]
    first, second = (side[:-1:_SAMPLE_STEP] != side[1::_SAMPLE_STEP] for side in flat)
    runs_per_voxel = int((first | second).sum()) / max(1, len(first))
    fewest, most = _SLOTS_PER_VOXEL
    return _FEWEST_SLOTS + int(sides[0].size * min(max(3 * runs_per_voxel**2, fewest), most))


@Helper
def _add(table: Array, slots: int, pair: np.uint64, voxels: int) -> None:
    if pair != VACANT:
        atomic_add(table, value_index(table, slots, pair, scatter(pair, slots)), np.uint64(voxels))


@Helper
def _changes(first: Array, second: Array, at: int) -> np.uint64:
    """Bit n says whether the pair at + n differs from the next, for a word. Its fixed length lets it vectorise."""
    bits = np.uint32(0)
    for n in range(WORD):
        differs = (first[at + n] != first[at + n + 1]) | (second[at + n] != second[at + n + 1])
        bits = np.uint32(bits | np.uint32(np.uint32(differs) << np.uint32(n & 31)))
    return np.uint64(bits)


@Helper
def _lowest_of_two_words(bits: np.uint64) -> np.int64:
    low, high = np.int64(bits & _LOW_WORD), np.int64(bits >> _ONE_WORD)
    in_high = np.int64(low == 0)
    return WORD * in_high + lowest_bit(low + high * in_high)


@Kernel
def _count(first: Array, second: Array, count: int, table: Array, slots: int) -> None:
    """Adds up runs. Two words at a time halve the branches that the CPU cannot foresee."""
    in_words = (count - 1) // (2 * WORD) * (2 * WORD)  # voxels, each of which has a next one
    for start in range(thread() * _SEGMENT, in_words, threads() * _SEGMENT):
        if has_room(table, slots):
            since, stop = start, min(start + _SEGMENT, in_words)
            for at in range(start, stop, 2 * WORD):
                ends = _changes(first, second, at) | (_changes(first, second, at + WORD) << _ONE_WORD)
                while ends:
                    end = at + _lowest_of_two_words(ends)
                    _add(table, slots, pair_of(first[end], second[end]), end + 1 - since)
                    since, ends = end + 1, ends & (ends - np.uint64(1))
            _add(table, slots, pair_of(first[stop - 1], second[stop - 1]), stop - since)
    for at in range(in_words + thread(), count, threads()):
        _add(table, slots, pair_of(first[at], second[at]), 1)
