"""The median, found bit by bit: counting the neighbours below a guess needs no branch, so whole rows go at once."""

import numpy as np

from bigseg.geometry import Triple, flat_index
from bigseg.kernels.arrays import Array, namespace
from bigseg.kernels.jit import Kernel, lane, lanes, row_buffer, row_start, team, teams


def median(image: Array, window: Triple) -> Array:
    """Trims the image by the window's radius; its sides are odd."""
    xp, codes = namespace(image), _sortable(image)
    result = xp.empty([size - side + 1 for size, side in zip(image.shape, window, strict=True)], codes.dtype)
    offsets = xp.asarray(flat_index(np.indices(window).reshape(3, -1), image.shape))
    depth, height, width = result.shape
    # Bits above the highest that differs need no search.
    lowest, highest = int(codes.min()), int(codes.max())
    unknown = (lowest ^ highest).bit_length()
    result.fill(lowest >> unknown << unknown)
    bits = xp.asarray(np.array([1 << bit for bit in reversed(range(unknown))], codes.dtype))
    guess = row_buffer(image, width, codes.dtype)
    below = row_buffer(image, width, np.promote_types(np.min_scalar_type(len(offsets)), f"u{min(codes.itemsize, 4)}"))
    _find_medians(
        codes, result, guess, below, bits, unknown, offsets, len(offsets),
        depth * height, height, width, image.shape[1] * image.shape[2], image.shape[2],
    )  # fmt: skip
    return _original(result, image.dtype)


def _sortable(image: Array) -> Array:
    """Unsigned integers in the order of the values."""
    codes = image.view(f"u{image.itemsize}")
    sign = codes.dtype.type(1 << (8 * image.itemsize - 1))
    if image.dtype.kind == "f":
        return namespace(image).where(codes >= sign, ~codes, codes ^ sign)
    return codes ^ sign if image.dtype.kind == "i" else codes


def _original(codes: Array, dtype: np.dtype) -> Array:
    sign = codes.dtype.type(1 << (8 * codes.itemsize - 1))
    if dtype.kind == "f":
        return namespace(codes).where(codes >= sign, codes ^ sign, ~codes).view(dtype)
    return (codes ^ sign).view(dtype) if dtype.kind == "i" else codes


@Kernel
def _find_medians(
    codes: Array, result: Array, guess: Array, below: Array, bits: Array, bit_count: int, offsets: Array, count: int,
    rows: int, height: int, width: int, plane_stride: int, row_stride: int,
) -> None:  # fmt: skip
    own, half = team() * width, np.uint32(count // 2)
    for row in range(team(), rows, teams()):
        at, to = row_start(row, height, plane_stride, row_stride), row * width
        for b in range(bit_count):
            bit = bits[b]
            for x in range(lane(), width, lanes()):
                guess[own + x] = result[to + x] | bit
                below[own + x] = np.uint8(codes[at + x] < result[to + x] | bit)
            for n in range(1, count, 2):
                one, other = at + offsets[n], at + offsets[n + 1]
                for x in range(lane(), width, lanes()):
                    below[own + x] += np.uint8(codes[one + x] < guess[own + x]) + np.uint8(codes[other + x] < guess[own + x])
            for x in range(lane(), width, lanes()):
                result[to + x] = max(result[to + x], guess[own + x] * np.uint8(below[own + x] <= half))
