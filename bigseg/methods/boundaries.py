"""From a map of boundaries to cells, as PlantSeg does: watershed fragments, then a partition of their graph."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from bigseg.geometry import Triple, plus, triple
from bigseg.kernels.backend.arrays import Array, trimmed
from bigseg.kernels.filters.distance import Distances
from bigseg.kernels.filters.morphology import box_maximum
from bigseg.kernels.filters.smooth import in_slabs
from bigseg.kernels.labelling.keys import SIXTEEN_BITS, Smoothing
from bigseg.kernels.labelling.minima import IMPOSED_DEPTH, with_imposed_minima
from bigseg.methods.base import Method
from bigseg.ops.background import find_background
from bigseg.ops.blockwise import Filtered
from bigseg.ops.contacts import with_contacts
from bigseg.ops.flood import UNSMOOTHED, flood
from bigseg.ops.merging import absorb_small, agglomerate
from bigseg.ops.numbering import Labels, at_least, every, number
from bigseg.ops.stack import Stack
from bigseg.ops.statistics import extrema
from bigseg.ops.volumes.probabilities import CERTAIN, Probabilities
from bigseg.options import NonNegative
from bigseg.runtime.run import Run

Share = Annotated[float, Field(gt=0, lt=1)]
_USUAL_CERTAINTIES = 1, 2**8 - 1, 2**16 - 1
_DISTANCE_CAP = 12  # of the finest voxels; gaps in a wall that are twice as wide go unseen
_LEAST_FRAGMENT, _LEAST_CELL = 20, 100  # voxels


class Boundaries(Method):
    """Cells from a map of boundary probabilities: floats from 0 to 1, or integers from 0 to 1, 255 or 65,535.

    The labels are the same at any block size, and on the CPU and the GPU.

    Examples
    --------
    >>> cells = bigseg.segment("membranes.tif", bigseg.Boundaries(threshold=0.3))
    >>> cells.shape
    (24, 40, 40)
    """

    name = "boundaries"

    partition: Literal["gasp", "mutex", "multicut"] = "gasp"
    """How fragments are merged. gasp needs no more memory for a larger volume; the others hold the whole graph."""
    beta: Share = 0.5
    """Higher splits more: fragments attract where the boundary between them is below 1 − beta."""
    threshold: Share = 0.5
    """Fragments grow from the points that are farthest from any probability above this."""
    seed_sigma: NonNegative | None = None
    """Smoothing of that distance, in µm. Default: two voxels."""
    sigma: NonNegative | None = None
    """Smoothing of the map that is flooded, in µm. Default: one voxel."""
    min_size: NonNegative | None = None
    """Smaller cells, in µm³, are flooded by their neighbours. Default: 100 voxels."""
    background: Literal["auto", "none"] = "auto"
    """auto sets regions to 0 that surround the others, or are on the border and far larger; none keeps all."""

    def segment(self, run: Run, stack: Stack) -> Labels:
        chances = Probabilities(stack.image, self._certainty(run, stack))
        kernel = self._relief(stack)
        relief = Filtered([chances], kernel, kernel.halo, run.block, run.device)
        fragments = flood(run, "flood", relief, stack.mask, UNSMOOTHED, h=IMPOSED_DEPTH)
        fragments = with_contacts(run, fragments, chances, stack.spacing)
        fragments = absorb_small(run, fragments, _LEAST_FRAGMENT)
        cells = agglomerate(run, fragments, 1 - self.beta, self.partition)
        smallest = _LEAST_CELL if self.min_size is None else stack.voxels_in(self.min_size)
        cells = absorb_small(run, cells, smallest)
        is_cell = find_background(run, cells, is_dark=False).spares if self.background == "auto" else every
        return number(run, cells, lambda table: is_cell(table) & at_least(smallest, table))

    def _certainty(self, run: Run, stack: Stack) -> int:
        """The value that stands for a probability of 1. A map keeps its values when it is saved in a wider type."""
        dtype = stack.image.dtype
        if not self._has_unknown_range(stack):
            return 1 if dtype.kind == "f" else np.iinfo(dtype).max
        _, highest = extrema(run, stack.image)
        return min(each for each in (*_USUAL_CERTAINTIES, np.iinfo(dtype).max) if each >= highest)

    def _has_unknown_range(self, stack: Stack) -> bool:
        """A subclass makes its own map, over the whole range of its type."""
        return type(self) is Boundaries and stack.image.dtype.kind != "f"

    def _relief(self, stack: Stack) -> "_Relief":
        of_distances, of_map = (
            Smoothing(SIXTEEN_BITS, stack.in_voxels(voxels * stack.finest if given is None else given))
            for given, voxels in ((self.seed_sigma, 2), (self.sigma, 1))
        )
        distances = Distances(stack.in_voxels(_DISTANCE_CAP * stack.finest))
        return _Relief(int(self.threshold * CERTAIN), distances, of_distances, of_map)


@dataclass(frozen=True)
class _Relief:
    """The smoothed map, with a minimum imposed at each local maximum of the distance to the boundaries."""

    threshold: int
    distances: Distances
    of_distances: Smoothing
    of_map: Smoothing

    @property
    def halo(self) -> Triple:
        return triple(np.maximum(np.add(plus(self.distances.halo, self.of_distances.halo), 1), self.of_map.halo))

    def __call__(self, chances: Array) -> Array:
        def with_halo(halo: Triple) -> Array:
            return trimmed(chances, np.subtract(self.halo, halo))

        is_clear = with_halo(triple(np.add(plus(self.distances.halo, self.of_distances.halo), 1))) <= self.threshold
        distance = self.of_distances(self.distances(is_clear))
        is_peak = trimmed(distance, (1, 1, 1)) == in_slabs(partial(box_maximum, radius=(1, 1, 1)), distance, 1)
        is_peak &= with_halo((0, 0, 0)) <= self.threshold
        return with_imposed_minima(self.of_map(with_halo(self.of_map.halo)), is_peak)
