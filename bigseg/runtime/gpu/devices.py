"""Where a task computes. A job's device is decided once, before it starts, and no worker takes another."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from bigseg.errors import BigsegError
from bigseg.kernels.backend.arrays import Array, load_cupy
from bigseg.runtime.gpu.cards import Check, NoGpu, working_cards
from bigseg.wording import either, option

Device = Literal["auto", "cpu", "gpu"]
WORKER_PREFIX = "bigseg-"  # of the names of the workers that bigseg starts
_OUT_OF_MEMORY = re.compile("out of memory|_ALLOC_FAILED|_ALLOCATION_FAILED|bad_alloc", re.IGNORECASE)
_FROM_CUDA = re.compile(r"\bCUDA\b|cudaError|CUDA_ERROR|cuDNN|CUDNN_STATUS|CUBLAS_STATUS")


class GpuError(BigsegError):
    """A card, its driver or its libraries failed during a job."""


@dataclass(frozen=True)
class Seating:
    """Which card each worker computes on. A worker that is not listed finds and checks one itself."""

    card_of_worker: dict[str, int] = field(default_factory=dict)
    own_card: int | None = None  # of the process that planned the job, if the cards are on its machine
    memory_limit: int = 0  # for each of our own workers, if they share a card


class _Seat(NamedTuple):
    card: int | None = None  # while it computes for a job on the GPU
    leaves_cards_alone: bool = False


# Of a task's thread, or of a job: several of those take turns in the caller's thread.
_seat = ContextVar("seat", default=_Seat())  # noqa: B039
# For each card. They outlive a call's threads, since CuPy keeps freed memory for the stream that used it.
_idle_streams: dict[int, list[Any]] = {}


def upload(array: np.ndarray, device: Device) -> Array:
    """Only a plan can turn "auto" into "gpu", so what is computed without one stays on the CPU."""
    if device != "gpu" or _seat.get().leaves_cards_alone:
        return array
    if _seat.get().card is None:
        # The thread is the caller's, who reads a lazy result. Its card and its stream stay as the caller set them.
        _checked_card(None)
    return load_cupy().asarray(array)


def own_card() -> int:
    """The card on which this thread's job computes."""
    return _seat.get().card or 0


def refusal(reason: NoGpu) -> BigsegError:
    return BigsegError(f"{option('device', 'gpu')} needs a working GPU, but {reason}. Use {option('device', 'cpu')}.")


@contextmanager
def task_on_gpu(seating: Seating) -> Iterator[None]:
    worker = current_worker() or ""
    card = seating.card_of_worker.get(worker, seating.own_card)
    if card is None:
        card = _checked_card(turn_of_worker(worker))
    with _seated(card, leaves_cards_alone=False), _explained_errors():
        cupy = load_cupy()
        # Never `with Device`: leaving it selects GPU 0, and so opens a card that may be another worker's.
        cupy.cuda.Device(card).use()
        if seating.memory_limit and worker.startswith(WORKER_PREFIX):
            cupy.get_default_memory_pool().set_limit(size=seating.memory_limit)
        with _own_stream(card):
            yield


@contextmanager
def _own_stream(card: int) -> Iterator[None]:
    """A stream for each running task lets one block's transfers overlap another's kernels."""
    idle = _idle_streams.setdefault(card, [])
    try:
        stream = idle.pop()
    except IndexError:
        stream = load_cupy().cuda.Stream(non_blocking=True)
    try:
        with stream:
            yield
    finally:
        idle.append(stream)


@contextmanager
def driving_gpus(seating: Seating) -> Iterator[None]:
    """For the caller's thread, which runs a job between its stages.

    The little that it computes stays on the host: the cards are the workers', and may be on other machines.
    """
    with _seated(seating.own_card, leaves_cards_alone=True), _explained_errors():
        yield


@contextmanager
def _seated(card: int | None, leaves_cards_alone: bool) -> Iterator[None]:
    token = _seat.set(_Seat(card, leaves_cards_alone))
    try:
        yield
    finally:
        _seat.reset(token)


def turn_of_worker(name: object) -> int:
    """Workers that bigseg starts are numbered, as are those of a `LocalCluster`, and take a machine's GPUs in turn."""
    numbered = re.fullmatch(rf"(?:{WORKER_PREFIX}(?:.*-)?)?(\d+)", str(name))
    return int(numbered[1]) if numbered else 0


def current_worker() -> str | None:
    """The name of the Dask worker whose task this thread runs, if it runs one."""
    if "distributed" not in sys.modules:
        return None
    from distributed import get_worker

    try:
        return str(get_worker().name)
    except ValueError:
        return None


@cache
def _checked_card(turn: int | None) -> int:
    try:
        return working_cards(Check(), turn)[0].index
    except NoGpu as reason:
        raise refusal(reason) from None


def is_out_of_memory(error: BaseException) -> bool:
    """CuPy's pool, CUDA, its libraries and PyTorch each say it in their own way."""
    return isinstance(error, MemoryError) or (_is_from_gpu(error) and bool(_OUT_OF_MEMORY.search(str(error))))


def release_gpu_memory() -> None:
    """CuPy and PyTorch each keep what was freed, where neither the other nor the driver can use it."""
    if _seat.get().card is not None and not _seat.get().leaves_cards_alone:
        load_cupy().get_default_memory_pool().free_all_blocks()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()


def _is_from_gpu(error: BaseException) -> bool:
    is_cupys = type(error).__module__.startswith("cupy")
    return is_cupys or (isinstance(error, RuntimeError) and bool(_FROM_CUDA.search(str(error))))


def one_line(error: BaseException) -> str:
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]]).rstrip(".")


@contextmanager
def _explained_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not _is_from_gpu(error):
            raise
        again = either(python="repeat the call", command="repeat the command")
        if is_out_of_memory(error):
            remedy = f"Free the card's memory or lower {option('threads')}, and {again} to continue"
        else:
            remedy = f"`bigseg doctor` checks the card; if it passes, {again} to continue"
        raise GpuError(
            f"GPU {own_card()} failed ({one_line(error)}). {remedy}. Or repeat it with {option('device', 'cpu')}."
        ) from error
