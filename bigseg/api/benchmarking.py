import json
import os
import re
import time
from abc import ABC, abstractmethod
from functools import reduce
from inspect import unwrap
from itertools import chain
from math import prod
from typing import Any

from bigseg.api.assay import Assay, assay_of
from bigseg.api.degradation import degrade
from bigseg.api.detection import detect
from bigseg.api.evaluation import evaluate
from bigseg.api.labels import open_aligned
from bigseg.api.matching import match
from bigseg.api.measurement import measure
from bigseg.api.results import Path
from bigseg.api.segmentation import segment
from bigseg.api.simulation import simulate
from bigseg.errors import BigsegError
from bigseg.io.folder import Folder
from bigseg.io.image import Image, digest
from bigseg.io.opening import open_image
from bigseg.io.selection import Selection
from bigseg.io.tables import encode_table
from bigseg.log import log
from bigseg.methods.base import Method
from bigseg.runtime.execution import Execution
from bigseg.runtime.files import ResultFolder
from bigseg.runtime.plan import Plan
from bigseg.runtime.session import Session, session_for
from bigseg.runtime.workspace import fingerprint
from bigseg.simulations.nuclei import Chimera
from bigseg.study.file import Trial, load_study
from bigseg.study.summary import Summary, summary_names
from bigseg.study.sweeps import SweepPoint

TRIAL_FORMAT = 1


def benchmark(study: Path, out: Path, *, client: Any = None, **options: Any) -> Any:
    """Runs a study's stacks × methods × artefacts, and its sweeps, and returns its scores as a tidy `pandas.DataFrame`.

    The folder `out` gets the labels, tables, plots and a report. A run that is there already, from the same files and
    options, is not repeated. So the call continues after an interruption, and after the study has grown.
    """
    import pandas

    (trials, points), execution = load_study(os.fspath(study)), Execution(**options)
    folder = ResultFolder(out, summary_names(len({point.sweep.name for point in points})), overwrite=True)
    with session_for(execution, client) as session:
        runs: list[_Run] = [_StackRun(trial, folder.place / "runs", session) for trial in trials]
        runs += [_SweepRun(point, folder.place / "runs", session) for point in points]
        session.cluster(max(run.voxels for run in runs))
        plan = reduce(Plan.then, [run.plan() for run in runs])
        if execution.dry_run:
            return plan
        rows = []
        for number, run in enumerate(runs, 1):
            log.info(f"Run {number} of {len(runs)}: {', '.join(map(str, run.names.values()))}")
            rows.append([run.names | row for row in run.scores()])
    summary, tables = Summary(), []
    for add, own in ((summary.add_stacks, rows[: len(trials)]), (summary.add_sweeps, rows[len(trials) :])):
        if any(own):
            tables.append(pandas.DataFrame(chain(*own)).astype({"seconds": float}))
            add(tables[-1])
    folder.write(summary.finished(os.path.basename(study)))
    log.info(f"Wrote {folder.name}; open {folder.name}/report.html in a browser.")
    return pandas.concat(tables, ignore_index=True) if tables else pandas.DataFrame()


class _Run(ABC):
    voxels: int

    def __init__(self, names: dict[str, Any], runs: Folder, session: Session) -> None:
        # Names are the user's text, and no path; the digest keeps apart those that read alike.
        readable = re.sub(r"[^\w.]+", "-", " ".join(map(str, names.values())), flags=re.ASCII).strip("-.")[:80]
        self.names, self.folder, self.session = names, runs / f"{readable}-{digest(names)[:6]}", session

    @abstractmethod
    def plan(self) -> Plan: ...

    @abstractmethod
    def _recipe(self) -> Any:
        """All that the scores depend on."""

    @abstractmethod
    def _compute(self) -> list[dict[str, Any]]: ...

    def scores(self) -> list[dict[str, Any]]:
        stored, identity = json.loads(self.folder.read("scores.json") or "{}"), fingerprint(self._recipe())
        if stored.get("fingerprint") == identity:
            log.info("It is done already.")
            return stored["scores"]
        self.session.start()
        record = {"format": TRIAL_FORMAT, "fingerprint": identity, **self.names, "scores": (rows := self._compute())}
        self.folder.write("scores.json", json.dumps(record, indent=2).encode(), durable=True)
        return rows


class _SweepRun(_Run):
    """Its volumes are held in memory, and only its scores are kept."""

    def __init__(self, point: SweepPoint, runs: Folder, session: Session) -> None:
        super().__init__(point.names, runs, session)
        self.point, self.voxels = point, prod(point.simulation.shape)

    def plan(self) -> Plan:
        return simulate(self.point.simulation, dry_run=True, client=self.session)

    def _recipe(self) -> Any:
        return [
            [each.name, each.model_dump()] for each in (self.point.simulation, self.point.method)
        ], self.point.sweep.radius

    def _compute(self) -> list[dict[str, Any]]:
        import pandas

        simulation, method, radius = self.point.simulation, self.point.method, self.point.sweep.radius
        (image, _), start = unwrap(simulate)(simulation, client=self.session), time.perf_counter()
        if isinstance(simulation, Chimera):
            labels = [unwrap(segment)(image, method, channel=name, client=self.session) for name in ("sparse", "dense")]
            seconds = time.perf_counter() - start
            return assay_of(self.session, labels, Assay(radius=radius)).assign(seconds=seconds).to_dict("records")
        if isinstance(method, Method):
            labels = unwrap(segment)(image, method, client=self.session)
            seconds, found = time.perf_counter() - start, measure(labels, client=self.session)
        else:
            found = detect(image, **method.model_dump(), client=self.session)
            seconds = time.perf_counter() - start
        matches = match(
            pandas.DataFrame(simulation.objects()),
            found,
            radius=radius,
            voxel_size=simulation.voxel_size,
            client=self.session,
        )
        return [matches.as_dict() | {"volume": found.volume.mean() if "volume" in found else None, "seconds": seconds}]


class _StackRun(_Run):
    """Making one opens and checks all its files."""

    def __init__(self, trial: Trial, runs: Folder, session: Session) -> None:
        super().__init__(trial.names, runs, session)
        self.trial, stack = trial, trial.stack
        labels = {"the truth": stack.truth} | (
            {} if isinstance(trial.source, Method) else {"the labels": trial.source.path}
        )
        try:
            self.labels, image = open_aligned(labels, stack.image, Selection(**stack.selection))
            self.mask = None if stack.mask is None else open_image(stack.mask, Selection())
            if self.mask and stack.roi:
                raise BigsegError("give a mask or a roi, not both.")
            assert image
            self.image: Image = image.single_channel()
        except BigsegError as error:
            raise BigsegError(f"Stack {stack.name!r}: {error}") from None
        if trial.artefact and isinstance(trial.source, Method):
            self.image = unwrap(degrade)(self.image, trial.artefact, device=session.execution.device)
        self.voxels = prod(self.image.shape)

    def plan(self) -> Plan:
        if isinstance(self.trial.source, Method):
            return self._segment(self.trial.source, dry_run=True)
        return evaluate(self.labels[0], self.labels[1], dry_run=True, client=self.session)

    def _recipe(self) -> Any:
        inputs = [each.fingerprint() for each in (self.image, *self.labels, self.mask) if each]
        source = self.trial.source
        return type(source).__name__, source.parameters() if isinstance(source, Method) else source.model_dump(), inputs

    def _compute(self) -> list[dict[str, Any]]:
        source = self.trial.source
        seconds: float | None
        if isinstance(source, Method):
            start = time.perf_counter()
            labels, seconds = self._segment(source), time.perf_counter() - start
        else:
            labels, seconds = self.labels[1], source.seconds
        scores = evaluate(self.labels[0], labels, mask=self.mask, layers=True, client=self.session)
        rows = [row | {"seconds": seconds} for row in scores.as_rows()]
        self.folder.write("truth_cells.parquet", encode_table(scores.cells, ".parquet"), durable=True)
        return rows

    def _segment(self, method: Method, dry_run: bool = False) -> Any:
        out = (self.folder / "labels.zarr").path
        return unwrap(segment)(
            self.image, method, out, mask=self.mask, overwrite=True, dry_run=dry_run, client=self.session
        )
