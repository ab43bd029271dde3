import json
import os
import re
import time
from functools import reduce
from inspect import unwrap
from math import prod
from typing import Any

from bigseg.api.degradation import degrade
from bigseg.api.evaluation import evaluate
from bigseg.api.labels import open_aligned
from bigseg.api.results import Path
from bigseg.api.segmentation import segment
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
from bigseg.study.file import Trial, load_study
from bigseg.study.summary import SUMMARY_FILES, summary_files

TRIAL_FORMAT = 1


def benchmark(study: Path, out: Path, *, client: Any = None, **options: Any) -> Any:
    """Runs a study's stacks × methods × artefacts, and returns its scores as a tidy `pandas.DataFrame`.

    The folder `out` gets the labels, tables, plots and a report. A run that is there already, from the same files and
    options, is not repeated. So the call continues after an interruption, and after the study has grown.
    """
    import pandas

    trials, execution = load_study(os.fspath(study)), Execution(**options)
    folder = ResultFolder(out, SUMMARY_FILES, overwrite=True)
    with session_for(execution, client) as session:
        runs = [_Run(trial, folder.place / "runs", session) for trial in trials]
        session.cluster(max(prod(run.image.shape) for run in runs))
        plan = reduce(Plan.then, [run.plan() for run in runs])
        if execution.dry_run:
            return plan
        rows = []
        for number, run in enumerate(runs, 1):
            log.info(f"Run {number} of {len(runs)}: {', '.join(run.trial.names.values())}")
            rows += [run.trial.names | row for row in run.scores()]
    scores = pandas.DataFrame(rows).astype({"seconds": float})
    folder.write(summary_files(scores, os.path.basename(study)))
    log.info(f"Wrote {folder.name}; open {folder.name}/report.html in a browser.")
    return scores


class _Run:
    """Making one opens and checks all its files."""

    def __init__(self, trial: Trial, runs: Folder, session: Session) -> None:
        self.trial, self.session, stack = trial, session, trial.stack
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
        # Names are the user's text, and no path; the digest keeps apart those that read alike.
        readable = re.sub(r"[^\w.]+", "-", " ".join(trial.names.values()), flags=re.ASCII).strip("-.")[:80]
        self.folder = runs / f"{readable}-{digest(trial.names)[:6]}"

    def plan(self) -> Plan:
        if isinstance(self.trial.source, Method):
            return self._segment(self.trial.source, dry_run=True)
        return evaluate(self.labels[0], self.labels[1], dry_run=True, client=self.session)

    def scores(self) -> list[dict[str, Any]]:
        source, stored = self.trial.source, json.loads(self.folder.read("scores.json") or "{}")
        inputs = [each.fingerprint() for each in (self.image, *self.labels, self.mask) if each]
        identity = fingerprint(type(source).__name__, source.model_dump(), inputs)
        if stored.get("fingerprint") == identity:
            log.info("It is done already.")
            return stored["scores"]
        seconds: float | None
        if isinstance(source, Method):
            self.session.start()
            start = time.perf_counter()
            labels, seconds = self._segment(source), time.perf_counter() - start
        else:
            labels, seconds = self.labels[1], source.seconds
        scores = evaluate(self.labels[0], labels, mask=self.mask, layers=True, client=self.session)
        rows = [row | {"seconds": seconds} for row in scores.as_rows()]
        self.folder.write("truth_cells.parquet", encode_table(scores.cells, ".parquet"), durable=True)
        record = {"format": TRIAL_FORMAT, "fingerprint": identity, **self.trial.names, "scores": rows}
        self.folder.write("scores.json", json.dumps(record, indent=2).encode(), durable=True)
        return rows

    def _segment(self, method: Method, dry_run: bool = False) -> Any:
        out = (self.folder / "labels.zarr").path
        return unwrap(segment)(
            self.image, method, out, mask=self.mask, overwrite=True, dry_run=dry_run, client=self.session
        )
