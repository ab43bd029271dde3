from dataclasses import dataclass

import numpy as np

from bigseg.geometry import Triple, triple
from bigseg.io.volume import Volume
from bigseg.kernels.backend.arrays import Array, trimmed
from bigseg.kernels.backend.channels import channel, interleaved
from bigseg.kernels.filters.distance import Distances
from bigseg.kernels.filters.morphology import box_maximum, dilated, eroded
from bigseg.kernels.labelling.faces import ONE
from bigseg.kernels.labelling.keys import LEVEL_BITS
from bigseg.kernels.labelling.minima import with_imposed_minima
from bigseg.methods.learned.base import Learned, Recipe, to_bytes
from bigseg.methods.learned.seeded import cells_from_seeds
from bigseg.networks import targets
from bigseg.ops.blockwise import Filtered
from bigseg.ops.numbering import Labels
from bigseg.ops.stack import Stack
from bigseg.ops.statistics import Histogram, extrema
from bigseg.options import NonNegative
from bigseg.runtime.run import Run

_CENTROID, _TISSUE, _MEMBRANE = range(3)
_HALF = 127
_SURE_CENTROID = 0.8  # of the highest chance of a centroid


class UNetWatershed(Learned):
    """Cells from a membrane stain: a 3D U-Net finds centroids, membranes and background for a seeded watershed.

    Examples
    --------
    >>> cells = bigseg.segment("membranes.tif", bigseg.UNetWatershed(model="unet.pt"))  # doctest: +SKIP
    """

    name = "unet-ws"
    recipe = Recipe(
        architectures=("plain",),
        width=8,
        levels=4,
        targets=targets.three_classes,
        patch=(64, 128, 128),
        batch=5,
        optimiser="adam",
        learning_rate=1e-3,
        weight_decay=0,
        needs_context=True,
    )

    opening: NonNegative | None = None
    """The radius of the ball that must fit into a centroid for it to be a seed, in µm. Default: two voxels."""

    def encode(self, channels: np.ndarray, stack: Stack) -> np.ndarray:
        return interleaved(to_bytes(channels[0]), to_bytes(1 - channels[1]), to_bytes(channels[2]))

    def cells(self, run: Run, stack: Stack, outputs: Volume, values: Histogram) -> Labels:
        centroids = Filtered([outputs], lambda block: channel(block, _CENTROID), (0, 0, 0), run.block, "cpu", np.uint8)
        markers = _Markers(_SURE_CENTROID * extrema(run, centroids, stack.mask)[1], self._ball(stack))
        relief, seeds = (
            Filtered([outputs], kernel, markers.halo, run.block, run.device, dtype)
            for kernel, dtype in ((markers.relief, np.uint16), (markers.seeds, np.uint8))
        )
        return cells_from_seeds(run, relief, seeds, stack.mask)

    def _ball(self, stack: Stack) -> Distances:
        return Distances(stack.in_voxels(1.05 * (2 * stack.finest if self.opening is None else self.opening)))


@dataclass(frozen=True)
class _Markers:
    least_centroid: float
    ball: Distances

    @property
    def halo(self) -> Triple:
        return triple(2 * width + 1 for width in self.ball.halo)

    def seeds(self, block: Array) -> Array:
        return trimmed(self._seeds(block), ONE).astype(np.uint8)

    def relief(self, block: Array) -> Array:
        seeds, own = self._seeds(block), trimmed(block, self.halo)
        membrane = channel(own, _MEMBRANE)
        background = (channel(own, _TISSUE) <= _HALF) & (membrane <= _HALF) & ~box_maximum(seeds, ONE)
        levels = membrane.astype(np.uint32) << np.uint32(LEVEL_BITS - 8)
        return with_imposed_minima(levels, trimmed(seeds, ONE) | background)

    def _seeds(self, block: Array) -> Array:
        """With a halo of one voxel."""
        opened = dilated(eroded(channel(block, _CENTROID) > self.least_centroid, self.ball), self.ball)
        own = trimmed(block, np.subtract(self.halo, 1))
        return opened & (channel(own, _TISSUE) > _HALF) & (channel(own, _MEMBRANE) <= _HALF)
