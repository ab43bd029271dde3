"""The sparse table of how many voxels each pair of labels shares, summed over blocks in a tree."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bigseg.errors import BadVoxels
from bigseg.geometry import Box, border_faces
from bigseg.io.volume import Excerpt, Volume
from bigseg.kernels.overlap import add_overlaps, count_overlaps
from bigseg.kernels.table import Table
from bigseg.ops.blockwise import halving_if_out_of_memory
from bigseg.runtime.devices import Device, upload
from bigseg.runtime.plan import Step, Tiling
from bigseg.runtime.run import Run, fold_step


class WholeNumbers(Volume):
    """Label ids as integers, also where a file stores them as floats."""

    def __init__(self, source: Volume, name: str) -> None:
        self.source, self.name, self.shape = source, name, source.shape
        self.dtype = np.dtype(np.int64) if source.dtype.kind == "f" else source.dtype

    def read(self, box: Box) -> np.ndarray:
        stored = self.source.read(box)
        if stored.dtype == self.dtype:
            return stored
        with np.errstate(invalid="ignore"):
            ids = stored.astype(self.dtype)
        if (wrong := ids != stored).any():
            value = stored.flat[wrong.argmax()]
            shown = "NaN" if np.isnan(value) else value
            raise BadVoxels(f"{self.name} holds {shown}, so it is no label image: ids are whole numbers below 2⁶³.")
        return ids

    def is_zero(self, box: Box) -> bool:
        return self.source.is_zero(box)


@dataclass(frozen=True)
class Overlaps:
    """Tables with the columns first, second and voxels, sorted by the pair."""

    everywhere: Table
    on_border: Table


def overlaps(run: Run, first: Volume, second: Volume, mask: Volume | None) -> Overlaps:
    tiling = run.tiling(first.shape)
    return Overlaps(
        *run.reduce("overlap", partial(_of_tile, first, second, mask, tiling, run.device), tiling.tiles, _add)
    )


def overlap_cost(tiling: Tiling, first: np.dtype, second: np.dtype) -> list[Step]:
    """For objects of a hundred voxels or more."""
    tiles, block = tiling.tiles, tiling.blocks[0].size
    stored = sum(dtype.itemsize + (9 if dtype.kind == "f" else 0) for dtype in (first, second))
    memory, size = (3 * stored + 8) * block, len(tiles) * tiles[0].size
    return [
        Step(("overlap",), len(tiles), memory, (2 * stored + 4) * tiles[0].size, size / 4, largest_array=block),
        fold_step("overlap sum", len(tiles)),
    ]


def _add(pairs: list[list[Table]]) -> list[Table]:
    return [add_overlaps(tables) for tables in zip(*pairs, strict=True)]


def _of_tile(
    first: Volume, second: Volume, mask: Volume | None, tiling: Tiling, device: Device, tile: Box
) -> list[Table]:
    def background(voxels: int) -> Table:
        table = Table(first=np.zeros(1, first.dtype), second=np.zeros(1, second.dtype), voxels=np.array([voxels]))
        return table[: 1 if voxels else 0]

    faces = border_faces(tile, first.shape)
    if mask and mask.is_zero(tile):
        return [background(0), background(0)]
    if not mask and first.is_zero(tile) and second.is_zero(tile):
        return [background(tile.size), background(sum(face.size for face in faces))]
    sides, inside = (Excerpt(first, tile), Excerpt(second, tile)), mask and Excerpt(mask, tile)

    def count(box: Box) -> Table:
        a, b = (side.read(box)[inside.read(box)] if inside else side.read(box) for side in sides)
        return count_overlaps(upload(a, device), upload(b, device)) if a.size else background(0)

    def total(boxes: list[Box]) -> Table:
        tables = [halving_if_out_of_memory(count, lambda parts, _: Table.concat(parts), box) for box in boxes]
        return add_overlaps([background(0), *tables])

    return [total(tiling.blocks.parts(tile)), total(faces)]
