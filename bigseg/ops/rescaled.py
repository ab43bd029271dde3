"""Views of a volume on another grid, so that filters for large objects can work on fewer voxels."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bigseg.geometry import Box, Triple, ceil_div, times, triple
from bigseg.io.volume import Volume
from bigseg.kernels.arrays import Array, namespace
from bigseg.kernels.faces import ONE
from bigseg.kernels.structure import binned
from bigseg.ops.blockwise import Computed
from bigseg.runtime.devices import Device, upload

_SHARES = 64  # of a voxel, in interpolating


def coarser(volume: Volume, step: Triple) -> Volume:
    return volume if step == ONE else _Binned(volume, step)


def finer(volume: Volume, step: Triple, shape: Triple, block: Triple, device: Device) -> Volume:
    """The inverse of `coarser`, for a volume whose voxels are one or two values of 16 bits."""
    return volume if step == ONE else _Interpolated(volume, step, shape, block, device)


class Cropped(Volume):
    def __init__(self, source: Volume, box: Box) -> None:
        self.source, self.start, self.shape, self.dtype = source, box.start, box.shape, source.dtype

    def read(self, box: Box) -> np.ndarray:
        return self.source.read(box.shifted(self.start))


class _Binned(Computed):
    def __init__(self, source: Volume, step: Triple) -> None:
        super().__init__(ceil_div(source.shape, step), np.dtype(np.float32), ceil_div((128, 256, 256), step))
        self.source, self.step = source, step

    def block_maker(self, box: Box) -> Callable[[Box], Array]:
        return lambda part: binned(self.source.read_padded(self._covered(part)), self.step)

    def is_zero(self, box: Box) -> bool:
        return self.source.is_zero(self.source.clip(self._covered(box)))

    def _covered(self, box: Box) -> Box:
        return Box(times(box.start, self.step), times(box.stop, self.step))


class _Interpolated(Computed):
    def __init__(self, source: Volume, step: Triple, shape: Triple, block: Triple, device: Device) -> None:
        super().__init__(shape, source.dtype, block)
        self.source, self.step, self.device = source, step, device

    def block_maker(self, box: Box) -> Callable[[Box], Array]:
        around = self._around(box)
        return partial(self._interpolate, self.source.read_padded(around), around)

    def is_zero(self, box: Box) -> bool:
        return self.source.is_zero(self.source.clip(self._around(box)))

    def _around(self, box: Box) -> Box:
        return Box(triple(np.floor_divide(box.start, self.step)), ceil_div(box.stop, self.step)).grown(ONE)

    def _interpolate(self, coarse: np.ndarray, held: Box, box: Box) -> Array:
        around = self._around(box)
        values = upload(np.ascontiguousarray(coarse[around.within(held)]), self.device)
        xp, values = namespace(values), values.view(np.uint16).reshape(*around.shape, -1).astype(np.uint32)
        for axis in (2, 1, 0):
            centres = (2 * np.arange(box.start[axis], box.stop[axis]) + 1) * _SHARES // (2 * self.step[axis])
            low, share = np.divmod(centres - _SHARES // 2 - around.start[axis] * _SHARES, _SHARES)
            low, share = xp.asarray(low), xp.asarray(share.astype(np.uint32).reshape(-1, *[1] * (3 - axis)))
            if self.step[axis] == 1:
                values = values[(slice(None),) * axis + (slice(1, -1),)]
            else:
                values = (values.take(low, axis) * (_SHARES - share) + values.take(low + 1, axis) * share) // _SHARES
        return xp.ascontiguousarray(values, np.uint16).view(self.dtype)[..., 0]
