"""What a filter is.

A filter first says what it makes of an image (`form`), then measures what it needs of the whole image (`fitted`), and
at last returns volumes that compute their voxels as they are read (`volumes`). Chains, time points, Dask arrays and
fusing into other jobs all follow from these three.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from bigseg.geometry import Grid, Spacing, Triple
from bigseg.io.image import Image, KnownSizes
from bigseg.io.volume import Volume
from bigseg.kernels.backend.arrays import Array
from bigseg.ops.blockwise import Filtered
from bigseg.ops.stack import Stack
from bigseg.ops.staging import stored
from bigseg.options import Options
from bigseg.runtime.gpu.devices import Device
from bigseg.runtime.run import Run

_WORKING_COPIES = 6  # of a block, in floats


@dataclass(frozen=True)
class Form:
    """All that is known of a time point before any voxel is read."""

    shape: Triple
    dtype: np.dtype
    voxel_size: KnownSizes
    channels: int = 1
    channel_names: tuple[str, ...] = ()
    is_labels: bool = False
    offset: Spacing = (0.0, 0.0, 0.0)  # where the first voxel's centre lies, in voxels of the filter's input
    scale: Spacing = (1.0, 1.0, 1.0)  # how many voxels of the filter's input one voxel spans


@dataclass(frozen=True)
class Computing:
    """How a filter's volumes are to be computed. None of this may change their voxels."""

    block: Triple
    device: Device
    run: Run | None = None  # the job whose scratch may be used, if any; no volume may refer to it

    @staticmethod
    def within(run: Run) -> "Computing":
        return Computing(run.block, run.device, run)

    def keep(self, name: str, volume: Volume, cells: Grid | None = None, *, tile: Triple | None = None) -> Volume:
        """Computes a volume once and keeps it in scratch, if there is any. See `stored` for `cells` and `tile`.

        That suits a volume that is small or costly, and is read many times.
        """
        return stored(self.run, name, volume, cells, tile=tile) if self.run else volume


class Filter(Options):
    """An operation from an image to an image. Its fields are its options, in Python and on the command line.

    A filter gets each channel of each time point on its own, as `stack.image`. One that `mixes_channels` gets all the
    channels of a time point at once, as `stack.channels`, and may return any number.

    Examples
    --------
    >>> issubclass(bigseg.Destripe, bigseg.Filter)
    True
    """

    name: ClassVar[str]
    mixes_channels: ClassVar[bool] = False
    moves_specimen: ClassVar[bool] = False  # whether a place in the specimen gets other coordinates in µm

    def form(self, source: Form) -> Form:
        """The form of the result. This is also the place to refuse an image that the filter cannot take."""
        return source

    def fitted(self, run: Run, stack: Stack) -> "Filter":
        """The filter with the statistics that it needs of the whole stack. It must not refer to the run's scratch."""
        return self

    @abstractmethod
    def volumes(self, stack: Stack, computing: Computing) -> list[Volume]:
        """The result, with a volume for each channel. It is called on the fitted filter, and reads no voxel."""

    def parameters(self) -> dict[str, Any]:
        """All that the result depends on, besides the image."""
        return self.model_dump()

    def images(self) -> list[Image]:
        """The other images that it reads, such as a flat field. They are watched and guarded as inputs."""
        return []

    def for_labels(self) -> "Filter | None":
        """The form of the filter that keeps ids, if it has one. It is used on images that hold labels."""
        return None


class LocalFilter(Filter):
    """A filter whose result at a voxel depends on the voxels nearby. The image is mirrored at its border."""

    @abstractmethod
    def halo(self, stack: Stack) -> Triple:
        """How many voxels away the furthest of them lies, along Z, Y and X."""

    @abstractmethod
    def apply(self, block: Array, stack: Stack) -> Array:
        """Filters a block that has its halo, and returns it without."""

    def seconds_per_voxel(self) -> float:
        """The time of `apply` on one core, if it is long enough for a GPU to be worth starting."""
        return 0

    def volumes(self, stack: Stack, computing: Computing) -> list[Volume]:
        halo, block = self.halo(stack), computing.block
        if not halo[0] and block[0] >= 4:  # A flatter block has as many voxels, with less halo.
            block = block[0] // 4, 2 * block[1], 2 * block[2]
        size = stack.image.dtype.itemsize
        filtered = Filtered(
            [stack.image],
            partial(self.apply, stack=stack),
            halo,
            block,
            computing.device,
            bytes_per_voxel=2 * size + _WORKING_COPIES * max(size, 4),
            seconds_per_voxel=self.seconds_per_voxel(),
        )
        return [filtered]
