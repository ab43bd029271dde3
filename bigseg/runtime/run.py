"""Runs stages on Dask. Tasks exchange data through scratch alone, so the scheduler holds only a window of them."""

import functools
import pickle
from collections.abc import Callable, Sized
from dataclasses import dataclass
from itertools import islice
from math import prod
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4

from bigseg.errors import BigsegError
from bigseg.geometry import Box, Grid, Triple
from bigseg.io.folder import Folder
from bigseg.log import log
from bigseg.runtime.devices import Device, keep_freed_memory
from bigseg.runtime.plan import Step, Tiling
from bigseg.runtime.progress import Progress
from bigseg.runtime.records import DamagedRecord, Record, Records, Sections, encode, is_whole

if TYPE_CHECKING:
    from bigseg.runtime.cluster import Cluster

T = TypeVar("T")
FAN_IN = 16
_TASKS_PER_THREAD = 3
_FEW_TASKS = 8  # of bookkeeping take less time than a round trip to the scheduler
_COMPLETE = "complete"


@dataclass(frozen=True)
class Stage:
    folder: Folder
    task: Callable[[int], Sections]
    seal: Callable[[int], Any] | None


def perform(pickled_stage: bytes, index: int) -> bool | Exception:
    """Whether the task had to be computed. Expected errors are returned, which keeps tracebacks out of the logs."""
    keep_freed_memory()
    stage, name = pickle.loads(pickled_stage), Records.name(index)
    try:
        data, version = stage.folder.read_versioned(name)
        is_done = data is not None and is_whole(data)
        if is_done and (stage.seal is None or stage.seal(index) == Record(stage.folder, index)["seal"]):
            return False
        # If a worker that was given up for dead got there first, its record stands: others may have read it.
        stage.folder.write(name, encode(stage.task(index)), if_version=version)
    except (BigsegError, DamagedRecord) as error:
        return error
    except MemoryError:
        return BigsegError("A worker ran out of memory. Give it more, or use a smaller --block.")
    return True


class Run:
    """The stages of a job must come in the same order each time: that is how a repeated job finds its records."""

    def __init__(
        self, cluster: "Cluster", scratch: Folder, block: Triple, device: Device, check: Callable[[], None]
    ) -> None:
        self.cluster, self.scratch, self.block, self.device, self._check = cluster, scratch, block, device, check
        self._folders = 0

    def execute(self, job: Callable[["Run"], T]) -> T:
        """Calls `job`, and again whenever a damaged record has had to go."""
        repaired: set[tuple[Any, ...]] = set()
        while True:
            self._folders = 0
            try:
                return job(self)
            except DamagedRecord as damage:
                folder, index = damage.args
                if damage.args in repaired:
                    raise BigsegError(
                        f"Cannot read back {folder / Records.name(index)}. All workers must see the same --scratch."
                    ) from None
                log.warning(f"A record of the stage {folder.name} is damaged, and is computed again.")
                repaired.add(damage.args)
                self.forget_later_stages(folder)
                folder.write(_COMPLETE, None)

    def forget_later_stages(self, folder: Folder) -> None:
        for later in (name for name in self.scratch.entries() if name > folder.name):
            (self.scratch / later).remove()

    def tiling(self, shape: Triple) -> Tiling:
        return Tiling(shape, self.block)

    def new_folder(self, name: str) -> Folder:
        self._folders += 1
        return self.scratch / f"{self._folders:07d}-{name.replace(' ', '-')}"

    def map(
        self,
        name: str,
        task: Callable[[int], Sections],
        over: Sized,
        seal: Callable[[int], Any] | None = None,
        voxels: int = 0,
    ) -> Records:
        """Records `task(i)` for each index of `over`.

        A task that writes outside its record counts as done only while `seal(i)` equals its section `seal`.
        """
        import cloudpickle

        stage = Stage(self.new_folder(name), task, seal)
        with Progress(name, len(over), voxels) as progress:
            if stage.folder.read(_COMPLETE) is None:
                if self.cluster.in_this_process and len(over) <= (1 if voxels else _FEW_TASKS):
                    _perform_here(cloudpickle.dumps(stage), len(over), progress)
                else:
                    self._dispatch(name, cloudpickle.dumps(stage), len(over), progress)
                if seal is None:
                    stage.folder.write(_COMPLETE, b"")
            else:
                progress.advance(computed=0, reused=len(over))
        return Records(stage.folder, len(over))

    def share(self, name: str, sections: Sections) -> Records:
        """Puts what is too large to travel with each task where all of them can read it."""
        folder = self.new_folder(name)
        folder.write(Records.name(0), encode(sections))
        return Records(folder, 1)

    def fold(self, name: str, records: Records, combine: Callable[[list[T]], T], section: str = "value") -> T:
        """Combines one section of all the records, in order, in a tree."""
        while len(records) > FAN_IN:
            task = functools.partial(_combine, records, combine, section)
            records = self.map(name, task, range(0, len(records), FAN_IN))
        return _combine(records, combine, section, 0)[section]

    def reduce(self, name: str, measure: Callable[[Box], T], grid: Grid, combine: Callable[[list[T]], T]) -> T:
        records = self.map(name, functools.partial(_measure, measure, grid), grid, voxels=prod(grid.shape))
        return self.fold(f"{name} sum", records, combine)

    def _dispatch(self, name: str, stage: bytes, count: int, progress: Progress) -> None:
        client, token = self.cluster.client, uuid4().hex
        indices, finished = iter(range(count)), SimpleQueue[Any]()
        running: dict[Any, Any] = {}
        failure: BaseException | None = None
        try:
            while True:
                room = _TASKS_PER_THREAD * self.cluster.resources.threads + 4 - len(running)
                if not failure and (batch := list(islice(indices, max(room, 0)))):
                    keys = [(f"{name}-{token}", index) for index in batch]
                    for future in client.map(perform, [stage] * len(batch), batch, key=keys):
                        running[future.key] = future
                        future.add_done_callback(finished.put)
                if not running:
                    break
                for future in _take_all(finished):
                    if (outcome := _outcome(future)) is None:
                        future.add_done_callback(finished.put)
                        continue
                    del running[future.key]
                    if isinstance(outcome, bool):
                        progress.advance(computed=outcome, reused=not outcome)
                    else:
                        # The other tasks get to finish, so that none writes to scratch once the run has ended.
                        failure = failure or outcome
                    future.release()
                progress.advance(0, 0)
                self._check()
                self.cluster.tend()
        finally:
            for future in running.values():
                future.release()
        if failure:
            raise failure


def _perform_here(stage: bytes, count: int, progress: Progress) -> None:
    for index in range(count):
        if isinstance(outcome := perform(stage, index), Exception):
            raise outcome
        progress.advance(computed=outcome, reused=not outcome)


def fold_step(name: str, records: int, memory: float = 0, scratch: float = 0) -> Step:
    """The cost of `Run.fold`."""
    counts = []
    while records > FAN_IN:
        counts.append(records := -(-records // FAN_IN))
    return Step((name,) * len(counts), sum(counts), host_memory=memory, scratch=scratch)


def _take_all(queue: SimpleQueue[T]) -> list[T]:
    try:
        return [queue.get(timeout=1), *(queue.get() for _ in range(queue.qsize()))]
    except Empty:
        return []


def _outcome(future: Any) -> bool | BaseException | None:
    """None if the worker died before its answer was fetched, so that Dask runs the task again."""
    from concurrent.futures import CancelledError

    from distributed import KilledWorker

    try:
        return future.result(timeout=5)
    except TimeoutError:
        return future.exception() if future.status == "error" else None
    except KilledWorker:
        return BigsegError("Workers keep dying, most likely for want of memory. Give them more, or a smaller --block.")
    except CancelledError:
        return BigsegError("The Dask scheduler went away. Repeat the command to continue.")
    except Exception as error:
        return error


def _measure(measure: Callable[[Box], Any], grid: Grid, index: int) -> Sections:
    return {"value": measure(grid[index])}


def _combine(records: Records, combine: Callable[[list[Any]], Any], section: str, index: int) -> Sections:
    members = range(index * FAN_IN, min(len(records), (index + 1) * FAN_IN))
    return {section: combine([records[member][section] for member in members])}
