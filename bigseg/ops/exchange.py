"""Tables that lie in parts, and how their rows are regrouped so that those of one object meet.

No task reads more than FAN_IN others, and the driver holds only the label at which each part begins.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any, TypeVar

import numpy as np

from bigseg.cost import Cost
from bigseg.kernels.backend.noise import uniform
from bigseg.kernels.backend.table import Table
from bigseg.kernels.measure.groups import order_by
from bigseg.runtime.run import FAN_IN, Run
from bigseg.runtime.scratch.records import Record, Records, Sections

T = TypeVar("T")
Key = str | Callable[[Table], np.ndarray]  # a column, or a function of the rows
Combine = Callable[[list[Table]], Table]

OBJECTS_PER_PART = 2**16  # at most, and half as many at least
_PAIR_ENDS_PER_OBJECT = 16  # An object's measurements take as much room as so many rows of pairs.
_SAMPLES_PER_PART = 64
_ASSUMED_VOXELS_PER_OBJECT = 2000  # for the plan, which cannot count them
_MEMORY_PER_OBJECT, _SCRATCH_PER_OBJECT, _SECONDS_PER_OBJECT = 2500, 100, 1e-6  # for one stage


@dataclass(frozen=True)
class Parts:
    """A table whose parts are read, or computed, by the tasks that need them."""

    count: int
    read: Callable[[int], Table]

    @staticmethod
    def of(records: Records, section: str) -> "Parts":
        return Parts(len(records), partial(_section, records, section))

    @staticmethod
    def chained(tables: Sequence["Parts"]) -> "Parts":
        """The parts of several tables with the same columns, one after another."""
        starts = np.cumsum([0, *map(len, tables)])
        return Parts(int(starts[-1]), partial(_chained, tuple(tables), starts))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Table:
        return self.read(index)

    def __iter__(self) -> Iterator[Table]:
        return map(self.read, range(self.count))

    def map(self, function: Callable[..., Table], *others: "Parts | None") -> "Parts":
        """Applies `function` to each part, and to the same part of the `others`, whenever it is read."""
        return Parts(self.count, partial(_applied, function, (self, *others)))


@dataclass(frozen=True)
class Hashed:
    """Scatters keys over `count` parts, which is a power of two."""

    count: int

    def __len__(self) -> int:
        return self.count

    def part_of(self, keys: np.ndarray) -> np.ndarray:
        return (uniform(0, 0, keys) * self.count).astype(np.intp)


@dataclass(frozen=True)
class Ranges:
    """Gives each part a range of keys, so that sorted parts make a sorted table. Their number is a power of two."""

    bounds: np.ndarray  # the key at which each part but the first begins; floats put ids of any type in one order
    objects: float = 0  # about how many a part holds

    @staticmethod
    def of(*samples: Table) -> "Ranges":
        """Parts of about the same size, from the samples of a `Sampler`."""
        sample = add_samples(samples)
        filled = np.cumsum(sample.share)
        total = filled[-1] if len(sample) else 0.0
        count = _power_of_two_above(total)
        bounds = sample.key[np.searchsorted(filled, np.arange(1, count) * total / count)]
        return Ranges(bounds, OBJECTS_PER_PART * total / count)

    @staticmethod
    def assumed(voxels: int) -> "Ranges":
        """What a plan reckons with, for a volume of this size."""
        objects = voxels / _ASSUMED_VOXELS_PER_OBJECT
        count = _power_of_two_above(objects / OBJECTS_PER_PART)
        return Ranges(np.zeros(count - 1), objects / count)

    def __len__(self) -> int:
        return len(self.bounds) + 1

    def part_of(self, keys: Any) -> np.ndarray:
        return np.searchsorted(self.bounds, np.asarray(keys, np.float64), side="right")

    @property
    def cost(self) -> Cost:
        """Of a task that works on one part."""
        return Cost(
            host_memory=_MEMORY_PER_OBJECT * self.objects,
            scratch=_SCRATCH_PER_OBJECT * self.objects,
            host_seconds=_SECONDS_PER_OBJECT * self.objects,
        )


ONE_PART = Ranges(np.empty(0))


@dataclass(frozen=True)
class Sampler:
    """Draws about one object in a thousand, by a hash of its id, so that the sample does not depend on the blocks.

    A sample has the columns key, hash and share, which is how much of a part the row stands for.
    """

    objects_per_part: float

    @staticmethod
    def usual() -> "Sampler":
        return Sampler(OBJECTS_PER_PART)

    def objects(self, ids: np.ndarray, keys: np.ndarray | None = None) -> Table:
        """For rows that are grouped by their `ids`, or by other `keys`."""
        return _sample(uniform(0, 0, ids), ids if keys is None else keys, self.objects_per_part)

    def pairs(self, first: np.ndarray, second: np.ndarray) -> Table:
        """For rows that are grouped now by their first id and now by their second, but never by the background."""
        hashes = uniform(0, 1, (first.astype(np.uint64) << np.uint64(32)) + second.astype(np.uint64))
        rows_per_part = _PAIR_ENDS_PER_OBJECT * self.objects_per_part
        ends = Table.concat([_sample(hashes, ids, rows_per_part) for ids in (first, second)])
        return ends[ends.key != 0]


NO_SAMPLE = Table(key=np.empty(0), hash=np.empty(0), share=np.empty(0))


def add_samples(samples: Sequence[Table]) -> Table:
    """Sorted by key. What was drawn in several blocks counts once."""
    sample = Table.concat(samples)
    sample = sample[np.lexsort((sample.hash, sample.key))]
    is_new = np.ones(len(sample), bool)
    is_new[1:] = (np.diff(sample.key) != 0) | (np.diff(sample.hash) != 0)
    return sample[is_new]


def add_each(combiners: Sequence[Callable[[Any], Any]], summaries: Sequence[Sequence[Any]]) -> list[Any]:
    """Combines summaries that are lists of several values, each kind of value with its own function."""
    return [combine(values) for combine, values in zip(combiners, zip(*summaries, strict=True), strict=True)]


def regrouped(
    run: Run, name: str, parts: Parts, partition: Ranges | Hashed, key: Key, combine: Combine | None = None
) -> Parts:
    """Moves each row to the part of its key. Each round of tasks puts one digit of that part's number right.

    `combine` joins the rows that arrive, such as by adding up those of the same object.
    """
    count, join = len(partition), combine or Table.concat
    cost = partition.cost if isinstance(partition, Ranges) else Cost()
    while len(parts) > FAN_IN * count:
        parts = stored_parts(run, name, dealt_out(parts, ceil(len(parts) / FAN_IN), join), cost)
    if len(parts) < count and len(parts) <= FAN_IN:
        # Each of their slices would decode a whole part, so these few send to all.
        sent = run.map(name, partial(_send, parts, partition, key, 1, count), parts, cost=cost)
        return Parts(count, partial(_receive_from_all, sent, join))
    parts = dealt_out(parts, count, join if count == 1 else Table.concat)
    stride = 1
    while stride < count:
        digits = min(FAN_IN, count // stride)
        sent = run.map(name, partial(_send, parts, partition, key, stride, digits), range(count), cost=cost)
        is_last = stride * digits == count
        parts = Parts(count, partial(_receive, sent, stride, digits, join if is_last else Table.concat))
        stride *= digits
    return parts


def dealt_out(parts: Parts, count: int, combine: Combine) -> Parts:
    """The same rows in `count` parts, each of which is made of neighbouring parts or is a slice of one."""
    return Parts(count, partial(_joined if len(parts) >= count else _sliced, parts, count, combine))


def stored_parts(run: Run, name: str, parts: Parts, cost: Cost) -> Parts:
    """Computes the parts once, for several tasks to read."""
    return Parts.of(run.map(name, partial(_value, parts.read), parts, cost=cost), "value")


def summarised(
    run: Run, name: str, parts: Parts, summarise: Callable[[Table], T], combine: Callable[[list[T]], T], *, assume: Any
) -> T:
    """Combines a small summary of each part. While planning, the result is `assume`."""
    records = run.map(name, partial(_value, partial(_applied, summarise, (parts,))), parts)
    return run.fold(f"{name} sum", records, combine, assume=assume)


def _sample(hashes: np.ndarray, keys: np.ndarray, rows_per_part: float) -> Table:
    rate = min(1.0, _SAMPLES_PER_PART / rows_per_part)
    drawn = np.flatnonzero(hashes < rate)
    share = np.full(len(drawn), 1 / (rate * rows_per_part))
    return Table(key=keys[drawn].astype(np.float64), hash=hashes[drawn], share=share)


def _power_of_two_above(number: float) -> int:
    return 1 << (max(1, ceil(number)) - 1).bit_length()


def _section(records: Records, section: str, index: int) -> Table:
    return records[index][section]


def _chained(tables: tuple[Parts, ...], starts: np.ndarray, index: int) -> Table:
    which = int(np.searchsorted(starts, index, side="right")) - 1
    return tables[which][index - int(starts[which])]


def _applied(function: Callable[..., T], tables: tuple[Parts | None, ...], index: int) -> T:
    return function(*(None if table is None else table[index] for table in tables))


def _value(read: Callable[[int], Any], index: int) -> Sections:
    return {"value": read(index)}


def _joined(parts: Parts, count: int, combine: Combine, index: int) -> Table:
    members = range(index * len(parts) // count, (index + 1) * len(parts) // count)
    return combine([parts[member] for member in members])


def _sliced(parts: Parts, count: int, combine: Combine, index: int) -> Table:
    source = index * len(parts) // count
    first, stop = (-(-at * count // len(parts)) for at in (source, source + 1))  # the slices of that source
    rows = parts[source]
    start, end = (len(rows) * (at - first) // (stop - first) for at in (index, index + 1))
    return combine([rows[start:end]])


def _send(parts: Parts, partition: Ranges | Hashed, key: Key, stride: int, digits: int, index: int) -> Sections:
    rows = parts[index]
    keys = getattr(rows, key) if isinstance(key, str) else key(rows)
    digit = partition.part_of(keys) // stride % digits
    sizes = np.bincount(digit)
    shares = np.split(order_by(digit), np.cumsum(sizes)[:-1])
    # A table of no rows costs as much to store as one of thousands, so only one is kept, for its columns.
    return {"none": rows[:0]} | {str(each): rows[shares[each]] for each in np.flatnonzero(sizes)}


def _receive(sent: Records, stride: int, digits: int, combine: Combine, index: int) -> Table:
    own = index // stride % digits
    return _received([sent[index + (digit - own) * stride] for digit in range(digits)], own, combine)


def _receive_from_all(sent: Records, combine: Combine, index: int) -> Table:
    return _received([sent[sender] for sender in range(len(sent))], index, combine)


def _received(senders: list[Record], digit: int, combine: Combine) -> Table:
    return combine([sender[str(digit)] for sender in senders if str(digit) in sender] or [senders[0]["none"]])
