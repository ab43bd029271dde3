"""What a run needs of a Dask cluster, whoever started it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from bigseg.errors import BigsegError
from bigseg.log import log
from bigseg.runtime.devices import Device, survey


@dataclass(frozen=True)
class Resources:
    workers: int
    threads_per_worker: int
    worker_memory: int
    device: str  # a description
    gpu_memory: int = 0  # per worker; 0 on the CPU

    @property
    def threads(self) -> int:
        return self.workers * self.threads_per_worker


class Cluster(ABC):
    resources: Resources
    client: Any  # while running
    in_this_process = False
    gives_head_start = False  # whether a stage begins on plain threads, and comes to Dask only if it lasts

    @abstractmethod
    def running(self) -> AbstractContextManager[None]: ...

    def tend(self) -> None:  # noqa: B027
        """Called every second or so while tasks are out."""


class Existing(Cluster):
    """The user's own."""

    def __init__(self, client: Any, device: Device) -> None:
        self.client, self._next_count = client, time.monotonic() + 10
        if not client.nthreads():
            log.info("Waiting for the cluster's first worker.")
            client.wait_for_workers(1)
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        tightest = min(workers, key=lambda worker: (worker["memory_limit"] or 2**60) / worker["nthreads"])
        try:
            found = client.submit(_survey, device, pure=False).result()
        except ModuleNotFoundError as error:
            raise BigsegError(f"The cluster's workers lack {error.name}. Install bigseg where they run.") from None
        if isinstance(found, Exception):
            raise found
        description, _, gpu_memory = found
        threads = tightest["nthreads"]
        count = -(-sum(worker["nthreads"] for worker in workers) // threads)
        self.resources = Resources(count, threads, tightest["memory_limit"] or 2**60, description, gpu_memory)

    @contextmanager
    def running(self) -> Iterator[None]:
        yield

    def tend(self) -> None:
        """Follows a cluster that grows."""
        if time.monotonic() > self._next_count:
            self._next_count = time.monotonic() + 10
            threads = sum(self.client.nthreads().values())
            self.resources = replace(self.resources, workers=-(-threads // self.resources.threads_per_worker))


def _survey(device: Device) -> tuple[str, int, int] | BigsegError:
    try:
        return survey(device)
    except BigsegError as error:
        return error


@contextmanager
def connected(scheduler: str) -> Iterator[Any]:
    from distributed import Client

    where = {"scheduler_file": scheduler} if scheduler.endswith(".json") else {"address": scheduler}
    try:
        client = Client(**where, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise BigsegError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        yield client
