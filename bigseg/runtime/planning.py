"""Finds a job's stages and their costs by calling the job's own code, without running a task."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, TypeVar

from bigseg.cost import NO_COST, Cost
from bigseg.geometry import Triple
from bigseg.io.folder import MemoryFolder
from bigseg.log import log
from bigseg.runtime.clusters.cluster import Cluster
from bigseg.runtime.plan import Step
from bigseg.runtime.run import Run
from bigseg.runtime.stage import Stage

T = TypeVar("T")
Item = TypeVar("Item")
_is_planning = ContextVar("is_planning", default=False)
# What a job says while it is planned rests on assumed values.
log.addFilter(lambda record: not _is_planning.get())


class PlanningRun(Run):
    """It notes each stage, and answers each question about the data with what the caller assumes."""

    def __init__(self, cluster: Cluster, block: Triple, inputs: Iterable[Any] = ()) -> None:
        super().__init__(cluster, MemoryFolder.new(), block, "cpu", lambda: None, inputs)
        self._steps: list[Step] = []
        self._repeats = 1

    def steps_of(self, job: Callable[[Run], Any]) -> list[Step]:
        token = _is_planning.set(True)
        try:
            job(self)
        finally:
            _is_planning.reset(token)
        return self._steps

    def each(self, function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        if not (items := list(items)):
            return []
        self._repeats *= len(items)
        result = function(items[0])
        self._repeats //= len(items)
        return [result] * len(items)

    def decide(self, function: Callable[[], T], *, assume: Any = None, cost: Cost = NO_COST) -> T:
        if cost != NO_COST:
            self._note(Step("", 0, cost))
        return assume

    def _complete(self, stage: Stage) -> None:
        self._note(stage.step)

    def _note(self, step: Step) -> None:
        repeats = self._repeats
        cost = step.cost.repeated(repeats)
        self._steps.append(Step(step.name, step.tasks * repeats, cost, step.voxels * repeats, copies=repeats))
