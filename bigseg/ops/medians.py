"""The exact median of each object's intensities, at any size.

An object that fits in a block is read whole by one task. A larger or a scattered one is searched in rounds: the tiles
count its voxels in a histogram, and their sum narrows the search. See kernels/measure/medians.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from bigseg.cost import Cost
from bigseg.geometry import Box, Triple, plus, three, triple
from bigseg.io.volume import Volume
from bigseg.kernels.backend.table import Table
from bigseg.kernels.labelling.faces import ONE
from bigseg.kernels.labelling.runs import runs_of
from bigseg.kernels.measure.groups import values_at
from bigseg.kernels.measure.medians import Histograms, begin_search, is_open, medians_of, narrowed, search_block
from bigseg.kernels.measure.moments import add_objects
from bigseg.ops.exchange import NO_SAMPLE, Parts, Ranges, Sampler, add_each, add_samples, regrouped, summarised
from bigseg.ops.object_table import ObjectTable
from bigseg.runtime.gpu.devices import Device, upload
from bigseg.runtime.plan import Tiling
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Sections

_LONGEST_SIDE = 128  # voxels, of an object that is read whole
_BITS_PER_ROUND = 8
_HISTOGRAM_ROWS = 32  # A large object's histograms take as much room as so many objects' measurements, per channel.
_WORKING_BYTES = 24  # for each voxel that the kernels see, besides the copies of its values


def medians(run: Run, labels: Volume, channels: Sequence[Volume], sums: ObjectTable) -> Parts:
    """The columns label and median, with a value for each channel, in the same parts as the objects' `sums`."""
    reader = _Reader(labels, tuple(channels), run.tiling(labels.shape), run.device)
    summarise = partial(reader.summary, Sampler.usual())
    add, nothing = partial(add_each, [sum, add_samples, add_samples]), [0, NO_SAMPLE, NO_SAMPLE]
    large_count, of_compact, of_large = summarised(run, "sort by size", sums.parts, summarise, add, assume=nothing)
    found = [_of_compact(run, reader, sums.parts.map(reader.compact), Ranges.of(of_compact))]
    if large_count:
        found.append(_of_large(run, reader, sums.parts.map(reader.large), Ranges.of(of_large)))
    return regrouped(run, "by object", Parts.chained(found), sums.ranges, "label", add_objects)


def _of_compact(run: Run, reader: "_Reader", searches: Parts, ranges: Ranges) -> Parts:
    by_tile = regrouped(run, "by tile", searches, ranges, "tile")
    return reader.map(run, "median", partial(reader.search_tile, by_tile, ranges))


def _of_large(run: Run, reader: "_Reader", searches: Parts, ranges: Ranges) -> Parts:
    searches = regrouped(run, "by object", searches, ranges, "label", add_objects)
    table = ObjectTable.store(run, "median search", searches, ranges)
    while summarised(run, "median search", table.parts, _has_open_search, any, assume=False):
        counts = reader.map(run, "median histogram", partial(reader.count_tile, table))
        counts = regrouped(run, "by object", counts, ranges, "label", add_objects)
        table = ObjectTable.store(run, "median search", table.parts.map(_after_round, counts), ranges)
    return table.parts.map(reader.medians_of)


@dataclass(frozen=True)
class _Reader:
    """The work of the tasks, on one time point."""

    labels: Volume
    channels: tuple[Volume, ...]
    tiling: Tiling
    device: Device

    def map(self, run: Run, name: str, task: Any) -> Parts:
        """Runs a task for each tile. It may read beyond the tile by half of the longest side."""
        volumes, halo = [self.labels, *self.channels], triple(side // 2 + 1 for side in self._longest)
        stored_bytes, block = sum(volume.dtype.itemsize for volume in volumes), self.tiling.padded_block(halo)
        cost = Cost(
            memory=(2 * stored_bytes + _WORKING_BYTES) * block,
            host_memory=2 * stored_bytes * self.tiling.padded_tile(halo),
            largest_array=block,
        )
        tiles = run.map(name, task, self.tiling.tiles, cost=cost, reads=volumes, voxels=prod(self.labels.shape))
        return Parts.of(tiles, "rows")

    def compact(self, sums: Table) -> Table:
        """The searches of the objects that are read whole, each with the block and the tile of its box's middle."""
        sums = sums[self._is_compact(sums)]
        middle = three(((sums.start + sums.last) // 2).T)
        places = {"block": self.tiling.blocks.cell_of(middle), "tile": self.tiling.tiles.cell_of(middle)}
        return begin_search(sums).having(voxels=sums.voxels, start=sums.start, last=sums.last, **places)

    def large(self, sums: Table) -> Table:
        return begin_search(sums[~self._is_compact(sums)])

    def summary(self, sampler: Sampler, sums: Table) -> list[Any]:
        """The number of large objects, and a sample of each kind."""
        compact, large = self.compact(sums), self.large(sums)
        for_histograms = Sampler(max(1, sampler.objects_per_part / _HISTOGRAM_ROWS / len(self.channels)))
        return [len(large), sampler.objects(compact.label, compact.tile), for_histograms.objects(large.label)]

    def search_tile(self, searches: Parts, ranges: Ranges, index: int) -> Sections:
        own = searches[int(ranges.part_of(index))]
        own = own[own.tile == index]
        own, ended = own[np.argsort(own.label)], [self.medians_of(own[:0])]
        if len(own):
            labels, *channels = self._held(_box_around(own))
            for block in np.unique(own.block):
                search = own[own.block == block]
                arrays = self._read(labels, channels, _box_around(search))
                ended.append(self.medians_of(search_block(*arrays, search, int(search.voxels.sum()))))
        return {"rows": Table.concat(ended)}

    def count_tile(self, searches: ObjectTable, index: int) -> Sections:
        tile = self.tiling.tiles[index]
        labels, *channels = self._held(tile)
        search = searches.rows_of(runs_of(labels.read(tile)).value)
        search = search[is_open(search)]
        counts = np.zeros((*search.low.shape, 1 << _BITS_PER_ROUND), np.int64)
        for block in self.tiling.blocks.parts(tile) if len(search) else ():
            counts += Histograms(*self._read(labels, channels, block), search.label).count(search, _BITS_PER_ROUND)
        return {"rows": Table(label=search.label, counts=counts)}

    def medians_of(self, search: Table) -> Table:
        return medians_of(search, [channel.dtype for channel in self.channels])

    @property
    def _longest(self) -> Triple:
        return triple(min(side, _LONGEST_SIDE) for side in self.tiling.block)

    def _is_compact(self, sums: Table) -> np.ndarray:
        return (sums.last - sums.start < self._longest).all(axis=1)

    def _held(self, box: Box) -> list[Volume]:
        return [volume.held(box) for volume in (self.labels, *self.channels)]

    def _read(self, labels: Volume, channels: list[Volume], box: Box) -> tuple[Any, list[Any]]:
        ids, *values = (upload(volume.read(box), self.device) for volume in (labels, *channels))
        return ids, values


def _box_around(objects: Table) -> Box:
    return Box(triple(objects.start.min(axis=0)), plus(objects.last.max(axis=0), ONE))


def _has_open_search(search: Table) -> bool:
    return bool(is_open(search).any())


def _after_round(search: Table, counted: Table) -> Table:
    return narrowed(search, values_at(counted, "counts", search.label))
