from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bigseg.errors import BigsegError
from bigseg.io.volume import Volume
from bigseg.methods.boundaries import Boundaries
from bigseg.methods.learned.base import Learned, Recipe, to_bytes
from bigseg.networks import targets
from bigseg.ops.numbering import Labels
from bigseg.ops.stack import Stack
from bigseg.ops.statistics import Histogram
from bigseg.options import Index, Location
from bigseg.runtime.run import Run
from bigseg.wording import option

if TYPE_CHECKING:
    from bigseg.networks.files import Model


class PlantSeg(Learned, Boundaries):
    """Cells from a membrane stain: a 3D U-Net finds the boundaries, and `boundaries` the cells.

    Examples
    --------
    >>> cells = bigseg.segment("membranes.tif", bigseg.PlantSeg(model="plantseg.pt"))  # doctest: +SKIP
    """

    name, output_type = "plantseg", np.uint8
    recipe = Recipe(
        architectures=("residual", "plain"),
        width=32,
        levels=5,
        targets=targets.boundaries,
        patch=(80, 144, 144),
        batch=1,
        optimiser="adam",
        learning_rate=2e-4,
        weight_decay=1e-5,
        is_elastic=True,
    )

    model: Location
    """A file from `bigseg train`, or a checkpoint of PlantSeg or pytorch-3dunet."""
    boundary_output: Index | None = None
    """Which of a network's outputs is the boundaries, from 0."""

    def opened(self) -> "Model":
        model = super().opened()
        count = model.card.layers.outputs
        if self.boundary_output not in range(count) and (count > 1 or self.boundary_output):
            raise BigsegError(
                f"The network in {self.model} has {count} output(s). "
                f"Say which is the boundaries, with {option('boundary_output')} from 0 to {count - 1}."
            )
        return model

    def encode(self, channels: np.ndarray, stack: Stack) -> np.ndarray:
        return to_bytes(channels[self.boundary_output or 0])

    def cells(self, run: Run, stack: Stack, outputs: Volume, values: Histogram) -> Labels:
        return Boundaries.segment(self, run, replace(stack, image=outputs))
