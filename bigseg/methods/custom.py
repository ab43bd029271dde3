"""A user's own segmentation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bigseg.geometry import Grid
from bigseg.log import log
from bigseg.methods.base import Method
from bigseg.ops.functions import Call, Function, identity_of
from bigseg.ops.normalising import Normalisation, Scaling, scaling_of
from bigseg.ops.numbering import Labels, at_least, number
from bigseg.ops.schema import Objects
from bigseg.ops.stack import Stack
from bigseg.ops.stitching.by_overlap import Tiles, stitch_by_overlap
from bigseg.options import Window
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Sections


class Custom(Method):
    """Any function from a block to its labels, run on fixed tiles and stitched where they overlap.

    The function gets a tile and its halo, cut at the volume's border, as a NumPy array of Z, Y, X or, if the image has
    several channels, of C, Z, Y, X. It is not called for tiles of zeros. Objects are numbered in the order of their
    first voxels.

    Examples
    --------
    >>> from scipy import ndimage
    >>> bright = bigseg.Custom(lambda block: ndimage.label(block > 0.5)[0], halo=8, normalise=(1, 99.8))
    >>> bigseg.segment("nuclei.tif", bright).shape
    (24, 40, 40)
    """

    name = "custom"
    inputs = frozenset({"channels"})

    function: Function
    """The function or, as MODULE:NAME or FILE.py:NAME, where to find it. It returns integer labels of Z, Y, X, with 0
    for the background: an array of NumPy, CuPy or PyTorch, or a tuple that starts with one, as from StarDist and
    Cellpose. Several threads may call it at once."""
    halo: Window = (32, 32, 32)
    """In voxels: one number, or Z,Y,X. An object that reaches further than this beyond a tile is reported."""
    tile: Window = (128, 256, 256)
    """In voxels, without the halo. Unlike the block, it may change the labels."""
    normalise: Normalisation = "none"
    """Scales each channel first, by statistics of the whole volume: none, standard (to mean 0 and deviation 1), or two
    percentiles that become 0 and 1, such as 1,99.8."""
    version: str | None = None
    """Names the function's behaviour. An interrupted run is continued only under the same one."""

    _scaling: Scaling | None = None  # once it is settled

    def __init__(self, function: Callable[[np.ndarray], Any] | str | None = None, halo: Any = None, **options: Any):
        given = {name: value for name, value in (("function", function), ("halo", halo)) if value is not None}
        super().__init__(**given, **options)

    def settled(self, run: Run, stacks: Sequence[Stack]) -> Method:
        """All images are then normalised as the stack of median brightness is."""
        if self._scaling or self.normalise == "none":
            return self
        scalings = run.each(lambda stack: scaling_of(run, stack.channels or [stack.image], self.normalise), stacks)
        method = self.model_copy()
        method._scaling = sorted(filter(None, scalings), key=lambda scaling: scaling.ones)[len(scalings) // 2]
        return method

    def segment(self, run: Run, stack: Stack) -> Labels:
        channels, tiles = stack.channels or [stack.image], Tiles(Grid(stack.image.shape, self.tile), self.halo)
        call = Call(self.function, self.version, self._scaling or scaling_of(run, channels, self.normalise))
        objects = stitch_by_overlap(run, partial(_labels_from, call), channels, stack.mask, tiles)
        counts = run.map("halo check", partial(_count_uncovered, objects), objects.tiles)
        if uncovered := int(run.fold("halo check sum", counts, np.sum, assume=0)):
            log.warning(f"{uncovered:,} object(s) reach beyond the halo of a tile, and may be cut. Use a wider halo.")
        stack.findings["uncovered_objects"] = uncovered
        return number(run, objects, partial(at_least, 0))

    def parameters(self) -> dict[str, Any]:
        settled = {"scaling": vars(self._scaling)} if self._scaling else {}
        return self.model_dump(exclude={"function"}) | identity_of(self.function, self.version) | settled


def _labels_from(call: Call, channels: np.ndarray) -> Any:
    result = call(channels)
    # A list of slices is no pair of labels and details: its first item has an axis too few.
    has_details = isinstance(result, tuple | list) and result and len(getattr(result[0], "shape", ())) == 3
    return result[0] if has_details else result


def _count_uncovered(objects: Objects, tile: int) -> Sections:
    return {"value": np.count_nonzero(objects.owned_by(tile).uncovered)}
