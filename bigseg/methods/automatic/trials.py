"""Runs the U-Net on a small part of the image, to measure the objects' brightness and their length along Z."""

from dataclasses import dataclass

import numpy as np

from bigseg.geometry import Box, Spacing, Triple
from bigseg.io.volume import Cropped, Volume
from bigseg.kernels.backend.channels import channels_of
from bigseg.methods.automatic.maps import CERTAIN, Greys, GridIntensity, ImageIntensity, WorkingGrid, chances
from bigseg.networks.compact.forward import Forward
from bigseg.networks.compact.inputs import WHITE, Inputs
from bigseg.networks.compact.layers import DEPTH, INSIDE
from bigseg.networks.compact.model import ModelFile

PART_VOXELS = {3: 2**17, 2: 2**16}  # on the working grid, by the network's dimensions
_BLOCK = 64, 128, 128
_BRIGHT = 0.98  # The quantile of the intensity in the objects that counts as white.
_CORE = 0.5  # Voxels deeper than this lie in an object of which the network is sure.


@dataclass(frozen=True)
class Outcome:
    cores: float  # the share of the part that lies deep in objects
    sureness: float  # the typical depth there
    elongation: float  # of the objects on the working grid
    white: float  # as a share of the white that was tried


def trial(
    image: Volume, mask: Volume | None, greys: Greys, model: ModelFile, extent: Spacing, centre: Triple
) -> Outcome:
    """`extent` is that of a typical object along each axis, in voxels."""
    box = _part_around(centre, image.shape, WorkingGrid.of(image.shape, extent, model.opened()))
    grid = WorkingGrid.of(box.shape, extent, model.opened())
    source = ImageIntensity(Cropped(image, box), mask and Cropped(mask, box), greys, _BLOCK, "cpu")
    whole = Box.whole(grid.shape)
    intensity = GridIntensity(source, grid.shape).read(whole)
    logits = Forward(model.opened().networks[grid.dimensions], grid.shape, whole)(Inputs(grid.shape)(intensity, whole))
    maps = channels_of(chances(logits)) / np.float32(CERTAIN)

    depth = maps[..., DEPTH]
    core = np.maximum(depth - _CORE / 2, 0) ** 2
    # The longer the objects are along an axis, the less the depth changes along it.
    z, y, x = (np.abs(np.diff(core, axis=axis)).mean() if side > 1 else 0 for axis, side in enumerate(grid.shape))
    inside = intensity[maps[..., INSIDE] > 0.5]
    return Outcome(
        cores=float(np.mean(depth > _CORE)),
        sureness=float((depth * core).sum() / (core.sum() + 1)),
        elongation=float(np.sqrt(y * x) / z) if z * y * x else 1,
        white=max(float(np.quantile(inside, _BRIGHT)) / WHITE, 1e-3) if len(inside) else 1,
    )


def _part_around(centre: Triple, shape: Triple, grid: WorkingGrid) -> Box:
    """As near to a cube on the working grid as the image allows."""
    budget, sides = float(PART_VOXELS[grid.dimensions]), np.array(grid.shape, float)
    for rank, axis in enumerate(np.argsort(grid.shape)):
        sides[axis] = min(sides[axis], budget ** (1 / (3 - rank)))
        budget /= sides[axis]
    return Box.whole(shape).part_around(centre, np.ceil(sides * shape / grid.shape - 1e-6))
