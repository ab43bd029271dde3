from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bigseg.metrics import agreement
from bigseg.metrics.agreement import ratio
from bigseg.metrics.contingency import Contingency, Side
from bigseg.metrics.correspondence import Correspondence, Verdict
from bigseg.metrics.matching import best_matching

if TYPE_CHECKING:
    import pandas

_CLASSES = {
    "correct": Verdict.CORRECT,
    "oversegmentation": Verdict.OVERSEGMENTED,
    "undersegmentation": Verdict.UNDERSEGMENTED,
    "many_to_many": Verdict.MANY_TO_MANY,
}


@dataclass(frozen=True)
class Scores:
    """How a prediction agrees with the truth. `docs/scores.md` defines each figure; rates are in per cent."""

    vji: float
    correct: float
    oversegmentation: float
    undersegmentation: float
    many_to_many: float
    missing: float
    in_background: float
    truth_objects: int
    predicted_objects: int
    seg: float
    aji: float
    vi_split: float
    vi_merge: float
    adapted_rand_error: float
    iou: float
    f1: float
    ap: float
    pq: float
    by_truth_cells: dict[str, float]
    by_volume: dict[str, float]
    _table: Contingency = field(repr=False, compare=False)
    _links: Correspondence = field(repr=False, compare=False)

    @staticmethod
    def of(table: Contingency, iou: float) -> "Scores":
        links = Correspondence.of(table)
        cells, predictions = (np.arange(1, side.count + 1) for side in (table.truth, table.prediction))
        rows = np.arange(len(table.voxels))
        candidates = table.object_rows[table.jaccard[table.object_rows] >= iou]
        ends = table.truth.of_row[candidates], table.prediction.of_row[candidates]
        matched = table.jaccard[candidates[best_matching(*ends, table.jaccard[candidates])]]
        objects = len(cells) + len(predictions)
        vi_split, vi_merge = agreement.variation_of_information(table, rows)
        classes = links.prediction_class[predictions]
        return Scores(
            vji=agreement.volume_averaged_jaccard(table, cells),
            **{name: 100 * ratio((classes == kind).sum(), (classes > 0).sum()) for name, kind in _CLASSES.items()},
            missing=100 * ratio(links.truth_lost[cells].sum(), len(cells)),
            in_background=100 * ratio(links.prediction_lost[predictions].sum(), len(predictions)),
            truth_objects=len(cells),
            predicted_objects=len(predictions),
            seg=agreement.seg(table, cells),
            aji=agreement.aggregated_jaccard(table, cells, predictions),
            vi_split=vi_split,
            vi_merge=vi_merge,
            adapted_rand_error=agreement.adapted_rand_error(table, rows),
            iou=iou,
            f1=ratio(2 * len(matched), objects),
            ap=ratio(len(matched), objects - len(matched)),
            pq=ratio(2 * matched.sum(), objects),
            by_truth_cells=_shares(links.truth_verdict[cells], np.ones(len(cells))),
            by_volume=_shares(links.truth_verdict[cells], table.truth.sizes[cells]),
            _table=table,
            _links=links,
        )

    def as_dict(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.repr}

    @cached_property
    def cells(self) -> "pandas.DataFrame":
        """A row per truth cell: label, voxels, jaccard, match (the best predicted label, or 0) and verdict."""
        table = self._table
        match = table.prediction.ids[np.append(table.prediction.of_row, 0)[table.best_match]]
        return _frame(table.truth, self._links.truth_verdict, jaccard=table.best_jaccard, match=match)

    @cached_property
    def predicted_cells(self) -> "pandas.DataFrame":
        """The same for each predicted cell."""
        table = self._table
        best = table.prediction.best_rows(table.object_rows, table.jaccard)
        jaccard, match = np.append(table.jaccard, 0)[best], table.truth.ids[np.append(table.truth.of_row, 0)[best]]
        return _frame(table.prediction, self._links.prediction_verdict, jaccard=jaccard, match=match)

    def __str__(self) -> str:
        rows = {
            "Objects": f"{self.truth_objects:,} in the truth, {self.predicted_objects:,} predicted",
            "VJI": f"{self.vji:.4f}",
            "Correct": f"{self.correct:.2f} %",
            "Over-segmentation": f"{self.oversegmentation:.2f} %",
            "Under-segmentation": f"{self.undersegmentation:.2f} %",
            "Many-to-many": f"{self.many_to_many:.2f} %",
            "Missing": f"{self.missing:.2f} %",
            "In the background": f"{self.in_background:.2f} %",
            "SEG, AJI": f"{self.seg:.4f}, {self.aji:.4f}",
            "VI split, merge": f"{self.vi_split:.4f}, {self.vi_merge:.4f} bits",
            "Adapted Rand error": f"{self.adapted_rand_error:.4f}",
            f"F1, AP, PQ at IoU {self.iou:g}": f"{self.f1:.4f}, {self.ap:.4f}, {self.pq:.4f}",
        }
        return "\n".join(f"{name:<24}{value}" for name, value in rows.items())


def _shares(verdicts: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    kinds = _CLASSES | {"missing": Verdict.MISSING}
    return {name: 100 * ratio(weights[verdicts == kind].sum(), weights.sum()) for name, kind in kinds.items()}


def _frame(side: Side, verdicts: np.ndarray, **columns: np.ndarray) -> "pandas.DataFrame":
    import pandas

    time = {"time": side.times} if side.times.max() > 0 else {}
    frame = pandas.DataFrame(
        {name: column[1:] for name, column in {**time, "label": side.ids, "voxels": side.sizes, **columns}.items()}
    )
    return frame.assign(
        verdict=pandas.Categorical.from_codes(verdicts[1:] - 1, [kind.name.lower() for kind in Verdict])
    )
