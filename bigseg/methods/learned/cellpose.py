from functools import partial

import numpy as np

from bigseg.geometry import three, triple
from bigseg.io.volume import Volume
from bigseg.kernels.backend.channels import interleaved
from bigseg.methods.learned.base import Learned, Recipe
from bigseg.methods.learned.dynamics import FLOW_SCALE
from bigseg.methods.learned.flows import Dynamics, follow_flows
from bigseg.networks import targets
from bigseg.ops.numbering import Labels, at_least, number
from bigseg.ops.stack import Stack
from bigseg.ops.statistics import Histogram
from bigseg.options import Location, Margin, NonNegative, Positive, Window
from bigseg.runtime.run import Run

_PIXELS_PER_CELL, _LEAST_CELL = 30, 15


class Cellpose(Learned):
    """Cells from any stain: a 2D U-Net gives flows on three planes, and voxels follow them to their cell's middle.

    Examples
    --------
    >>> cells = bigseg.segment("membranes.tif", bigseg.Cellpose(model="cellpose.pt"))  # doctest: +SKIP
    """

    name = "cellpose"
    recipe = Recipe(
        architectures=("residual",),
        width=32,
        levels=4,
        targets=targets.flows,
        patch=(1, 224, 224),
        batch=8,
        optimiser="sgd",
        learning_rate=8e-4,
        weight_decay=1e-5,
        normalisation="percentiles",
        needs_context=True,
        pixels_per_cell=_PIXELS_PER_CELL,
    )

    model: Location
    """A file from `bigseg train`, or a model of Cellpose. Those of version 4 need that package."""
    tile: Window = (128, 128, 128)
    """The patch that is predicted at a time, in the model's voxels. Unlike the block, it may change the labels."""
    halo: Margin = (16, 16, 16)
    """The model's voxels that the network sees around a patch."""
    reach: Positive | None = None
    """How far a voxel may travel along each axis, in µm. Default: two diameters."""
    min_size: NonNegative | None = None
    """Smaller cells, in µm³, become background. Default: 15 voxels."""

    def encode(self, channels: np.ndarray, stack: Stack) -> np.ndarray:
        inside = channels[3] > 0
        flows = np.rint(np.clip(channels[:3] * FLOW_SCALE, -127, 127)) * inside
        return interleaved(*flows.astype(np.int8), inside)

    def cells(self, run: Run, stack: Stack, outputs: Volume, values: Histogram) -> Labels:
        smallest = _LEAST_CELL if self.min_size is None else stack.voxels_in(self.min_size)
        return number(run, follow_flows(run, outputs, stack.mask, self._dynamics(stack)), partial(at_least, smallest))

    def _dynamics(self, stack: Stack) -> Dynamics:
        reach = self.reach or 2 * _PIXELS_PER_CELL * stack.spacing[2] / self.zoom(self.opened().card, stack)[2]
        voxels = np.minimum(np.ceil(stack.in_voxels(self.reach or min(reach, 200 * stack.finest))), stack.image.shape)
        return Dynamics(triple(voxels), three(stack.in_voxels(stack.finest)))
