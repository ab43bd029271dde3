"""What a sample of an image tells of it: whether it shows anything, and how large its objects are. On the host."""

from collections.abc import Iterator
from math import prod, sqrt

import numpy as np

from bigseg.geometry import Box
from bigseg.kernels.arrays import weighted_quantile
from bigseg.kernels.faces import PaddedBlock
from bigseg.kernels.flood import VOXELS, flood_block
from bigseg.kernels.keys import ABSENT, SIXTEEN_BITS, TIE_BITS
from bigseg.kernels.smooth import gaussian_weights, smooth_floats

_SCALES = np.sqrt(2) ** np.arange(-1, 13)  # in pixels


def structure(block: np.ndarray) -> float:
    """How much the means of small cubes differ, or 0 if chance explains it, as in a flat or a noisy block."""
    sides = np.minimum(block.shape, 4)
    means = binned(block[tuple(map(slice, block.shape // sides * sides))], sides)
    spread, chance = np.square(means - np.median(means), dtype=float), float(block[:: sides[0]].var()) / prod(sides)
    is_clear = spread.max() > 50 * chance or spread.mean() > chance * (1.1 + 8 / sqrt(means.size))
    return float(np.square(spread).mean() ** 0.25) if is_clear else sqrt(chance) * (means.size < 64)


def binned(image: np.ndarray, step: np.ndarray | tuple[int, ...]) -> np.ndarray:
    """The means of boxes that `step` divides the image into."""
    for axis, side in enumerate(step):
        lines = image.swapaxes(0, axis)
        image = sum((lines[n::side] for n in range(1, side)), lines[::side].astype(np.float32)).swapaxes(0, axis)
    return np.multiply(image, np.float32(1 / prod(step)), order="C")


def blurred(planes: np.ndarray, sigma: float) -> np.ndarray:
    weights = gaussian_weights(sigma, truncate=3)
    padding = (0, 0), *[(len(weights) - 1,) * 2] * 2
    return smooth_floats(np.pad(planes, padding, "symmetric"), [np.ones(1), weights, weights])


def grey_range(planes: np.ndarray, sigma: float) -> tuple[float, float]:
    """The darkest and the brightest values after smoothing, outliers aside."""
    step = min(max(1, int(sigma)), *planes.shape[1:])
    smooth = blurred(_halved(planes, step), sigma / step)[:, ::2, ::2]
    black, white = np.percentile(smooth, [0.5, 99.5])
    # Where there are hardly any objects, the percentile misses them.
    return float(black), float(max(white, black + (smooth.max() - black) / 8))


def noise_of(planes: np.ndarray) -> float:
    """The deviation of white noise, from the differences between neighbours; the largest tenth are edges."""
    steps = np.abs(np.diff(planes[:, ::3].astype(np.float32))).ravel()
    return 1.075 * float(np.sort(steps)[: len(steps) * 9 // 10].mean()) if len(steps) > 9 else 0.0


def cell_diameter(planes: np.ndarray) -> float:
    """In pixels. Watershed regions grow with the smoothing, except while they are the cells: that plateau is taken."""
    sigma, contrast, side = np.log([_regions_at(*scale) for scale in _scale_space(planes, _SCALES[1:], 7)]).T
    growth = np.diff(side, append=side[-1] + 1)
    # Once the cells have fused, the next plateau is the organ, or the slice itself.
    has_slowed = np.minimum.accumulate(np.r_[1, growth[:-1]]) < 0.3
    lead = np.where(has_slowed, side - sigma, 9)
    fused = np.maximum.accumulate(lead - np.minimum.accumulate(lead))
    too_wide = np.maximum(0, side - np.log(0.3 * min(planes.shape[1:])))
    return 1.33 * _mean_of_best(side, 2 * contrast + sigma - np.abs(growth) / 0.03 - 40 * fused - 50 * too_wide)


def _regions_at(sigma: float, step: int, planes: np.ndarray) -> tuple[float, float, float]:
    """The scale, the contrast of its walls, and the side of a typical region."""
    smooth = blurred(planes, sigma / step)
    black, white = np.percentile(smooth[:, ::3, ::3], [0.5, 99.5])
    light = np.maximum(smooth - black, 0) / np.float32(max(white - black, np.ptp(smooth) / 8) or 1)
    around = blurred(light, 3.4 * sigma / step)
    (regions, areas), walls = _basins(light / (light + around + np.float32(0.05))), np.abs(light - around).ravel()
    # Regions count by their walls; the medium, which is dark or vast, counts little.
    weights = np.bincount(regions, walls) * np.minimum(1, 8 * np.bincount(regions, light.ravel()) / areas) + 1e-12
    weights *= np.minimum(1, 2 * weighted_quantile(areas, 0.5, weights / np.sqrt(areas)) / areas)
    return sigma, walls.mean() * (white - black) + 1e-30, step * sqrt(weighted_quantile(areas, 0.5, weights))


def blob_diameter(planes: np.ndarray) -> float:
    """In pixels: from the scale at which the image bulges most in both directions, as stripes and shading do not.

    Noise of any grain has as many dips as bulges, so the dips are taken off; and more for shot noise, which is skewed.
    """
    scales, answers, noise = [], [], noise_of(planes)
    for sigma, step, small in _scale_space(planes, _SCALES, 5):
        s = np.pad(blurred(small, sigma / step), ((0, 0), (1, 1), (1, 1)), "edge")
        yy, xx = np.diff(s[:, :, 1:-1], 2, axis=1), np.diff(s[:, 1:-1], 2, axis=2)
        twist = np.hypot(xx - yy, (s[:, 2:, 2:] + s[:, :-2, :-2] - s[:, 2:, :-2] - s[:, :-2, 2:]) / 2)
        bulges, dips = (np.square(np.maximum(sign * (xx + yy) - twist, 0), dtype=float).mean() for sign in (-1, 1))
        scales.append(np.log(sigma))
        excess = bulges - 0.8 * dips - 0.012 * (noise / sigma) ** 2 * (step / sigma) ** 4
        answers.append(3 * np.log(max(excess, bulges / 100) * (sigma / step) ** 4 + 1e-60) + 0.5 * scales[-1])
    return 3.6 * _mean_of_best(np.array(scales), np.array(answers))


def _scale_space(planes: np.ndarray, scales: np.ndarray, times: int) -> Iterator[tuple[float, int, np.ndarray]]:
    """Each scale that fits the planes so many `times`, with a step and the planes binned by that."""
    step, largest = 1, max(min(planes.shape[1:]) / times, scales[0])
    for sigma in scales[scales <= largest]:
        if sigma / step > 1.9:
            planes, step = _halved(planes, 2), 2 * step
        yield sigma, step, planes


def _halved(planes: np.ndarray, step: int) -> np.ndarray:
    _, height, width = (side // step * step for side in planes.shape)
    return binned(planes[:, :height, :width], (1, step, step))


def _mean_of_best(logarithms: np.ndarray, merits: np.ndarray) -> float:
    return float(np.exp(np.average(logarithms, weights=np.exp(merits - merits.max()))))


def _basins(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's region in a watershed of its plane, and the regions' areas. Values lie between 0 and 1."""
    keys = (planes * np.float32(2**22 - 2)).astype(np.uint32) << np.uint32(TIE_BITS)
    block = PaddedBlock(np.pad(keys, 1, constant_values=ABSENT), Box.whole(planes.shape), planes.shape, 4)
    found = flood_block(block, SIXTEEN_BITS.depth(0.01 * 2**16), np.empty(0, int))
    return np.repeat(found.runs.node, found.runs.length), found.graph.nodes.sums[:, VOXELS]
