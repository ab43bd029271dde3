"""A convolution in whole numbers, as a matrix product over the windows of a few rows at a time.

The product runs in float32, which holds whole numbers up to 2**24 exactly. So it gives the same bits with any BLAS, on
either device, and for any division into blocks. Arrays have the axes Z, Y, X and channel.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from bigseg.geometry import Triple, triple
from bigseg.kernels.backend.arrays import Array, namespace, on_gpu
from bigseg.kernels.backend.jit import Kernel, lane, lanes, row_start, team, teams

FRACTION_BITS = 24
_HALF = 1 << (FRACTION_BITS - 1)
# The numbers in one product's windows: on the CPU they stay in the cache, and on the GPU they fill the card.
_CPU_BATCH, _GPU_BATCH = 2**18, 2**26
_ABREAST = 8  # lanes of a GPU's team that share a position, since a window's row may be no longer
_PAIR = 1, 2, 1
_CENTRE = 255  # Taken from the sum of two bytes, it leaves a number that is no larger than one.


class _Term(NamedTuple):
    """What goes into a product: the windows `row` rows down, plus `sign` times those at `other_row`, less `centre`."""

    matrix: Array
    row: int = 0
    sign: int = 0
    other_row: int = 0
    centre: int = 0


def convolve(
    source: Array,
    matrix: Array,
    scales: Array,
    biases: Array,
    window: Triple,
    stride: Triple,
    spread: Triple,
    result: Array,
) -> None:
    """Adds the convolution of `source` to `result`, and clips it to the range of that array's type.

    `source` holds all windows whole. Each position gives `spread` voxels of the result.
    """
    positions = triple(np.floor_divide(result.shape[:3], spread))
    for rows, [sums] in _products(source, [_Term(matrix)], window, stride, positions):
        _add_to(result, spread, rows, sums, scales, biases)


def convolve_in_pairs(
    source: Array, matrix: Array, scales: Array, biases: Array, window: Triple, result: Array
) -> None:
    """The same for bytes, windows that are three rows high, no stride and an even number of rows in the result.

    Winograd's F(2, 3) gets two rows of the result from four products in place of six. None of their sums can be larger
    than those of `convolve`, so they are exact too.
    """
    xp, outputs = namespace(source), matrix.shape[1]
    by_row = matrix.reshape(window[0], 3, -1, outputs)
    top, middle, bottom = (by_row[:, row].reshape(-1, outputs) for row in range(3))
    terms = [
        _Term(top, row=0, sign=-1, other_row=2),
        _Term(top + middle + bottom, row=1, sign=1, other_row=2, centre=_CENTRE),
        _Term(top - middle + bottom, row=2, sign=-1, other_row=1),
        _Term(bottom, row=1, sign=-1, other_row=3),
    ]
    of_centre = (_CENTRE * matrix.sum(axis=0)).astype(np.int32)
    scales, biases = xp.tile(scales, 2), xp.tile(biases, 2)
    positions = triple(np.floor_divide(result.shape[:3], _PAIR))
    for rows, products in _products(source, terms, (window[0], 1, window[2]), _PAIR, positions):
        sums = xp.empty((len(products[0]), 2, outputs), np.int32)
        _combine_products(*products, of_centre, sums, len(sums), outputs)
        _add_to(result, _PAIR, rows, sums, scales, biases)


def _products(
    source: Array, terms: list[_Term], window: Triple, stride: Triple, positions: Triple
) -> Iterator[tuple[range, Array]]:
    """A few rows of positions at a time, with each term's sums there: one for each position and output."""
    xp, (inputs, outputs), (depth, height, width) = namespace(source), terms[0].matrix.shape, positions
    batch = (_GPU_BATCH if on_gpu(source) else _CPU_BATCH) // (width * max(inputs, len(terms) * outputs))
    batch = min(depth * height, max(1, batch))
    windows = xp.empty((batch * width, inputs), np.float32)
    sums = xp.empty((len(terms), batch * width, outputs), np.float32)
    layout = _layout(source, stride, window)
    for first in range(0, depth * height, batch):
        rows = range(first, min(first + batch, depth * height))
        count = len(rows) * width
        for (matrix, *combination), own in zip(terms, sums, strict=True):
            _unfold(source, windows, *combination, first, len(rows), height, width, *layout)
            xp.matmul(windows[:count], matrix, out=own[:count])
        yield rows, sums[:, :count]


def _add_to(result: Array, spread: Triple, rows: range, sums: Array, scales: Array, biases: Array) -> None:
    height, width = result.shape[1] // spread[1], result.shape[2] // spread[2]
    limits, layout = np.iinfo(result.dtype), _layout(result, spread, spread)
    _add_sums(sums, result, scales, biases, limits.min, limits.max, rows.start, len(rows), height, width, *layout)


def _layout(array: Array, stride: Triple, window: Triple) -> tuple[int, ...]:
    """In elements: the steps between positions along each axis, those between a window's rows, and its shape."""
    steps = [prod(array.shape[axis + 1 :]) for axis in range(3)]
    between = (each * step for each, step in zip(stride, steps, strict=True))
    return *between, steps[0], steps[1], window[0], window[1], window[2] * steps[2]


@Kernel
def _unfold(
    source: Array, windows: Array, own_row: int, sign: int, other_row: int, centre: int,
    first: int, rows: int, height: int, width: int,
    z_step: int, y_step: int, x_step: int, plane: int, line: int, planes: int, lines: int, length: int,
) -> None:  # fmt: skip
    for part in range(team(), rows * planes * lines, teams()):
        row, tap = part // (planes * lines), part % (planes * lines)
        start = row_start(first + row, height, z_step, y_step) + row_start(tap, lines, plane, line)
        for x in range(lane() // _ABREAST, width, max(lanes() // _ABREAST, 1)):
            at, to = start + x * x_step, ((row * width + x) * planes * lines + tap) * length
            for i in range(lane() % _ABREAST, length, min(lanes(), _ABREAST)):
                own, other = source[at + own_row * line + i], source[at + other_row * line + i]
                windows[to + i] = np.float32(np.int32(own + sign * other - centre))


@Kernel
def _combine_products(
    top: Array, both: Array, opposed: Array, bottom: Array, of_centre: Array, sums: Array, positions: int, outputs: int
) -> None:
    for position in range(team(), positions, teams()):
        at = position * outputs
        for i in range(lane(), outputs, lanes()):
            one, other = np.int32(both[at + i]) + of_centre[i], np.int32(opposed[at + i])
            sums[2 * at + i] = np.int32(np.int32(top[at + i]) + ((one + other) >> 1))
            sums[2 * at + outputs + i] = np.int32(((one - other) >> 1) - np.int32(bottom[at + i]))


@Kernel
def _add_sums(
    sums: Array, result: Array, scales: Array, biases: Array, lowest: int, highest: int,
    first: int, rows: int, height: int, width: int,
    z_step: int, y_step: int, x_step: int, plane: int, line: int, planes: int, lines: int, length: int,
) -> None:  # fmt: skip
    for part in range(team(), rows * planes * lines, teams()):
        row, tap = part // (planes * lines), part % (planes * lines)
        start = row_start(first + row, height, z_step, y_step) + row_start(tap, lines, plane, line)
        for x in range(lane() // _ABREAST, width, max(lanes() // _ABREAST, 1)):
            to, at = start + x * x_step, ((row * width + x) * planes * lines + tap) * length
            for i in range(lane() % _ABREAST, length, min(lanes(), _ABREAST)):
                scaled = np.int64(np.int32(sums[at + i])) * scales[tap * length + i] + biases[tap * length + i]
                total = np.int64(result[to + i]) + ((scaled + _HALF) >> FRACTION_BITS)
                # The GPU stores only unsigned numbers in uint8. A negative logit gets its sign back in int16.
                result[to + i] = np.uint16(min(max(total, lowest), highest))
