"""Gets the tasks of stages done. They exchange data through scratch alone, so the executor holds only a window."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

from bigseg.errors import BigsegError
from bigseg.io.folder import Folder
from bigseg.runtime.bundles import AllComputed, Bundle, Bundler, Outcome
from bigseg.runtime.clusters.cluster import Cluster
from bigseg.runtime.clusters.pools import Call, Pool
from bigseg.runtime.progress import Progress
from bigseg.runtime.stage import COMPLETE, Stage

_WINDOW_PER_THREAD = 3  # bundles that the executor holds at a time
_MARKS_PER_CALL = 16

Supply = Callable[[int], Sequence[Call]]  # gives up to so many calls


@dataclass
class Marks:
    """Marks some of a job's stages as complete."""

    job: str
    folders: list[Folder]

    def __call__(self) -> Outcome:
        try:
            for folder in self.folders:
                folder.write(COMPLETE, b"")
        except BigsegError as error:
            return error
        return AllComputed()


def dispatch(stages: list[Stage]) -> list[BaseException | None]:
    """Does the stages, all at once. Returns for each the error that has stopped its job, if there is one.

    After a failure the job's other tasks get to finish, so that none writes to scratch once the run has ended.
    """
    stages_on: dict[Cluster, dict[Folder, Stage]] = defaultdict(dict)
    for stage in stages:
        stages_on[stage.cluster][stage.folder] = stage
    failures: dict[str, BaseException] = {}
    for cluster, distinct in stages_on.items():
        failures |= _Batch(cluster, list(distinct.values())).run()
    return [failures.get(str(stage.job)) for stage in stages]


class _Batch:
    """Stages that run at once on one cluster."""

    def __init__(self, cluster: Cluster, stages: list[Stage]) -> None:
        self._cluster, self._stages = cluster, stages
        self._checks = {str(stage.job): stage.check for stage in stages}
        self._failures: dict[str, BaseException] = {}
        self._to_do = [stage for stage in stages if not stage.is_done]
        self._bundler = Bundler(self._to_do, cluster.resources.threads, self._failures)
        steps = [stage.step for stage in stages]
        name = ", ".join(dict.fromkeys(step.name for step in steps))
        tasks, voxels = sum(step.tasks for step in steps), sum(step.voxels for step in steps)
        self._progress = Progress(name, tasks, voxels, seconds=sum(step.cost.seconds for step in steps))

    def run(self) -> dict[str, BaseException]:
        """Returns the error of each job that has failed."""
        done = [stage.step for stage in self._stages if stage.is_done]
        self._progress.advance(0, sum(step.tasks for step in done), sum(step.cost.seconds for step in done))
        self._perform(self._progress.stage, self._bundler.take)
        self._mark([stage for stage in self._to_do if stage.seal is None and str(stage.job) not in self._failures])
        if not self._failures:
            self._progress.end()
        return self._failures

    def _mark(self, stages: list[Stage]) -> None:
        """The driver would write the marks of many time points one after another, while all the workers wait."""
        calls = []
        for job, own_stages in groupby(stages, lambda stage: str(stage.job)):
            folders = [stage.folder for stage in own_stages]
            calls += [Marks(job, folders[at : at + _MARKS_PER_CALL]) for at in range(0, len(folders), _MARKS_PER_CALL)]
        if len(stages) > _MARKS_PER_CALL:
            left = iter(calls)
            self._perform("mark", lambda count: list(islice(left, count)))
        else:
            self._note([(call, call()) for call in calls])

    def _perform(self, name: str, supply: Supply) -> None:
        pool = self._cluster.pool(name)
        try:
            self._feed(pool, supply)
        except Exception:
            pool.stop()
            raise
        finally:
            pool.abandon()

    def _feed(self, pool: Pool, supply: Supply) -> None:
        while True:
            room = _WINDOW_PER_THREAD * self._cluster.resources.threads + 1 - len(pool)
            if more := supply(max(room, 0)):
                pool.submit(more)
            if not len(pool):
                return
            self._note(pool.collect())
            self._check_jobs()
            self._cluster.tend()

    def _note(self, ended: list[tuple[Any, Outcome]]) -> None:
        computed, reused, seconds = 0, 0, 0.0
        for call, outcome in ended:
            if isinstance(outcome, BaseException):
                self._failures.setdefault(call.job, outcome)
            elif isinstance(call, Bundle):
                tally = self._bundler.note(call, outcome)
                computed += tally.computed
                reused += tally.reused
                seconds += call.seconds_of(sum(tally))
        self._progress.advance(computed, reused, seconds)

    def _check_jobs(self) -> None:
        for job, check in self._checks.items():
            try:
                check()
            except BigsegError as error:
                self._failures.setdefault(job, error)
