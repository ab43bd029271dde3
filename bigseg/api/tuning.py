import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import unwrap
from itertools import count, product
from math import prod
from typing import Any, Literal

import numpy as np

from bigseg.api.inputs import note_missing_voxel_size, stack_of
from bigseg.api.job import Job
from bigseg.api.labels import label_volume, open_aligned
from bigseg.api.measurement import background_id
from bigseg.api.results import Path
from bigseg.api.segmentation import segment
from bigseg.errors import BadVoxels, BigsegError
from bigseg.geometry import Box, minus, plus, triple
from bigseg.io.image import Image
from bigseg.io.layout import compact_box
from bigseg.io.opening import open_image
from bigseg.io.selection import Selection
from bigseg.kernels.overlap import count_overlaps
from bigseg.log import log
from bigseg.methods.automatic import Automatic, as_options
from bigseg.methods.base import Method, Stack
from bigseg.methods.mars import Mars
from bigseg.methods.registry import METHODS, method_named
from bigseg.ops.rescaled import Cropped
from bigseg.ops.sample import sample_of
from bigseg.ops.staging import staged
from bigseg.ops.statistics import extent_of, levels_of
from bigseg.options import Options, split_options
from bigseg.runtime.execution import Execution
from bigseg.runtime.files import ResultFile
from bigseg.runtime.plan import Step, Tiling
from bigseg.runtime.progress import Progress
from bigseg.runtime.run import Run
from bigseg.runtime.session import Session, session_for
from bigseg.study.tuning import MarsSweep, Space, Tuning, climb, score_of, search_space, usual_metric

_SCORED_VOXELS, _SHOWN_VOXELS = 2**24, 2**22
_MARGIN = 24  # voxels around the truth
_CUT = 0.7  # a face of the truth's box with more cells than this share is where the labelling stops
_ROWS, _COLUMNS = 4, 6  # of the contact sheet


class Searching(Options):
    metric: Literal["vji", "f1", "pq", "ap", "seg", "aji"] | None = None
    """What to maximise. Default: vji for membranes, and f1 for nuclei."""
    truth_background: int | None = None
    """The truth's background id, besides 0. Default: 1 in files with the MARS convention."""


def tune(
    image: Any,
    method: Method | str,
    truth: Any = None,
    out: Path | None = None,
    *,
    overwrite: bool = False,
    client: Any = None,
    **options: Any,
) -> Any:
    """Searches the options that `method` was not given, on a region of one stack, and returns a `Tuning`.

    `truth` may label only a part of the image. If it is smaller, `roi` or its own origin says where it lies. The page
    `out` plots the scores or, without a truth, shows overlays to choose from. `options` are those of `segment`, and
    those of `Searching`.
    """
    method = method if isinstance(method, Method) else method_named(method, METHODS)()
    method_named(type(method), METHODS)
    searching, selection, execution = split_options(options, Searching, Selection, Execution)
    file = None if out is None else ResultFile(out, (".html",), overwrite)
    selection, source, labels = _open(image, truth, selection)
    note_missing_voxel_size(source)
    with session_for(execution, client) as session:
        inputs = [source, *([labels] if labels else [])]
        settings = method.parameters() | searching.model_dump() | {"given": sorted(method.model_fields_set)}
        job = Job(f"tune {method.name}", settings, inputs, source.shape, partial(_cost, labels), session)
        if execution.dry_run:
            return job.plan()
        background = background_id(session, labels, searching.truth_background) if labels else 0
        search = job.compute(partial(_prepare, source, labels, background, method, searching.metric, session))
        search.try_the_rest()
    return search.result(image, selection, source, file)


def free_name(method: Method) -> str:
    names = (f"tune-{method.name}{f'-{number}' * (number > 1)}.html" for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _open(image: Any, truth: Any, selection: Selection) -> tuple[Selection, Image, Image | None]:
    source, labels = open_image(image, selection).single_channel(), None
    if truth is not None:
        alone = open_image(truth, Selection(), "the truth")
        if not selection.roi and alone.volume_shape != source.volume_shape:
            start = triple(
                np.rint(np.subtract(alone.origin, source.origin) / [size or 1 for size in source.voxel_size])
            )
            if not any(start):
                raise BigsegError(
                    f"The truth is {alone.shape} and the image {source.shape}. Say where it lies with --roi."
                )
            selection = selection.model_copy(
                update={"roi": [*zip(start, plus(start, alone.volume_shape), strict=True)]}
            )
        [labels], picture = open_aligned({"the truth": truth}, image, selection)
        source = (picture or source).single_channel()
    if source.size_of("t") > 1:
        raise BigsegError(f"{source.name} has {source.size_of('t')} time points; choose one with --time.")
    return selection, source, labels


def _cost(labels: Image | None, tiling: Tiling) -> list[Step]:
    voxels = min(prod(tiling.shape), _SCORED_VOXELS if labels else _SHOWN_VOXELS)
    return [Step(("region", "search"), len(tiling.tiles) + 10, 60 * voxels, 20 * voxels)]


def _prepare(
    source: Image, labels: Image | None, background: int, method: Method, metric: str | None, session: Session, run: Run
) -> "_Search":
    whole = stack_of(staged(run, source), source.frames[0])
    if labels:
        truth = label_volume(staged(run, labels), labels.frames[0], background)
        if not (labelled := extent_of(run, truth)).size:
            raise BadVoxels(f"{labels.name} holds no objects.")
        region = whole.image.clip(labelled.grown((_MARGIN,) * 3))
        region = _around(np.add(region.start, region.stop) // 2, region, _SCORED_VOXELS)
    else:
        sample, everything = sample_of(run, whole.image, None), Box.whole(whole.image.shape)
        clearest = sample.first if sample else everything
        region = _around(np.add(clearest.start, clearest.stop) // 2, everything, _SHOWN_VOXELS)
    search = _Search(method, replace(whole, image=Cropped(whole.image, region)), region, session)
    if labels:
        search.metric = metric or usual_metric(method)
        scored = _widened(truth, labelled & region, region) if search.metric == "vji" else labelled & region
        search.truth, search.scored = Cropped(truth, scored), scored.shifted(minus((0, 0, 0), region.start))
    search.start(run)
    return search


def _around(centre: np.ndarray, limits: Box, voxels: int) -> Box:
    sides = np.minimum(compact_box(limits.shape, voxels), limits.shape)
    start = np.clip(centre - sides // 2, limits.start, limits.stop - sides)
    return Box(triple(start), plus(start, sides))


def _widened(truth: Any, labelled: Box, region: Box) -> Box:
    """Beyond a face where the cells end by themselves lies true background, which counts."""
    is_cell, corners = truth.read(labelled) != 0, np.array([labelled.start, labelled.stop])
    for axis, (side, layer) in product(range(3), enumerate((0, -1))):
        if is_cell.take(layer, axis).mean() < _CUT:
            corners[side, axis] = (region.start, region.stop)[side][axis]
    return Box(triple(corners[0]), triple(corners[1]))


@dataclass
class _Search:
    method: Method
    stack: Stack
    region: Box
    session: Session
    truth: Any = None
    scored: Box = field(default_factory=lambda: Box.whole((0, 0, 0)))
    metric: str | None = None
    trials: dict[tuple[Any, ...], dict[str, Any]] = field(default_factory=dict)

    def start(self, run: Run) -> None:
        """All that needs the job's scratch."""
        method, stack, fixed = self.method, self.stack, self.method.model_fields_set
        self.voxels = stack.image.read(Box.whole(stack.image.shape))
        self.answers = self.truth and self.truth.read(Box.whole(self.truth.shape))
        if isinstance(method, Automatic):
            if (sample := sample_of(run, stack.image, None)) is None:
                raise BadVoxels("The region shows nothing but a constant or noise. Choose another with --roi.")
            self.method = method = method.estimated(run, stack, sample)
        space = search_space(method, stack)
        self.space: Space = {name: values for name, values in space.items() if name not in fixed}
        if not self.space:
            raise BadVoxels(
                f"There is nothing left to tune: {method.name} was given {', '.join(space) or 'all it takes'}."
            )
        if isinstance(method, Mars) and method.is_one_pass:
            self._sweep(run, method)
        elif not self.truth:
            self.space = {
                name: _spread(values, n)
                for (name, values), n in zip(self.space.items(), (_ROWS, _COLUMNS), strict=False)
            }

    def _sweep(self, run: Run, method: Mars) -> None:
        space: Space = {name: self.space.get(name, [getattr(method, name)]) for name in ("sigma", "h")}
        space["sigma"] = space["sigma"] if self.truth else _spread(space["sigma"], _ROWS)
        levels, finds = levels_of(run, self.stack.image), method.background == "auto"
        sweep = MarsSweep(self.stack, levels, space, finds, run.device, self.truth, self.scored, self.metric or "")
        records, self.space = (
            run.map("search", sweep, space["sigma"], voxels=len(space["sigma"]) * self.region.size),
            space,
        )
        for number, sigma in enumerate(space["sigma"]):
            record = records[number]
            for h, objects, seen in zip(
                space["h"], record["objects"], record["scores"] or record["slices"], strict=True
            ):
                self.trials[sigma, h] = {"sigma": sigma, "h": h, "objects": objects, self.metric or "slice": seen}

    def try_the_rest(self) -> None:
        if self.trials:
            return
        with Progress("search", sum(map(len, self.space.values())), 0, "settings") as progress, _quietly():
            attempt = partial(self._try, progress)
            if self.truth:
                own = {name: getattr(self.method, name) for name in self.space}
                start = {
                    name: _spread(self.space[name], 1)[0] if value is None else value for name, value in own.items()
                }
                climb(start, self.space, lambda values: attempt(values)[self.metric or ""])
            else:
                for values in product(*self.space.values()):
                    attempt(dict(zip(self.space, values, strict=True)))
            progress.tasks = len(self.trials)

    def _try(self, progress: Progress, values: dict[str, Any]) -> dict[str, Any]:
        if (key := tuple(values.values())) not in self.trials:
            scale = self.stack.spacing if any(self.stack.voxel_size) else None
            found = unwrap(segment)(self.voxels, self._with(values), voxel_size=scale, client=self.session)
            labels = found.volume().read(Box.whole(self.voxels.shape))
            seen = labels[len(labels) // 2].copy()
            if self.metric:
                seen = score_of(count_overlaps(self.answers, labels[self.scored.slices].copy()), self.metric)
            self.trials[key] = values | {"objects": int(labels.max()), self.metric or "slice": seen}
            progress.tasks = max(progress.tasks, len(self.trials) + 1)
            progress.advance(computed=1, reused=0)
        return self.trials[key]

    def _with(self, values: dict[str, Any]) -> Method:
        return type(self.method)(**self.method.model_dump(exclude_unset=True) | values)

    def result(self, image: Any, selection: Selection, source: Image, file: ResultFile | None) -> Tuning:
        import pandas

        def command(method: Method) -> str:
            given = method.model_dump(exclude_unset=True) | selection.model_dump(exclude={"roi", "time"})
            name = os.fspath(image) if isinstance(image, str | os.PathLike) else "INPUT"
            return f"bigseg segment {method.name} {shlex.quote(name)} labels.zarr {as_options(given)}".strip()

        trials = pandas.DataFrame(self.trials.values())
        offset = triple(source.range_of(axis).start for axis in "zyx")
        tuning = Tuning(
            None, None, None, None, str(self.region.shifted(offset)), trials.drop(columns="slice", errors="ignore")
        )
        if self.metric:
            best = max(self.trials.values(), key=lambda trial: trial[self.metric or ""])
            method = self._with({name: best[name] for name in self.space})
            tuning = replace(
                tuning, method=method, metric=self.metric, score=best[self.metric], command=command(method)
            )
        if file:
            from bigseg.reports.tuning import contact_sheet, scores_page

            title, options = f"Tuning {self.method.name} on {source.name}", list(self.space)
            shown = {name: _spread(values, _COLUMNS) for name, values in self.space.items()}
            plane = self.voxels[len(self.voxels) // 2]
            page = (
                scores_page(title, tuning, options)
                if self.metric
                else contact_sheet(title, tuning, trials, shown, plane, command(self.method))
            )
            file.write(page.encode())
            log.info(f"Wrote {file.name}; open it in a browser.")
        return replace(tuning, page=file.name if file else None)


def _spread(values: list[Any], most: int) -> list[Any]:
    """Evenly from among them."""
    return [values[(2 * n + 1) * len(values) // (2 * most)] for n in range(most)] if len(values) > most else values


@contextmanager
def _quietly() -> Iterator[None]:
    """Each trial is a whole run, of whose stages nothing needs saying."""

    def is_of_the_search(record: Any) -> bool:
        return record.getMessage().startswith("search")

    log.addFilter(is_of_the_search)
    try:
        yield
    finally:
        log.removeFilter(is_of_the_search)
