"""Gets the tasks of stages done. They exchange data through scratch alone, so the executor holds only a window."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from typing import Any

from bigseg.errors import BigsegError
from bigseg.io.folder import Folder
from bigseg.runtime.clusters.cluster import Cluster
from bigseg.runtime.clusters.pools import Pool, Signal
from bigseg.runtime.gpu.devices import Seating, task_on_gpu
from bigseg.runtime.plan import Step
from bigseg.runtime.progress import Progress
from bigseg.runtime.scratch.records import DamagedRecord, Record, Records, Sections, encode, is_whole
from bigseg.wording import option

COMPLETE = "complete"  # This file in a stage's folder spares a later run a look at each of its records.
_WINDOW_PER_THREAD = 3  # bundles that the executor holds at a time
# Short tasks are sent in bundles, which are long enough for Dask's scheduler and small enough to keep all threads busy.
_BUNDLE_SECONDS = 0.25
_BUNDLES_PER_SECOND = 250  # from all threads together; the scheduler can take about four times as many
_MOST_SHRINKAGE = 16  # of the last bundles of a stage
_BUNDLES_PER_THREAD = 2
_ENOUGH_BUNDLES = 512  # for a stage of short tasks; more would take the scheduler longer than they save the workers
_LARGEST_BUNDLE = 64
_MARKS_PER_CALL = 16


@dataclass(frozen=True)
class Stage:
    step: Step
    folder: Folder
    task: Callable[[int], Sections]
    seal: Callable[[int], Any] | None
    seating: Seating | None  # on the GPU
    cluster: Cluster
    check: Callable[[], None]  # raises an error if the stage's job must stop
    is_done: bool = False

    @property
    def job(self) -> Folder:
        """The scratch folder, which tells one job's stages from another's."""
        return self.folder.parent

    def as_done(self) -> "Stage":
        """The same stage, for when an earlier run has finished it and only the progress needs to hear of it."""
        return replace(self, is_done=True)


class AllComputed(Signal):
    """Every task of a bundle had to be computed."""


class AllReused(Signal):
    """Every task of a bundle was done before."""


Outcome = AllComputed | AllReused | int | BaseException  # A number says how many of the tasks were computed.


@dataclass
class Bundle:
    """Tasks of one job that a thread does in a row. Each comes as its pickled stage and its index."""

    job: str
    tasks: list[tuple[bytes, int]] = field(default_factory=list)
    seconds: float = 0  # by the plan

    def __call__(self) -> Outcome:
        """Expected errors are returned, which keeps tracebacks out of the workers' logs."""
        try:
            computed = sum(_compute(index, *pickle.loads(stage)) for stage, index in self.tasks)
        except (BigsegError, DamagedRecord) as error:
            return error
        except MemoryError:
            return BigsegError(f"A worker ran out of memory. Give it more, or use a smaller {option('block')}.")
        if computed == len(self.tasks):
            return AllComputed()
        return computed or AllReused()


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


def _compute(
    index: int,
    folder: Folder,
    task: Callable[[int], Sections],
    seal: Callable[[int], Any] | None,
    seating: Seating | None,
) -> bool:
    """Whether the task had to be computed."""
    name = Records.name(index)
    data, version = folder.read_versioned(name)
    is_done = data is not None and is_whole(data)
    if is_done and (seal is None or seal(index) == Record(folder, index)["seal"]):
        return False
    with task_on_gpu(seating) if seating else nullcontext():
        sections = task(index)
    # If a worker that was given up for dead got there first, its record stands: others may have read it.
    folder.write(name, encode(sections), if_version=version)
    return True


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
        steps = [stage.step for stage in stages]
        name = ", ".join(dict.fromkeys(step.name for step in steps))
        tasks, voxels = sum(step.tasks for step in steps), sum(step.voxels for step in steps)
        self._progress = Progress(name, tasks, voxels, seconds=sum(step.cost.seconds for step in steps))

    def run(self) -> dict[str, BaseException]:
        """Returns the error of each job that has failed."""
        done = [stage.step for stage in self._stages if stage.is_done]
        self._progress.advance(0, sum(step.tasks for step in done), sum(step.cost.seconds for step in done))
        to_do = [stage for stage in self._stages if not stage.is_done]
        self._perform(self._progress.stage, self._bundles(to_do))
        self._mark([stage for stage in to_do if stage.seal is None and str(stage.job) not in self._failures])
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
            self._perform("mark", iter(calls))
        else:
            self._note([(call, call()) for call in calls])

    def _perform(self, name: str, calls: Iterator[Bundle | Marks]) -> None:
        pool = self._cluster.pool(name)
        try:
            self._feed(pool, calls)
        except Exception:
            pool.stop()
            raise
        finally:
            pool.abandon()

    def _feed(self, pool: Pool, calls: Iterator[Bundle | Marks]) -> None:
        while True:
            room = _WINDOW_PER_THREAD * self._cluster.resources.threads + 1 - len(pool)
            more = list(islice(calls, max(room, 0)))
            if more:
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
                if isinstance(outcome, Signal):
                    outcome = len(call.tasks) if isinstance(outcome, AllComputed) else 0
                computed += outcome
                reused += len(call.tasks) - outcome
                seconds += call.seconds
        self._progress.advance(computed, reused, seconds)

    def _check_jobs(self) -> None:
        for job, check in self._checks.items():
            try:
                check()
            except BigsegError as error:
                self._failures.setdefault(job, error)

    def _bundles(self, stages: list[Stage]) -> Iterator[Bundle]:
        import cloudpickle

        threads = self._cluster.resources.threads
        most_tasks = _most_tasks(sum(stage.step.tasks for stage in stages), threads)
        seconds_left = sum(stage.step.cost.seconds for stage in stages)
        most_seconds = _most_seconds(seconds_left, threads)
        for job, own_stages in groupby(stages, lambda stage: str(stage.job)):
            bundle = Bundle(job)
            for stage in own_stages:
                pickled = cloudpickle.dumps((stage.folder, stage.task, stage.seal, stage.seating))
                task_seconds = stage.step.cost.seconds / max(stage.step.tasks, 1)
                for index in range(stage.step.tasks):
                    if job in self._failures:
                        break
                    bundle.tasks.append((pickled, index))
                    bundle.seconds += task_seconds
                    if bundle.seconds >= most_seconds or len(bundle.tasks) >= most_tasks:
                        yield bundle
                        seconds_left -= bundle.seconds
                        bundle, most_seconds = Bundle(job), _most_seconds(seconds_left, threads)
            if bundle.tasks and job not in self._failures:
                yield bundle


def _most_tasks(tasks: int, threads: int) -> int:
    return min(_LARGEST_BUNDLE, tasks // min(_BUNDLES_PER_THREAD * threads, _ENOUGH_BUNDLES))


def _most_seconds(seconds_left: float, threads: int) -> float:
    """Bundles shrink toward the end of a stage, so that all threads finish together."""
    usual = max(_BUNDLE_SECONDS, threads / _BUNDLES_PER_SECOND)
    even_share = seconds_left / (_BUNDLES_PER_THREAD * threads)
    return max(usual / _MOST_SHRINKAGE, min(usual, even_share))
