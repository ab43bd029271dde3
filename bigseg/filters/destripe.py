"""Removes the stripes that obstacles in a light sheet cast along its path.

A stripe multiplies the light of a row. Each row is cut into long segments, and a segment's light is compared with
that of the segments beside it. The specimen's own structure also makes rows differ, so light is measured in two ways,
by a segment's mean and by its peak, and the two are mixed so that the result varies least. A stripe changes both
alike, so no mixture weakens it.
"""

from dataclasses import dataclass
from functools import partial
from math import log, prod
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PrivateAttr

from bigseg.filters.base import Computing, Filter
from bigseg.geometry import Box, Grid, Triple, minus, plus, triple
from bigseg.io.layout import compact_box, shard_shape
from bigseg.io.volume import Volume
from bigseg.kernels.backend.arrays import Array, namespace, trimmed
from bigseg.kernels.filters.gains import amplify
from bigseg.kernels.filters.morphology import box_maximum, box_minimum
from bigseg.kernels.filters.pooling import pooled, pooled_type
from bigseg.kernels.filters.smooth import gaussian_weights, smooth_floats
from bigseg.ops.blockwise import Filtered
from bigseg.ops.stack import Stack
from bigseg.ops.volumes.regridded import Regridded, enlarged
from bigseg.runtime.run import Run

_MEAN, _PEAK, _FLOOR = _MEASURES = range(3)  # of a segment, side by side along the last axis of the profiles
_VALUES = 6  # of a segment, whose products `_moments` adds up
_PIECE = 4  # pixels along a stripe that are averaged first, so that noise makes no peak
_FAINT = 0.05  # of the stack's mean; it is added before logarithms, so that empty rows get no gain
_LARGEST_GAIN = 8
_LEAST_WEIGHT = 1e-6
_FIXED_TILE = (32, 1024, 8 * len(_MEASURES))  # Sums of floats depend on their order, so the tiles must never vary.


class Destripe(Filter):
    """Removes the shadows that run along a light sheet's path.

    Each row is made as bright as the rows around it. Destripe before deskewing or resampling, while the stripes still
    follow the rows or the columns.

    Examples
    --------
    >>> clean = bigseg.filter("membranes.tif", bigseg.Destripe(along="x"))
    """

    name = "destripe"

    along: Literal["auto", "x", "y"] = "auto"
    """The axis along which the stripes run. auto reads the image once more to find out."""
    width: Annotated[int, Field(ge=1, le=250)] = 24
    """Stripes up to about this many pixels wide are removed."""
    length: Annotated[int, Field(ge=4 * _PIECE, le=2**14)] = 512
    """The pixels along a stripe over which it is measured. Choose many times the size of a cell."""
    dark: float | None = None
    """The grey value without any light, which casts no stripes. Default: measured in the stack."""

    _stripes: "_Stripes" = PrivateAttr()

    def fitted(self, run: Run, stack: Stack) -> "Destripe":
        axes = {"auto": (2, 1), "x": (2,), "y": (1,)}[self.along]
        candidates = [self._measure_stripes(run, stack.image, axis) for axis in axes]
        fitted = self.model_copy()
        fitted._stripes = max(candidates, key=lambda stripes: stripes.roughness)
        return fitted

    def volumes(self, stack: Stack, computing: Computing) -> list[Volume]:
        image, stripes = stack.image, self._stripes
        profiles = _Profiles(image, stripes.axis, self.length, computing)
        coarse = _Gains(profiles.kept(computing), stripes, self.width, computing)
        gains = enlarged(
            coarse, profiles.along_stripes(profiles.length), image.shape, computing.block, computing.device
        )
        kernel = partial(amplify, dark=stripes.dark)
        return [Filtered([image, gains], kernel, (0, 0, 0), computing.block, computing.device)]

    def _measure_stripes(self, run: Run, image: Volume, axis: int) -> "_Stripes":
        computing = Computing.within(run)
        profiles = _Profiles(image, axis, self.length, computing).kept(computing)
        tiles, segments = Grid(profiles.shape, _FIXED_TILE), prod(profiles.shape) / len(_MEASURES)
        total, darkest = run.reduce("brightness", partial(_levels, profiles), tiles, _merge_levels, assume=(1.0, 0.0))
        if total <= 0:
            return _Stripes(axis)
        faint = _FAINT * total / segments
        measure = partial(_moments, profiles, self.width, faint)
        moments = run.reduce("stripes", measure, tiles, partial(np.sum, axis=0), assume=np.eye(_VALUES))
        return _Stripes.fitting(moments, axis, faint, darkest, self.dark)


@dataclass(frozen=True)
class _Stripes:
    """What a whole stack says of its stripes along one axis."""

    axis: int
    faint: float = 1.0
    peak_share: float = 0.0  # in the mixture of the two measures of light
    dark: float = 0.0
    roughness: float = 0.0  # how much neighbouring rows differ

    @staticmethod
    def fitting(moments: np.ndarray, axis: int, faint: float, darkest: float, dark: float | None) -> "_Stripes":
        """`moments` is what `_moments` gives for the whole stack."""
        mean, peak, floor_excess, floor, step, one = np.eye(_VALUES)

        def product(first: np.ndarray, second: np.ndarray) -> float:
            return float(first @ moments @ second) / float(one @ moments @ one)

        share = _ratio(product(mean, mean - peak), product(mean - peak, mean - peak))
        share = float(np.clip(share, 0, 1))
        if dark is None:
            # The part of the rows' darkest values that follows the stripes is light, and the rest is not.
            stripe = mean + share * (peak - mean)
            dark = product(floor, one) - _ratio(product(stripe, floor_excess), product(stripe, stripe))
            dark = float(np.clip(dark, min(darkest, 0), darkest))
        return _Stripes(axis, faint, share, dark, product(step, step))


class _Profiles(Regridded):
    """The mean, the peak and the floor of each segment. The axes are Z, the rows, and their segments' measures."""

    def __init__(self, image: Volume, axis: int, longest: int, computing: Computing) -> None:
        segments = -(-image.shape[axis] // longest)
        self.axis, self.length = axis, _PIECE * -(-image.shape[axis] // (segments * _PIECE))
        segments = -(-image.shape[axis] // self.length)
        depth, rows = image.shape[0], image.shape[3 - axis]
        block = (*compact_box((depth, rows, 1), prod(computing.block) // self.length)[:2], len(_MEASURES))
        shape, dtype = (depth, rows, len(_MEASURES) * segments), pooled_type(image.dtype, "mean")
        super().__init__(image, shape, dtype, triple(block), computing.device)

    def kept(self, computing: Computing) -> Volume:
        shard = shard_shape(self.source.shape)
        return computing.keep("stripe profiles", self, tile=(shard[0], shard[3 - self.axis], len(_MEASURES)))

    def along_stripes(self, pixels: int) -> Triple:
        return (1, 1, pixels) if self.axis == 2 else (1, pixels, 1)

    def needs(self, box: Box) -> Box:
        first, last = box.start[2] // len(_MEASURES), (box.stop[2] - 1) // len(_MEASURES)
        return _turned(Box((*box.start[:2], first * self.length), (*box.stop[:2], (last + 1) * self.length)), self.axis)

    def compute(self, values: Array, box: Box) -> Array:
        xp, pieces = namespace(values), pooled(values, self.along_stripes(_PIECE), "mean")
        # With the stripes' axis first, each step of the pooling takes one whole plane.
        pieces = xp.ascontiguousarray(xp.moveaxis(pieces, self.axis, 0))
        means = pooled(pieces, (self.length // _PIECE, 1, 1), "mean")
        segments = pieces.reshape(len(means), -1, *box.shape[:2])
        measures = xp.stack([means, segments.max(axis=1), segments.min(axis=1)], axis=1)
        profiles = measures.transpose(2, 3, 0, 1).reshape(*box.shape[:2], -1)
        return profiles[:, :, box.start[2] % len(_MEASURES) :][:, :, : box.shape[2]]


class _Gains(Regridded):
    """The gain of each segment, with the axes of the image. It is small, and computed on the host."""

    padding = "symmetric"

    def __init__(self, profiles: Volume, stripes: _Stripes, width: int, computing: Computing) -> None:
        depth, rows, measures = profiles.shape
        shape = _turned(Box.whole((depth, rows, measures // len(_MEASURES))), stripes.axis).shape
        super().__init__(profiles, shape, np.float32, computing.block, "cpu")
        self.stripes, self.width = stripes, width

    def needs(self, box: Box) -> Box:
        rows = _turned(box, self.stripes.axis).grown(_halo(self.width))
        return Box((*rows.start[:2], len(_MEASURES) * rows.start[2]), (*rows.stop[:2], len(_MEASURES) * rows.stop[2]))

    def compute(self, values: Array, box: Box) -> Array:
        stripes = self.stripes
        mean, peak, _ = _measures(values)
        light = (1 - stripes.peak_share) * _logarithm(mean - stripes.dark, stripes.faint)
        light += stripes.peak_share * _logarithm(peak - stripes.dark, stripes.faint)
        # Rows that miss the specimen neither count as shadows nor darken its edge.
        presence = _presence(mean - stripes.dark, stripes.faint)
        weights = presence**2 + _LEAST_WEIGHT
        around = _smooth(weights * light, self.width) / _smooth(weights, self.width)
        excess = (trimmed(light, _halo(self.width)) - around) * _across_shadows(presence, self.width)
        gains = np.exp(-np.clip(excess, -log(_LARGEST_GAIN), log(_LARGEST_GAIN)))
        return (gains if stripes.axis == 2 else gains.swapaxes(1, 2)).astype(np.float32)


def _turned(box: Box, axis: int) -> Box:
    """From the image's axes to those with the stripes along the last one, or back."""
    order = 0, 3 - axis, axis
    return Box(triple(box.start[each] for each in order), triple(box.stop[each] for each in order))


def _measures(profiles: np.ndarray) -> list[np.ndarray]:
    return [profiles[:, :, measure :: len(_MEASURES)].astype(float) for measure in _MEASURES]


def _logarithm(light: np.ndarray, faint: float) -> np.ndarray:
    return np.log(np.maximum(light, 0) + faint)


def _halo(width: int) -> Triple:
    return 0, len(gaussian_weights(width)) - 1, 0


def _presence(light: np.ndarray, faint: float) -> np.ndarray:
    """From 0 in an empty segment to almost 1 in the specimen."""
    light = np.maximum(light, 0)
    return light / (light + faint)


def _smooth(values: np.ndarray, width: int) -> np.ndarray:
    """A Gaussian across the rows. The values have a halo, and the result has none."""
    return smooth_floats(values, [np.ones(1), gaussian_weights(width), np.ones(1)])


def _across_shadows(presence: np.ndarray, width: int) -> np.ndarray:
    """The presence with its narrow dips closed, and without the halo."""
    reach = 0, width // 2, 0
    closed = box_minimum(box_maximum(presence, reach), reach)
    return trimmed(closed, minus(_halo(width), plus(reach, reach)))


def _levels(profiles: Volume, box: Box) -> tuple[float, float]:
    """The sum of the segments' means, and the lowest of their floors."""
    mean, _, floor = _measures(profiles.read(box))
    return float(mean.sum()), float(floor.min())


def _merge_levels(levels: list[tuple[float, float]]) -> tuple[float, float]:
    return sum(total for total, _ in levels), min(darkest for _, darkest in levels)


def _moments(profiles: Volume, width: int, faint: float, box: Box) -> np.ndarray:
    """The sums of the products of six values of each segment. Empty segments count for little.

    The values are how far its mean's logarithm, its peak's and its floor lie above those around;
    the floor itself; the step of its
    mean's logarithm from the row before; and 1.
    """
    halo = _halo(width)
    mean, peak, floor = _measures(profiles.read_padded(box.grown(halo)))
    light = _logarithm(mean, faint)
    excesses = [trimmed(values, halo) - _smooth(values, width) for values in (light, _logarithm(peak, faint), floor)]
    step = trimmed(np.diff(light, axis=1, prepend=0), halo)
    values = np.stack([*excesses, trimmed(floor, halo), step, np.ones_like(step)]).reshape(_VALUES, -1)
    weights = trimmed(_presence(mean, faint), halo).reshape(-1)
    return np.einsum("in,jn->ij", values * weights, values)


def _ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator > 0 else 0.0
