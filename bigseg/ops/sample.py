"""Slices from fixed places of a volume, from which a method chooses its settings. Blocks play no part."""

from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np

from bigseg.geometry import Box, Grid, Triple, ceil_div, minus, plus, triple
from bigseg.io.volume import Volume
from bigseg.kernels.structure import structure
from bigseg.kernels.table import Table
from bigseg.runtime.plan import Step, Tiling
from bigseg.runtime.records import Sections
from bigseg.runtime.run import Run, fold_step

_LARGEST_BOX = 96, 512, 512
_SLICES_PER_BOX, _MOST_SLICES, _MOST_PIXELS = 8, 12, 2**19
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Sample:
    planes: np.ndarray  # the slices that show most, the first the clearest
    first: Box  # where that one lies


def sample_of(run: Run, image: Volume, mask: Volume | None) -> Sample | None:
    """None if the image is flat or plain noise. Until something shows, ever more places are looked at."""
    boxes, done, count = _boxes(image.shape), 0, _first_count(image.shape)
    while done < len(boxes):
        places = range(done, min(done + count, len(boxes)))
        found = run.fold("sample sum", run.map("sample", partial(_look, image, mask, boxes, places), places), _clearest)
        if len(found):
            start = triple(found.start[0])
            return Sample(found.plane, Box(start, plus(start, (1, *found.plane.shape[1:]))))
        done, count = places.stop, 8 * count
    return None


def sample_cost(tiling: Tiling, dtype: np.dtype) -> list[Step]:
    count, box = _first_count(tiling.shape), _boxes(tiling.shape)[0]
    memory, scratch = 2 * dtype.itemsize * box.size + 400 * _MOST_PIXELS, 16 * _MOST_PIXELS * count
    return [Step(("sample",), count, host_memory=memory, scratch=scratch), fold_step("sample sum", count)]


def _boxes(shape: Triple) -> Grid:
    return Grid(shape, ceil_div(shape, ceil_div(shape, _LARGEST_BOX)))


def _first_count(shape: Triple) -> int:
    return min(len(_boxes(shape)), 4 + (prod(shape) >> 28), 64)


def _look(image: Volume, mask: Volume | None, boxes: Grid, places: range, index: int) -> Sections:
    # A stride near the golden section, with no divisor in common with the count, visits every box, far apart.
    stride = next(n for n in range(int(_GOLDEN * len(boxes)) or 1, 2 * len(boxes) + 1) if np.gcd(n, len(boxes)) == 1)
    stop = boxes[(len(boxes) // 2 + places[index] * stride) % len(boxes)].stop
    box = Box(minus(stop, boxes.pitch), stop)
    depths = np.unique((2 * np.arange(_SLICES_PER_BOX) + 1) * box.shape[0] // (2 * _SLICES_PER_BOX))
    if image.is_zero(box) or (mask and mask.is_zero(box)):
        depths, planes = depths[:0], np.empty((0, *box.shape[1:]), np.float32)
    else:
        voxels = image.read(box)
        # A small object may lie between the evenly spaced slices.
        depths = np.union1d(depths, [voxels[:, ::2, ::2].mean(axis=(1, 2), dtype=float).argmax()])
        planes = _without_padding(voxels[depths].astype(np.float32), mask.read(box)[depths] if mask else True)
    strengths = np.array([structure(plane[None]) for plane in planes])
    starts = np.add(box.start, depths[:, None] * np.array([1, 0, 0]))
    return {"value": _clearest([Table(strength=strengths, start=starts, plane=planes)])}


def _without_padding(planes: np.ndarray, inside: np.ndarray | bool) -> np.ndarray:
    """The zeros around a fused or turned stack lie far below its camera's black. They, and what is masked, get that."""
    lit = planes[inside & (planes != 0)][::7]
    if len(lit):
        black, white = np.percentile(lit, [0.5, 99.5])
        planes[~(inside & ((planes != 0) | (black < white / 5)))] = black
    return planes


def _clearest(tables: list[Table]) -> Table:
    slices = Table.concat(tables)
    most = min(_MOST_SLICES, max(3, _MOST_PIXELS // prod(slices.plane.shape[1:])))
    return slices[np.argsort(-slices.strength, kind="stable")[: min(most, np.count_nonzero(slices.strength))]]
