"""The voxels from which a flood starts. A *seed* grows into one object, and its *markers* are its voxels."""

from dataclasses import dataclass

import numpy as np

from bigseg.geometry import Box, flat_index, minus
from bigseg.kernels.backend.arrays import Array, dense_ranks, namespace
from bigseg.kernels.backend.jit import Kernel, thread, threads
from bigseg.kernels.backend.table import Table
from bigseg.kernels.labelling.faces import ONE
from bigseg.kernels.labelling.keys import LOWEST

_NONE = np.empty(0, np.int64)


@dataclass(frozen=True)
class Markers:
    """The markers in a part of a volume, on the host. They may have any shape, touch each other, or lie in pieces."""

    runs: Table  # along X: the z, y and x of the first voxel in the volume, the length, and the row of the seed
    seeds: Table  # the anchor and the label that each seed gives to its object

    def runs_within(self, box: Box) -> Table:
        runs = self.runs
        start, stop = np.maximum(runs.x, box.start[2]), np.minimum(runs.x + runs.length, box.stop[2])
        is_inside = box.holds((runs.z, runs.y, start)) & (start < stop)
        runs = runs.having(x=start, length=stop - start)
        return runs if is_inside.all() else runs[is_inside]

    def within(self, box: Box) -> "Markers":
        """The markers inside `box`, and only their seeds."""
        if not len(self.runs):
            return Markers(self.runs, self.seeds[:0])
        runs = self.runs_within(box)
        has_markers = np.zeros(len(self.seeds), bool)
        has_markers[runs.seed] = True
        return Markers(runs.having(seed=dense_ranks(has_markers).take(runs.seed)), self.seeds[has_markers])

    def starts_in(self, box: Box) -> np.ndarray:
        """Where each run starts in an array that holds `box` with a halo of one voxel."""
        padded = box.grown(ONE)
        origin = flat_index(minus((0, 0, 0), padded.start), padded.shape)
        return origin + flat_index((self.runs.z, self.runs.y, self.runs.x), padded.shape)

    def lift(self, keys: Array, box: Box) -> None:
        """Raises the markers in a padded block above the lowest key.

        All the voxels that keep that key then join before any seed is reached, as `flood_plain` assumes.
        """
        runs = (near := self.within(box.grown(ONE))).runs
        if len(runs):
            xp = namespace(keys)
            _lift(keys, xp.asarray(near.starts_in(box)), xp.asarray(runs.length), len(runs))


NO_MARKERS = Markers(
    Table(z=_NONE, y=_NONE, x=_NONE, length=_NONE, seed=_NONE), Table(anchor=_NONE, label=np.empty(0, np.uint64))
)


@Kernel
def _lift(keys: Array, starts: Array, lengths: Array, count: int) -> None:
    for run in range(thread(), count, threads()):
        for voxel in range(starts[run], starts[run] + lengths[run]):
            keys[voxel] = max(keys[voxel], np.uint32(LOWEST + 1))
