"""A job as a sequence of stages, each of which leaves a record per task."""

from collections.abc import Callable, Iterable, Sized
from functools import partial
from hashlib import sha256
from math import prod
from typing import Any, TypeVar

from bigseg.cost import NO_COST, Cost
from bigseg.errors import BigsegError
from bigseg.geometry import Box, Grid, Triple
from bigseg.io.folder import Folder
from bigseg.io.volume import Volume
from bigseg.log import log
from bigseg.runtime.branches import complete, side_by_side
from bigseg.runtime.clusters.cluster import Cluster
from bigseg.runtime.gpu.devices import Device, driving_gpus
from bigseg.runtime.keys import key_of
from bigseg.runtime.plan import Step, Tiling
from bigseg.runtime.scratch.records import DamagedRecord, Records, Sections, encode
from bigseg.runtime.stage import COMPLETE, Stage
from bigseg.wording import option

T = TypeVar("T")
Item = TypeVar("Item")
FAN_IN = 16  # records that a task of a reduction combines
_SECONDS_PER_TASK = 1e-3
_SECONDS_PER_VOXEL = 4e-9  # to decode or encode it


class Run:
    """Does the stages of one job, or finds them done in its scratch.

    A stage's folder is named by a digest of its task, so a stage that is asked for twice, or again after a crash, is
    computed once. The job's code is called for its plan too, with a `PlanningRun`. So on the driver it may read records
    and voxels, and write, only within `fold`, `reduce` and `decide`.

    Attributes
    ----------
    block
        The shape that kernels see at once.
    device
        Where kernels run: "cpu" or "gpu".
    """

    def __init__(
        self,
        cluster: Cluster,
        scratch: Folder,
        block: Triple,
        device: Device,
        check: Callable[[], None],
        inputs: Iterable[Any] = (),
    ) -> None:
        """`check` raises an error if the job must stop. `inputs` are the sources that its fingerprint covers."""
        self.cluster, self.scratch, self.block, self.device, self._check = cluster, scratch, block, device, check
        self._inputs = {id(source): f"input {number}" for number, source in enumerate(inputs)}
        self._is_done: dict[str, bool] = {}  # by the name of each folder, in the order in which they were asked for
        self._earlier: set[str] = set()  # the folders that an earlier attempt left

    def tiling(self, shape: Triple) -> Tiling:
        """The blocks and the tiles of a volume of this shape."""
        return Tiling(shape, self.block)

    def map(
        self,
        name: str,
        task: Callable[[int], Sections],
        over: Sized,
        *,
        cost: Cost = NO_COST,
        reads: Iterable[Volume | None] = (),
        seal: Callable[[int], Any] | None = None,
        voxels: int = 0,
    ) -> Records:
        """Runs a stage, which records `task(i)` for each index of `over`.

        Parameters
        ----------
        name
            What the plan and the progress call the stage.
        task
            Returns a dictionary of arrays, tables and plain values. It must be picklable, and safe to repeat.
        over
            What the tasks stand for: often a `Grid` of tiles.
        cost
            What the largest task takes, besides computing the volumes that it reads.
        reads
            The volumes of which each task reads its box of the grid `over`. Their own costs are added.
        seal
            For a task that writes outside its record. It counts as done only while `seal(i)` equals its section "seal".
        voxels
            How many voxels the whole stage goes through, for its speed.
        """
        folder = self.new_folder(name, task, len(over))
        if not self._is_done[folder.name]:
            step = _step(name, over, cost, reads, voxels)
            seating = self.cluster.seating if self.device == "gpu" else None
            self._complete(Stage(step, folder, task, seal, seating, self.cluster, self._check))
            self._is_done[folder.name] = True
        return Records(folder, len(over))

    def fold(
        self, name: str, records: Records, combine: Callable[[list[T]], T], section: str = "value", *, assume: Any
    ) -> T:
        """Combines one section of all the records, in order, in a tree. While planning, the result is `assume`."""
        while len(records) > FAN_IN:
            records = self.map(name, partial(_combine, records, combine, section), range(0, len(records), FAN_IN))
        return self.decide(lambda: _combine(records, combine, section, 0)[section], assume=assume)

    def reduce(
        self,
        name: str,
        measure: Callable[[Box], T],
        grid: Grid,
        combine: Callable[[list[T]], T],
        *,
        cost: Cost = NO_COST,
        reads: Iterable[Volume | None] = (),
        assume: Any,
    ) -> T:
        """Measures each box of the grid, and combines the results. See `map` and `fold`."""
        task = partial(_measure, measure, grid)
        records = self.map(name, task, grid, cost=cost, reads=reads, voxels=prod(grid.shape))
        return self.fold(f"{name} sum", records, combine, assume=assume)

    def each(self, function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        """Calls `function` for each item, side by side. The items must be alike: the plan looks only at the first."""
        return side_by_side([partial(function, item) for item in items])

    def decide(self, function: Callable[[], T], *, assume: Any = None, cost: Cost = NO_COST) -> T:
        """Calls a function on the driver that reads records or voxels, or writes. While planning, gives `assume`."""
        return function()

    def share(self, name: str, sections: Sections) -> Records:
        """Puts what is too large to travel with each task where all of them can read it."""
        data = encode(sections)
        folder = self.new_folder(name, sha256(data).hexdigest())
        self.decide(partial(folder.write, Records.name(0), data))
        return Records(folder, 1)

    def new_folder(self, name: str, *depends_on: Any) -> Folder:
        """A folder in scratch, which is the same whenever the arguments are."""
        key = f"{key_of(depends_on, self._inputs)}-{name.replace(' ', '-')}"
        self._is_done.setdefault(key, False)
        return self.scratch / key

    def execute(self, job: Callable[["Run"], T]) -> T:
        """Calls `job`, and again whenever a damaged record has had to go."""
        if self.device != "gpu":
            return self._repairing(job)
        with driving_gpus(self.cluster.seating):
            return self._repairing(job)

    def _complete(self, stage: Stage) -> None:
        was_complete = stage.folder.name in self._earlier and stage.folder.read(COMPLETE) is not None
        [error] = complete([stage.as_done() if was_complete else stage])
        if error:
            raise error

    def _repairing(self, job: Callable[["Run"], T]) -> T:
        repaired: set[tuple[Any, ...]] = set()
        while True:
            self._is_done, self._earlier = {}, set(self.scratch.entries())
            try:
                return job(self)
            except DamagedRecord as damage:
                folder, index = damage.args
                if damage.args in repaired:
                    raise BigsegError(
                        f"Cannot read back {folder / Records.name(index)}. "
                        f"All workers must see the same {option('scratch')}."
                    ) from None
                log.warning(f"A record of the stage {folder.name.partition('-')[2]} is damaged, and is computed again.")
                repaired.add(damage.args)
                self._forget_stages_after(folder)
                folder.write(COMPLETE, None)

    def _forget_stages_after(self, folder: Folder) -> None:
        """A record that is computed again may number its rows differently, so nothing that read the old one stays."""
        asked = list(self._is_done)
        kept = set(asked[: asked.index(folder.name) + 1])
        for name in self.scratch.entries():
            if name[0].isdecimal() and name not in kept:
                (self.scratch / name).remove()


def _step(name: str, over: Sized, cost: Cost, reads: Iterable[Volume | None], voxels: int) -> Step:
    repeats: float = len(over)
    if isinstance(over, Grid):
        cost = sum((volume.reading_cost(over.largest) for volume in reads if volume), cost)
        repeats = prod(over.shape) / over.largest.size  # The boxes at the far faces are smaller.
    overhead = Cost(host_seconds=_SECONDS_PER_TASK * len(over) + _SECONDS_PER_VOXEL * voxels)
    files = Cost(files=cost.files * (len(over) - repeats))  # A small box has as many files as a large one.
    return Step(name, len(over), cost.repeated(repeats) + overhead + files, voxels)


def _measure(measure: Callable[[Box], Any], grid: Grid, index: int) -> Sections:
    return {"value": measure(grid[index])}


def _combine(records: Records, combine: Callable[[list[Any]], Any], section: str, index: int) -> Sections:
    members = range(index * FAN_IN, min(len(records), (index + 1) * FAN_IN))
    return {section: combine([records[member][section] for member in members])}
