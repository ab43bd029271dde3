from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from bigseg.ops.numbering import Labels
from bigseg.ops.stack import Stack
from bigseg.options import Options
from bigseg.runtime.run import Run


class Method(Options):
    """The base of every segmentation method. Its fields are its options, in Python and on the command line.

    A subclass gives a `name`, and a `segment` that composes the operations of `bigseg.ops`. Blocks, time points,
    clusters, the GPU, resuming and the plan come with those.

    Examples
    --------
    >>> issubclass(bigseg.Mars, bigseg.Method)
    True
    """

    name: ClassVar[str]
    """The word after `bigseg segment`."""
    inputs: ClassVar[frozenset[str]] = frozenset()
    """What it takes besides one channel and a mask: any of "seeds" and "channels"."""
    shares_settings: ClassVar[bool] = False
    """Whether a time-lapse is `settled` as a whole. Otherwise `segment` chooses for each time point on its own."""

    @abstractmethod
    def segment(self, run: Run, stack: Stack) -> Labels:
        """Labels one time point. It is called for the plan too, so it reads voxels only through operations."""

    def settled(self, run: Run, stacks: Sequence[Stack]) -> "Method":
        """A copy in which the options that depend on the image are filled in, with one value for all these stacks."""
        return self

    def search_space(self, stack: Stack) -> dict[str, Sequence[Any]]:
        """The values that `tune` is to try for each option. Without any, it tries multiples of the numeric defaults."""
        return {}

    def parameters(self) -> dict[str, Any]:
        """All that the labels depend on, besides the inputs."""
        return self.model_dump()
