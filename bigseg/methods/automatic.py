"""What the methods that choose their own settings share."""

import shlex
from abc import abstractmethod
from functools import partial
from math import floor, log10
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from bigseg.errors import BigsegError
from bigseg.geometry import Spacing, Triple, three, triple
from bigseg.kernels.structure import grey_range
from bigseg.log import log
from bigseg.methods.base import Method, Stack
from bigseg.ops.blockwise import Drawn
from bigseg.ops.components import components
from bigseg.ops.numbering import Labels, at_least, number
from bigseg.ops.sample import Sample, sample_of
from bigseg.options import Positive
from bigseg.runtime.run import Run


class Automatic(Method):
    diameter: Positive | None = None
    """Of a typical object, in µm. Default: estimated."""
    black: float | None = None
    """The grey value of the darkest parts. Default: estimated."""
    white: float | None = None
    """The grey value of bright parts. Default: estimated."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.black is not None and self.white is not None and self.black >= self.white:
            raise ValueError(f"--black, {self.black:g}, must lie below --white, {self.white:g}.")
        return self

    @abstractmethod
    def estimated(self, run: Run, stack: Stack, sample: Sample) -> Self:
        """A copy in which no setting is left to choose."""

    @abstractmethod
    def label(self, run: Run, stack: Stack) -> Labels:
        """With all settings given."""

    def segment(self, run: Run, stack: Stack) -> Labels:
        if self.diameter:
            stack.in_voxels(self.diameter / 4)
        if (sample := sample_of(run, stack.image, stack.mask)) is None:
            log.warning("The image shows nothing but a constant or noise.")
            nothing = Drawn(stack.image.shape, np.dtype(np.uint8), run.block, lambda box: np.zeros(box.shape, np.uint8))
            return number(run, components(run, nothing, stack.mask, 0, 6), partial(at_least, 0))
        method = self.estimated(run, stack, sample)
        stack.findings.update(
            {name: value for name, value in method if getattr(self, name) is None and value is not None}
        )
        if stack.findings:
            log.info(f"Chose {as_options(stack.findings)}")
        return method.label(run, stack)

    def with_defaults(self, **estimates: float) -> Self:
        """Estimates are rounded, so that the printed ones repeat the run."""
        unset = {name: float(f"{value:.3g}") for name, value in estimates.items() if getattr(self, name) is None}
        return self.model_copy(update=unset)

    def with_greys(self, sample: Sample, sigma: float) -> Self:
        black, white = grey_range(sample.planes, sigma)
        digits = 2 - floor(log10(white - black or 1))
        black = round(black, digits) if self.black is None else self.black
        white = round(max(white, black + 10**-digits), digits) if self.white is None else self.white
        if black >= white:
            raise BigsegError(f"--white, {white:g}, must lie above the image's dark parts, at {black:g}.")
        return self.model_copy(update={"black": black, "white": white})


def binning(diameter: Spacing, enough: int) -> tuple[Triple, Spacing]:
    """The step that leaves an object from `enough` to twice as many voxels along each axis, and those voxels."""
    step = np.maximum(1, np.floor_divide(diameter, enough))
    return triple(step), three(np.divide(diameter, step).tolist())


def as_options(values: dict[str, Any]) -> str:
    """As they are typed on the command line."""
    words = []
    for name, value in ((name, value) for name, value in values.items() if value is not None):
        parts = (f"{each:.12g}" if isinstance(each, float) else str(each) for each in np.atleast_1d(value).tolist())
        words += [f"--{name.replace('_', '-')}", ",".join(parts)]
    return shlex.join(words)
