"""Finds the specimen: where the smoothed image is brighter than the medium, with its gaps and holes filled."""

from functools import partial
from math import inf
from typing import Any

import numpy as np

from bigseg.geometry import Box, Spacing, Triple, three, times, triple
from bigseg.io.image import Image
from bigseg.io.opening import open_image
from bigseg.io.selection import Selection
from bigseg.io.volume import Volume
from bigseg.io.writers.ome_zarr import Description
from bigseg.kernels.backend.arrays import Array, weighted_quantile
from bigseg.kernels.filters.distance import Distances
from bigseg.kernels.filters.morphology import dilated, eroded
from bigseg.kernels.filters.smooth import gaussian_weights, smooth_floats
from bigseg.log import log
from bigseg.ops.blockwise import Filtered
from bigseg.ops.slices import without_holes
from bigseg.ops.stack import Stack
from bigseg.ops.staging import staged, stored
from bigseg.ops.statistics import Histogram, histogram_of
from bigseg.ops.volumes.regridded import Pooled, Regridded, cell_for, enlarged
from bigseg.options import NonNegative, Options, split_options
from bigseg.pipelines.filtering import Filters, read_through
from bigseg.pipelines.inputs import note_missing_voxel_size, stack_of
from bigseg.pipelines.results import Path, Product
from bigseg.runtime.execution import Execution
from bigseg.runtime.gpu.devices import Device
from bigseg.runtime.outputs.image import Writing
from bigseg.runtime.plan import Plan
from bigseg.runtime.run import Run
from bigseg.wording import option

_CELLS_PER_SIGMA = 1  # at least, and fewer than twice as many
_SHARE_OF_OTSU = 0.3  # of the way from the medium to Otsu's threshold, which would cut off the specimen's dim parts


class Masking(Options):
    """How the specimen is told from the medium."""

    sigma: NonNegative = 1.0
    """Gaussian smoothing before the threshold, in µm."""
    level: float | None = None
    """The specimen is where the smoothed image lies above this grey value. Default: chosen from its histogram."""
    close: NonNegative = 5.0
    """Gaps are filled unless a ball of this radius, in µm, fits through them."""
    grow: NonNegative = 0.0
    """A margin around the specimen, in µm."""


def mask_image(
    image: Any, out: Path | None = None, *, filters: Filters = (), client: Any = None, **options: Any
) -> Image | Plan:
    """The work of `bigseg.mask`."""
    masking, writing, selection, execution = split_options(options, Masking, Writing, Selection, Execution)
    source = open_image(*read_through(image, filters, selection)).single_channel()
    note_missing_voxel_size(source)
    findings: dict[str, Any] = {}

    def frames(run: Run) -> list[Volume]:
        readable = staged(run, source)
        stacks = [stack_of(readable, frame) for frame in source.frames]
        masks = run.each(partial(_specimen, run, masking), stacks)
        findings["findings"] = [stack.findings for stack in stacks]
        return masks

    description = Description.like(source, is_labels=True)
    product = Product("mask", masking.model_dump(), [source], description, np.dtype(np.uint8), frames, findings)
    return product.deliver(out, writing, execution, client)


def _specimen(run: Run, masking: Masking, stack: Stack) -> Volume:
    """All the work is done on cells that are about as large as the smoothing is wide."""
    cell = cell_for(stack.in_voxels(masking.sigma), _CELLS_PER_SIGMA)

    def in_cells(length: float) -> Spacing:
        return three(np.divide(stack.in_voxels(length), cell).tolist())

    means = Pooled(stack.image, cell, "mean", run.block, run.device)
    weights = [gaussian_weights(sigma) for sigma in in_cells(masking.sigma)]
    halo = triple(len(side) - 1 for side in weights)
    smoothing = partial(smooth_floats, weights=weights)
    coarse = stored(run, "shrink", means, tile=means.tile) if means.is_small else means
    smooth: Volume = Filtered([coarse], smoothing, halo, run.block, run.device)

    level = masking.level
    if level is None:
        smooth = stored(run, "smooth", smooth) if means.is_small else smooth
        level = _level_above_medium(histogram_of(run, smooth, None))
        stack.findings["level"] = None if level == inf else level
        if level == inf:
            log.warning("The image is even, so it shows no specimen and the mask is empty.")
        else:
            log.info(f"The specimen is where the smoothed image lies above {level:.4g} ({option('level')}).")

    is_bright = partial(_above, level)
    bright = Filtered([smooth], is_bright, (0, 0, 0), run.block, run.device, np.uint8, keeps_zeros=level >= 0)
    closed = _Closed(bright, Distances(in_cells(masking.close)), run.block, run.device)
    filled = without_holes(run, stored(run, "close", closed))
    if masking.grow:
        margin = Distances(in_cells(masking.grow))
        filled = Filtered([filled], partial(_grown, margin), margin.halo, run.block, run.device)
    return enlarged(stored(run, "fill", filled), cell, stack.image.shape, run.block, run.device)


def _level_above_medium(found: Histogram) -> float:
    otsu = found.otsu()
    is_dark = found.values <= otsu
    medium = weighted_quantile(found.values[is_dark], 0.5, found.counts[is_dark])
    return float(medium + _SHARE_OF_OTSU * (otsu - medium))


def _above(level: float, smooth: Array) -> Array:
    return (smooth > np.float64(level)).view(np.uint8)


class _Closed(Regridded):
    """Beyond the volume lies medium: a mirror image would join a specimen to the border that it only comes near."""

    padding = "constant"

    def __init__(self, inside: Volume, ball: Distances, block: Triple, device: Device) -> None:
        super().__init__(inside, inside.shape, np.uint8, block, device)
        self.ball = ball

    def needs(self, box: Box) -> Box:
        return box.grown(times(self.ball.halo, (2, 2, 2)))

    def compute(self, values: Array, box: Box) -> Array:
        return eroded(dilated(values != 0, self.ball), self.ball).view(np.uint8)


def _grown(margin: Distances, inside: Array) -> Array:
    return dilated(inside != 0, margin).view(np.uint8)
