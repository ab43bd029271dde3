"""The classifiers of `cells`. `tools/train_cell_judges.py` trains them, on simulated tissue alone."""

import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from math import log, prod

import numpy as np

from bigseg.geometry import Spacing
from bigseg.kernels.partitions import STRONGEST
from bigseg.kernels.perceptron import Committee
from bigseg.kernels.table import Table
from bigseg.ops.merging import LARGEST_FACE

WEIGHTS = files("bigseg.methods") / "cell_judges.json"


@cache
def _trained() -> dict[str, Committee]:
    return {name: Committee(members) for name, members in json.loads(WEIGHTS.read_text()).items()}


@dataclass(frozen=True)
class Judges:
    """A region's `facts` are its voxels, their contrast, its border, their light, its fragments and its floor."""

    voxel: Spacing  # in diameters of a typical cell
    noise: float  # as a share of the range of greys

    @property
    def grain(self) -> float:
        """What is left of the noise after smoothing over a twentieth of a cell."""
        return min(max(self.noise / prod(max(1, 0.15 / side) for side in self.voxel) ** 0.5, 1e-3), 0.2)

    def wall(self, facts: np.ndarray, contacts: Table) -> np.ndarray:
        """The chance that each contact parts two cells."""
        return _trained()["wall"](self.contact_features(facts, contacts))

    def medium(self, regions: Table) -> np.ndarray:
        """The chance that each region is no cell."""
        return _trained()["medium"](self.region_features(np.c_[regions.sums, regions.floor]))

    def region_features(self, facts: np.ndarray) -> np.ndarray:
        voxels, contrast, border, light, fragments, floor = facts.T
        size, light = np.minimum(np.log(voxels * prod(self.voxel)), 2), light / voxels / 2**16
        exposure = np.minimum(
            border * np.median(self.voxel) * max(self.voxel) / (voxels * prod(self.voxel)) ** (2 / 3), 4
        )
        of_image = (np.full(len(facts), log(each)) for each in (self.voxel[0], self.grain))
        fineness = np.clip(np.log(voxels * prod(self.voxel) / fragments), -9, 2)
        greys = 10 * contrast / voxels / 2**16, 10 * floor / 2**32
        return np.stack([size, light, *greys, exposure, fineness, *of_image], axis=1)

    def contact_features(self, facts: np.ndarray, contacts: Table) -> np.ndarray:
        a, b, regions = contacts.a, contacts.b, self.region_features(facts)
        # The smaller first. Where they tie, their other facts decide, since their numbers follow the blocks.
        rank = np.argsort(np.lexsort(facts.T[::-1]))
        small, large = regions[np.where(rank[a] < rank[b], a, b)], regions[np.where(rank[a] < rank[b], b, a)]
        area, light = contacts.area, contacts.light / contacts.area / STRONGEST
        own = [
            np.minimum(np.log(area * prod(self.voxel) / min(self.voxel) / LARGEST_FACE), 1),
            10 * contacts.total / area / STRONGEST,
            10 * contacts.key / STRONGEST,
            contacts.flat / area,
            light,
            *(5 * np.log((light + 0.02) / (side[:, 1] + 0.02)) for side in (small, large)),
        ]
        return np.column_stack([*own, small, large[:, :-2]])
