"""Decides a job's device, once, for the kernels and the networks alike."""

from collections.abc import Callable
from dataclasses import replace

from bigseg.errors import BigsegError
from bigseg.geometry import Triple, triple
from bigseg.io.layout import shard_shape
from bigseg.log import log
from bigseg.runtime.clusters.cluster import Cluster, Resources
from bigseg.runtime.execution import Execution
from bigseg.runtime.gpu.cards import Check, NoGpu
from bigseg.runtime.gpu.devices import refusal
from bigseg.runtime.plan import Plan, Planner, Step, make_plan

# These three are estimates. None has been measured on a card.
_GPU_START_SECONDS = 10  # to load CuPy and the kernels; a first run, which compiles them, takes longer
_CORES_PER_CARD = 64  # that do our kernels' work in the same time
_CORES_PER_CARD_FOR_NETWORKS = 1000
_NO_GAIN = "a GPU would not speed this job up"


def plan_job(
    cluster: Cluster,
    on_gpus: Callable[[Check], Resources],
    execution: Execution,
    shape: Triple,
    frames: int,
    planner: Planner,
) -> Plan:
    """`on_gpus` gives the cluster's resources on those of its cards that pass a check, or raises `NoGpu`."""

    def plan_on(resources: Resources) -> Plan:
        return make_plan(shape, frames, planner, execution.block, resources, is_short=cluster.in_this_process)

    def plan_on_cpu(reason: str) -> Plan:
        return plan_on(replace(cluster.resources, device=f"{cluster.resources.device} ({reason})"))

    if execution.device == "cpu":
        return plan_on(cluster.resources)
    if execution.device == "auto" and (absence := cluster.lack_of_gpus()):
        return plan_on_cpu(f"no GPU: {absence}")
    steps = planner(typical_block(shape, execution))
    check = Check(with_torch=any(step.cost.needs_torch for step in steps), repeats_failed=execution.device == "gpu")
    if execution.device == "gpu":
        try:
            return plan_on(on_gpus(check))
        except NoGpu as reason:
            raise refusal(reason) from None

    if not pays(steps, cluster.resources.threads):
        return plan_on_cpu(_NO_GAIN)
    try:
        resources = on_gpus(check)
        if not pays(steps, cluster.resources.threads, resources.gpus):
            return plan_on_cpu(_NO_GAIN)
        return _fitting(plan_on, resources)
    except NoGpu as reason:
        log.warning(f"This job would be faster on a GPU, but {reason}. It is planned for the CPU.")
        return plan_on_cpu(f"no GPU: {reason}")


def typical_block(shape: Triple, execution: Execution) -> Triple:
    """A block by which to estimate a job's time, before its workers and its device are known."""
    return triple(map(min, execution.block or shard_shape(shape), shape))


def pays(steps: list[Step], cores: int, cards: float = float("inf")) -> bool:
    """Whether the cards would save the cores more time than it takes to start them."""
    saved = 0.0
    for step in steps:
        cores_of_cards = cards * (_CORES_PER_CARD_FOR_NETWORKS if step.cost.needs_torch else _CORES_PER_CARD)
        saved += step.cost.kernel_seconds * (1 / min(cores, max(step.tasks, 1)) - 1 / cores_of_cards)
    return saved > _GPU_START_SECONDS


def _fitting(plan_on: Callable[[Resources], Plan], resources: Resources) -> Plan:
    try:
        return plan_on(resources)
    except BigsegError as obstacle:
        raise NoGpu(f"it does not fit there: {str(obstacle).rstrip('.')}") from None
