"""The cluster that bigseg starts on this machine. It listens on loopback alone."""

import atexit
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bigseg.errors import BigsegError
from bigseg.runtime.cluster import SCHEDULER_SETTINGS, WORKER_SETTINGS, Cluster, Resources
from bigseg.runtime.devices import WORKER_PREFIX, survey
from bigseg.runtime.execution import Execution

LOOPBACK = "127.0.0.1"
DASHBOARD = f"{LOOPBACK}:8787"
_SMALL_JOB_VOXELS = 2**30  # Below this, starting processes costs more than they gain.
_THREADS_PER_CPU_WORKER = 4
_THREADS_PER_GPU_WORKER = 16


class Embedded(Cluster):
    def __init__(self, execution: Execution, voxels: int) -> None:
        from dask.system import cpu_count
        from distributed.system import memory_limit

        description, gpus, gpu_memory = survey(execution.device)
        cores, workers = cpu_count(), execution.workers
        if workers is None:
            is_small = voxels < _SMALL_JOB_VOXELS
            workers = 1 if is_small else gpus or max(1, cores // (execution.threads or _THREADS_PER_CPU_WORKER))
            self.in_this_process = is_small and not execution.memory
        else:
            self.in_this_process = workers == 1 and not execution.memory
        share = max(1, cores // workers)
        usual_threads = min(share, _THREADS_PER_GPU_WORKER) if gpus else 1 if execution.workers else share
        memory = execution.memory or memory_limit() // workers
        gpu_share = gpu_memory // -(-workers // gpus) if gpus else 0
        self.resources = Resources(workers, execution.threads or usual_threads, memory, description, gpu_share)

    @contextmanager
    def running(self) -> Iterator[None]:
        if self.in_this_process:
            self.client = _threads_client(self.resources.threads, os.getpid())
            yield
        else:
            with _processes_client(self.resources) as self.client:
                yield


@contextmanager
def quiet_start(**settings: Any) -> Iterator[None]:
    import dask

    # Dask warns of a busy dashboard port, and takes another; we print the address anyway.
    with dask.config.set(WORKER_SETTINGS | SCHEDULER_SETTINGS | settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Port .* is already in use")
        yield


@cache
def _threads_client(threads: int, process_id: int) -> Any:
    """It stays for later calls. Its scheduler and worker talk through queues, so there is no port to attack."""
    from distributed import Client, LocalCluster, Worker
    from distributed.comm.inproc import global_manager

    class WithoutDashboard(Worker):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            options["dashboard"] = False
            super().__init__(*arguments, **options)

    # Left to itself, Dask names the queues after the route to a public address.
    global_manager._ip = global_manager._ip or LOOPBACK
    with quiet_start():
        cluster = LocalCluster(
            n_workers=1,
            threads_per_worker=threads,
            processes=False,
            memory_limit=None,
            dashboard_address=DASHBOARD,
            worker_dashboard_address=f"{LOOPBACK}:0",
            silence_logs=logging.CRITICAL,
            scheduler_kwargs={"dashboard": False},
            worker_class=WithoutDashboard,
        )
        _serve_dashboard_on_demand(cluster.scheduler)
        client = Client(cluster, set_as_default=False)
    atexit.register(cluster.close)
    atexit.register(client.close)
    return client


def _serve_dashboard_on_demand(scheduler: Any) -> None:
    """Bokeh takes longer to import than a small stack to segment, so it waits for the first visitor."""
    from tornado import web

    class FirstVisit(web.RequestHandler):
        def get(self) -> None:
            from distributed.dashboard.scheduler import connect

            scheduler.http_application.applications.remove(waiting)
            connect(scheduler.http_application, scheduler.http_server, scheduler)
            self.redirect("/status")

    scheduler.http_application.add_application(waiting := web.Application([("/(?:status)?", FirstVisit)]))


@contextmanager
def _processes_client(resources: Resources) -> Iterator[Any]:
    """Workers are subprocesses, so that a script needs no `__main__` guard, and a killed one is replaced."""
    from distributed import Client, Scheduler, SpecCluster
    from distributed.deploy.subprocess import SubprocessWorker

    with TemporaryDirectory(prefix="bigseg-") as private:
        security, files = throwaway_credentials(Path(private))
        listening = {"host": LOOPBACK, "protocol": "tls://"}
        scheduler = {"port": 0, "dashboard": True, "dashboard_address": DASHBOARD, "security": security, **listening}
        worker = {
            "nthreads": resources.threads_per_worker,
            "memory_limit": resources.worker_memory,
            "dashboard_address": f"{LOOPBACK}:0",
            "local_directory": private,
            "death_timeout": 120,
            "silence_logs": logging.CRITICAL,
            "config": WORKER_SETTINGS,
            "security": files,
            **listening,
        }
        workers = {
            name: {"cls": SubprocessWorker, "options": {"worker_kwargs": {**worker, "name": name}}}
            for name in (f"{WORKER_PREFIX}{number}" for number in range(resources.workers))
        }
        with quiet_start():
            cluster = SpecCluster(
                workers, {"cls": Scheduler, "options": scheduler}, security=security, silence_logs=logging.CRITICAL
            )
        with cluster, Client(cluster, set_as_default=False, security=security) as client:
            try:
                client.wait_for_workers(1, timeout=300)
            except TimeoutError:
                raise BigsegError("No worker process started within five minutes.") from None
            yield client


def throwaway_credentials(folder: Path) -> tuple[Any, dict[str, Any]]:
    """A scheduler runs anyone's code, and loopback is open to every user of the machine."""
    from distributed import Security

    security = Security.temporary()
    (folder / "key.pem").write_text(security.tls_worker_key)
    (folder / "certificate.pem").write_text(security.tls_worker_cert)
    key, certificate = str(folder / "key.pem"), str(folder / "certificate.pem")
    files = {"tls_ca_file": certificate, "tls_worker_cert": certificate, "tls_worker_key": key}
    return security, {"require_encryption": True, **files}
