"""Kar et al.'s classes of error, from each cell's link to the cell that it overlaps most."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from bigseg.metrics.contingency import Contingency, Side


class Verdict(IntEnum):
    CORRECT = 1
    OVERSEGMENTED = 2
    UNDERSEGMENTED = 3
    MANY_TO_MANY = 4
    MISSING = 5  # a truth cell that lies mostly in the predicted background
    IN_BACKGROUND = 6  # a predicted cell that lies mostly in the true background


@dataclass(frozen=True)
class Correspondence:
    """Per object, the class of its group of linked cells, or 0 if it is in none; and whether it is `lost` to the
    other side's background. A lost cell makes no link, but is in a group if another links to it."""

    truth_class: np.ndarray
    prediction_class: np.ndarray
    truth_lost: np.ndarray
    prediction_lost: np.ndarray

    @staticmethod
    def of(table: Contingency) -> "Correspondence":
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        truth, prediction = table.truth, table.prediction
        lost = _lost(truth, prediction, table.voxels), _lost(prediction, truth, table.voxels)
        best = (side.best_rows(table.object_rows, table.voxels) for side in (truth, prediction))
        links = np.concatenate([rows[(rows >= 0) & ~is_lost] for rows, is_lost in zip(best, lost, strict=True)])
        first, total = len(truth.sizes), len(truth.sizes) + len(prediction.sizes)
        ends = truth.of_row[links], first + prediction.of_row[links]
        count, group = connected_components(coo_array((np.ones(len(links)), ends), (total, total)), directed=False)
        truths, predictions = (np.bincount(members, minlength=count) for members in (group[:first], group[first:]))
        verdict = np.where(truths * predictions > 0, Verdict.CORRECT + (predictions > 1) + 2 * (truths > 1), 0)
        return Correspondence(verdict[group[:first]], verdict[group[first:]], *lost)

    @property
    def truth_verdict(self) -> np.ndarray:
        return np.where(self.truth_lost, Verdict.MISSING, self.truth_class)

    @property
    def prediction_verdict(self) -> np.ndarray:
        return np.where(self.prediction_lost, Verdict.IN_BACKGROUND, self.prediction_class)


def _lost(side: Side, other: Side, voxels: np.ndarray) -> np.ndarray:
    in_background, rows = np.zeros_like(side.sizes), other.of_row == 0
    np.add.at(in_background, side.of_row[rows], voxels[rows])
    return (2 * in_background >= side.sizes) & (np.arange(len(side.sizes)) > 0)
