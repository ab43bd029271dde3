"""Filters that move an image onto other voxels."""

from dataclasses import replace
from math import ceil, cos, radians, sin
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from bigseg.errors import BigsegError
from bigseg.filters.base import Computing, Filter, Form
from bigseg.geometry import Box, Spacing, Triple, three, triple
from bigseg.io.image import KnownSizes
from bigseg.io.volume import Volume
from bigseg.kernels.backend.arrays import Array, namespace
from bigseg.kernels.filters.interpolation import Sampling
from bigseg.kernels.filters.smooth import rounded_to
from bigseg.ops.stack import Stack
from bigseg.ops.volumes.regridded import Interpolated, Regridded
from bigseg.options import Lengths
from bigseg.wording import option

_LARGEST_ZOOM = 64
_DIGITS = 9  # of a shift in voxels; rounding keeps a whole one whole


class Resample(Filter):
    """Changes the voxel size, by default to cubes. The image covers the same space as before.

    Values are interpolated linearly, and smoothed first along axes that get coarser. Labels keep their ids.

    Examples
    --------
    >>> bigseg.filter("membranes.tif", bigseg.Resample(to=1)).shape
    (24, 20, 20)
    """

    name = "resample"

    to: Lengths | None = None
    """The new voxel size in µm, as one number or Z,Y,X. Default: the finest of the image's three."""
    zoom: Lengths | None = None
    """Instead of a size: new voxels per old one, as one number or Z,Y,X."""
    nearest: bool = False
    """Pick the nearest voxel instead of interpolating. Files that say that they hold labels always get this."""

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if self.to and self.zoom:
            raise ValueError(f"Give either {option('to')} or {option('zoom')}, not both.")
        return self

    def for_labels(self) -> "Resample":
        return self.model_copy(update={"nearest": True})

    def form(self, source: Form) -> Form:
        shape = self._shape(source.shape, source.voxel_size)
        scale = three(old / new for old, new in zip(source.shape, shape, strict=True))
        voxel_size = three(size and size * step for size, step in zip(source.voxel_size, scale, strict=True))
        offset = three((step - 1) / 2 for step in scale)
        return replace(source, shape=shape, voxel_size=voxel_size, offset=offset, scale=scale)

    def volumes(self, stack: Stack, computing: Computing) -> list[Volume]:
        shape = self._shape(stack.image.shape, stack.voxel_size)
        steps = [old / new for old, new in zip(stack.image.shape, shape, strict=True)]
        samplings = [Sampling(step, max(0, (step - 1) / 2), self.nearest) for step in steps]
        return [Interpolated(stack.image, shape, samplings, computing.block, computing.device)]

    def _shape(self, shape: Triple, voxel_size: KnownSizes) -> Triple:
        """A single slice stays one."""
        zoom = self.zoom or self._zoom_to_size(shape, voxel_size)
        if not all(1 / _LARGEST_ZOOM <= factor <= _LARGEST_ZOOM for factor in zoom):
            raise BigsegError(
                f"That is a zoom of {', '.join(f'{factor:.3g}' for factor in zoom)}; the limit is {_LARGEST_ZOOM} "
                f"either way. Check it against the voxel size, {voxel_size}."
            )
        return triple(max(1, round(n * factor)) if n > 1 else 1 for n, factor in zip(shape, zoom, strict=True))

    def _zoom_to_size(self, shape: Triple, voxel_size: KnownSizes) -> Spacing:
        sizes = [size for size, n in zip(voxel_size, shape, strict=True) if n > 1]
        if not all(sizes):
            raise BigsegError(
                f"The voxel size is unknown. Give {option('voxel_size', like='Z,Y,X')}, or use {option('zoom')}."
            )
        wanted = self.to or (min(filter(None, sizes), default=1.0),) * 3
        return three(old / new if old and n > 1 else 1.0 for old, new, n in zip(voxel_size, wanted, shape, strict=True))


class Deskew(Filter):
    """Straightens a stack that was taken by moving the stage through an oblique light sheet.

    The voxel size along Z must be the stage's step. Each slice is shifted by its share of that movement, and the
    corners that no slice covers are 0.

    Examples
    --------
    >>> bigseg.filter("membranes.tif", bigseg.Deskew(angle=30)).shape
    (24, 40, 80)
    """

    name = "deskew"
    moves_specimen = True

    angle: Annotated[float, Field(ge=-90, le=90)]
    """Between the light sheet and the stage's movement, in degrees. A negative one shifts the other way."""
    along: Literal["x", "y"] = "x"
    """The axis of the slices along which the specimen moves."""
    nearest: bool = False
    """Shift by whole voxels instead of interpolating. Files that say that they hold labels always get this."""

    @model_validator(mode="after")
    def _is_oblique(self) -> Self:
        if abs(self.angle) < 2:
            raise ValueError(f"Give {option('angle')} in degrees, from 2 to 90 or from -90 to -2.")
        return self

    def for_labels(self) -> "Deskew":
        return self.model_copy(update={"nearest": True})

    def form(self, source: Form) -> Form:
        step, *sizes = source.voxel_size
        shape = _sheared_shape(source.shape, self._axis, self._shift(source.voxel_size))
        voxel_size = three([step and step * sin(radians(abs(self.angle))), *sizes])
        return replace(source, shape=shape, voxel_size=voxel_size)

    def volumes(self, stack: Stack, computing: Computing) -> list[Volume]:
        return [_Sheared(stack.image, self._axis, self._shift(stack.voxel_size), self.nearest, computing)]

    @property
    def _axis(self) -> int:
        return "zyx".index(self.along)

    def _shift(self, voxel_size: KnownSizes) -> float:
        """Voxels from each slice to the next."""
        step, pixel = voxel_size[0], voxel_size[self._axis]
        if not (step and pixel):
            raise BigsegError(
                f"Deskewing needs the stage's step and the pixel size: give {option('voxel_size', like='Z,Y,X')}."
            )
        return float(np.sign(self.angle)) * step * cos(radians(self.angle)) / pixel


def _sheared_shape(shape: Triple, axis: int, shift: float) -> Triple:
    added = ceil(round(abs(shift) * (shape[0] - 1), _DIGITS))
    return triple(size + added * (each == axis) for each, size in enumerate(shape))


class _Sheared(Regridded):
    """Each slice lies `shift` voxels further along `axis` than the one before."""

    padding = "constant"

    def __init__(self, source: Volume, axis: int, shift: float, is_nearest: bool, computing: Computing) -> None:
        # In a deep block the slices would need parts of the source that hardly overlap.
        depth = max(1, min(computing.block[0], computing.block[axis] / max(1, 2 * abs(shift))))
        block = triple([depth, *computing.block[1:]])
        super().__init__(source, _sheared_shape(source.shape, axis, shift), source.dtype, block, computing.device)
        self.axis, self.shift, self.is_nearest = axis, shift, is_nearest

    def needs(self, box: Box) -> Box:
        whole, _ = self._offsets(box)
        start, stop = list(box.start), list(box.stop)
        start[self.axis] += whole.min()
        stop[self.axis] += whole.max() + 1
        return Box(triple(start), triple(stop))

    def compute(self, values: Array, box: Box) -> Array:
        xp = namespace(values)
        whole, fractions = self._offsets(box)
        floats = np.result_type(self.dtype, np.float32)
        result = xp.empty(box.shape, self.dtype if self.is_nearest else floats)
        before_axis, size = (slice(None),) * (self.axis - 1), box.shape[self.axis]
        for plane, shifted, at, fraction in zip(values, result, whole - whole.min(), fractions, strict=True):
            first, second = (plane[(*before_axis, slice(start, start + size))] for start in (at, at + 1))
            if self.is_nearest:
                shifted[:] = second if fraction >= 0.5 else first
            else:
                xp.multiply(first, floats.type(1 - fraction), out=shifted)
                shifted += second * floats.type(fraction)
        return result if self.is_nearest else rounded_to(self.dtype, result)

    def _offsets(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """For each slice: what to add to an index to get the source's, as whole voxels and a fraction."""
        unmoved = 0 if self.shift >= 0 else self.shape[0] - 1
        offsets = np.round((unmoved - np.arange(box.start[0], box.stop[0])) * self.shift, _DIGITS)
        whole, fractions = np.divmod(offsets, 1)
        return whole.astype(int), fractions
