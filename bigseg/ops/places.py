"""A coarse look at a whole volume: where it shows anything, and how dark and bright it is there.

The volume is divided into small cubes, of which two samples are kept. One is drawn evenly. In the other, a cube's
chance grows with its structure, so that it finds a small specimen in a large field, and is not taken over by one bead.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from math import prod

import numpy as np

from bigseg.cost import Cost
from bigseg.geometry import Box, Grid, Triple, ceil_div, flat_index, plus, times, triple
from bigseg.io.layout import shard_shape
from bigseg.io.volume import Volume
from bigseg.kernels.backend.noise import stirred
from bigseg.kernels.backend.table import Table
from bigseg.runtime.run import Run

_CUBE, _LEAST_CUBE = (8, 32, 32), (1, 8, 8)
_BIN = 4  # pixels
_PLACES, _EVEN_CUBES = 32, 256
_NEARLY_ALL = 0.85
_NEGLIGIBLE = 1e-6  # Structure that may be noise, or the edge of padding, counts only where there is no other.


@dataclass(frozen=True)
class Look:
    """Both tables have a row per cube: the `time` (an index of the volumes) and the `centre` of its brightest spot, its
    `structure`, its `low` and `high` grey values without the zeros, and whether it `has_zeros`."""

    places: Table  # drawn by their structure, in the order of the draw; none if the volumes are flat
    everywhere: Table

    def greys(self) -> tuple[float, float]:
        """A first guess of black and white, for volumes that have places."""
        nonzero = self.everywhere[np.isfinite(self.everywhere.low)]
        black = min(np.nanquantile(self.places.low, 0.25), np.quantile(nonzero.low, 0.05) if len(nonzero) else np.inf)
        white = np.nanquantile(self.places.high, 0.8)
        # In a mask or a thresholded image, the zeros are the background: nearly all structure lies at their edge.
        if self.places.has_zeros.mean() > _NEARLY_ALL and white - black < black / 2:
            black = 0
        return float(black), float(white if white > black else np.nanmax(self.places.high))


def look_at(run: Run, volumes: Sequence[tuple[Volume, Volume | None]], sign: int = 1) -> Look:
    """Each volume comes with its mask. A `sign` of −1 negates the grey values, for dark objects."""
    grids = [_tiles(image.shape) for image, _ in volumes]
    first_tasks = list(accumulate(map(len, grids), initial=0))
    image, tile = volumes[0][0], max((grid.largest for grid in grids), key=lambda box: box.size)
    cost = Cost(host_memory=(2 * image.dtype.itemsize + 4) * tile.size, scratch=2**15) + image.reading_cost(tile)
    task, voxels = partial(_look_at_tile, volumes, sign, grids, first_tasks), sum(prod(grid.shape) for grid in grids)
    records = run.map("look", task, range(first_tasks[-1]), cost=cost, voxels=voxels)
    cubes = run.fold("look sum", records, _sampled, assume=_assumed_cubes())
    return Look(_by_structure(cubes), cubes[np.argsort(cubes.lot)[:_EVEN_CUBES]])


def _assumed_cubes() -> Table:
    """For the plan: as many places as there can be, whose grey values contradict none that the user may give."""
    ones = np.ones(_PLACES)
    where = {"time": np.zeros(_PLACES, int), "centre": np.zeros((_PLACES, 3), int)}
    return Table(**where, structure=ones, lot=ones, low=-1e30 * ones, high=1e30 * ones, has_zeros=ones == 0)


def _cube(shape: Triple) -> Triple:
    """Smaller in a small volume, but two bins wide at least."""
    depth, height, width = times(ceil_div(shape, _LEAST_CUBE), _LEAST_CUBE)
    return triple(map(min, _CUBE, (depth, height, width)))


def _tiles(shape: Triple) -> Grid:
    return Grid(shape, times(ceil_div(shard_shape(shape), _cube(shape)), _cube(shape)))


def _look_at_tile(
    volumes: Sequence[tuple[Volume, Volume | None]], sign: int, grids: list[Grid], first_tasks: list[int], index: int
) -> dict[str, Table]:
    time = bisect_right(first_tasks, index) - 1
    image, mask = volumes[time]
    tiles, cube = grids[time], _cube(image.shape)
    tile = tiles[index - first_tasks[time]]
    if image.is_zero(tile) or (mask and mask.is_zero(tile)):
        tile, voxels = Box(tile.start, plus(tile.start, cube)), np.zeros(cube, image.dtype)
    else:
        voxels = image.read(tile) * mask.read(tile) if mask else image.read(tile)
        voxels = np.pad(voxels, [(0, -side % step) for side, step in zip(tile.shape, cube, strict=True)], "symmetric")
    cubes = _measured(voxels, cube, sign)
    centre = np.minimum(cubes.centre + tile.start, np.subtract(tiles.shape, 1))
    lot = _lots(flat_index((centre // cube).T, tiles.shape) * len(volumes) + time)
    return {"value": _sampled([cubes.having(centre=centre, time=np.full(len(cubes), time), lot=lot)])}


def _measured(voxels: np.ndarray, cube: Triple, sign: int) -> Table:
    # The lower of two neighbours is never a hot pixel.
    pixels = np.minimum(voxels[:, ::2, ::2], voxels[:, 1::2, 1::2])
    quarters = [pixels[:, y::2, x::2] for y in (0, 1) for x in (0, 1)]
    counts, inner = np.floor_divide(voxels.shape, cube), (cube[0], cube[1] // _BIN, cube[2] // _BIN)

    def by_cube(bins: np.ndarray) -> np.ndarray:
        return bins.reshape(np.ravel([counts, inner], "F")).transpose(0, 2, 4, 1, 3, 5).reshape(-1, *inner)

    bins = by_cube(sum(quarters, np.zeros(quarters[0].shape))) * (sign / 4)
    is_nonzero = by_cube(np.logical_and.reduce(quarters))
    each_cube = 1, 2, 3
    mean = (bins * is_nonzero).sum(each_cube, keepdims=True) / np.maximum(is_nonzero.sum(each_cube, keepdims=True), 1)
    # Neighbouring bins share a specimen's structure, but not their noise.
    deviations = (bins - mean) * is_nonzero
    structure = np.maximum((deviations[..., 1:] * deviations[..., :-1]).mean(each_cube), 0)
    structure += _NEGLIGIBLE * (bins - bins[:, :, :1, :1]).var(each_cube)

    flat = bins.reshape(len(bins), -1)
    ordered = np.sort(np.where(is_nonzero, bins, np.nan).reshape(flat.shape), axis=1)
    low = np.take_along_axis(ordered, is_nonzero.sum(each_cube)[:, None] // 50, axis=1)[:, 0]
    # Where no bin is free of zeros, the zeros belong to the image.
    low = np.where(np.isnan(low) & flat.any(axis=1), flat.min(axis=1), low)
    brightest = np.transpose(np.unravel_index(flat.argmax(axis=1), inner)) * (1, _BIN, _BIN) + (0, _BIN // 2, _BIN // 2)
    corners = np.indices(triple(counts)).reshape(3, -1).T * cube
    has_zeros = ~is_nonzero.all(each_cube)
    return Table(centre=corners + brightest, structure=structure, low=low, high=flat.max(axis=1), has_zeros=has_zeros)


def _lots(numbers: np.ndarray) -> np.ndarray:
    """A number above 0 and up to 1 for each, which looks random."""
    return ((stirred(numbers + 1) >> np.uint64(11)) + 1) / 2**53


def _by_structure(cubes: Table) -> Table:
    """Priority sampling: the cubes with the most structure for their lot."""
    cubes = cubes[cubes.structure > 0]
    return cubes[np.lexsort((cubes.lot, -cubes.structure / cubes.lot))[:_PLACES]]


def _sampled(parts: list[Table]) -> Table:
    """The cubes that may yet be in either sample."""
    cubes = Table.concat(parts)
    is_kept = np.isin(cubes.lot, _by_structure(cubes).lot)
    is_kept[np.argsort(cubes.lot)[:_EVEN_CUBES]] = True
    return cubes[is_kept]
