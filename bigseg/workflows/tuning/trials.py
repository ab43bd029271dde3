"""The trials of `tune`, on a region that fits in memory."""

import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

from bigseg.cost import Cost
from bigseg.errors import BadVoxels
from bigseg.geometry import Box, triple
from bigseg.io.image import Image
from bigseg.io.selection import Selection
from bigseg.kernels.measure.overlap import count_overlaps
from bigseg.log import log
from bigseg.methods.automatic.base import Automatic
from bigseg.methods.base import Method
from bigseg.methods.mars import Mars
from bigseg.ops.stack import Stack
from bigseg.ops.statistics import levels_of
from bigseg.options import as_options
from bigseg.pipelines.segmentation import segment_image
from bigseg.runtime.outputs.files import ResultFile
from bigseg.runtime.progress import Progress
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Records
from bigseg.runtime.session import Session
from bigseg.wording import option
from bigseg.workflows.messages import silently
from bigseg.workflows.tuning.search import MarsSweep, Space, Tuning, climb, score_of, search_space

_ROWS, _COLUMNS = 4, 6  # of the contact sheet
_ASSUMED_SPACE = {"any option": [1.0]}  # for the plan


@dataclass
class Search:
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
        self.voxels = run.decide(partial(stack.image.read, Box.whole(stack.image.shape)))
        self.answers = self.truth and run.decide(partial(self.truth.read, Box.whole(self.truth.shape)))
        if isinstance(method, Automatic):
            if not isinstance(method := method.settled(run, [stack]), Automatic):
                raise BadVoxels(
                    f"The region shows nothing but a constant or noise. Choose another with {option('roi')}."
                )
            self.method = method
        space = run.decide(partial(search_space, method, stack), assume=_ASSUMED_SPACE)
        self.space: Space = {name: values for name, values in space.items() if name not in fixed}
        if not self.space:
            raise BadVoxels(
                f"There is nothing left to tune: {method.name} was given {', '.join(space) or 'all it takes'}."
            )
        if type(method) is Mars and method.is_one_pass:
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
        size = self.region.size
        cost = Cost(memory=60 * size, host_memory=20 * size, host_seconds=100e-9 * size)
        records = run.map("search", sweep, space["sigma"], cost=cost, voxels=len(space["sigma"]) * size)
        self.space = space
        run.decide(partial(self._note_sweep, records))

    def _note_sweep(self, records: Records) -> None:
        space = self.space
        for number, sigma in enumerate(space["sigma"]):
            record = records[number]
            for h, objects, seen in zip(
                space["h"], record["objects"], record["scores"] or record["slices"], strict=True
            ):
                self.trials[sigma, h] = {"sigma": sigma, "h": h, "objects": objects, self.metric or "slice": seen}

    def try_the_rest(self) -> None:
        if self.trials:
            return
        with Progress("search", sum(map(len, self.space.values())), 0, "settings") as progress, silently():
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
            self.trials[key] = self._trial(values)
            progress.tasks = max(progress.tasks, len(self.trials) + 1)
            progress.advance(computed=1, reused=0)
        return self.trials[key]

    def _trial(self, values: dict[str, Any]) -> dict[str, Any]:
        """The values, the objects that they find, and their score or else the labels of the middle slice."""
        scale = self.stack.spacing if any(self.stack.voxel_size) else None
        found: Any = segment_image(self.voxels, self._with(values), voxel_size=scale, client=self.session)
        labels = found.volume().read(Box.whole(self.voxels.shape))
        seen = labels[len(labels) // 2].copy()
        if self.metric:
            seen = score_of(count_overlaps(self.answers, labels[self.scored.slices].copy()), self.metric)
        return values | {"objects": int(labels.max()), self.metric or "slice": seen}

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
            file.write(self._page(f"Tuning {self.method.name} on {source.name}", tuning, command).encode())
            log.info(f"Wrote {file.name}; open it in a browser.")
        return replace(tuning, page=file.name if file else None)

    def _page(self, title: str, tuning: Tuning, command: Callable[[Method], str]) -> str:
        from bigseg.reports.tuning import Trial, contact_sheet, scores_page

        def for_page(trial: dict[str, Any]) -> Trial:
            values = {name: trial[name] for name in self.space if name in trial}
            score = trial.get(self.metric or "")
            return Trial(values, command(self._with(values)), trial["objects"], score, trial.get("slice"))

        with silently():
            default = for_page(self._trial({}))
        if self.metric:
            best = for_page(max(self.trials.values(), key=lambda trial: trial[self.metric or ""]))
            return scores_page(title, tuning.roi, self.metric, tuning.trials, best, default)
        settings = product(*(_spread(values, _COLUMNS) for values in self.space.values()))
        shown = [for_page(self.trials[values]) for values in settings]
        return contact_sheet(title, tuning.roi, self.voxels[len(self.voxels) // 2], tuning.trials, shown, default)


def _spread(values: list[Any], most: int) -> list[Any]:
    """Evenly from among them."""
    return [values[(2 * n + 1) * len(values) // (2 * most)] for n in range(most)] if len(values) > most else values
