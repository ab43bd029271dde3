"""Chooses the diameter, the elongation, black and white for an image, from where its specimen is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import log2, prod

import numpy as np

from bigseg.cost import Cost
from bigseg.geometry import Triple, triple
from bigseg.kernels.backend.table import Table
from bigseg.methods.automatic.elongation import GUESSES, suited_elongation, trust_in
from bigseg.methods.automatic.maps import Greys, extent_of
from bigseg.methods.automatic.survey import WIDEST, Opinion, opinion_of, views_of
from bigseg.methods.automatic.trials import PART_VOXELS, Outcome, trial
from bigseg.networks.compact.layers import SIGHTS
from bigseg.networks.compact.model import ModelFile
from bigseg.ops.places import look_at
from bigseg.ops.stack import Stack
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Sections

_MOST_TIMES = 6  # of a time-lapse, at which to look
_SURVEYS, _TRIALS = 10, 2  # places in a small volume
_USUAL_CHORD = 16  # pixels, for the plan of a run whose diameter is not yet known
_SURVEY_SECONDS, _TRIAL_SECONDS = 0.02, 0.05  # on one core
_FEW_SLICES = 4  # So few say nothing about the objects' length along Z.
_FEWEST_CORES = 0.01  # Of a trial's voxels; with fewer, its sureness says nothing about the stain.


@dataclass(frozen=True)
class Place:
    stack: Stack
    centre: Triple


@dataclass(frozen=True)
class Measured:
    elongation: float
    white: float  # as a share of the first guess
    sureness: float  # of the U-Net, or 0 if it found next to nothing


@dataclass(frozen=True)
class Specimen:
    """The places at which an image shows most, and a first guess of its black and white."""

    places: list[Place]
    greys: Greys
    pixel: float  # The survey gives sizes in pixels of this side, which are those of the first stack.

    @staticmethod
    def find(run: Run, stacks: Sequence[Stack], is_dark: bool) -> "Specimen | None":
        """None if the image is flat. `is_dark` is for dark objects on a bright ground."""
        times = np.unique(np.rint(np.linspace(0, len(stacks) - 1, _MOST_TIMES)).astype(int))
        sign = -1 if is_dark else 1
        look = look_at(run, [(stacks[time].image, stacks[time].mask) for time in times], sign)
        if not len(look.places):
            return None
        places = [
            Place(stacks[times[time]], triple(at))
            for time, at in zip(look.places.time, look.places.centre, strict=True)
        ]
        dark, bright = look.greys()
        return Specimen(places, Greys(sign * dark, sign * bright), _pixel_of(stacks[0]))

    def opinion(self, run: Run, kind: str) -> Opinion:
        """What the survey says of the places."""
        places = self.places[: _SURVEYS * _effort(self.places[0].stack.image.shape)]
        cost = Cost(host_memory=40 * WIDEST**2, host_seconds=_SURVEY_SECONDS)
        records = run.map("survey", partial(_survey, places, self.greys, self.pixel), places, cost=cost)
        usual = Opinion(_USUAL_CHORD, {sight: float(sight == kind) for sight in SIGHTS[1:]}, clearest=1)
        return run.decide(lambda: opinion_of(Table.concat(records.section("views")), kind), assume=usual)

    def measured(self, run: Run, model: ModelFile, diameter: float, elongation: float | None) -> Measured:
        """What the U-Net finds at this diameter, and at this elongation if one is given."""
        stack = self.places[0].stack
        has_voxel_size, is_thick = any(stack.voxel_size), stack.image.shape[0] > _FEW_SLICES
        guesses = [elongation or 1] if elongation or has_voxel_size or not is_thick else GUESSES
        outcomes = self._tried(run, model, diameter, guesses)
        weights = [trust_in(each, model.kind) for each in outcomes]
        best = outcomes[np.argmax(weights)]
        if not elongation and is_thick and best.cores:
            seen = _geometric_mean(
                [each.elongation * guess for each, guess in zip(outcomes, guesses, strict=True)], weights
            )
            elongation = suited_elongation(seen, model.kind, has_voxel_size)
        return Measured(elongation or 1, best.white, best.sureness * (best.cores > _FEWEST_CORES))

    def _tried(self, run: Run, model: ModelFile, diameter: float, elongations: Sequence[float]) -> list[Outcome]:
        """For each elongation, what the U-Net makes of a few places."""
        places = self.places[: _TRIALS * _effort(self.places[0].stack.image.shape)]
        trials = [(place, elongation) for elongation in elongations for place in places]
        cost = Cost(host_memory=400 * PART_VOXELS[3] + 24 * 2**21, host_seconds=_TRIAL_SECONDS)
        records = run.map("trial", partial(_trial, trials, self.greys, model, diameter), trials, cost=cost)
        usual = [Outcome(cores=1, sureness=1, elongation=1, white=1)] * len(trials)
        outcomes = run.decide(lambda: [Outcome(**each) for each in records.section("outcome")], assume=usual)
        return [_together(outcomes[first : first + len(places)]) for first in range(0, len(trials), len(places))]


def _effort(shape: Triple) -> int:
    """A large volume is looked at in up to three times as many places."""
    return 1 + (prod(shape) > 2**27) + (prod(shape) > 2**30)


def _pixel_of(stack: Stack) -> float:
    _, height, width = stack.spacing
    return (height * width) ** 0.5


def _survey(places: list[Place], greys: Greys, pixel: float, index: int) -> Sections:
    stack = places[index].stack
    views = views_of(stack.image, stack.mask, greys, places[index].centre)
    return {"views": views.having(octave=views.octave + log2(_pixel_of(stack) / pixel))}


def _trial(trials: list[tuple[Place, float]], greys: Greys, model: ModelFile, diameter: float, index: int) -> Sections:
    place, elongation = trials[index]
    extent = extent_of(place.stack.spacing, diameter, elongation)
    return {"outcome": vars(trial(place.stack.image, place.stack.mask, greys, model, extent, place.centre))}


def _together(outcomes: list[Outcome]) -> Outcome:
    weights = [each.cores + 1e-9 for each in outcomes]
    return Outcome(
        cores=float(np.mean([each.cores for each in outcomes])),
        sureness=float(np.average([each.sureness for each in outcomes], weights=weights)),
        elongation=_geometric_mean([each.elongation for each in outcomes], weights),
        white=_geometric_mean([each.white for each in outcomes], weights),
    )


def _geometric_mean(values: Sequence[float], weights: Sequence[float]) -> float:
    return float(np.exp(np.average(np.log(values), weights=weights)))
