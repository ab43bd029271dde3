"""The sparse table of how many voxels each pair of labels shares, counted block by block."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bigseg.geometry import Box, border_faces
from bigseg.io.volume import Volume
from bigseg.kernels.backend.table import Table
from bigseg.kernels.measure.overlap import add_overlaps, count_overlaps
from bigseg.ops.blockwise import map_blocks
from bigseg.ops.census import NO_CENSUS, Border, Census, add_borders, add_censuses, border_of, census_of
from bigseg.ops.exchange import NO_SAMPLE, Parts, Sampler, add_each, add_samples
from bigseg.ops.slabs import tiling_for
from bigseg.runtime.gpu.devices import Device, upload
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Records, Sections

SIDES = ("first", "second")
PARTS_IN_ONE_TASK = 4  # of pairs, which makes two million
_WORKING_BYTES = 8  # for each voxel of a block, besides the copies of its labels


@dataclass(frozen=True)
class Overlaps:
    """Tables have the columns first, second and voxels, and are sorted by the pair."""

    tiles: Records
    censuses: list[Census]  # of each side
    sample: Table  # of both sides' ids and of their pairs, for `Ranges`
    pair_sample: Table | None  # of the pairs alone; None while planning

    @property
    def fits_one_task(self) -> bool:
        """Whether one task can hold all the pairs, if it holds no measurements of their objects."""
        return self.pair_sample is not None and self.pair_sample.share.sum() <= PARTS_IN_ONE_TASK

    @property
    def tile_pairs(self) -> Parts:
        """The table of each tile."""
        return Parts.of(self.tiles, "pairs")

    def whole(self, run: Run) -> Table:
        """The table of the whole volume, on the driver."""
        return run.fold("overlap sum", self.tiles, add_overlaps, "pairs", assume=None)


def overlaps(run: Run, first: Volume, second: Volume, mask: Volume | None, ignore: int | None = None) -> Overlaps:
    """Counts the voxels in the mask, but for those that have the id `ignore` in the first volume."""
    volumes, of_block = [first, second, *([mask] if mask else [])], partial(_of_block, run.device)
    memory = 3 * (first.dtype.itemsize + second.dtype.itemsize) + _WORKING_BYTES
    sections = partial(_sections, Sampler.usual(), ignore)
    add, tiling = partial(add_each, [add_overlaps, add_borders, add_borders]), tiling_for(run, volumes)
    tiles = map_blocks(
        run, "overlap", volumes, (0, 0, 0), of_block, add, bytes_per_voxel=memory, sections=sections, tiling=tiling
    )
    add = partial(add_each, [add_censuses, add_censuses, add_samples, add_samples])
    nothing = [NO_CENSUS, NO_CENSUS, NO_SAMPLE, None]
    *censuses, sample, pair_sample = run.fold("overlap sum", tiles, add, "summary", assume=nothing)
    return Overlaps(tiles, censuses, sample, pair_sample)


def voxels_by_label(side: str, pairs: Table) -> Table:
    """One side of a table of overlaps, as the columns label and voxels. A label may come several times."""
    return Table(label=getattr(pairs, side), voxels=pairs.voxels)


def _sections(sampler: Sampler, ignore: int | None, counted: list[Any]) -> Sections:
    pairs, *borders = counted
    if ignore is not None:
        pairs = pairs[pairs.first != ignore]
    sides = pairs.first, pairs.second
    censuses = [census_of(side, pairs.voxels, border) for side, border in zip(sides, borders, strict=True)]
    pair_sample = sampler.pairs(*sides)
    sample = add_samples([*map(sampler.objects, sides), pair_sample])
    return {"pairs": pairs, "summary": [*censuses, sample, pair_sample]}


def _of_block(device: Device, box: Box, first: Volume, second: Volume, mask: Volume | None = None) -> list[Any]:
    """The overlaps in the block, and each side's `Border`."""
    if mask.is_zero(box) if mask else first.is_zero(box) and second.is_zero(box):
        rows = 0 if mask else 1
        zeros = Table(first=np.zeros(rows, first.dtype), second=np.zeros(rows, second.dtype))
        return [zeros.having(voxels=np.full(rows, box.size)), Border(), Border()]
    sides = [first.read(box), second.read(box)]
    inside = mask.read(box) if mask else None
    pairs = count_overlaps(*(upload(side if inside is None else side[inside], device) for side in sides))
    faces = [face.within(box) for face in border_faces(box, first.shape)]
    on_faces = [[side[face] if inside is None else side[face][inside[face]] for face in faces] for side in sides]
    return [pairs, *map(border_of, on_faces)]
