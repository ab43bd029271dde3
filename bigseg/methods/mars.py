"""MARS, as Kar et al. (2022) ran it: seeds at the h-minima of the smoothed image, then a watershed."""

from collections.abc import Sequence
from functools import partial
from statistics import median_low
from typing import Annotated, Literal

from bigseg.errors import BigsegError
from bigseg.kernels.labelling.keys import KeyMaker, Levels
from bigseg.log import log
from bigseg.methods.base import Method
from bigseg.ops.background import find_background
from bigseg.ops.flood import flood
from bigseg.ops.markers import Seeds
from bigseg.ops.numbering import Labels, at_least, number
from bigseg.ops.stack import Stack
from bigseg.ops.statistics import eight_bit_step, histogram_of, levels_of
from bigseg.options import NonNegative, one_of
from bigseg.runtime.run import Run
from bigseg.wording import option

_PAPERS_DEPTH = 2  # grey levels, in stacks of 8 bits


class Mars(Method):
    """Cells from a membrane stain: h-minima seeds and a watershed.

    Cells are numbered in the order of their seeds' lowest voxels. The labels are the same at any block size, and
    on the CPU and the GPU.

    Examples
    --------
    >>> cells = bigseg.segment("membranes.tif", bigseg.Mars(h=10, sigma=0.5))
    >>> cells.shape
    (24, 40, 40)
    """

    name = "mars"

    h: NonNegative | None = None
    """How deep a minimum must be to seed a cell, in the input's grey levels. Default: what 2 is in 8 bits."""
    sigma: NonNegative = 0.4
    """Gaussian smoothing before the watershed, in µm; 0 for none."""
    seed_sigma: NonNegative | None = None
    """Smoothing before seeds are found, in µm. Default: the same as sigma."""
    connectivity: Annotated[int, one_of(6, 26)] = 6
    """Of the seeds: 6 or 26."""
    background: Literal["auto", "none"] = "auto"
    """auto sets the medium around the tissue to 0; none keeps every region."""
    min_size: NonNegative = 0
    """Smaller cells, in µm³, lose their seeds, and their neighbours flood them."""

    def segment(self, run: Run, stack: Stack) -> Labels:
        levels, h = levels_of(run, stack.image), self._depth(run, stack)
        if Levels.of_type(stack.image.dtype) is None:
            run.decide(partial(_require_resolved, h, levels))
        seed_keys, keys = (self._keys(stack, levels, name) for name in ("seeds", "flood"))
        first, *later = self._floods
        regions = flood(run, first, stack.image, stack.mask, seed_keys, h=h, connectivity=self.connectivity)
        for name in later:
            smallest = stack.voxels_in(self.min_size) if name == "reflood" else 0
            seeds = Seeds(regions, anchors_of=partial(at_least, smallest))
            regions = flood(run, name, stack.image, stack.mask, keys, seeds=seeds)
        if self.background == "none":
            return number(run, regions)
        # A region that grew from a given seed need not hold a minimum of its own.
        return number(run, regions, find_background(run, regions, uses_minima=not later).spares)

    @property
    def is_one_pass(self) -> bool:
        return len(self._floods) == 1

    def settled(self, run: Run, stacks: Sequence[Stack]) -> "Mars":
        if self.h is not None:
            return self
        return self.model_copy(update={"h": median_low(run.each(partial(_usual_depth, run), stacks))})

    def _depth(self, run: Run, stack: Stack) -> float:
        if self.h is not None:
            return self.h
        stack.findings["h"] = h = _usual_depth(run, stack)
        log.info(f"Seeds are at least {h:.4g} grey levels deep ({option('h')}).")
        return h

    @property
    def _floods(self) -> list[str]:
        """Where seeds and flood see the same image the same way, one pass does both."""
        separate = self.connectivity != 6 or self.seed_sigma not in (None, self.sigma)
        return ["seeds"] * separate + ["flood"] + ["reflood"] * (self.min_size > 0)

    def _keys(self, stack: Stack, levels: Levels, flood: str) -> KeyMaker:
        own_sigma = flood == "seeds" and self.seed_sigma is not None
        return KeyMaker(levels, stack.in_voxels((self.seed_sigma or 0) if own_sigma else self.sigma))


def _usual_depth(run: Run, stack: Stack) -> float:
    return _PAPERS_DEPTH * eight_bit_step(histogram_of(run, stack.image, stack.mask))


def _require_resolved(h: float, levels: Levels) -> None:
    if 0 < h * levels.scale < 1:
        raise BigsegError(
            f"{option('h', h)} is below {1 / levels.scale:.3g}, the finest step over this image's range of values. "
            f"Raise it, clip the image's outliers, or give {option('h', 0)} for every minimum."
        )
