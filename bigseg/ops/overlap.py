"""The sparse table of how many voxels each pair of labels shares, summed over blocks in a tree."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bigseg.geometry import Box, border_faces
from bigseg.io.volume import Volume
from bigseg.kernels.overlap import add_overlaps, count_overlaps
from bigseg.kernels.table import Table
from bigseg.ops.blockwise import summarise_blocks, summary_cost
from bigseg.runtime.devices import Device, upload
from bigseg.runtime.plan import Step, Tiling
from bigseg.runtime.run import Run


@dataclass(frozen=True)
class Overlaps:
    """Tables with the columns first, second and voxels, sorted by the pair."""

    everywhere: Table
    on_border: Table


def overlaps(run: Run, first: Volume, second: Volume, mask: Volume | None) -> Overlaps:
    volumes = [first, second, *([mask] if mask else [])]
    return Overlaps(*summarise_blocks(run, "overlap", volumes, (0, 0, 0), partial(_of_block, run.device), _add))


def overlap_cost(tiling: Tiling, first: np.dtype, second: np.dtype) -> list[Step]:
    stored = sum(dtype.itemsize + (9 if dtype.kind == "f" else 0) for dtype in (first, second))
    return summary_cost("overlap", tiling, (0, 0, 0), stored, 3 * stored + 8)


def _add(pairs: list[list[Table]]) -> list[Table]:
    return [add_overlaps(tables) for tables in zip(*pairs, strict=True)]


def _of_block(device: Device, box: Box, first: Volume, second: Volume, mask: Volume | None = None) -> list[Table]:
    def background(voxels: int) -> Table:
        table = Table(first=np.zeros(1, first.dtype), second=np.zeros(1, second.dtype), voxels=np.array([voxels]))
        return table[: 1 if voxels else 0]

    def count(part: Box) -> Table:
        if mask and mask.is_zero(part):
            return background(0)
        if not mask and first.is_zero(part) and second.is_zero(part):
            return background(part.size)
        a, b = (side.read(part)[mask.read(part)] if mask else side.read(part) for side in (first, second))
        return count_overlaps(upload(a, device), upload(b, device))

    return [count(box), Table.concat([background(0), *map(count, border_faces(box, first.shape))])]
