"""Evens out the light: vignetting, a tilted illumination, and fading with depth."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from math import inf, log
from pathlib import PurePath
from typing import Any, Literal

import numpy as np
from pydantic import PrivateAttr

from bigseg.errors import BadVoxels, BigsegError
from bigseg.filters.base import Computing, Filter, Form
from bigseg.geometry import Box, Triple, ceil_div, times, triple
from bigseg.io.image import Image
from bigseg.io.opening import open_image
from bigseg.io.selection import Selection
from bigseg.io.volume import Volume
from bigseg.kernels.backend.arrays import Array, namespace, to_host
from bigseg.kernels.filters.gains import amplify
from bigseg.kernels.filters.pooling import pooled
from bigseg.ops.blockwise import Finite, summarise_blocks
from bigseg.ops.stack import Stack
from bigseg.ops.volumes.regridded import Regridded
from bigseg.options import Location
from bigseg.runtime.gpu.devices import Device, upload
from bigseg.runtime.run import Run
from bigseg.wording import option

_PATCH = (1, 4, 4)  # voxels that are averaged, so that noise and hot pixels count for little
_REGIONS = 16  # along each axis, at most; each gives one sample of the light
_DEGREES = (1, 1, 1, 3, 3, 3, 3)  # of the rounds of fitting: a slope first finds the specimen's dim end
_BRIGHT = 0.95  # the quantile of the regions that stands for the brightest
_DIMMEST_SPECIMEN = 0.4  # as a share of the brightest; dimmer regions are medium
_UNCLIPPED = 0.99  # the share of the specimen's regions that must fit into an integer type
_LARGEST_GAIN = 10  # along each axis
_RIDGE = 1e-3  # keeps a term at 0 on which the regions say nothing


class Flatten(Filter):
    """Evens out the light across the field of view and with depth.

    How the specimen's bright parts fade along each axis is measured in the whole stack, and the dim places are lifted
    to the level of the bright ones. An image of an even sample can give the light across the field instead.

    Examples
    --------
    >>> even = bigseg.filter("membranes.tif", bigseg.Flatten(along="z"))
    """

    name = "flatten"

    along: Literal["zyx", "yx", "z"] | None = None
    """The axes along which the light is measured in the stack itself. Default: zyx, or none if `flat` is given."""
    flat: Location | None = None
    """A file with one slice of an evenly fluorescent sample, as large as the image's slices."""
    dark: float | None = None
    """The grey value without any light. Default: the darkest in the stack, or 0 if `flat` is given."""

    _light: "_Light | None" = PrivateAttr(None)

    def images(self) -> list[Image]:
        return [open_image(self.flat, Selection()).single_channel()] if self.flat else []

    def parameters(self) -> dict[str, Any]:
        """The flat field's folder is nobody else's business, and its voxels count as an input."""
        return self.model_dump() | {"flat": self.flat and PurePath(self.flat).name}

    def form(self, source: Form) -> Form:
        for flat in self.images():
            if flat.shape != (1, *source.shape[1:]):
                raise BigsegError(
                    f"The flat field {flat.name} has the shape {flat.shape}, but must be one slice "
                    f"of {source.shape[1]} × {source.shape[2]}, as the image's are."
                )
        return source

    def fitted(self, run: Run, stack: Stack) -> "Flatten":
        if self.flat and not self.along:
            return self
        image = self._divided_by_flat(stack.image, Computing(run.block, run.device))
        regions = _Regions(image.shape)
        measure = partial(regions.extremes, run.device)
        extremes = summarise_blocks(
            run, "light", [image], regions.patch, measure, _widest, bytes_per_voxel=8, assume=regions.nothing()
        )
        fitted = self.model_copy()
        fitted._light = _fit_light(regions, *extremes, self.along or "zyx", self._dark, image.dtype)
        return fitted

    def volumes(self, stack: Stack, computing: Computing) -> list[Volume]:
        image = self._divided_by_flat(stack.image, computing)
        return [_Evened(image, self._light, computing) if self._light else image]

    @property
    def _dark(self) -> float | None:
        return (self.dark or 0) if self.flat else self.dark

    def _divided_by_flat(self, image: Volume, computing: Computing) -> Volume:
        if not self.flat:
            return image
        [flat] = self.images()
        return _Evened(image, _FlatField(str(flat.location), flat.fingerprint(), self._dark or 0), computing)


class _Evened(Regridded):
    def __init__(self, source: Volume, light: "_Light | _FlatField", computing: Computing) -> None:
        super().__init__(source, source.shape, source.dtype, computing.block, computing.device)
        self.light = light

    def needs(self, box: Box) -> Box:
        return box

    def compute(self, values: Array, box: Box) -> Array:
        xp = namespace(values)
        in_plane, of_slices = (xp.asarray(each, np.float32, order="C") for each in self.light.gains(box))
        return amplify(values, in_plane, self.light.dark, of_slices)


@dataclass(frozen=True)
class _FlatField:
    """The light that an even sample shows. The gains bring each pixel to the mean."""

    path: str
    fingerprint: str
    dark: float

    def gains(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """One slice of gains, and a further gain for each slice."""
        return _gains_of(self)[:, *box.slices[1:]], np.ones(box.shape[0])


@lru_cache(maxsize=4)
def _gains_of(field: _FlatField) -> np.ndarray:
    """Each process reads the file once, since the gains are too large to travel with every task."""
    flat = Finite(open_image(field.path, Selection()).volume(), field.path)
    light = flat.read(Box.whole(flat.shape)) - np.float64(field.dark)
    if (mean := light.mean()) <= 0:
        raise BadVoxels(f"The flat field {field.path} is no brighter than {option('dark', field.dark)}.")
    # A pixel that saw no light, such as one beyond the field stop, cannot be corrected.
    return (mean / np.where(light > 0, light, mean)).astype(np.float32)


@dataclass(frozen=True)
class _Fading:
    """Along one axis, the logarithm of the light is a polynomial. Beyond the specimen it stays level."""

    size: int
    coefficients: Sequence[float] = ()  # of the first power, the second and so on
    first: float = -1.0  # the specimen's ends, where the axis runs from −1 to 1
    last: float = 1.0

    def __call__(self, voxels: np.ndarray) -> np.ndarray:
        """The logarithm of the light at these indices, which is 0 where it is brightest."""
        brightest = self._polynomial(np.linspace(self.first, self.last)).max()
        return np.maximum(self._polynomial(_position(voxels, self.size)) - brightest, -log(_LARGEST_GAIN))

    def _polynomial(self, positions: np.ndarray) -> np.ndarray:
        return np.polynomial.polynomial.polyval(np.clip(positions, self.first, self.last), [0, *self.coefficients])


@dataclass(frozen=True)
class _Light:
    """The light that the stack itself shows: a product of one fading along each axis."""

    fadings: tuple[_Fading, ...]
    dark: float = 0.0
    level: float = 1.0  # what the light is brought to

    def gains(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """One slice of gains, and a further gain for each slice."""
        z, y, x = (
            np.exp(-fading(np.arange(start, stop)))
            for fading, start, stop in zip(self.fadings, box.start, box.stop, strict=True)
        )
        return np.outer(y, x)[None], self.level * z


@dataclass(frozen=True)
class _Regions:
    """A volume divided into patches of a few voxels, and those into at most 16 × 16 × 16 regions."""

    shape: Triple

    @cached_property
    def patch(self) -> Triple:
        return triple(map(min, _PATCH, self.shape))

    @cached_property
    def patches(self) -> Triple:
        """How many whole patches there are."""
        return triple(np.floor_divide(self.shape, self.patch))

    @cached_property
    def patches_in_one(self) -> Triple:
        return ceil_div(self.patches, (_REGIONS,) * 3)

    def nothing(self) -> tuple[np.ndarray, np.ndarray]:
        return np.full(ceil_div(self.patches, self.patches_in_one), -inf), np.array(inf)

    def centres(self, axis: int) -> np.ndarray:
        """In voxels."""
        starts = np.arange(0, self.patches[axis], self.patches_in_one[axis])
        stops = np.minimum(starts + self.patches_in_one[axis], self.patches[axis])
        return (starts + stops) / 2 * self.patch[axis] - 0.5

    def extremes(self, device: Device, box: Box, image: Volume) -> tuple[np.ndarray, np.ndarray]:
        """Of the patches that start in the box: the brightest in each region, and the darkest that is not 0."""
        brightest, darkest = self.nothing()
        patches = Box(ceil_div(box.start, self.patch), ceil_div(box.stop, self.patch)) & Box.whole(self.patches)
        if not patches.size:
            return brightest, darkest
        voxels = image.read(Box(times(patches.start, self.patch), times(patches.stop, self.patch)))
        means = to_host(pooled(upload(voxels, device), self.patch, "mean"))
        darkest = means.min(where=means != 0, initial=inf)
        touched = []
        for axis, side in enumerate(self.patches_in_one):
            regions, starts = np.unique(np.arange(patches.start[axis], patches.stop[axis]) // side, return_index=True)
            means = np.stack([part.max(axis) for part in np.split(means, starts[1:], axis)], axis)
            touched.append(regions)
        brightest[np.ix_(*touched)] = means
        return brightest, np.array(darkest, float)


def _widest(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    return np.max([brightest for brightest, _ in parts], axis=0), np.array(min(darkest for _, darkest in parts))


def _position(voxels: np.ndarray, size: int) -> np.ndarray:
    return (2 * voxels + 1) / size - 1


def _fit_light(
    regions: _Regions, brightest: np.ndarray, darkest: np.ndarray, along: str, dark: float | None, dtype: np.dtype
) -> _Light:
    dark = float(darkest) if dark is None else dark
    is_lit = brightest > dark
    if not is_lit.any():
        return _Light(tuple(map(_Fading, regions.shape)))
    light = np.log(brightest[is_lit] - dark)
    centres = [regions.centres(axis)[indices] for axis, indices in enumerate(np.nonzero(is_lit))]
    fadings, is_specimen = _fit_fadings(light, centres, regions, along)

    fitted = sum(fading(at[is_specimen]) for fading, at in zip(fadings, centres, strict=True))
    level = np.quantile(fitted, _BRIGHT)
    if dtype.kind != "f":
        level = min(level, log(np.iinfo(dtype).max - dark) - np.quantile(light[is_specimen] - fitted, _UNCLIPPED))
    return _Light(fadings, dark, float(np.exp(level)))


def _fit_fadings(
    light: np.ndarray, centres: list[np.ndarray], regions: _Regions, along: str
) -> tuple[tuple[_Fading, ...], np.ndarray]:
    """Fits the logarithm of the regions' light, and returns which of them are the specimen. Each decides the other."""
    positions = np.stack(list(map(_position, centres, regions.shape)), axis=1)
    half_a_region = np.divide(times(regions.patches_in_one, regions.patch), regions.shape)
    free = positions * [axis in along for axis in "zyx"]
    evened = light
    for degree in _DEGREES:
        is_specimen = evened >= np.quantile(evened, _BRIGHT) + log(_DIMMEST_SPECIMEN)
        terms = np.concatenate([free**power for power in range(1, degree + 1)], axis=1)
        centred = terms[is_specimen] - terms[is_specimen].mean(axis=0)
        normal = centred.T @ centred + _RIDGE * len(centred) * np.eye(terms.shape[1])
        coefficients = np.linalg.solve(normal, centred.T @ light[is_specimen]).reshape(degree, 3)
        first = np.maximum(positions[is_specimen].min(axis=0) - half_a_region, -1)
        last = np.minimum(positions[is_specimen].max(axis=0) + half_a_region, 1)
        fadings = tuple(map(_Fading, regions.shape, coefficients.T.tolist(), first.tolist(), last.tolist()))
        evened = light - sum(fading(at) for fading, at in zip(fadings, centres, strict=True))
    return fadings, is_specimen
