"""The connected components of the voxels above a level."""

from dataclasses import dataclass, replace
from math import floor

import numpy as np

from bigseg.cost import Cost
from bigseg.geometry import Box
from bigseg.io.volume import Volume
from bigseg.kernels.backend.arrays import Array, namespace
from bigseg.kernels.graph.spill import BOTTOMLESS
from bigseg.kernels.labelling.components import MISSING, label_block, measured_in_components
from bigseg.kernels.labelling.faces import ONE, PaddedBlock
from bigseg.kernels.labelling.fragments import Fragments
from bigseg.ops.schema import Objects
from bigseg.ops.stitching.stitch import BlockLabeller, stitch
from bigseg.runtime.gpu.devices import Device, upload
from bigseg.runtime.plan import Tiling
from bigseg.runtime.run import Run

_BYTES_PER_VOXEL, _SECONDS_PER_VOXEL = 30, 3e-9  # that the kernels take, at most and on one core


def components(
    run: Run,
    image: Volume,
    mask: Volume | None = None,
    level: float = 0,
    connectivity: int = 6,
    name: str = "components",
) -> Objects:
    """Finds the connected parts of the voxels above a level, as `scipy.ndimage.label` does.

    Parameters
    ----------
    run
        The job that the stages belong to.
    image
        A volume of any real type.
    mask
        Only where it is true are there objects.
    level
        Voxels with a higher value are foreground.
    connectivity
        6, 18 or 26: whether voxels join at faces, also at edges, or also at corners. With 4 they join only within their
        slice, and the column `on_edge` is above 0 for those that reach its edge.
    name
        What the plan and the progress call the first stage.

    Returns
    -------
    Objects
        Each is anchored at its first voxel.

    Examples
    --------
    >>> def segment(self, run, stack):
    ...     return bigseg.ops.number(run, bigseg.ops.components(run, stack.image, stack.mask, level=100))
    """
    return stitch(run, name, _Connector(image, mask, level, connectivity, run.device))


@dataclass
class _Connector(BlockLabeller):
    image: Volume
    mask: Volume | None
    level: float
    connectivity: int
    device: Device

    def __post_init__(self) -> None:
        self.shape, self.depth = self.image.shape, BOTTOMLESS
        self.columns = measured_in_components(self.connectivity)

    def cost(self, tiling: Tiling) -> Cost:
        block, size, tile = tiling.padded_block(ONE), self.image.dtype.itemsize, tiling.tiles.largest
        own = Cost(
            memory=(_BYTES_PER_VOXEL + size) * block,
            host_memory=(2 * size + 2) * tiling.padded_tile(ONE),
            largest_array=block,
            host_seconds=_SECONDS_PER_VOXEL * tile.size,
        )
        return sum((volume.reading_cost(tile) for volume in (self.image, self.mask) if volume), own)

    def without_reading(self, box: Box) -> Fragments | None:
        is_empty = (self.mask and self.mask.is_zero(box)) or (self.level >= 0 and self.image.is_zero(box))
        return Fragments.empty(box, self.columns) if is_empty else None

    def loaded(self, tile: Box) -> "_Connector":
        padded = tile.grown(ONE)
        return replace(self, image=self.image.held(padded), mask=self.mask and self.mask.held(padded))

    def label(self, box: Box) -> Fragments:
        padded = box.grown(ONE)
        inside = self.image.clip(padded)
        is_dark = self._is_dark(upload(self.image.read(inside), self.device))
        if self.mask:
            is_dark |= upload(~self.mask.read(inside), self.device)
        if is_dark.all():
            return Fragments.empty(box, self.columns)
        xp = namespace(is_dark)
        keys = xp.full(padded.shape, MISSING, np.uint8)
        xp.multiply(is_dark.view(np.uint8), np.uint8(MISSING), out=keys[inside.within(padded)])
        return label_block(PaddedBlock(keys, box, self.shape, self.connectivity))

    def _is_dark(self, voxels: Array) -> Array:
        """Compares in the voxels' own type, with the largest value of it that is not above the level."""
        if voxels.dtype == bool:
            voxels = voxels.view(np.uint8)
        dtype, level = voxels.dtype, self.level
        limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        if level < float(limits.min):
            return namespace(voxels).zeros(voxels.shape, bool)
        if dtype.kind != "f":
            return voxels <= dtype.type(floor(min(level, limits.max)))
        nearest = dtype.type(min(level, float(limits.max)))
        return voxels <= (nearest if float(nearest) <= level else np.nextafter(nearest, dtype.type(-np.inf)))
