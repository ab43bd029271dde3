"""Scores of how well two partitions agree."""

import numpy as np

from bigseg.metrics.contingency import Contingency


def ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else 0.0


def volume_averaged_jaccard(table: Contingency, cells: np.ndarray) -> float:
    """Σ a·J / Σ a over the given truth objects, with a the object's size and J its best Jaccard index."""
    sizes = table.truth.sizes[cells]
    return ratio((sizes * table.best_jaccard[cells]).sum(), sizes.sum())


def seg(table: Contingency, cells: np.ndarray) -> float:
    """The mean Jaccard index of each truth object with the prediction that covers more than half of it."""
    rows, per_cell = table.object_rows, np.zeros(len(table.truth.sizes))
    rows = rows[2 * table.voxels[rows] > table.truth.sizes[table.truth.of_row[rows]]]
    per_cell[table.truth.of_row[rows]] = table.jaccard[rows]
    return ratio(per_cell[cells].sum(), len(cells))


def aggregated_jaccard(table: Contingency, cells: np.ndarray, predictions: np.ndarray) -> float:
    """Σ intersections / (Σ unions + the sizes of unmatched truths and of unused predictions)."""
    best = table.best_match[cells]
    rows, unused = best[best >= 0], np.ones(len(table.prediction.sizes), bool)
    unused[table.prediction.of_row[rows]] = False
    rest = table.truth.sizes[cells[best < 0]].sum() + table.prediction.sizes[predictions[unused[predictions]]].sum()
    return ratio(table.voxels[rows].sum(), table.union(rows).sum() + rest)


def partition_sums(
    voxels: np.ndarray, truth: np.ndarray, predicted: np.ndarray, in_truth: np.ndarray, is_object: np.ndarray
) -> np.ndarray:
    """What `compare_partitions` needs, as sums over rows.

    Each row has its two objects' sizes, the part of the predicted one that lies in truth objects, and whether its
    truth is an object. Pairs are counted in floats.
    """
    voxels = voxels.astype(float)
    bits = ((voxels * np.log2(sizes / voxels)).sum() for sizes in (truth, predicted))
    pairs = ((voxels * (sizes - 1.0))[is_object].sum() for sizes in (voxels, truth, in_truth))
    return np.array([voxels.sum(), *bits, *pairs])


def sums_over_rows(table: Contingency, rows: np.ndarray) -> np.ndarray:
    """As if there were no other voxels than those of the given rows."""
    voxels, truth, predicted = table.voxels[rows], table.truth.of_row[rows], table.prediction.of_row[rows]
    parts = (truth, voxels), (predicted, voxels), (predicted, voxels * (truth > 0))
    first, second, in_truth = (np.bincount(objects, counts)[objects] for objects, counts in parts)
    return partition_sums(voxels, first, second, in_truth, truth > 0)


def compare_partitions(sums: np.ndarray) -> tuple[float, float, float]:
    """The split and the merge term of the variation of information, in bits; and the adapted Rand error.

    That is over the truth's objects, and the predicted background counts as one segment in it.
    """
    voxels, split, merge, together, in_truth, in_prediction = sums
    rand_error = 1 - 2 * ratio(together, in_truth + in_prediction) if in_truth + in_prediction else 0.0
    return ratio(split, voxels), ratio(merge, voxels), rand_error
