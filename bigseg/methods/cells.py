from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from bigseg.geometry import Spacing, three
from bigseg.kernels.contrast import WallContrast, lower_half
from bigseg.kernels.structure import cell_diameter, noise_of
from bigseg.methods.automatic import Automatic, binning
from bigseg.methods.base import Stack
from bigseg.methods.cell_judges import Judges
from bigseg.ops.blockwise import Filtered, filter_cost
from bigseg.ops.flood import UNSMOOTHED, flood_cost, flood_minima
from bigseg.ops.merging import absorb_small, agglomerate_judged, contacts_cost, merging_cost, with_contacts
from bigseg.ops.numbering import Labels, number, numbering_cost
from bigseg.ops.rescaled import coarser, finer
from bigseg.ops.sample import Sample, sample_cost
from bigseg.ops.staging import stored, stored_cost
from bigseg.ops.stitch import Objects
from bigseg.options import NonNegative
from bigseg.runtime.plan import Step, Tiling
from bigseg.runtime.run import Run

ROUNDS = (0.3, 0.6, 1.0)  # of --merging; the contacts are judged anew before each
_ENOUGH_VOXELS = 32  # across a cell
_SHALLOWEST = 0.0025  # of the contrast's minima, where there is no noise
_SMALLEST = 0.02  # of a typical cell's volume
_LIKELY_MEDIUM = 0.33  # The judge has learned to count a lost cell twice, so this is an even chance.


class Cells(Automatic):
    """Cells from a membrane stain, with no tuning: fragments of the local contrast, merged by a small classifier.

    It prints and stores the settings that it chose. The labels are the same at any block size.
    """

    name = "cells"

    noise: NonNegative | None = None
    """Its standard deviation, in grey levels. Default: estimated."""
    merging: Annotated[float, Field(ge=0, le=1)] = 0.12
    """Fragments merge where the chance of a wall between them is below this. Raise it if cells are split."""
    min_size: NonNegative | None = None
    """Smaller cells, in µm³, are flooded by their neighbours. Default: a fiftieth of a typical cell."""
    background: Literal["auto", "none"] = "auto"
    """auto sets the medium around the tissue to 0; none keeps every region."""

    def estimated(self, run: Run, stack: Stack, sample: Sample) -> Self:
        pixel = np.sqrt(stack.spacing[1] * stack.spacing[2])
        method = self if self.diameter else self.with_defaults(diameter=pixel * cell_diameter(sample.planes))
        assert method.diameter
        return method.with_defaults(noise=noise_of(sample.planes)).with_greys(sample, method.diameter / pixel / 20)

    def label(self, run: Run, stack: Stack) -> Labels:
        judges, regions = self.judges(stack), self.fragments(run, stack)
        for share in ROUNDS:
            regions = agglomerate_judged(run, regions, judges.wall, share * self.merging)
        if self.min_size and stack.voxels_in(self.min_size) > self._smallest(stack):
            regions = absorb_small(run, regions, stack.voxels_in(self.min_size))
        least_sure = _LIKELY_MEDIUM if self.background == "auto" else 1
        return number(run, regions, lambda table: judges.medium(table) <= least_sure)

    def fragments(self, run: Run, stack: Stack) -> Objects:
        assert self.diameter and self.black is not None and self.white is not None
        step, diameter = binning(three(4 * n for n in stack.in_voxels(self.diameter / 4)), _ENOUGH_VOXELS)
        kernel, small = WallContrast(diameter, self.black, self.white), coarser(stack.image, step)
        computed = Filtered([small], kernel, kernel.halo, run.block, run.device, np.uint32, keeps_zeros=self.black >= 0)
        walls = finer(stored(run, "contrast", computed), step, stack.image.shape, run.block, run.device)
        contrast = Filtered([walls], lower_half, (0, 0, 0), run.block, "cpu", np.uint16)
        basins = flood_minima(
            run, "flood", contrast, stack.mask, UNSMOOTHED, 2**16 * (_SHALLOWEST + 0.7 * self.judges(stack).grain), 6
        )
        touching = with_contacts(run, basins, walls, self.judges(stack).voxel)
        return absorb_small(run, touching, self._smallest(stack))

    def judges(self, stack: Stack) -> Judges:
        """A single slice counts as a cut through the cells' middles."""
        assert self.diameter and self.noise is not None and self.black is not None and self.white is not None
        z, y, x = (size / self.diameter for size in stack.spacing)
        return Judges((min(z, 0.6) if stack.image.shape[0] > 1 else 0.6, y, x), self.noise / (self.white - self.black))

    def cost(self, tiling: Tiling, stack: Stack) -> list[Step]:
        widest: Spacing = three(2.0 * _ENOUGH_VOXELS * (side > 1) for side in tiling.shape)
        contrast = filter_cost(tiling, WallContrast(widest, 0, 1).halo, 24, max(4, stack.image.dtype.itemsize))
        reading = filter_cost(tiling, UNSMOOTHED.halo, 40, 4)
        merges = ["absorb", *["link"] * len(ROUNDS), *["absorb"] * bool(self.min_size)]
        return [
            *sample_cost(tiling, stack.image.dtype),
            stored_cost("contrast", tiling, np.dtype(np.uint32), contrast),
            *flood_cost("flood", tiling, np.dtype(np.uint16), UNSMOOTHED.halo, reading),
            contacts_cost(tiling, reading),
            *(step for name in merges for step in merging_cost(name, tiling)),
            *numbering_cost(tiling),
        ]

    def _smallest(self, stack: Stack) -> float:
        """Fragment, in voxels."""
        usual = _SMALLEST * np.pi / 6 / np.prod(self.judges(stack).voxel)
        return usual if self.min_size is None else min(usual, stack.voxels_in(self.min_size))
