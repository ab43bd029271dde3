"""What `cells` and `nuclei` share: their options, the choice of those that are not given, and the network's run."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import floor, log10, pi, prod
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, PrivateAttr, model_validator

from bigseg.errors import BigsegError
from bigseg.geometry import Box, Spacing
from bigseg.io.volume import Volume
from bigseg.kernels.backend.blas import one_blas_thread
from bigseg.log import log
from bigseg.methods.automatic.calibration import Specimen
from bigseg.methods.automatic.maps import Greys, WorkingGrid, extent_of, memory_of_pass, network_maps, passes
from bigseg.methods.base import Method
from bigseg.networks.compact.model import ModelFile
from bigseg.ops.blockwise import Drawn
from bigseg.ops.by_label import objects_of
from bigseg.ops.confidence import with_confidence
from bigseg.ops.numbering import Labels, number, relabel
from bigseg.ops.schema import Measurements, Objects
from bigseg.ops.stack import Stack
from bigseg.ops.volumes.mask import Masked
from bigseg.options import Location, NonNegative, Positive
from bigseg.runtime.run import Run
from bigseg.wording import either, option

Chance = Annotated[float, Field(ge=0, le=1)]
SUREST_DEPTH = 0.85  # The networks give no more than about this in the middle of an object.
_SMALLEST = 0.02  # of a typical object's volume
_SMALL_PIXELS = 6  # across an object
_FEWEST_PIXELS = 2  # across an object
_MOST_GROWTH = 512  # working voxels per voxel of the image
_LOW_CONFIDENCE = 0.6  # A run whose mean lies below this looks wrong.


class Sizes(NamedTuple):
    """The volumes of the smallest object and of a typical one, in voxels."""

    smallest: float
    typical: float


class Automatic(Method):
    """A method that runs one of the networks that come with bigseg, and chooses its own settings."""

    shares_settings = True

    diameter: Positive | None = None
    """The width of a typical object within a slice, in µm. Default: estimated."""
    elongation: Positive | None = None
    """How many times longer than that an object looks along Z. Default: estimated."""
    black: float | None = None
    """The grey value of the darkest parts. Default: estimated."""
    white: float | None = None
    """The grey value of bright parts. Default: estimated."""
    invert: bool = False
    """The stain is dark on a bright ground."""
    model: Location | None = None
    """A file from `bigseg train`. Default: the network that comes with bigseg."""
    min_size: NonNegative | None = None
    """Nuclei of fewer µm³ become background, and such cells join a neighbour. Default: 2% of a typical object."""
    min_confidence: Chance = 0
    """Less confident objects become background."""

    _model_file: ModelFile | None = PrivateAttr(None)  # as it was when the run began

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.black is not None and self.white is not None and self.black >= self.white:
            raise ValueError(f"{option('black', self.black)} must lie below {option('white', self.white)}.")
        return self

    @abstractmethod
    def regions(self, run: Run, stack: Stack, maps: Volume) -> Objects:
        """Divides the image by the network's maps, which lie on the working grid."""

    @abstractmethod
    def confidence(self, regions: Measurements) -> np.ndarray:
        """The confidence of each region, from 0 to 1."""

    @abstractmethod
    def is_object(self, sizes: Sizes, regions: Measurements) -> np.ndarray:
        """Which regions get a label, whatever their confidence."""

    @property
    def model_file(self) -> ModelFile:
        return self._model_file or ModelFile.of(self.name, self.model)

    @property
    def greys(self) -> Greys:
        assert self.black is not None and self.white is not None
        return Greys(self.white, self.black) if self.invert else Greys(self.black, self.white)

    def parameters(self) -> dict[str, Any]:
        return self.model_dump() | {"weights": [self.model_file.digest, ModelFile.of("survey").digest]}

    @one_blas_thread()
    def settled(self, run: Run, stacks: Sequence[Stack]) -> Method:
        """All time points get the same settings."""
        pinned = self.model_copy()
        pinned._model_file = ModelFile.of(self.name, self.model)
        if self.diameter:
            pinned._require_plausible_size(stacks[0])
        unset = [name for name in ("diameter", "elongation", "black", "white") if getattr(self, name) is None]
        if not unset:
            return pinned
        if self.diameter is None:
            pinned._plan_for_small_objects(run, stacks[0])
        method, warning = pinned._calibrated(run, stacks)
        findings = {name: getattr(method, name) for name in unset} if method else {}
        if findings:
            log.info(f"Chose {' '.join(option(name, value) for name, value in findings.items())}")
        if warning:
            log.warning(warning)
        for stack in stacks:
            stack.findings.update(findings | ({"warning": warning} if warning else {}))
        return method or _NoObjects()

    @one_blas_thread()
    def segment(self, run: Run, stack: Stack) -> Labels:
        run.decide(partial(self._require_plausible_size, stack))
        maps = network_maps(run, stack, self.greys, self._grid(stack), self.model_file)
        regions = self.regions(run, stack, maps)
        if stack.seeds:
            labels = relabel(run, regions, self._confident_labels)
        else:
            labels = number(run, regions, partial(self._is_kept, self.sizes(stack)))
        labels = with_confidence(run, labels, self.confidence)
        assert labels.confidence
        if labels.count and labels.confidence.mean < _LOW_CONFIDENCE and "warning" not in stack.findings:
            training = either(python="bigseg.train", command=f"`bigseg train {self.name}`")
            stack.findings["warning"] = (
                f"The network is unsure of these {self.name}: their mean confidence is {labels.confidence.mean:.2f}. "
                f"Look at the outlines. Check {option('diameter')} and the voxel size, or try {training}."
            )
            log.warning(stack.findings["warning"])
        return labels

    def with_defaults(self, **estimates: float) -> Self:
        """Estimates are rounded, so that the printed ones repeat the run, and like images get equal ones."""
        unset = {name: float(f"{value:.2g}") for name, value in estimates.items() if getattr(self, name) is None}
        return self.model_copy(update=unset)

    def sizes(self, stack: Stack) -> Sizes:
        """An object in a thin stack counts only as far as the stack holds it."""
        typical = pi / 6 * float(prod(np.clip(self._extent(stack), 1.5, np.multiply(stack.image.shape, 1.5))))
        return Sizes(_SMALLEST * typical if self.min_size is None else stack.voxels_in(self.min_size), typical)

    def _is_kept(self, sizes: Sizes, regions: Measurements) -> np.ndarray:
        return self.is_object(sizes, regions) & (self.confidence(regions) >= self.min_confidence)

    def _confident_labels(self, regions: Measurements) -> np.ndarray:
        return regions.label * (self.confidence(regions) >= self.min_confidence)

    def _extent(self, stack: Stack) -> Spacing:
        assert self.diameter
        return extent_of(stack.spacing, self.diameter, self.elongation or 1)

    def _grid(self, stack: Stack) -> WorkingGrid:
        return WorkingGrid.of(stack.image.shape, self._extent(stack), self.model_file.opened())

    def _plan_for_small_objects(self, run: Run, stack: Stack) -> None:
        """The plan assumes a usual diameter. Smaller objects are enlarged, and it must leave room for that."""
        shape = self.with_defaults(diameter=_SMALL_PIXELS * stack.spacing[2])._grid(stack).shape
        run.decide(lambda: None, cost=memory_of_pass(shape, passes(shape, run.block).pitch))

    def _require_plausible_size(self, stack: Stack) -> None:
        assert self.diameter
        stack.in_voxels(self.diameter / 4)  # It refuses a length of too many voxels.
        extent = self._extent(stack)
        if min(extent[1:]) < _FEWEST_PIXELS or prod(self._grid(stack).shape) > _MOST_GROWTH * prod(stack.image.shape):
            raise BigsegError(
                f"Objects of diameter {self.diameter:g} span only {' × '.join(f'{n:.2g}' for n in extent)} voxels. "
                f"Check it against the voxel size, {stack.spacing}."
            )

    def _calibrated(self, run: Run, stacks: Sequence[Stack]) -> tuple[Self | None, str | None]:
        """A copy with no setting left to choose, or None if there are no objects; and what looks wrong."""
        specimen = Specimen.find(run, stacks, self.invert)
        if specimen is None:
            return None, "The image is flat, so it has no objects."
        guess = self._with_greys(specimen.greys)
        specimen = replace(specimen, greys=guess.greys)
        opinion = specimen.opinion(run, self.name)
        learned = self.model_file.opened().diameter
        if not (self.diameter or learned) and opinion.is_empty:
            remedy = f"If there are some, give their {option('diameter')}."
            return None, f"No {self.name} show at any scale, only noise. {remedy}"
        diameter = self.diameter or learned or opinion.diameter(stacks[0])
        measured = specimen.measured(run, self.model_file, diameter, self.elongation)
        dark, bright = specimen.greys.dark, specimen.greys.bright
        method = self._with_greys(Greys(dark, dark + measured.white * (bright - dark)))
        warning = None
        if not learned:
            warning = opinion.objection(self.name, stacks[0], self.diameter, self.invert, measured.sureness)
        return method.with_defaults(diameter=diameter, elongation=measured.elongation), warning

    def _with_greys(self, greys: Greys) -> Self:
        black, white = sorted((greys.dark, greys.bright))
        digits = 2 - floor(log10(white - black or 1))
        black = round(black, digits) if self.black is None else self.black
        white = round(max(white, black + 10**-digits), digits) if self.white is None else self.white
        if black >= white:
            raise BigsegError(f"{option('white', white)} must lie above the image's dark parts, at {black:g}.")
        return self.model_copy(update={"black": black, "white": white})


class _NoObjects(Method):
    """Stands in for a method that found nothing to segment. Seeds stay as they are, with no confidence."""

    def segment(self, run: Run, stack: Stack) -> Labels:
        seeds = stack.seeds or Drawn(stack.image.shape, np.dtype(np.uint8), run.block, _zeros)
        objects = objects_of(run, Masked(seeds, stack.mask) if stack.mask else seeds)
        labels = relabel(run, objects) if stack.seeds else number(run, objects)
        return with_confidence(run, labels, lambda regions: np.zeros(len(regions)))


def _zeros(box: Box) -> np.ndarray:
    return np.zeros(box.shape, np.uint8)
