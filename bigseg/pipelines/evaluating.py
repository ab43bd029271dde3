"""Scores a prediction against the truth, and writes the folder of results."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from bigseg.io.alignment import Alignment
from bigseg.io.image import Image
from bigseg.io.opening import open_image
from bigseg.io.selection import Selection
from bigseg.io.tables import encode_table
from bigseg.io.volume import Volume
from bigseg.io.writers.ome_zarr import Description
from bigseg.kernels.backend.table import Table
from bigseg.kernels.measure.groups import rows_of
from bigseg.log import log
from bigseg.metrics.comparison import Comparison, compare
from bigseg.metrics.error_map import ErrorMap
from bigseg.metrics.measurements import Surveyed
from bigseg.metrics.scores import Scores
from bigseg.metrics.tallies import add_tallies
from bigseg.ops.exchange import ONE_PART
from bigseg.ops.object_table import ObjectTable
from bigseg.ops.objects import ranges_for
from bigseg.options import split_options
from bigseg.pipelines.inputs import MaskInput
from bigseg.pipelines.job import Job
from bigseg.pipelines.labels import open_labels
from bigseg.pipelines.layering import Layering
from bigseg.pipelines.overlapping import Overlapped, Side, overlap_sides
from bigseg.pipelines.results import Path, Product
from bigseg.pipelines.specimens import specimens_of
from bigseg.pipelines.tables import FinishedTable, FrameParts
from bigseg.runtime.execution import Execution
from bigseg.runtime.outputs.files import Contents, ResultFolder
from bigseg.runtime.outputs.image import Output
from bigseg.runtime.plan import Plan
from bigseg.runtime.run import Run
from bigseg.runtime.session import Session, session_for

if TYPE_CHECKING:
    import pandas

_TABLES = [[f"{side}_cells.{kind}" for kind in ("csv", "parquet")] for side in ("truth", "predicted")]
RESULT_FILES = ["summary.json", "scores.csv", *_TABLES[0], *_TABLES[1], "wall_profile.csv", "report.html"]


class Scoring(Layering):
    truth_background: int | None = None
    """The truth's background id, besides 0. Default: 1 in files with the MARS convention."""
    prediction_background: int | None = None
    """The same for the prediction."""
    ignore: int | None = None
    """A truth id whose voxels are left out of every score."""
    iou: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The Jaccard index from which a pair counts for F1, AP and PQ."""
    layers: bool = False
    """Also score the layers L1, L2 and inner, as a folder of results always does."""


def evaluate_labels(
    truth: Any,
    prediction: Any,
    out: Path | None = None,
    *,
    image: Any = None,
    mask: Any = None,
    overwrite: bool = False,
    client: Any = None,
    **options: Any,
) -> Scores | Plan:
    """The work of `bigseg.evaluate`."""
    scoring, selection, execution = split_options(options, Scoring, Selection, Execution)
    hidden: list[Image] = []
    opened = open_labels({"the truth": truth, "the prediction": prediction}, selection, image is not None, hidden)
    pictures = [] if image is None else [open_image(image, selection.without_place()).single_channel()]
    alignment = Alignment([*opened, *pictures], selection)
    sides, picture = alignment.images[:2], alignment.images[2] if pictures else None
    inside = MaskInput.among(alignment, [mask, *hidden])
    with session_for(execution, client) as session:
        evaluation = _Evaluation(session, sides, inside, scoring, has_folder=out is not None)
        if out is not None:
            writer = _FolderWriter(evaluation, picture, os.fspath(out))
            return writer.plan() if execution.dry_run else writer.write(overwrite)
        if execution.dry_run:
            return evaluation.job.plan(evaluation.judge)
        return evaluation.job.compute(lambda run: run.decide(partial(evaluation.scores, run, evaluation.judge(run))))


@dataclass(frozen=True)
class _Judged:
    overlapped: Overlapped
    comparisons: list[Comparison]  # for each time point
    described: list[list[ObjectTable]]  # for each time point and side, the verdicts with the measurements, if wanted


@dataclass(frozen=True)
class _Evaluation:
    session: Session
    sides: list[Image]
    mask: MaskInput | None
    scoring: Scoring
    has_folder: bool

    @cached_property
    def job(self) -> Job:
        inputs = [*self.sides, *(self.mask.images if self.mask else [])]
        return Job("evaluate", {}, inputs, self.sides[0].shape, self.session)

    def judge(self, run: Run) -> _Judged:
        scoring = self.scoring
        truth = Side(self.sides[0], scoring.truth_background, "truth_background", True, scoring.ignore)
        prediction = Side(self.sides[1], scoring.prediction_background, "prediction_background")
        overlapped = overlap_sides(run, self.session, [truth, prediction], self.mask)
        # The truth is measured for its layers, and both sides for the tables of a folder.
        layerings = [scoring, Layering()][: 2 if self.has_folder else int(self._with_layers)]
        specimens = [specimens_of(run, image) for image in overlapped.images[: len(layerings)]]
        overrides = [layering.overrides(image) for layering, image in zip(layerings, overlapped.images, strict=False)]

        def of_time(time: int) -> tuple[Comparison, list[ObjectTable]]:
            surveyed = [Surveyed.of(run, side[time]) for side in specimens]
            samples = [overlapped.frames[time].sample, *(side.shapes.sample for side in surveyed)]
            is_one_task = not surveyed and overlapped.frames[time].fits_one_task
            ranges = ONE_PART if is_one_task else ranges_for(run, overlapped.volumes[time][0], *samples)
            measured = []
            for side, layering in enumerate(layerings):
                background, given = overlapped.backgrounds[side], overrides[side][time]
                measured.append(surveyed[side].tabulate(run, ranges, background, layering.min_contact, given).cells)
            layers = measured[0].parts if measured else None
            comparison = compare(run, overlapped.pairs(time), ranges, scoring.iou, layers)
            return comparison, _described(run, comparison, measured) if self.has_folder else []

        comparisons, described = zip(*run.each(of_time, range(len(overlapped.frames))), strict=True)
        return _Judged(overlapped, list(comparisons), list(described))

    def scores(self, run: Run, judged: _Judged) -> Scores:
        tally = add_tallies([tally for comparison in judged.comparisons for tally in comparison.tallies])
        sides = [each.truth for each in judged.comparisons], [each.prediction for each in judged.comparisons]
        kept = [FinishedTable(run, self.frame_parts(tables)).kept(self.session) for tables in sides]
        return Scores.of(tally, self.scoring.iou, [table.frame for table in kept], self._with_layers)

    def frame_parts(self, tables: Iterable[ObjectTable]) -> FrameParts:
        return FrameParts.of(self.sides[0], list(tables), texts=("layer",))

    @property
    def _with_layers(self) -> bool:
        return bool(self.scoring.layers or self.scoring.layer_table or self.scoring.min_contact or self.has_folder)


class _FolderWriter:
    """One job writes the error map and, while its tables last, the other files."""

    _judged: _Judged

    def __init__(self, evaluation: _Evaluation, image: Image | None, out: str) -> None:
        self._evaluation, self._image, self._out = evaluation, image, out
        self._errors = Output(f"{out}/errors.zarr", overwrite=True)
        self._folder: ResultFolder | None = None
        self._scores: Scores | None = None
        self._product = Product(
            operation="error map",
            parameters=evaluation.scoring.model_dump(),
            inputs=[*evaluation.job.inputs, *([image] if image else [])],
            description=Description.like(evaluation.sides[0], is_labels=True),
            dtype=ErrorMap.dtype,
            frames=self._error_maps,
            attach=self._attach_files,
        )

    def plan(self) -> Plan:
        return self._product.plan(self._errors, self._evaluation.session)

    def write(self, overwrite: bool) -> Scores:
        session, inputs = self._evaluation.session, [*self._product.inputs, self._evaluation.scoring.layer_table]
        self._folder = folder = ResultFolder(self._out, RESULT_FILES, overwrite, inputs)
        self._errors.require_apart_from(inputs)
        self._errors.require_replaceable()
        is_new = not folder.place.exists()
        try:
            self._product.make(self._errors, session)
        finally:
            if is_new:
                folder.place.remove_if_empty()
        if self._scores is None:  # An interrupted run has left this very error map, so its job did not run.
            self._product.job(None, session).compute(self._without_error_map)
        folder.finish()
        log.info(f"Wrote {folder.name}; open {folder.name}/report.html in a browser.")
        assert self._scores
        return self._scores

    def _error_maps(self, run: Run) -> list[Volume]:
        self._judged = judged = self._evaluation.judge(run)
        frames = zip(judged.overlapped.volumes, judged.comparisons, strict=True)
        return [ErrorMap(*volumes, comparison) for volumes, comparison in frames]

    def _attach_files(self, run: Run, *_: object) -> dict[str, Any]:
        from bigseg.pipelines.reporting import wall_profile

        overlapped = self._judged.overlapped
        profile = wall_profile(run, overlapped.images[0], overlapped.backgrounds[0], self._image)
        run.decide(partial(self._write_files, run, profile))
        return {}

    def _without_error_map(self, run: Run) -> None:
        self._error_maps(run)
        self._attach_files(run)

    def _write_files(self, run: Run, profile: "pandas.DataFrame | None") -> None:
        import pandas

        from bigseg.pipelines.reporting import report_contents
        from bigseg.reports.page import evaluation_page

        evaluation, overlapped = self._evaluation, self._judged.overlapped
        scoring, scores = evaluation.scoring, evaluation.scores(run, self._judged)
        cells: list[Any] = [evaluation.frame_parts(side) for side in zip(*self._judged.described, strict=True)]
        shown = report_contents(
            run, overlapped.images, overlapped.backgrounds, cells, self._image, evaluation.mask, scoring.ignore
        )
        record = evaluation.job.provenance | {"parameters": scoring.model_dump(), "device": run.device}
        files: dict[str, Contents] = {}
        for names, parts in zip(_TABLES, cells, strict=True):
            table = FinishedTable(run, parts)
            files |= {name: table.contents(name) for name in names}
        files["scores.csv"] = encode_table(pandas.DataFrame(scores.as_rows()), ".csv")
        if profile is not None:
            files["wall_profile.csv"] = encode_table(profile, ".csv")
        files["summary.json"] = json.dumps({"bigseg": record, **scores.as_dict()}, indent=2).encode()
        files["report.html"] = evaluation_page(shown, scores, profile).encode()
        assert self._folder
        self._folder.fill(files.items())
        self._scores = scores


def _described(run: Run, comparison: Comparison, measured: list[ObjectTable]) -> list[ObjectTable]:
    """Each side's verdicts, followed by its measurements. Only the truth has a layer."""
    truth = comparison.truth.parts.map(_with_measurements, measured[0].parts)
    prediction = comparison.prediction.parts.map(_without_layer).map(_with_measurements, measured[1].parts)
    return [ObjectTable.store(run, "describe cells", parts, measured[0].ranges) for parts in (truth, prediction)]


def _without_layer(cells: Table) -> Table:
    return cells.only(*(name for name in vars(cells) if name != "layer"))


def _with_measurements(cells: Table, measured: Table) -> Table:
    measured = _without_layer(measured)[rows_of(measured.label, cells.label)]
    return cells.having(**{name: column for name, column in vars(measured).items() if name not in vars(cells)})
