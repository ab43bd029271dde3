from functools import partial

import numpy as np

from bigseg.io.volume import Volume
from bigseg.kernels.backend.arrays import Array, namespace
from bigseg.methods.automatic.base import SUREST_DEPTH, Automatic, Chance, Sizes
from bigseg.methods.automatic.enlarged import FULL, Enlarged, MapsOfBlock
from bigseg.networks.compact.layers import DEPTH, INSIDE, WALL
from bigseg.ops.blockwise import Filtered
from bigseg.ops.flood import UNSMOOTHED, flood
from bigseg.ops.numbering import at_least
from bigseg.ops.schema import Measurements, Objects
from bigseg.ops.stack import Stack
from bigseg.options import NonNegative
from bigseg.runtime.gpu.devices import Device, upload
from bigseg.runtime.run import Run

_OUTLINE = int(0.55 * FULL)  # The chance of lying inside at which a nucleus ends.


class Nuclei(Automatic):
    """Nuclei, sparse or crowded, with no tuning: a small network finds them, and a watershed splits them.

    It prints and stores the settings that it chose. The labels are the same at any block size.

    Examples
    --------
    >>> nuclei = bigseg.segment("nuclei.tif", bigseg.Nuclei(diameter=4))
    >>> nuclei.shape
    (24, 40, 40)
    """

    name = "nuclei"

    neck: NonNegative = 0.15
    """Nuclei are split at a neck that is this share of their radius narrower. Raise it if single ones are split."""
    min_confidence: Chance = 0.55
    """Less confident nuclei become background. Lower it if dim ones are missing, and raise it if haze gives some."""

    def regions(self, run: Run, stack: Stack, maps: Volume) -> Objects:
        inside = Enlarged(run, maps, stack.image.shape, bool, partial(_is_inside, stack.mask, run.device))
        depth = Enlarged(run, maps, stack.image.shape, np.uint16, _height)
        pits = Filtered([depth], np.invert, (0, 0, 0), run.block, "cpu", keeps_zeros=False)
        return flood(run, "flood", pits, inside, UNSMOOTHED, h=self.neck * FULL)

    def confidence(self, regions: Measurements) -> np.ndarray:
        return np.minimum((1 - regions.minimum / FULL) / SUREST_DEPTH, 1)

    def is_object(self, sizes: Sizes, regions: Measurements) -> np.ndarray:
        return at_least(sizes.smallest, regions)


def _height(maps: MapsOfBlock) -> Array:
    """The depth, with deeper valleys where the network sees an outline."""
    return maps.enlarged(namespace(maps.voxels).maximum(maps.coarse(DEPTH) - maps.coarse(WALL) // 2, 0))


def _is_inside(mask: Volume | None, device: Device, maps: MapsOfBlock) -> Array:
    inside = maps.fine(INSIDE) > _OUTLINE
    return inside & upload(mask.read(maps.box), device) if mask else inside
