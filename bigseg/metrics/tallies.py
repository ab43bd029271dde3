"""The sums from which every score follows. They are taken in each part of a table, and add up over parts and time.

A *tally* is a table with a column for each sum. Its first row is for all cells, and the others are for the LAYERS.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bigseg.kernels.backend.table import Table
from bigseg.kernels.measure.groups import Groups
from bigseg.metrics.columns import LAYERS, NO_LAYER, Verdict
from bigseg.metrics.correspondence import jaccard_of
from bigseg.metrics.matching import best_matching, rival_groups

Sums = dict[str, Any]
_VERDICT_SLOTS = max(Verdict) + 1
# Each background is one segment, whose rows lie in all parts. It is tallied as its voxels and the bits of its pieces.
_BACKGROUNDS = ("true_background", "predicted_background")


def tally_truth(cells: Table) -> Table:
    def sums(cells: Table, _: bool) -> Sums:
        return {
            "truth_objects": len(cells),
            "truth_voxels": cells.voxels.sum(),
            "weighted_jaccard": (cells.voxels * cells.jaccard).sum(),
            "jaccard_with_majority": cells.jaccard_with_majority.sum(),
            "intersections": cells.intersection.sum(),
            "unions": cells.union.sum(),
            "cells_by_verdict": np.bincount(cells.verdict, minlength=_VERDICT_SLOTS),
            "voxels_by_verdict": np.bincount(cells.verdict, cells.voxels, _VERDICT_SLOTS).astype(np.int64),
        }

    return _by_layer(cells, cells.layer, sums)


def tally_prediction(cells: Table) -> Table:
    def sums(cells: Table, is_layer: bool) -> Sums:
        is_matched = cells.is_matched_in_layer if is_layer else cells.is_matched
        return {
            "predicted_objects": len(cells),
            "in_background": np.count_nonzero(cells.verdict == Verdict.IN_BACKGROUND),
            "predictions_by_kind": np.bincount(cells.kind, minlength=_VERDICT_SLOTS),
            "unmatched_voxels": cells.voxels[~is_matched].sum(),
        }

    return _by_layer(cells, cells.layer, sums)


def tally_partitions(rows: Table) -> Table:
    """What the variation of information and the Rand error need, from all the rows of `judge_predictions`.

    A layer is scored as if there were no other voxels. Pairs of voxels are counted in floats.
    """

    def sums(rows: Table, is_layer: bool) -> Sums:
        voxels, is_true, is_predicted = rows.voxels.astype(np.float64), rows.first != 0, rows.second != 0
        predicted_size = rows.second_in_layer if is_layer else rows.second_size
        predicted_in_truth = rows.second_in_layer if is_layer else rows.second_in_truth
        return {
            "voxels": rows.voxels.sum(),
            "split_bits": _bits(voxels[is_true], rows.first_size[is_true]),
            "merge_bits": _bits(voxels[is_predicted], predicted_size[is_predicted]),
            "true_background": _as_segment(voxels[~is_true]),
            "predicted_background": _as_segment(voxels[~is_predicted]),
            "pairs_in_both": (voxels * (voxels - 1))[is_true].sum(),
            "pairs_in_truth": (voxels * (rows.first_size - 1))[is_true].sum(),
            "pairs_in_prediction": (voxels * (predicted_in_truth - 1))[is_true & is_predicted].sum(),
            "missed_voxels": rows.voxels[is_true & ~is_predicted].sum(),
        }

    columns = "first", "second", "voxels", "first_size", "second_size", "second_in_truth", "second_in_layer"
    return _by_layer(rows.only(*columns), rows.first_layer, sums)


def candidates_among(rows: Table) -> Table:
    """The pairs of `judge_predictions` that reach the IoU. A pair counts for a layer if both its cells are in that."""
    layer = np.where(rows.first_layer == rows.second_layer, rows.first_layer, np.int8(NO_LAYER))
    pairs = rows.only("first", "second", "second_candidates").having(jaccard=jaccard_of(rows), layer=layer)
    return pairs[pairs.second_candidates > 0]


def tally_matches(candidates: Table) -> tuple[Table, Table]:
    """Matches each group of rivals that is all here. Returns the tally, and the candidates of the other groups.

    All the candidates of a truth cell must be here, if any is.
    """
    truths, predictions = Groups(candidates.first), Groups(candidates.second)
    is_open = predictions.spread(np.bincount(predictions.of_row, minlength=1)) < candidates.second_candidates
    settled = Table(first=truths.of_row, second=predictions.of_row, jaccard=candidates.jaccard, layer=candidates.layer)
    if is_open.any():
        groups = rival_groups(truths.of_row, predictions.of_row)
        is_open = np.isin(groups, groups[is_open])
        settled = settled[~is_open]

    def sums(pairs: Table, _: bool) -> Sums:
        matched = pairs.jaccard[best_matching(pairs.first, pairs.second, pairs.jaccard)]
        return {"matches": len(matched), "matched_jaccard": matched.sum()}

    return _by_layer(settled, settled.layer, sums), candidates[is_open]


def add_tallies(tallies: Sequence[Table]) -> Table:
    """The tallies may have different columns."""
    columns: dict[str, list[np.ndarray]] = {}
    for tally in tallies:
        for name, column in vars(tally).items():
            columns.setdefault(name, []).append(column)
    return Table(**{name: _added(name, parts) for name, parts in columns.items()})


def _added(name: str, parts: list[np.ndarray]) -> np.ndarray:
    if len(parts) == 1:
        return parts[0]
    return _join_segments(parts) if name in _BACKGROUNDS else np.sum(parts, axis=0)


def _by_layer(rows: Table, layers: np.ndarray, sums: Callable[[Table, bool], Sums]) -> Table:
    found = [sums(rows, False)]
    if (layers != NO_LAYER).any():
        found += [sums(rows[layers == layer], True) for layer in range(len(LAYERS))]
    else:
        found += [{name: 0 * np.asarray(value) for name, value in found[0].items()}] * len(LAYERS)
    return Table(**{name: np.array([row[name] for row in found]) for name in found[0]})


def _bits(voxels: np.ndarray, wholes: np.ndarray | float) -> float:
    """How many bits it takes to say in which piece of its whole each voxel lies."""
    return float((voxels * np.log2(wholes / voxels)).sum())


def _as_segment(pieces: np.ndarray) -> list[float]:
    return [pieces.sum(), _bits(pieces, pieces.sum())]


def _join_segments(columns: list[np.ndarray]) -> np.ndarray:
    """By the chain rule of entropy: the bits that say in which part a voxel lies, and those within the part."""
    joined = []
    for parts in np.stack(columns, axis=1):
        voxels, bits = parts.T
        total, between = _as_segment(voxels[voxels > 0])
        joined.append([total, between + bits.sum()])
    return np.array(joined)
