from functools import partial
from itertools import pairwise

import numpy as np

from bigseg.geometry import Triple
from bigseg.io.volume import Volume
from bigseg.kernels.backend.arrays import Array, trimmed
from bigseg.kernels.filters.distance import Distances
from bigseg.kernels.filters.morphology import box_maximum, eroded
from bigseg.kernels.labelling.faces import ONE
from bigseg.kernels.labelling.keys import Levels, Smoothing
from bigseg.kernels.labelling.minima import with_imposed_minima
from bigseg.kernels.measure.overlap import count_overlaps
from bigseg.methods.learned.base import Learned, Recipe
from bigseg.methods.learned.seeded import cells_from_seeds
from bigseg.networks import targets
from bigseg.ops.blockwise import Filtered
from bigseg.ops.numbering import Labels
from bigseg.ops.stack import Stack
from bigseg.ops.statistics import Histogram
from bigseg.options import Margin, NonNegative, Window
from bigseg.runtime.run import Run

_BACKGROUND, _OPEN, _SEED = range(3)
_MOST_OF = 0.6  # the smaller of two masks, which partners share
_NECK = 1.1  # times the area


class MaskRcnn(Learned):
    """Cells from a membrane stain: Mask R-CNN finds them in each slice, and its masks seed a watershed.

    Examples
    --------
    >>> cells = bigseg.segment("membranes.tif", bigseg.MaskRcnn(model="maskrcnn.pt"))  # doctest: +SKIP
    """

    name, output_type = "maskrcnn", np.uint8
    recipe = Recipe(
        architectures=("resnet101", "resnet50", "resnet18"),
        width=256,
        levels=4,
        targets=targets.masks,
        patch=(1, 256, 256),
        batch=2,
        optimiser="sgd",
        learning_rate=1e-3,
        weight_decay=1e-4,
    )

    tile: Window = (32, 192, 192)
    """The patch that is predicted at a time, in the model's voxels. Unlike the block, it may change the labels."""
    halo: Margin = (2, 32, 32)
    """The model's voxels that the network sees around a patch."""
    erosion: NonNegative | None = None
    """How far each mask shrinks within its slice, in µm, so that neighbours do not fuse. Default: two voxels."""
    sigma: NonNegative = 0.2
    """Gaussian smoothing of the image that is flooded, in µm."""

    def encode(self, channels: np.ndarray, stack: Stack) -> np.ndarray:
        masks = channels[0].astype(np.int32)
        _, y, x = stack.in_voxels(1.05 * (2 * stack.finest if self.erosion is None else self.erosion))
        seeds = _eroded_in_slices(_is_uniform(masks) & (masks > 0), (y, x))
        # A cell that one slice's detections miss is left to the flood.
        is_near = box_maximum(np.pad(masks > 0, 1), ONE)
        return is_near.astype(np.uint8) + _separated(seeds, masks)

    def cells(self, run: Run, stack: Stack, outputs: Volume, values: Histogram) -> Labels:
        smoothing = Smoothing(Levels.of_range(*values.values[[0, -1]]), stack.in_voxels(self.sigma))
        relief = Filtered(
            [outputs, stack.image], partial(_relief, smoothing), _halo(smoothing), run.block, run.device, "u2"
        )
        seeds = Filtered([outputs], lambda block: block // np.uint8(_SEED), (0, 0, 0), run.block, "cpu")
        return cells_from_seeds(run, relief, seeds, stack.mask)


def _is_uniform(masks: np.ndarray) -> np.ndarray:
    """Whether a pixel's eight neighbours have its label."""
    padded = np.pad(masks, ((0, 0), (1, 1), (1, 1)), "edge")
    return box_maximum(padded, (0, 1, 1)) == -box_maximum(-padded, (0, 1, 1))


def _eroded_in_slices(uniform: np.ndarray, radius: tuple[float, float]) -> np.ndarray:
    ball = Distances((0, max(radius[0] - 1, 0), max(radius[1] - 1, 0)))
    return eroded(np.pad(uniform, [(width, width) for width in ball.halo], "edge"), ball)


def _partners(upper: np.ndarray, lower: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each mask's partner in the other slice, or 0: each is the other's largest overlap, and most of the smaller."""
    pairs = count_overlaps(upper, lower)
    smaller = np.minimum(*(np.bincount(side, pairs.voxels)[side] for side in (pairs.first, pairs.second)))
    pairs = pairs[(pairs.first > 0) & (pairs.second > 0) & (pairs.voxels > _MOST_OF * smaller)]
    pairs = pairs[np.lexsort((pairs.second, pairs.first, pairs.voxels))]
    below, above = np.zeros(upper.max() + 1, np.int32), np.zeros(lower.max() + 1, np.int32)
    below[pairs.first], above[pairs.second] = pairs.second, pairs.first
    return below * (above[below] == np.arange(len(below))), above * (below[above] == np.arange(len(above)))


def _separated(seeds: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """The seeds, less the pixels at which two cells would touch from slice to slice.

    Partners are one cell, unless they are a neck: the masks grow again both above and below.
    """
    areas = [np.bincount(plane.ravel()) * (np.arange(plane.max() + 1) > 0) for plane in masks]
    links, kept = [_partners(upper, lower) for upper, lower in pairwise(masks)], seeds.copy()
    for z, (below, above) in enumerate(links):
        if 0 < z < len(links) - 1:
            grows_up = areas[z - 1][links[z - 1][1]] > _NECK * areas[z]
            grows_down = areas[z + 2][links[z + 1][0]] > _NECK * areas[z + 1]
            below, above = below * ~(grows_up & grows_down[below]), above * ~(grows_down & grows_up[above])
        for own, other, partner in ((z, z + 1, below), (z + 1, z, above)):
            near, wanted = np.pad(masks[other] * seeds[other], 1), partner[masks[own]]
            for y, x in np.ndindex(3, 3):
                found = near[y : y + wanted.shape[0], x : x + wanted.shape[1]]
                kept[own] &= (found == 0) | (found == wanted)
    return kept


def _halo(smoothing: Smoothing) -> Triple:
    z, y, x = (max(width, 1) for width in smoothing.halo)
    return z, y, x


def _relief(smoothing: Smoothing, outputs: Array, image: Array) -> Array:
    halo = np.array(_halo(smoothing))
    own, is_near_seed = trimmed(outputs, halo), box_maximum(trimmed(outputs, halo - 1), ONE) == _SEED
    is_marker = (own == _SEED) | ((own == _BACKGROUND) & ~is_near_seed)
    return with_imposed_minima(smoothing(trimmed(image, halo - smoothing.halo)), is_marker)
