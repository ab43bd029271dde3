"""Statistics of the whole volume, or of its voxels inside a mask. No block is ever normalised on its own."""

from functools import partial
from math import frexp, inf, ldexp, nextafter

import numpy as np

from bigseg.geometry import Box
from bigseg.io.volume import Volume
from bigseg.kernels.arrays import to_host
from bigseg.kernels.histogram import histogram
from bigseg.kernels.keys import Levels
from bigseg.runtime.devices import Device, upload
from bigseg.runtime.plan import Step, Tiling
from bigseg.runtime.run import Run, fold_step

_BIN_BITS = 16


def extrema(run: Run, image: Volume, mask: Volume | None = None) -> tuple[float, float]:
    tiles = run.tiling(image.shape).tiles
    lowest, highest = run.reduce("range", partial(_extrema, image, mask), tiles, _widest)
    return (lowest, highest) if lowest <= highest else (0.0, 0.0)


def levels_of(run: Run, image: Volume) -> Levels:
    return Levels.of_type(image.dtype) or Levels.of_range(*extrema(run, image))


def otsu(run: Run, image: Volume, mask: Volume | None) -> float:
    """Foreground lies above this value. A constant volume has none."""
    from skimage.filters import threshold_otsu

    lowest, scale, bins = 0.0, 1.0, 2 ** min(8 * image.dtype.itemsize, _BIN_BITS)
    if Levels.of_type(image.dtype) is None:
        lowest, highest = extrema(run, image, mask)
        scale, bins = ldexp(1, _BIN_BITS - frexp(highest - lowest)[1]), 2**_BIN_BITS
    count = partial(_histogram, image, mask, lowest, scale, bins, run.device)
    counts = run.reduce("histogram", count, run.tiling(image.shape).tiles, partial(np.sum, axis=0))
    used = np.flatnonzero(counts)
    if len(used) < 2:
        return inf
    last_dark = threshold_otsu(hist=(counts[used], used))
    return nextafter(lowest + (last_dark + 1) / scale, -inf)


def levels_cost(tiling: Tiling, dtype: np.dtype) -> list[Step]:
    return [] if Levels.of_type(dtype) else _reduction_cost("range", tiling, dtype)


def otsu_cost(tiling: Tiling, dtype: np.dtype) -> list[Step]:
    return levels_cost(tiling, dtype) + _reduction_cost("histogram", tiling, dtype)


def _reduction_cost(name: str, tiling: Tiling, dtype: np.dtype) -> list[Step]:
    tiles = tiling.tiles
    size = tiles[0].size * dtype.itemsize
    scratch = len(tiles) * 4 * 2 ** min(8 * dtype.itemsize, _BIN_BITS) if name == "histogram" else 0
    return [
        Step((name,), len(tiles), size, 2 * size + 2 * tiles[0].size, scratch),
        fold_step(f"{name} sum", len(tiles)),
    ]


def _values(image: Volume, mask: Volume | None, box: Box) -> tuple[np.ndarray, int]:
    """The voxels that count, and how many voxels each stands for."""
    if mask and mask.is_zero(box):
        return np.zeros(0, image.dtype), 1
    inside = mask.read(box) if mask else None
    if image.is_zero(box):
        return np.zeros(1, image.dtype), box.size if inside is None else int(np.count_nonzero(inside))
    return image.read(box) if inside is None else image.read(box)[inside], 1


def _extrema(image: Volume, mask: Volume | None, box: Box) -> tuple[float, float]:
    values, _ = _values(image, mask, box)
    return (float(values.min()), float(values.max())) if values.size else (inf, -inf)


def _widest(ranges: list[tuple[float, float]]) -> tuple[float, float]:
    return min(lowest for lowest, _ in ranges), max(highest for _, highest in ranges)


def _histogram(
    image: Volume, mask: Volume | None, lowest: float, scale: float, bins: int, device: Device, box: Box
) -> np.ndarray:
    values, weight = _values(image, mask, box)
    return to_host(histogram(upload(values, device), lowest, scale, bins)) * weight
