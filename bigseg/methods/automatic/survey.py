"""Asks the survey network what some slices show and how large it is, each at a ladder of zooms."""

from dataclasses import dataclass

import numpy as np

from bigseg.geometry import Box, Triple, triple
from bigseg.io.volume import Volume
from bigseg.kernels.backend.table import Table
from bigseg.kernels.filters.resample import Resampling
from bigseg.methods.automatic.maps import Greys, ImageIntensity
from bigseg.networks.compact.forward import Forward
from bigseg.networks.compact.inputs import WHITE, Inputs
from bigseg.networks.compact.layers import CANVAS, INPUT_CHANNELS, REGION, SIGHTS, SIZES, UNIT
from bigseg.networks.compact.model import ModelFile
from bigseg.networks.compact.outlines import CHORD_SHARE
from bigseg.ops.stack import Stack
from bigseg.wording import either, option

_ZOOMS = 3 / 2.0 ** np.arange(6)
WIDEST = round(CANVAS / _ZOOMS[-1])  # the side of the largest part of a slice that is read, in pixels
_SMALLEST_VIEW = 14  # pixels
_OCTAVES = np.arange(1, 9, 0.125)  # the mean chords to choose from, as logarithms of pixels
_DOUBT = 0.02  # No single view can rule a size out.
_SURE, _CLEAR_LEAD = 0.6, 0.25
_SURE_U_NET = 0.6
_BEYOND_DOUBT = 0.98
_WRONG_SCALE = 2.5
_NEAR = 1.25  # octaves


def views_of(image: Volume, mask: Volume | None, greys: Greys, centre: Triple) -> Table:
    """A row per zoom: the `octave` of the mean chord, in pixels, that has the size 0 there; and for each region of the
    view, the chances of the `sights` and of the `sizes`. Regions beyond the image show nothing."""
    network = ModelFile.of("survey").opened().networks[2]
    widest = _square_around(centre, WIDEST, image.shape)
    source = ImageIntensity(image, mask, greys, widest.shape, "cpu").read(widest)
    zooms = _ZOOMS[: max(1, np.count_nonzero(_ZOOMS * min(widest.shape[1:]) >= _SMALLEST_VIEW))]
    canvases = np.zeros((len(zooms), CANVAS, CANVAS, INPUT_CHANNELS), np.int8)
    is_seen = np.zeros(canvases.shape[:3], bool)
    for canvas, seen, zoom in zip(canvases, is_seen, zooms, strict=True):
        part = _square_around(centre, round(CANVAS / zoom), image.shape)
        _, height, width = shape = triple((1, *np.clip(np.rint(np.multiply(part.shape[1:], zoom)), 1, CANVAS)))
        intensity = Resampling.averaging(part.shape, shape).whole(source[part.within(widest)])
        canvas[:height, :width] = Inputs(shape)(np.maximum(intensity - WHITE, 0), Box.whole(shape))[0]
        seen[:height, :width] = True

    # To a network of two dimensions, the views are separate slices.
    shape = triple(canvases.shape[:3])
    logits = Forward(network, shape, Box.whole((len(zooms), CANVAS // REGION, CANVAS // REGION)))(canvases)
    logits = logits.reshape(len(zooms), -1, logits.shape[-1]) / UNIT
    sights = _softmax(logits[..., : len(SIGHTS)]) * is_seen[:, ::REGION, ::REGION].reshape(len(zooms), -1, 1)
    return Table(octave=np.log2(network.diameter / zooms), sights=sights, sizes=_softmax(logits[..., len(SIGHTS) :]))


@dataclass(frozen=True)
class Opinion:
    chord: float  # the objects' mean chord within a slice, in pixels
    sureness: dict[str, float]  # of each sight but nothing, in the views that suit that size, from 0 to 1
    clearest: float  # the chance of a sight that some region reaches in at least two of those views

    @property
    def is_empty(self) -> bool:
        """A lone object in a field of noise is too little for the sureness, but is beyond doubt where it lies."""
        return sum(self.sureness.values()) < _SURE and self.clearest < _BEYOND_DOUBT

    def diameter(self, stack: Stack) -> float:
        """In the stack's unit."""
        _, height, width = stack.spacing
        return self.chord * (height * width) ** 0.5 / CHORD_SHARE[2 if stack.image.shape[0] == 1 else 3]

    def objection(
        self, kind: str, stack: Stack, diameter: float | None, is_inverted: bool, sureness: float
    ) -> str | None:
        """Why the image does not suit the method `kind` at the `diameter` that the user gave, if it does not.

        The U-Net's `sureness` can overrule the survey, which takes a nucleus with a bright rim for a cell.
        """
        sight = max(self.sureness, key=self.sureness.__getitem__)
        if self.is_empty:
            return None
        if self.sureness[sight] > self.sureness[kind] + _CLEAR_LEAD and (sight != "cells" or sureness < _SURE_U_NET):
            flipping = f"{'leave out' if is_inverted else 'add'} {option('invert', True)}"
            name = sight.split()[-1]
            other = either(python=f"bigseg.{name.title()}", command=f"`segment {name}`")
            advice = flipping if sight == "dark nuclei" and kind == "nuclei" else f"use {other}"
            looks = {
                "cells": "a membrane stain",
                "nuclei": "a nuclear stain",
                "dark nuclei": "dark objects on a bright ground",
            }
            return f"The image looks like {looks[sight]}, so the labels are probably wrong. If it is, {advice}."
        if diameter and not 1 / _WRONG_SCALE < diameter / self.diameter(stack) < _WRONG_SCALE:
            return f"The {kind} look about {self.diameter(stack):.3g} across, far from {option('diameter', diameter)}."
        return None


def opinion_of(views: Table, kind: str) -> Opinion:
    """The size on which the views agree best, each as far as it is sure to show objects, above all those of `kind`."""
    shown = views.sights[..., 1:].sum(axis=-1) / 2 + views.sights[..., SIGHTS.index(kind)] / 2
    weights = shown**4 + 1e-9
    sizes = np.einsum("vr,vrs->vs", weights, views.sizes) / weights.sum(axis=1, keepdims=True)
    strengths = np.sqrt(weights.sum(axis=1)) * weights.max(axis=1)
    chances = [np.interp(_OCTAVES - octave, SIZES, each) for octave, each in zip(views.octave, sizes, strict=True)]
    octave = _OCTAVES[np.argmax(strengths @ np.log(np.add(chances, _DOUBT)))]

    # The views at about the right zoom measure best.
    is_near = np.abs(views.octave - np.clip(octave, views.octave.min(), views.octave.max())) < _NEAR
    measured = (views.octave + sizes @ SIZES)[is_near]
    agrees = np.exp(-np.square(measured - octave))
    octave = np.average(measured, weights=strengths[is_near] * agrees + 1e-30)
    # Regions count by how much they seem to show, so that empty ones do not dilute the verdict.
    sights = views.sights[is_near, :, 1:]
    sureness = (sights**3).sum(axis=(0, 1)) / (sights**2).sum()
    clearest = np.sort(sights.max(axis=(1, 2)))[-2:].min()
    return Opinion(2.0**octave, dict(zip(SIGHTS[1:], sureness.tolist(), strict=True)), float(clearest))


def _square_around(centre: Triple, side: int, shape: Triple) -> Box:
    return Box.whole(shape).part_around(centre, (1, side, side))


def _softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)
