"""The order in which objects are looked at, and where each one is."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas

import bigseg
from bigseg.errors import BigsegError
from bigseg.geometry import Box, Triple, triple
from bigseg.io.confidence import confidence_parts
from bigseg.io.parquet import DataFrame, in_memory
from bigseg.viewer.measurements import BOX_COLUMNS, box_of, objects_of, require_columns
from bigseg.viewer.shown import Shown

LEAST_CONFIDENT, WORST = "least confident", "worst against the truth"
# For the other orders, the column and whether its lowest values come first.
_BY_COLUMN = {LEAST_CONFIDENT: ("confidence", True), "smallest": ("voxels", True), "largest": ("voxels", False)}
ORDERS = [LEAST_CONFIDENT, WORST, "smallest", "largest"]
MOST_STOPS = 10_000
_SEARCHED = (16, 256, 256)  # voxels around an object's middle, in which a voxel of its own is looked for


@dataclass(frozen=True)
class Stop:
    """An object to look at. It is `own_label` of `shown`, which may be the truth.

    `label` is the object that is being proofread there, or 0 where a true cell was missed.
    """

    shown: Shown
    time: int
    own_label: int
    label: int
    box: Box
    text: str

    def voxel(self) -> Triple:
        """The object's voxel that lies nearest to the middle of its box."""
        middle = triple(np.add(self.box.start, self.box.stop) // 2)
        searched = (self.box & Box.whole(self.shown.image.volume_shape)).part_around(middle, _SEARCHED)
        if not searched.size:
            raise BigsegError(f"The table puts label {self.own_label} beyond the volume. Is it that of these labels?")
        ids = self.shown.levels[0].volume(self.shown.frame_of(self.time)).read(searched)
        own = np.argwhere(ids == self.own_label) + searched.start
        return triple(own[np.linalg.norm(own - middle, axis=1).argmin()]) if len(own) else middle


def stops_by_column(labels: Shown, order: str, table_file: str, **options: Any) -> list[Stop]:
    column, is_ascending = _BY_COLUMN[order]
    if order == LEAST_CONFIDENT and not table_file and confidence_parts(labels.image, 0) is None:
        raise BigsegError("Only the labels of cells and nuclei hold a confidence. Choose another order.")
    table = objects_of(labels, table_file, **options)
    require_columns(table, [column, *BOX_COLUMNS])
    table = table[["time", "label", column, *BOX_COLUMNS]]
    first = table.nsmallest(MOST_STOPS, column) if is_ascending else table.nlargest(MOST_STOPS, column)
    pattern = "confidence {confidence:.2f}" if order == LEAST_CONFIDENT else "{voxels:,.0f} voxels"
    return _stops(labels, in_memory(first), "label", "Object {label:.0f}: " + pattern)


def stops_against(labels: Shown, truth: Shown, table_file: str, **options: Any) -> list[Stop]:
    """The true cells, from the lowest Jaccard index on. Objects in the true background follow the wrong cells."""
    scores = bigseg.evaluate(truth.image, labels.image, **options)
    cells = _located(in_memory(scores.cells.nsmallest(MOST_STOPS, "jaccard")), objects_of(truth, **options))
    text, is_right = "True cell {label:.0f}: {verdict}, Jaccard index {jaccard:.2f}", cells.verdict == "correct"
    stops = _stops(truth, cells[~is_right], "match", text)
    predicted = scores.predicted_cells
    false = in_memory(predicted[predicted.verdict == "in_background"].nlargest(MOST_STOPS, "voxels"))
    if len(false):
        false = _located(false, objects_of(labels, table_file, **options))
        stops += _stops(labels, false, "label", "Object {label:.0f}: in the true background")
    return stops + _stops(truth, cells[is_right], "match", text)


def _located(verdicts: pandas.DataFrame, objects: DataFrame) -> pandas.DataFrame:
    require_columns(objects, BOX_COLUMNS)
    boxes = objects[["time", "label", *BOX_COLUMNS]]
    return verdicts.merge(in_memory(boxes[boxes.label.isin(verdicts.label.tolist())]))


def _stops(shown: Shown, table: pandas.DataFrame, proofread: str, text: str) -> list[Stop]:
    """`proofread` is the column with the id that the labels in question have there."""
    return [
        Stop(shown, int(row["time"]), int(row["label"]), int(row[proofread]), box_of(row, shown), text.format_map(row))
        for row in table.to_dict("records")
    ]
