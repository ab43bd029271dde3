from functools import partial
from typing import Annotated

from bigseg.log import log
from bigseg.methods.base import Method, Stack
from bigseg.ops.components import components, components_cost
from bigseg.ops.numbering import Labels, at_least, number, numbering_cost
from bigseg.ops.statistics import histogram_cost, otsu
from bigseg.options import NonNegative, one_of
from bigseg.runtime.plan import Step, Tiling
from bigseg.runtime.run import Run


class Threshold(Method):
    """The connected components of the voxels above a level, numbered in the order of their first voxels."""

    name = "threshold"

    level: float | None = None
    """Voxels above this grey value are foreground. Default: Otsu's threshold of the whole volume."""
    connectivity: Annotated[int, one_of(6, 18, 26)] = 6
    """6, 18 or 26: whether voxels join at faces, also at edges, or also at corners."""
    min_size: NonNegative = 0
    """Smaller objects, in µm³, become background."""

    def segment(self, run: Run, stack: Stack) -> Labels:
        level = self.level
        if level is None:
            level = otsu(run, stack.image, stack.mask)
            log.info(f"Otsu's threshold: foreground is above {level:.6g}.")
        objects = components(run, stack.image, stack.mask, level, self.connectivity)
        return number(run, objects, partial(at_least, stack.voxels_in(self.min_size)))

    def cost(self, tiling: Tiling, stack: Stack) -> list[Step]:
        choosing = histogram_cost(tiling, stack.image.dtype) if self.level is None else []
        return choosing + components_cost(tiling, stack.image.dtype) + numbering_cost(tiling)
