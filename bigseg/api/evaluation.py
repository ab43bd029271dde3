from functools import partial
from operator import ge
from typing import Annotated, Any

from pydantic import Field

from bigseg.api.inputs import MaskInput, mask_volumes
from bigseg.api.job import Job
from bigseg.errors import BigsegError
from bigseg.io.image import Image
from bigseg.io.opening import open_image
from bigseg.io.selection import Selection
from bigseg.kernels.table import Table
from bigseg.log import log
from bigseg.metrics.contingency import Contingency
from bigseg.metrics.conventions import follows_mars_convention, with_background
from bigseg.metrics.scores import Scores
from bigseg.ops.overlap import Overlaps, WholeNumbers, overlap_cost, overlaps
from bigseg.ops.staging import staged
from bigseg.options import Options, split_options
from bigseg.runtime.execution import Execution
from bigseg.runtime.run import Run


class Scoring(Options):
    truth_background: int | None = None
    """The truth's background id, besides 0. Default: 1 in files with the MARS convention."""
    prediction_background: int | None = None
    """The same for the prediction."""
    ignore: int | None = None
    """A truth id whose voxels are left out of every score."""
    iou: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The Jaccard index from which a pair counts for F1, AP and PQ."""


def evaluate(truth: Any, prediction: Any, *, mask: Any = None, client: Any = None, **options: Any) -> Any:
    """Scores a label volume against another, and returns `Scores`.

    Ids are any whole numbers, in any type. Time points are pooled, each with its own objects. Only voxels where
    `mask` is not 0 count. `options` are those of `segment`, and truth_background, prediction_background, ignore, iou.
    """
    scoring, selection, execution = split_options(options, Scoring, Selection, Execution)
    sides = _open_pair(truth, prediction, selection)
    inside, frames = MaskInput.open(mask, truth, selection), sides[0].frames

    def count(run: Run) -> list[Overlaps]:
        images, masks = [staged(run, side) for side in sides], mask_volumes(run, inside, len(frames))
        pairs = ([WholeNumbers(image.volume(frame), image.name) for image in images] for frame in frames)
        return [overlaps(run, first, second, mask) for (first, second), mask in zip(pairs, masks, strict=True)]

    inputs = [*sides, *([inside.image] if inside else [])]
    cost = partial(overlap_cost, first=sides[0].dtype, second=sides[1].dtype)
    job = Job("evaluate", {}, inputs, sides[0].volume_shape, len(frames), cost, execution, client)
    if execution.dry_run:
        return job.plan()
    return Scores.of(Contingency.of(_scored_tables(job.compute(count), sides, scoring)), scoring.iou)


def _open_pair(truth: Any, prediction: Any, selection: Selection) -> list[Image]:
    uncut = selection.model_copy(update={"roi": None, "time": None})
    a, b = (
        open_image(truth, uncut, "the truth").single_channel(),
        open_image(prediction, uncut, "the prediction").single_channel(),
    )
    # One side may already be the chosen time point or region, as after `segment` with the same options.
    cut = Selection(roi=selection.roi, time=selection.time)
    sides = [_cut_unless_done(image, other, cut) for image, other in ((a, b), (b, a))]
    if sides[0].shape != sides[1].shape:
        raise BigsegError(f"The shapes differ: {a.name} is {a.shape} and {b.name} is {b.shape}.")
    return sides


def _cut_unless_done(image: Image, other: Image, cut: Selection) -> Image:
    time = None if image.size_of("t") == 1 < other.size_of("t") else cut.time
    if image.volume_shape == other.volume_shape:
        return Selection(roi=cut.roi, time=time).apply(image)
    is_larger = all(map(ge, image.volume_shape, other.volume_shape))
    fits = is_larger and cut.region(image).shape == other.volume_shape
    return Selection(roi=cut.roi if fits else None, time=time).apply(image)


def _scored_tables(counted: list[Overlaps], sides: list[Image], scoring: Scoring) -> list[Table]:
    tables = [each.everywhere for each in counted]
    if scoring.ignore is not None:
        tables = [table[table.first != scoring.ignore] for table in tables]
    given = scoring.truth_background, scoring.prediction_background
    for side, role, image, background in zip(("first", "second"), ("truth", "prediction"), sides, given, strict=True):
        if background is None and not _is_own_segmentation(image):
            everywhere, on_border = Table.concat(tables), Table.concat([each.on_border for each in counted])
            if follows_mars_convention(side, everywhere, on_border):
                background = 1
                log.warning(
                    f"Label 1 of {image.name} is taken for the background, as in files from MARS. "
                    f"--{role}-background 0 makes it an object."
                )
        tables = [with_background(table, side, background or 0) for table in tables]
    return tables


def _is_own_segmentation(image: Image) -> bool:
    """A file that bigseg only converted keeps the convention that it had."""
    return (image.provenance or {}).get("numbered", False)
