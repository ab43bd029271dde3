from dataclasses import replace

import numpy as np

from bigseg.io.volume import Volume
from bigseg.methods.base import Stack
from bigseg.methods.boundaries import Boundaries
from bigseg.methods.learned import Learned, Recipe, to_bytes
from bigseg.networks import targets
from bigseg.ops.numbering import Labels
from bigseg.ops.statistics import Histogram
from bigseg.options import Location
from bigseg.runtime.plan import Step, Tiling
from bigseg.runtime.run import Run


class PlantSeg(Learned, Boundaries):
    """Cells from a membrane stain: a 3D U-Net finds the boundaries, and `boundaries` the cells."""

    name, output_type = "plantseg", np.uint8
    recipe = Recipe(
        ("residual", "plain"), 32, 5, targets.boundaries, (80, 144, 144), 1, "adam", 2e-4, 1e-5, is_elastic=True
    )

    model: Location
    """A file from `bigseg train`, or a checkpoint of PlantSeg or pytorch-3dunet."""

    def encode(self, channels: np.ndarray, stack: Stack) -> np.ndarray:
        return to_bytes(channels[0])

    def cells(self, run: Run, stack: Stack, outputs: Volume, values: Histogram) -> Labels:
        return Boundaries.segment(self, run, replace(stack, image=outputs))

    def cells_cost(self, tiling: Tiling, stack: Stack) -> list[Step]:
        return Boundaries.cost(self, tiling, stack)
