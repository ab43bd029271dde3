from functools import partial
from typing import Literal

import numpy as np

from bigseg.io.volume import Volume
from bigseg.kernels.backend.arrays import Array, namespace
from bigseg.methods.automatic.base import SUREST_DEPTH, Automatic, Chance, Sizes
from bigseg.methods.automatic.enlarged import FULL, Enlarged, MapsOfBlock
from bigseg.methods.automatic.maps import ImageIntensity
from bigseg.networks.compact.inputs import WHITE
from bigseg.networks.compact.layers import DEPTH, INSIDE, WALL
from bigseg.ops.blockwise import Filtered
from bigseg.ops.by_label import objects_of
from bigseg.ops.contacts import with_contacts
from bigseg.ops.flood import UNSMOOTHED, flood
from bigseg.ops.markers import Seeds
from bigseg.ops.merging import absorb_small, agglomerate, attach
from bigseg.ops.numbering import has_label
from bigseg.ops.schema import Measurements, Objects
from bigseg.ops.stack import Stack
from bigseg.runtime.run import Run

_ONE = FULL // 8  # a value of 1 in the relief
_SHALLOWEST = 0.25  # A minimum of the relief must be this deep to be a cell.
_PLATEAU = int(1.4 * _ONE)  # Above this, the network's ridges are flattened, so that the intensity decides.
_BRIGHTEST = 3 * WHITE // 2
# Far from all walls, the network cannot tell a cell from the medium. So a region of so many typical cells needs less.
_LARGE, _LEAST_IN_LARGE = 5, 0.3
_STUNTED = 0.1  # A seed that has grown to less than this share of a typical cell has not found its own.


class Cells(Automatic):
    """Cells from a membrane stain, with no tuning: a small network finds them, and a watershed draws their walls.

    It prints and stores the settings that it chose. The labels are the same at any block size. With seeds, such as
    nuclei, each seed gives one cell with its id, and a cell without a seed becomes background.

    Examples
    --------
    >>> cells = bigseg.segment("membranes.tif", bigseg.Cells(diameter=8), seeds="nuclear_labels.tif")
    >>> int(cells.max())
    8
    """

    name = "cells"
    inputs = frozenset({"seeds"})

    merging: Chance = 0.45
    """Cells merge where the chance of a wall between them is below this. Raise it if cells are split."""
    background: Literal["auto", "none"] = "auto"
    """auto sets the medium around the tissue to 0; none keeps every region, or gives all voxels to the seeds."""

    def regions(self, run: Run, stack: Stack, maps: Volume) -> Objects:
        shape, sizes = stack.image.shape, self.sizes(stack)
        source = ImageIntensity(stack.image, stack.mask, self.greys, run.block, run.device)
        relief: Volume = Enlarged(run, maps, shape, np.uint16, partial(_relief, source))
        walls, inside = (Enlarged(run, maps, shape, np.uint16, partial(_map, number)) for number in (WALL, INSIDE))
        seeds = Seeds(objects_of(run, stack.seeds)) if stack.seeds else None
        if stack.seeds and self.background == "auto":
            relief = Filtered([relief, inside, stack.seeds], _with_seeds_kept_dry, (0, 0, 0), run.block, run.device)
        # Without any background, only the seeds start regions.
        h = None if seeds and self.background == "none" else _SHALLOWEST * _ONE

        regions = flood(run, "flood", relief, stack.mask, UNSMOOTHED, h=h, seeds=seeds)
        regions = with_contacts(run, regions, walls, stack.spacing, sums={"inside": inside})
        if not seeds:
            return agglomerate(run, absorb_small(run, regions, sizes.smallest), self.merging)
        regions = absorb_small(run, regions, sizes.smallest, keep_apart=has_label)
        regions = agglomerate(run, regions, self.merging, keep_apart=_is_seeded_or_medium)
        # A seed on a wall has had nothing to flood, and its cell is still without one.
        return attach(run, regions, _is_cell_without_seed, to=partial(_is_stunted, _STUNTED * sizes.typical))

    def confidence(self, regions: Measurements) -> np.ndarray:
        depth = np.clip((1 - regions.minimum / _ONE) / SUREST_DEPTH, 0, 1)
        return depth * _chance_of_tissue(regions)

    def is_object(self, sizes: Sizes, regions: Measurements) -> np.ndarray:
        least = np.where(regions.voxels > _LARGE * sizes.typical, _LEAST_IN_LARGE, 0.5)
        return (_chance_of_tissue(regions) > least) | (self.background == "none")


def _chance_of_tissue(regions: Measurements) -> np.ndarray:
    return regions.inside / regions.voxels / FULL


def _is_seeded_or_medium(regions: Measurements) -> np.ndarray:
    return has_label(regions) | (_chance_of_tissue(regions) <= _LEAST_IN_LARGE)


def _is_cell_without_seed(regions: Measurements) -> np.ndarray:
    return ~_is_seeded_or_medium(regions)


def _is_stunted(voxels: float, regions: Measurements) -> np.ndarray:
    return has_label(regions) & (regions.voxels < voxels)


def _map(number: int, maps: MapsOfBlock) -> Array:
    return maps.fine(number)


def _with_seeds_kept_dry(relief: Array, inside: Array, seeds: Array) -> Array:
    """Lifts the voxels of seeds that lie in the medium to the top, so that it does not drain into them."""
    return namespace(relief).where((seeds != 0) & (inside < FULL // 2), np.uint16(FULL), relief)


def _relief(source: ImageIntensity, maps: MapsOfBlock) -> Array:
    """It is 0 in the medium and in the middle of a cell, and rises to the walls.

    The network says where a wall is to about one of its voxels. Within that band, the brightest voxels decide.
    """
    xp, wall = namespace(maps.voxels), maps.coarse(WALL)
    slope = xp.maximum(maps.coarse(INSIDE) - maps.coarse(DEPTH), 0)
    ridges = maps.enlarged((wall + slope) // np.int32(FULL // _ONE))
    band = maps.enlarged(xp.minimum(4 * wall, FULL) // np.int32(FULL // _ONE))
    intensity = xp.clip(source.block_maker(maps.box)(maps.box) - np.int32(WHITE), 0, _BRIGHTEST)
    flattened = xp.minimum(ridges, _PLATEAU + (ridges - _PLATEAU) // 8)
    return flattened + band * intensity // np.int32(WHITE)
