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


def variation_of_information(table: Contingency, rows: np.ndarray) -> tuple[float, float]:
    """The split and the merge term, in bits, over the voxels of the given rows."""
    voxels = table.voxels[rows]
    split, merge = (
        ratio((voxels * np.log2(np.bincount(objects, voxels)[objects] / voxels)).sum(), voxels.sum())
        for objects in (table.truth.of_row[rows], table.prediction.of_row[rows])
    )
    return split, merge


def adapted_rand_error(table: Contingency, rows: np.ndarray) -> float:
    """Over the truth's objects; the predicted background counts as one segment. Pairs are counted in floats."""
    rows = rows[table.truth.of_row[rows] > 0]
    voxels = table.voxels[rows].astype(float)
    sizes = voxels, *(np.bincount(side.of_row[rows], voxels) for side in (table.truth, table.prediction))
    together, in_truth, in_prediction = ((size * (size - 1)).sum() for size in sizes)
    return 1 - 2 * ratio(together, in_truth + in_prediction) if in_truth + in_prediction else 0.0
