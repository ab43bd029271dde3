"""Chooses the block, and says beforehand what a job will need."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from math import ceil, prod
from typing import Any

from bigseg.cost import Cost
from bigseg.errors import BigsegError
from bigseg.geometry import Grid, Triple, ceil_div, plus, times, triple
from bigseg.io.layout import compact_box, shard_shape
from bigseg.runtime.clusters.cluster import Resources
from bigseg.wording import option

WORKER_OVERHEAD = 450 * 10**6  # an idle worker, with its libraries loaded and kernels compiled
LARGEST_BLOCK = 2**30  # with its halo; kernels index a block in 32 bits
GPU_BATCH = 2  # patches that a network takes at once
_CPU_BLOCK = 2**21  # In a large volume, larger blocks take much more memory and save little time.
_GPU_BLOCK = 2**26
# A short job has small shards. Its blocks may hold several, up to so many voxels, which spares it seams.
_MOST_SHARDS, _SHORT_BLOCK = 8, 2**24
_GPU_WORKING_SPACE = 2**24  # bytes of a thread's row buffers, however small the block
_SMALLEST_CHOSEN_BLOCK = 2**15
_USABLE_MEMORY = 0.9
_NOTES_PER_STAGE, _NOTES_PER_JOB = 2, 4  # files in scratch, besides the records
_SMALLEST_FILE = 4096  # bytes


@dataclass(frozen=True)
class Step:
    """A stage as the plan sees it. Its cost has the memory of one task, and the time and the files of all."""

    name: str  # empty for work on the driver
    tasks: int  # each leaves a file in scratch
    cost: Cost
    voxels: int = 0
    copies: int = 1  # of the stage, that run side by side


@dataclass(frozen=True)
class Tiling:
    """A task takes a *tile* of whole blocks that is about as large as a shard, so that files follow the shards."""

    shape: Triple
    block: Triple

    @property
    def blocks(self) -> Grid:
        return Grid(self.shape, self.block)

    @property
    def tiles(self) -> Grid:
        wanted = zip(shard_shape(self.shape), self.block, strict=True)
        return Grid(self.shape, times(self.block, (max(1, round(side / block)) for side, block in wanted)))

    def padded_block(self, halo: Triple) -> int:
        return prod(plus(self.blocks[0].shape, times(halo, (2, 2, 2))))

    def padded_tile(self, halo: Triple) -> int:
        return prod(plus(self.tiles[0].shape, times(halo, (2, 2, 2))))

    def whole_shards(self, shard: Triple) -> Grid:
        """The tasks of a stage that writes: as many shards as a block holds."""
        return Grid(self.shape, times(shard, (max(1, b // s) for b, s in zip(self.block, shard, strict=True))))


Planner = Callable[[Triple], list[Step]]  # from a block to the steps of a job


@dataclass(frozen=True)
class Plan:
    """What `dry_run=True` returns: the stages of a job, and what it will need.

    Memory and scratch are upper estimates, and `files` counts output and scratch. `seconds` is a rough estimate of the
    time that one core would take. A job of a few seconds runs on threads, and every other is `on_dask`. A plan of
    `each` has one of its `volumes` for each file; `shape` and `block` are then those of the largest.

    Examples
    --------
    >>> plan = bigseg.segment("nuclei.tif", bigseg.Threshold(level=100), dry_run=True)
    >>> plan.stages
    ['components', 'resolve', 'sort', 'count', 'write']
    """

    shape: Triple
    block: Triple
    blocks: int
    stages: list[str]
    tasks: int
    device: str
    on_gpu: bool
    workers: int
    threads_per_worker: int
    worker_memory_bytes: int
    gpu_memory_bytes: int
    scratch_bytes: int
    files: int
    seconds: float
    on_dask: bool = False
    volumes: int = 1

    def then(self, other: "Plan") -> "Plan":
        """The plan of two jobs that run one after the other."""
        sums = {name: getattr(self, name) + getattr(other, name) for name in ("tasks", "files", "seconds")}
        sums["stages"] = self.stages + [stage for stage in other.stages if stage not in self.stages]
        peaks = {
            name: max(value, getattr(other, name)) for name, value in vars(self).items() if name.endswith("_bytes")
        }
        device = other.device if other.on_gpu else self.device
        on_gpu, on_dask = self.on_gpu or other.on_gpu, self.on_dask or other.on_dask
        return replace(self, **sums, **peaks, device=device, on_gpu=on_gpu, on_dask=on_dask)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        from dask.utils import format_bytes

        shape, block = (" × ".join(map(str, sides)) for sides in (self.shape, self.block))
        rows = {"Volume": shape, "Blocks": f"{self.blocks:,} of {block}"}
        if self.volumes > 1:
            rows = {
                "Volumes": f"{self.volumes:,}, of which the largest is {shape}",
                "Blocks": f"{self.blocks:,} in all; those of the largest are {block}",
            }
        rows |= {
            "Stages": f"{', '.join(self.stages)} ({self.tasks:,} tasks)",
            "Runs on": "a Dask cluster" if self.on_dask else "threads of this process",
            "Workers": f"{self.workers} with {self.threads_per_worker} thread(s) each, on {self.device}",
            "Memory per worker": format_bytes(self.worker_memory_bytes),
            "GPU memory per worker": format_bytes(self.gpu_memory_bytes),
            "Scratch": format_bytes(self.scratch_bytes),
            "Files": f"{self.files:,}",
        }
        return "\n".join(f"{name:<23}{value}" for name, value in rows.items())


def make_plan(
    shape: Triple, frames: int, planner: Planner, block: Triple | None, resources: Resources, is_short: bool
) -> Plan:
    """Plans a job on `frames` volumes of this shape with the largest block that fits, and refuses it if none does."""
    for candidate in [triple(map(min, block, shape))] if block else _candidates(shape, planner, resources, is_short):
        steps = planner(candidate)
        plan = _add_up(Tiling(shape, candidate), frames, steps, resources)
        if not (obstacle := _obstacle(plan, steps, resources)):
            return plan
    raise BigsegError(obstacle)


def _candidates(shape: Triple, planner: Planner, resources: Resources, is_short: bool) -> list[Triple]:
    shard, as_block = prod(shard_shape(shape)), triple(map(min, shard_shape(shape), shape))
    if resources.gpus:
        voxels = _doubled(shape, shard, _GPU_BLOCK, least_blocks=2 * resources.threads)
    elif is_short and shard < _SHORT_BLOCK and any(step.cost.has_seams for step in planner(as_block)):
        most = min(_MOST_SHARDS * shard, _SHORT_BLOCK)
        voxels = _doubled(shape, shard, most, least_blocks=4 * resources.threads - 3)
    else:
        voxels = min(_CPU_BLOCK, shard)
    sizes = [voxels >> halvings for halvings in range(30) if voxels >> halvings >= min(voxels, _SMALLEST_CHOSEN_BLOCK)]
    return [triple(map(min, compact_box(shape, size), shape)) for size in sizes]


def _doubled(shape: Triple, voxels: int, most: int, least_blocks: int) -> int:
    """Doubles a block's voxels as long as there stay enough blocks for all threads."""
    while voxels < most and prod(ceil_div(shape, compact_box(shape, 2 * voxels))) >= least_blocks:
        voxels *= 2
    return voxels


def _add_up(tiling: Tiling, frames: int, steps: list[Step], resources: Resources) -> Plan:
    on_gpu = bool(resources.gpus)
    costs = [step.cost for step in steps] or [Cost()]
    total = sum(costs, Cost())
    busy = min(resources.threads_per_worker, max((step.tasks for step in steps), default=1))
    on_card = max(cost.memory * (GPU_BATCH if cost.needs_torch else busy) for cost in costs)
    per_thread = max(cost.host_memory + (0 if on_gpu else cost.memory) for cost in costs)
    tasks = sum(step.tasks for step in steps)
    small_files = tasks + _NOTES_PER_STAGE * sum(step.copies for step in steps) + _NOTES_PER_JOB
    return Plan(
        shape=tiling.shape,
        block=tiling.block,
        blocks=frames * len(tiling.blocks),
        stages=[step.name for step in steps if step.name],
        tasks=tasks,
        device=resources.device,
        on_gpu=on_gpu,
        workers=resources.workers,
        threads_per_worker=resources.threads_per_worker,
        worker_memory_bytes=int(WORKER_OVERHEAD + total.resident + busy * per_thread),
        gpu_memory_bytes=int(total.resident + on_card + busy * _GPU_WORKING_SPACE) if on_gpu else 0,
        scratch_bytes=int(total.scratch) + _SMALLEST_FILE * small_files,
        files=small_files + ceil(total.files),
        seconds=total.seconds,
    )


def _obstacle(plan: Plan, steps: list[Step], resources: Resources) -> str | None:
    blocks = f"Blocks of {' × '.join(map(str, plan.block))}"
    if (largest := max((step.cost.largest_array for step in steps), default=0)) > LARGEST_BLOCK:
        return (
            f"{blocks} hold {largest:,} voxels with their halo; the limit is {LARGEST_BLOCK:,}. "
            f"Use a smaller {option('block')}, or check the filter's size against the voxel size."
        )
    fewer_threads = f"fewer {option('threads')}"
    more_memory = f"{fewer_threads}, or give each more {option('memory')}"
    for kind, needed, present, remedy in (
        ("memory", plan.worker_memory_bytes, resources.worker_memory, more_memory),
        ("GPU memory", plan.gpu_memory_bytes, resources.gpu_memory, fewer_threads),
    ):
        if needed > _USABLE_MEMORY * present:
            from dask.utils import format_bytes

            return (
                f"{blocks} need {format_bytes(needed)} of {kind} per worker with {plan.threads_per_worker} thread(s), "
                f"but a worker can use {format_bytes(int(_USABLE_MEMORY * present))}. "
                f"Use a smaller {option('block')} or {remedy}."
            )
    return None
