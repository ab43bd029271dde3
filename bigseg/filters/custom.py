"""A user's own filter."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, Literal

import numpy as np

from bigseg.cost import Cost
from bigseg.errors import BigsegError
from bigseg.filters.base import Computing, Filter, Form
from bigseg.geometry import Box, plus, times, triple
from bigseg.io.volume import Volume
from bigseg.kernels.backend.arrays import to_host
from bigseg.ops.functions import Call, Function, identity_of
from bigseg.ops.normalising import Normalisation, Scaling, scaling_of
from bigseg.ops.stack import Stack
from bigseg.ops.stitching.by_overlap import GUESSED_SECONDS_PER_VOXEL
from bigseg.ops.tiled import TileFunction, tile_by_tile
from bigseg.options import Count, Margin, Window
from bigseg.runtime.run import Run
from bigseg.wording import option

_GUESSED_BYTES_PER_VOXEL = 32  # of each channel that goes in or comes out


class CustomFilter(Filter):
    """Any function from a block to a block, run on fixed tiles.

    The function gets a tile and its halo, cut at the volume's border, as a NumPy array of Z, Y, X or, if the image has
    several channels, of C, Z, Y, X.

    Examples
    --------
    >>> from scipy import ndimage
    >>> edges = bigseg.CustomFilter(lambda block: ndimage.sobel(block.astype("float32")), halo=1)
    >>> bigseg.filter("membranes.tif", edges).dtype
    dtype('float32')
    """

    name = "custom"
    mixes_channels = True

    function: Function
    """The function or, as MODULE:NAME or FILE.py:NAME, where to find it. It returns an array of the block's size, with
    or without a first axis of channels. Several threads may call it at once."""
    halo: Margin
    """How far the function looks, in voxels: one number, or Z,Y,X."""
    tile: Window = (128, 256, 256)
    """In voxels, without the halo. Unlike the block, it may change the result."""
    outputs: Count | None = None
    """How many channels the function returns. Default: as many as it gets."""
    dtype: Literal["uint8", "uint16", "float32"] = "float32"
    """The result's type. Whole numbers are rounded, and clipped to their range."""
    normalise: Normalisation = "none"
    """Scales each channel first, by statistics of the whole volume: none, standard (to mean 0 and deviation 1), or two
    percentiles that become 0 and 1, such as 1,99.8."""
    version: str | None = None
    """Names the function's behaviour. An interrupted run is continued only under the same one."""

    _scaling: Scaling | None = None

    def __init__(self, function: Callable[[np.ndarray], Any] | str | None = None, halo: Any = None, **options: Any):
        given = {name: value for name, value in (("function", function), ("halo", halo)) if value is not None}
        super().__init__(**given, **options)

    def form(self, source: Form) -> Form:
        count = self.outputs or source.channels
        names = source.channel_names if count == source.channels else ()
        return replace(source, dtype=np.dtype(self.dtype), channels=count, channel_names=names, is_labels=False)

    def fitted(self, run: Run, stack: Stack) -> "CustomFilter":
        fitted = self.model_copy()
        fitted._scaling = scaling_of(run, stack.channels, self.normalise)
        return fitted

    def volumes(self, stack: Stack, computing: Computing) -> list[Volume]:
        tile, outputs = triple(map(min, self.tile, stack.image.shape)), self.outputs or len(stack.channels)
        span, dtype = plus(tile, times(self.halo, (2, 2, 2))), np.dtype(self.dtype)
        size = prod(map(min, span, stack.image.shape))
        cost = Cost(
            host_memory=_GUESSED_BYTES_PER_VOXEL * (len(stack.channels) + outputs) * size,
            host_seconds=GUESSED_SECONDS_PER_VOXEL * size,
        )
        compute = partial(_filtered, Call(self.function, self.version, self._scaling), outputs, dtype)
        function = TileFunction(compute, tile, self.halo, span, outputs, dtype, cost)
        return tile_by_tile("function", stack.channels, function, computing.keep)

    def parameters(self) -> dict[str, Any]:
        return self.model_dump(exclude={"function"}) | identity_of(self.function, self.version)


def _filtered(call: Call, outputs: int, dtype: np.dtype, voxels: np.ndarray, seen: Box, core: Box) -> np.ndarray:
    returned = call(voxels)
    result = np.asarray(to_host(returned))
    if result.shape[-3:] != seen.shape or result.ndim > 4 or result.dtype.kind not in "biuf":
        given = f"{result.dtype} of shape {result.shape}" if result.ndim else repr(returned)
        raise BigsegError(f"The function must return an array of its block's shape, {seen.shape}, not {given}.")
    result = result.reshape(-1, *seen.shape)[:, *core.within(seen)]
    if len(result) != outputs:
        raise BigsegError(
            f"The function returns {len(result)} channel(s), not {outputs}. Give {option('outputs', len(result))}."
        )
    if result.dtype.kind == "f" and not np.isfinite(result).all():
        raise BigsegError(f"The function returns NaN or infinity for the tile {core}.")
    if dtype.kind == "u":
        return np.rint(result.astype(np.float32)).clip(0, np.iinfo(dtype).max)
    return result
