"""Compares one time point of a prediction with the truth, from a table of overlaps of any size.

The steps are those of correspondence.py, and the rows are regrouped by the other side's cells between them.
"""

from collections.abc import Callable, Sized
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from bigseg.kernels.backend.table import Table
from bigseg.kernels.measure.overlap import add_overlaps
from bigseg.metrics import correspondence as steps
from bigseg.metrics.correspondence import prediction_key, truth_key
from bigseg.metrics.tallies import (
    add_tallies,
    candidates_among,
    tally_matches,
    tally_partitions,
    tally_prediction,
    tally_truth,
)
from bigseg.ops.exchange import ONE_PART, Parts, Ranges, dealt_out, regrouped
from bigseg.ops.object_table import ObjectTable, sections_of
from bigseg.runtime.run import FAN_IN, Run
from bigseg.runtime.scratch.records import Records, Sections

CELL_COLUMNS = ("label", "voxels", "jaccard", "match", "verdict", "layer")


@dataclass(frozen=True)
class Comparison:
    """Each side's cells, with the CELL_COLUMNS, and the tallies that add up to the scores."""

    truth: ObjectTable
    prediction: ObjectTable
    tallies: list[Table]


def compare(run: Run, pairs: Parts, ranges: Ranges, iou: float, measured: Parts | None) -> Comparison:
    """`pairs` are overlaps in any parts. `measured` has the layers of the truth's cells, in the parts of `ranges`."""
    pairs = regrouped(run, "by truth", pairs, ranges, truth_key, add_overlaps)
    if len(ranges) > 1:
        return _in_steps(run, pairs, ranges, iou, measured)
    records = run.map("score", partial(_in_one_task, pairs, iou, measured), ranges, cost=ranges.cost)
    tally = _added(run, records)
    return Comparison(ObjectTable(ranges, records, "truth"), ObjectTable(ranges, records, "prediction"), [tally])


def tally_in_memory(pairs: Table, iou: float) -> Table:
    """The tally of a table of overlaps that the caller holds."""
    return _in_one_task(Parts(1, lambda _: add_overlaps([pairs])), iou, None, 0)["tally"]


def _in_steps(run: Run, pairs: Parts, ranges: Ranges, iou: float, measured: Parts | None) -> Comparison:
    def by_truth(rows: Parts) -> Parts:
        return regrouped(run, "by truth", rows, ranges, truth_key)

    def by_prediction(rows: Parts) -> Parts:
        return regrouped(run, "by prediction", rows, ranges, prediction_key)

    def stage(name: str, task: Callable[[Parts, int], Sections], rows: Parts) -> Records:
        return run.map(name, partial(task, rows), rows, cost=ranges.cost)

    sized = pairs.map(steps.size_truths, measured)
    judged = by_prediction(sized).map(partial(steps.judge_predictions, iou))
    linked = stage("link cells", _link, by_truth(judged))
    classified = by_prediction(Parts.of(linked, "rows")).map(steps.classify_links)
    truth = stage("judge the truth", _judge_truth, by_truth(classified))
    prediction = stage("judge the prediction", _judge_prediction, by_prediction(Parts.of(truth, "links")))
    tallies = [_added(run, records) for records in (linked, truth, prediction)]
    # Rivals for a match that lie in several parts meet as neighbouring parts are joined.
    matched = linked
    while len(matched) > 1 and run.fold("match sum", matched, any, "is open", assume=False):
        rivals = dealt_out(Parts.of(matched, "rivals"), -(-len(matched) // FAN_IN), Table.concat)
        matched = stage("match rivals", _match_rivals, rivals)
        tallies.append(_added(run, matched))
    return Comparison(ObjectTable(ranges, truth), ObjectTable(ranges, prediction), tallies)


def _added(run: Run, records: Records) -> Table:
    return run.fold("score sum", records, add_tallies, "tally", assume=None)


def _link(parts: Parts, index: int) -> Sections:
    rows = parts[index]
    matches, rivals = tally_matches(candidates_among(rows))
    tally = add_tallies([tally_partitions(rows), matches])
    return {"rows": steps.judge_truths(rows), "tally": tally, "rivals": rivals, "is open": len(rivals) > 0}


def _match_rivals(parts: Parts, index: int) -> Sections:
    tally, rivals = tally_matches(parts[index])
    return {"tally": tally, "rivals": rivals, "is open": len(rivals) > 0}


def _judge_truth(parts: Parts, index: int) -> Sections:
    links = steps.finish_links(parts[index])
    cells = steps.truth_cells(links)
    return sections_of(cells.only(*CELL_COLUMNS)) | {"tally": tally_truth(cells), "links": links}


def _judge_prediction(parts: Parts, index: int) -> Sections:
    cells = steps.predicted_cells(parts[index])
    return sections_of(cells.only(*CELL_COLUMNS)) | {"tally": tally_prediction(cells)}


def _in_one_task(pairs: Parts, iou: float, measured: Parts | None, _: int) -> Sections:
    """A table of one part needs no regrouping, so its steps follow each other in memory."""
    found = _in_steps(cast(Run, _InMemory()), pairs, ONE_PART, iou, measured)
    tables = sections_of(found.truth[0], "truth") | sections_of(found.prediction[0], "prediction")
    return tables | {"tally": add_tallies(found.tallies)}


class _InMemory:
    """Takes the place of a `Run`, and does each stage on the spot."""

    def map(self, name: str, task: Callable[[int], Sections], over: Sized, **_: Any) -> list[Sections]:
        return [task(index) for index in range(len(over))]

    def fold(self, name: str, records: list[Sections], combine: Callable[..., Any], section: str, **_: Any) -> Any:
        return combine([record[section] for record in records])
