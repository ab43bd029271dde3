"""Sends short tasks in bundles, which are long enough for Dask's scheduler and small enough to keep all threads busy.

The plan says how long a task takes. One in empty space takes far less, as does one that an earlier run has done. So
while bundles end early, the next ones get several times as many tasks, and hand back those that they have no time for.
"""

import pickle
from collections import deque
from collections.abc import Callable, Container, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import groupby, islice
from time import monotonic
from typing import Any, NamedTuple

from bigseg.errors import BigsegError
from bigseg.io.folder import Folder
from bigseg.runtime.clusters.pools import Signal
from bigseg.runtime.gpu.devices import Seating, task_on_gpu
from bigseg.runtime.scratch.records import DamagedRecord, Record, Records, Sections, encode, is_whole
from bigseg.runtime.stage import Stage
from bigseg.wording import option

_BUNDLE_SECONDS = 0.25
_BUNDLES_PER_SECOND = 250  # from all threads together; the scheduler can take about four times as many
_MOST_SHRINKAGE = 16  # of the last bundles of a stage
_BUNDLES_PER_THREAD = 2
_ENOUGH_BUNDLES = 512  # for a stage of short tasks; more would take the scheduler longer than they save the workers
_LARGEST_BUNDLE = 64
_GROWTH = 4  # A bundle ends early if so many times its tasks would have fitted.


class AllComputed(Signal):
    """Every task of a bundle had to be computed."""


class AllComputedEarly(AllComputed):
    """The same, in a small part of the bundle's time."""


class AllReused(Signal):
    """Every task of a bundle was done before."""


class Tally(NamedTuple):
    """How many of a bundle's first tasks were computed, and how many had been done before."""

    computed: int
    reused: int


Outcome = AllComputed | AllReused | Tally | BaseException


@dataclass
class Bundle:
    """Tasks of one job that a thread does in a row. Each comes as its pickled stage and its index."""

    job: str
    allowance: float  # the seconds that it should take
    haste: int = 1  # how many times as fast as planned its tasks are expected to be
    tasks: list[tuple[bytes, int]] = field(default_factory=list)
    seconds: float = 0  # by the plan

    def __call__(self) -> Outcome:
        """Expected errors are returned, which keeps tracebacks out of the workers' logs."""
        try:
            return self._work()
        except (BigsegError, DamagedRecord) as error:
            return error
        except MemoryError:
            return BigsegError(f"A worker ran out of memory. Give it more, or use a smaller {option('block')}.")

    def seconds_of(self, tasks: int) -> float:
        return self.seconds * tasks / len(self.tasks)

    def rest(self, done: int) -> Iterator["Bundle"]:
        """The tasks after the first `done`, bundled by the plan alone."""
        size = max(1, int(self.allowance / self.seconds_of(1)))
        for first in range(done, len(self.tasks), size):
            tasks = self.tasks[first : first + size]
            yield Bundle(self.job, self.allowance, tasks=tasks, seconds=self.seconds_of(len(tasks)))

    def _work(self) -> Outcome:
        start, computed = monotonic(), 0
        for done, (stage, index) in enumerate(self.tasks):
            if self.haste > 1 and monotonic() - start > self.allowance:
                return Tally(computed, done - computed)
            computed += _compute(index, *pickle.loads(stage))
        if computed < len(self.tasks):
            return Tally(computed, len(self.tasks) - computed) if computed else AllReused()
        return AllComputedEarly() if _GROWTH * (monotonic() - start) < self.allowance else AllComputed()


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


class Bundler:
    """Cuts stages into bundles as they are asked for. Jobs that have `failed` get no more."""

    def __init__(self, stages: list[Stage], threads: int, failed: Container[str]) -> None:
        self._failed, self._haste = failed, 1
        self._fresh, self._handed_back = self._bundles(stages, threads), deque[Bundle]()

    def take(self, count: int) -> list[Bundle]:
        """Up to so many bundles. Even if there are none, a running one may yet hand tasks back."""
        taken: list[Bundle] = []
        while self._handed_back and len(taken) < count:
            if (bundle := self._handed_back.popleft()).job not in self._failed:
                taken.append(bundle)
        return [*taken, *islice(self._fresh, count - len(taken))]

    def note(self, bundle: Bundle, outcome: AllComputed | AllReused | Tally) -> Tally:
        """Learns from a bundle that has ended, and returns what it has done."""
        if isinstance(outcome, AllComputedEarly | AllReused):
            self._haste = min(_GROWTH * bundle.haste, _LARGEST_BUNDLE)
        if not isinstance(outcome, Tally):
            return Tally(0, len(bundle.tasks)) if isinstance(outcome, AllReused) else Tally(len(bundle.tasks), 0)
        if sum(outcome) < len(bundle.tasks):
            self._haste = 1
            self._handed_back += bundle.rest(sum(outcome))
        return outcome

    def _bundles(self, stages: list[Stage], threads: int) -> Iterator[Bundle]:
        import cloudpickle

        most_tasks = _most_tasks(sum(stage.step.tasks for stage in stages), threads)
        seconds_left = sum(stage.step.cost.seconds for stage in stages)
        for job, own_stages in groupby(stages, lambda stage: str(stage.job)):
            bundle = Bundle(job, _allowance(seconds_left, threads), self._haste)
            for stage in own_stages:
                pickled = cloudpickle.dumps((stage.folder, stage.task, stage.seal, stage.seating))
                task_seconds = stage.step.cost.seconds / max(stage.step.tasks, 1)
                for index in range(stage.step.tasks):
                    if job in self._failed:
                        break
                    bundle.tasks.append((pickled, index))
                    bundle.seconds += task_seconds
                    # A task that is longer than the allowance counts as one allowance, so that haste bundles it too.
                    is_full = bundle.seconds >= bundle.haste * max(bundle.allowance, task_seconds)
                    if is_full or len(bundle.tasks) >= most_tasks:
                        yield bundle
                        seconds_left -= bundle.seconds
                        bundle = Bundle(job, _allowance(seconds_left, threads), self._haste)
            if bundle.tasks and job not in self._failed:
                yield bundle


def _most_tasks(tasks: int, threads: int) -> int:
    return min(_LARGEST_BUNDLE, tasks // min(_BUNDLES_PER_THREAD * threads, _ENOUGH_BUNDLES))


def _allowance(seconds_left: float, threads: int) -> float:
    """Bundles shrink toward the end of a stage, so that all threads finish together."""
    usual = max(_BUNDLE_SECONDS, threads / _BUNDLES_PER_SECOND)
    even_share = seconds_left / (_BUNDLES_PER_THREAD * threads)
    return max(usual / _MOST_SHRINKAGE, min(usual, even_share))
