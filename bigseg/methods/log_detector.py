from functools import partial
from typing import ClassVar

import numpy as np

from bigseg.geometry import Box, coordinates
from bigseg.io.volume import Volume
from bigseg.kernels.backend.arrays import weighted_quantile
from bigseg.kernels.backend.table import Table
from bigseg.kernels.filters.blobs import BlobFinder
from bigseg.log import log
from bigseg.ops.blockwise import summarise_blocks
from bigseg.ops.stack import Stack
from bigseg.options import NonNegative, Options, Positive
from bigseg.runtime.gpu.devices import Device, upload
from bigseg.runtime.run import Run

_SHARE_OF_TYPICAL = 0.35
_NO_BLOBS = Table(voxel=np.empty(0, int), position=np.empty((0, 3)), response=np.empty(0))


class LaplacianOfGaussian(Options):
    """Centroids of bright blobs: the baseline of Rajasekaran et al."""

    name: ClassVar[str] = "log"

    diameter: Positive = 6.0
    """The diameter of a nucleus, in µm."""
    threshold: NonNegative | None = None
    """The least response, in grey levels. Default: 0.35 of that of a typical strong blob."""

    def detect(self, run: Run, stack: Stack) -> Table:
        """`position`, in voxels, and `response`, in raster order."""
        finder, masks = self._finder(stack), [stack.mask] if stack.mask else []
        volumes, of_block = [stack.image, *masks], partial(_of_block, finder, run.device)
        blobs = summarise_blocks(
            run, "detect", volumes, finder.halo, of_block, Table.concat, bytes_per_voxel=48, assume=_NO_BLOBS
        )
        threshold = self.threshold or 0
        if self.threshold is None and len(blobs):
            # Weighted so that the many faint maxima of the noise have no say.
            threshold = _SHARE_OF_TYPICAL * weighted_quantile(blobs.response, 0.5, blobs.response**3)
            log.info(f"Blobs need a response above {threshold:.4g}.")
        blobs = blobs[blobs.response > threshold]
        return blobs[np.argsort(blobs.voxel)]

    def _finder(self, stack: Stack) -> BlobFinder:
        """A ball answers most strongly at σ = radius / √dimensions."""
        dimensions = max(1, sum(side > 1 for side in stack.image.shape))
        return BlobFinder(stack.in_voxels(self.diameter / 2 / dimensions**0.5))


def _of_block(finder: BlobFinder, device: Device, box: Box, image: Volume, mask: Volume | None = None) -> Table:
    if (mask and mask.is_zero(box)) or image.is_zero(image.clip(box.grown(finder.halo))):
        return _NO_BLOBS
    blobs = finder(upload(image.read_padded(box.grown(finder.halo)), device), box, image.shape)
    if mask:
        blobs = blobs[mask.read(box)[tuple(np.array(coordinates(blobs.voxel, image.shape)) - np.c_[list(box.start)])]]
    return blobs
