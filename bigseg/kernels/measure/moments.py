"""Additive measurements of the objects in a block, from which sizes, shapes and intensities follow.

A table of sums has a row for each `label`, and these columns:

==================  ================================================================
voxels              How many voxels the object has
start, last         The lowest and the highest index of its voxels along each axis
coordinates         Σ of each index
products            Σ of each of the `PRODUCTS` of two indices
surface             Its area, in the unit of `surface_weights`
total, squares      Σ of each channel's values, and of their squares
lowest, highest     Each channel's extremes, as `sortable` codes
==================  ================================================================

Sums of indices are floats that hold whole numbers. Below 2⁵³, as for any cell, they are exact in any order.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bigseg.geometry import Box, Spacing, flat_index, triple
from bigseg.kernels.backend.arrays import Array, namespace, sortable
from bigseg.kernels.backend.jit import (
    Kernel,
    atomic_add,
    atomic_min,
    lane,
    lanes,
    row_start,
    team,
    teams,
    thread,
    threads,
)
from bigseg.kernels.backend.table import Table
from bigseg.kernels.labelling.faces import neighbour_steps
from bigseg.kernels.labelling.runs import Runs, interior
from bigseg.kernels.measure.groups import order_by, ranked

PRODUCTS = ((0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2))
# How the rows of one object combine, where they are not added.
_EXTREMES: dict[str, np.ufunc] = {"start": np.minimum, "last": np.maximum, "lowest": np.minimum, "highest": np.maximum}
_HIGHEST = np.uint64(2**64 - 1)
_DIRECTIONS = 20_000
_HEAVIEST_WEIGHT = 2**12


@dataclass(frozen=True)
class ObjectRuns:
    """The runs of a block, each with the object that it belongs to."""

    runs: Runs
    ids: Array  # 0, and then those of the objects in order
    objects: Array  # for each run, an index into the ids

    @staticmethod
    def of(padded: Array) -> "ObjectRuns":
        """`padded` is a block of labels with a halo of one voxel."""
        runs = Runs.of(padded)
        ids, ranks = ranked(runs.values)
        return ObjectRuns(runs, ids, ranks)


@lru_cache
def surface_weights(spacing: Spacing) -> tuple[np.ndarray, float]:
    """Crofton's formula: the area that a step out of an object stands for, per neighbour, as integers and their unit.

    Each of the 26 directions counts by the share of all directions that are nearest to it.
    """
    steps = neighbour_steps(26) * spacing
    lengths = np.linalg.norm(steps, axis=1)
    # Evenly spread directions: a spiral that turns by the golden angle.
    z = np.linspace(-1, 1, 2 * _DIRECTIONS + 1)[1::2]
    turn = np.arange(_DIRECTIONS) * np.pi * (3 - np.sqrt(5))
    sphere = np.stack([z, np.sqrt(1 - z**2) * np.cos(turn), np.sqrt(1 - z**2) * np.sin(turn)])
    shares = np.bincount((steps / lengths[:, None] @ sphere).argmax(axis=0), minlength=26) / len(z)
    areas = 2 * (shares + shares[::-1]) * np.prod(spacing) / lengths
    return np.rint(areas / areas.max() * _HEAVIEST_WEIGHT).astype(np.uint32), areas.max() / _HEAVIEST_WEIGHT


def object_sums(padded: Array, box: Box, channels: Sequence[Array], spacing: Spacing | None) -> Table:
    """The table of sums, on the host. The labels have a halo of one voxel, and the channels none.

    Without a `spacing` it has no coordinates, products and surface, and without `channels` no intensities.
    """
    found = ObjectRuns.of(padded)
    columns = {"label": found.ids, **_extents(found, box)}
    if spacing:
        columns |= _moments(found, padded, box, spacing)
    if channels:
        columns |= _intensities(found, channels)
    return Table(**columns)[1:].on_host()


def filled_box(labels: Array) -> Box:
    """The smallest box that holds all of a block's objects."""
    xp, (depth, height, width) = namespace(labels), labels.shape
    is_filled = xp.zeros(depth, np.uint8), xp.zeros(height, np.uint8), xp.zeros(width, np.uint8)
    _project(labels, *is_filled, depth, height, width)
    filled = [xp.flatnonzero(flags) for flags in is_filled]
    if not len(filled[0]):
        return Box.whole((0, 0, 0))
    return Box(triple(each[0] for each in filled), triple(each[-1] + 1 for each in filled))


def add_objects(tables: Sequence[Table]) -> Table:
    """Joins tables of sums into one with a row for each label, sorted."""
    table = Table.concat(tables)
    if (table.label[1:] > table.label[:-1]).all():
        return table
    table = table[order_by(table.label)]
    starts = np.flatnonzero(np.r_[True, table.label[1:] != table.label[:-1]])
    sums = {
        name: _EXTREMES.get(name, np.add).reduceat(column, starts)
        for name, column in vars(table).items()
        if name != "label"
    }
    return Table(label=table.label[starts], **sums)


def _extents(found: ObjectRuns, box: Box) -> dict[str, Array]:
    xp, count, runs = namespace(found.ids), len(found.ids), found.runs
    voxels = xp.zeros(count, np.uint64)
    # Both devices have an atomic minimum. The minimum of the complements is the complement of the maximum.
    start, not_last = xp.full((count, 3), _HIGHEST), xp.full((count, 3), _HIGHEST)
    _find_extents(voxels, start, not_last, runs.first_of_row, runs.bounds, found.objects, *box.shape, *box.start)
    return {"voxels": voxels.view(np.int64), "start": start.view(np.int64), "last": (~not_last).view(np.int64)}


def _moments(found: ObjectRuns, padded: Array, box: Box, spacing: Spacing) -> dict[str, Array]:
    xp, count, runs = namespace(padded), len(found.ids), found.runs
    exposed = xp.empty(box.shape, np.uint32)
    offsets = flat_index(neighbour_steps(26).T, padded.shape)
    _expose(padded, exposed, xp.asarray(offsets), xp.asarray(surface_weights(spacing)[0]), *interior(padded))
    sums = {"coordinates": xp.zeros((count, 3)), "products": xp.zeros((count, 6)), "surface": xp.zeros(count)}
    _sum_moments(*sums.values(), exposed, runs.first_of_row, runs.bounds, found.objects, *box.shape, *box.start)
    return sums


def _intensities(found: ObjectRuns, channels: Sequence[Array]) -> dict[str, Array]:
    xp, shape = namespace(found.ids), (len(found.ids), len(channels))
    total, squares = xp.zeros(shape), xp.zeros(shape)
    lowest, not_highest = xp.full(shape, _HIGHEST), xp.full(shape, _HIGHEST)
    runs = found.runs.bounds, found.objects, len(found.objects)
    for number, image in enumerate(channels):
        _sum_intensities(total, squares, lowest, not_highest, image, sortable(image), *runs, number, len(channels))
    return {"total": total, "squares": squares, "lowest": lowest, "highest": ~not_highest}


@Kernel
def _project(
    labels: Array, along_z: Array, along_y: Array, along_x: Array, depth: int, height: int, width: int
) -> None:
    """Sets the flags of each object's voxels. Threads that meet write the same."""
    for row in range(thread(), depth * height, threads()):
        has_object = False
        for x in range(width):
            has_object |= labels[row * width + x] != 0
        if has_object:
            along_z[row // height], along_y[row % height] = np.uint8(1), np.uint8(1)
            for x in range(width):
                if labels[row * width + x] != 0:
                    along_x[x] = np.uint8(1)


@Kernel
def _expose(
    labels: Array, exposed: Array, offsets: Array, weights: Array,
    rows: int, height: int, width: int, plane_stride: int, row_stride: int, first: int,
) -> None:  # fmt: skip
    for row in range(team(), rows, teams()):
        at = first + row_start(row, height, plane_stride, row_stride)
        for x in range(lane(), width, lanes()):
            own, area, none = labels[at + x], np.uint32(0), np.uint32(0)
            for n in range(13):
                weight, offset = weights[n], offsets[n]
                ahead, behind = labels[at + x + offset] != own, labels[at + x - offset] != own
                area = np.uint32(area + (weight if ahead else none) + (weight if behind else none))
            exposed[row * width + x] = area


@Kernel
def _find_extents(
    voxels: Array, start: Array, not_last: Array, first_of_row: Array, bounds: Array, objects: Array,
    depth: int, height: int, width: int, z0: int, y0: int, x0: int,
) -> None:  # fmt: skip
    for row in range(thread(), depth * height, threads()):
        z, y = z0 + row // height, y0 + row % height
        for run in range(np.int64(first_of_row[row]), np.int64(first_of_row[row + 1])):
            own = np.int64(objects[run])
            if own:
                x, length = x0 + bounds[run] - row * width, np.int64(bounds[run + 1] - bounds[run])
                atomic_add(voxels, own, np.uint64(length))
                atomic_min(start, 3 * own, np.uint64(z))
                atomic_min(start, 3 * own + 1, np.uint64(y))
                atomic_min(start, 3 * own + 2, np.uint64(x))
                atomic_min(not_last, 3 * own, ~np.uint64(z))
                atomic_min(not_last, 3 * own + 1, ~np.uint64(y))
                atomic_min(not_last, 3 * own + 2, ~np.uint64(x + length - 1))


@Kernel
def _sum_moments(
    coordinates: Array, products: Array, surface: Array, exposed: Array, first_of_row: Array, bounds: Array,
    objects: Array, depth: int, height: int, width: int, z0: int, y0: int, x0: int,
) -> None:  # fmt: skip
    for row in range(thread(), depth * height, threads()):
        z, y = z0 + row // height, y0 + row % height
        for run in range(np.int64(first_of_row[row]), np.int64(first_of_row[row + 1])):
            own = np.int64(objects[run])
            if own:
                area = np.int64(0)
                for voxel in range(np.int64(bounds[run]), np.int64(bounds[run + 1])):
                    area += exposed[voxel]
                x, n = x0 + bounds[run] - row * width, np.int64(bounds[run + 1] - bounds[run])
                sum_x = n * x + ((n * (n - 1)) >> 1)
                sum_xx = n * x * (x + n - 1) + (n - 1) * n * (2 * n - 1) // 6
                atomic_add(coordinates, 3 * own, np.float64(n * z))
                atomic_add(coordinates, 3 * own + 1, np.float64(n * y))
                atomic_add(coordinates, 3 * own + 2, np.float64(sum_x))
                atomic_add(products, 6 * own, np.float64(n * z * z))
                atomic_add(products, 6 * own + 1, np.float64(n * z * y))
                atomic_add(products, 6 * own + 2, np.float64(z * sum_x))
                atomic_add(products, 6 * own + 3, np.float64(n * y * y))
                atomic_add(products, 6 * own + 4, np.float64(y * sum_x))
                atomic_add(products, 6 * own + 5, np.float64(sum_xx))
                atomic_add(surface, own, np.float64(area))


@Kernel
def _sum_intensities(
    totals: Array, squares: Array, lowest: Array, not_highest: Array, image: Array, codes: Array,
    bounds: Array, objects: Array, runs: int, channel: int, channels: int,
) -> None:  # fmt: skip
    for run in range(thread(), runs, threads()):
        if objects[run]:
            total, low = np.float64(0), codes[bounds[run]]
            squared, high = total, low
            for voxel in range(np.int64(bounds[run]), np.int64(bounds[run + 1])):
                value = np.float64(image[voxel])
                total, squared = total + value, squared + value * value
                low, high = min(low, codes[voxel]), max(high, codes[voxel])
            at = objects[run] * channels + channel
            atomic_add(totals, at, total)
            atomic_add(squares, at, squared)
            atomic_min(lowest, at, np.uint64(low))
            atomic_min(not_highest, at, ~np.uint64(high))
