from collections.abc import Sequence
from functools import partial
from math import inf, isfinite
from statistics import median_low
from typing import Annotated

from bigseg.log import log
from bigseg.methods.base import Method
from bigseg.ops.components import components
from bigseg.ops.numbering import Labels, at_least, number
from bigseg.ops.stack import Stack
from bigseg.ops.statistics import otsu
from bigseg.options import NonNegative, one_of
from bigseg.runtime.run import Run


class Threshold(Method):
    """The connected components of the voxels above a level, numbered in the order of their first voxels.

    Examples
    --------
    >>> int(bigseg.segment("nuclei.tif", bigseg.Threshold()).max())
    8
    """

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
            found = "the image has a single value" if level == inf else f"foreground is above {level:.6g}"
            log.info(f"Otsu's threshold: {found}.")
        objects = components(run, stack.image, stack.mask, level, self.connectivity)
        return number(run, objects, partial(at_least, stack.voxels_in(self.min_size)))

    def settled(self, run: Run, stacks: Sequence[Stack]) -> "Threshold":
        """A constant stack has no threshold, and no say in that of the others."""
        if self.level is not None:
            return self
        levels = list(filter(isfinite, run.each(lambda stack: otsu(run, stack.image, stack.mask), stacks)))
        return self.model_copy(update={"level": median_low(levels)}) if levels else self
