from functools import partial

import numpy as np

from bigseg.geometry import Triple
from bigseg.io.volume import Volume
from bigseg.kernels.arrays import Array, trimmed
from bigseg.kernels.distance import Distances
from bigseg.kernels.faces import ONE
from bigseg.kernels.keys import SIXTEEN_BITS, Levels, Smoothing
from bigseg.kernels.morphology import box_maximum, eroded
from bigseg.kernels.overlap import count_overlaps
from bigseg.methods.base import Stack
from bigseg.methods.learned import Learned, Recipe
from bigseg.networks import targets
from bigseg.ops.blockwise import Filtered, filter_cost
from bigseg.ops.markers import flood_seeds, seeds_cost, sunk
from bigseg.ops.numbering import Labels
from bigseg.ops.statistics import Histogram
from bigseg.options import Margin, NonNegative, Window
from bigseg.runtime.plan import Step, Tiling
from bigseg.runtime.run import Run

_BACKGROUND, _OPEN, _SEED = range(3)


class MaskRcnn(Learned):
    """Cells from a membrane stain: Mask R-CNN finds them in each slice, and its masks seed a watershed."""

    name, output_type = "maskrcnn", np.uint8
    recipe = Recipe(("resnet101", "resnet50", "resnet18"), 256, 4, targets.masks, (1, 256, 256), 2, "sgd", 1e-3, 1e-4)

    tile: Window = (32, 192, 192)
    """The model's voxels that are predicted at a time. Unlike the block, it may change the labels."""
    halo: Margin = (1, 32, 32)
    """The model's voxels that the network sees around a tile."""
    erosion: NonNegative | None = None
    """How far each mask shrinks within its slice, in µm, so that neighbours do not fuse. Default: two voxels."""
    sigma: NonNegative = 0.2
    """Gaussian smoothing of the image that is flooded, in µm."""

    def encode(self, channels: np.ndarray, stack: Stack) -> np.ndarray:
        masks = channels[0].astype(np.int32)
        _, y, x = stack.in_voxels(1.05 * (2 * stack.finest if self.erosion is None else self.erosion))
        seeds = _eroded_in_slices(_is_uniform(masks) & (masks > 0), (y, x))
        for z in range(len(masks) - 1):
            seeds[z : z + 2] &= ~_would_fuse(masks[z], masks[z + 1], seeds[z] * masks[z], seeds[z + 1] * masks[z + 1])
        # A cell that one slice's detections miss is left to the flood.
        is_near = box_maximum(np.pad(masks > 0, 1), ONE)
        return is_near.astype(np.uint8) + seeds

    def cells(self, run: Run, stack: Stack, outputs: Volume, values: Histogram) -> Labels:
        smoothing = Smoothing(Levels.of_range(*values.values[[0, -1]]), stack.in_voxels(self.sigma))
        relief = Filtered(
            [outputs, stack.image], partial(_relief, smoothing), _halo(smoothing), run.block, run.device, "u2"
        )
        seeds = Filtered([outputs], lambda block: block // np.uint8(_SEED), (0, 0, 0), run.block, "cpu")
        return flood_seeds(run, relief, seeds, stack.mask)

    def cells_cost(self, tiling: Tiling, stack: Stack) -> list[Step]:
        halo = _halo(Smoothing(SIXTEEN_BITS, stack.in_voxels(self.sigma)))
        return seeds_cost(tiling, filter_cost(tiling, halo, 28, stack.image.dtype.itemsize + 1))


def _is_uniform(masks: np.ndarray) -> np.ndarray:
    """Whether a pixel's eight neighbours have its label."""
    padded = np.pad(masks, ((0, 0), (1, 1), (1, 1)), "edge")
    return box_maximum(padded, (0, 1, 1)) == -box_maximum(-padded, (0, 1, 1))


def _eroded_in_slices(uniform: np.ndarray, radius: tuple[float, float]) -> np.ndarray:
    ball = Distances((0, max(radius[0] - 1, 0), max(radius[1] - 1, 0)))
    return eroded(np.pad(uniform, [(width, width) for width in ball.halo], "edge"), ball)


def _would_fuse(upper: np.ndarray, lower: np.ndarray, upper_seeds: np.ndarray, lower_seeds: np.ndarray) -> np.ndarray:
    """The pixels of two slices where a seed touches one of another cell.

    Masks are one cell if each is the other's largest overlap, and they share over half of the smaller.
    """
    pairs = count_overlaps(upper, lower)
    smaller = np.minimum(*(np.bincount(side, pairs.voxels)[side] for side in (pairs.first, pairs.second)))
    pairs = pairs[(pairs.first > 0) & (pairs.second > 0) & (2 * pairs.voxels > smaller)]
    pairs = pairs[np.lexsort((pairs.second, pairs.first, pairs.voxels))]
    below, above = np.zeros(upper.max() + 1, np.int32), np.zeros(lower.max() + 1, np.int32)
    below[pairs.first], above[pairs.second] = pairs.second, pairs.first
    below[above[below] != np.arange(len(below))] = 0
    above[below[above] != np.arange(len(above))] = 0

    def touches_another(partner: np.ndarray, others: np.ndarray) -> np.ndarray:
        padded, (height, width) = np.pad(others, 1), others.shape
        near = (padded[y : y + height, x : x + width] for y, x in np.ndindex(3, 3))
        return np.any([(each > 0) & (each != partner) for each in near], axis=0)

    return np.stack([touches_another(below[upper], lower_seeds), touches_another(above[lower], upper_seeds)])


def _halo(smoothing: Smoothing) -> Triple:
    z, y, x = (max(width, 1) for width in smoothing.halo)
    return z, y, x


def _relief(smoothing: Smoothing, outputs: Array, image: Array) -> Array:
    halo = np.array(_halo(smoothing))
    own, is_near_seed = trimmed(outputs, halo), box_maximum(trimmed(outputs, halo - 1), ONE) == _SEED
    is_marker = (own == _SEED) | ((own == _BACKGROUND) & ~is_near_seed)
    return sunk(smoothing(trimmed(image, halo - smoothing.halo)), is_marker)
