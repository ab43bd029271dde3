"""The cluster that bigseg starts on this machine. It listens on loopback alone."""

import atexit
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from bigseg.runtime.cluster import Cluster, Resources
from bigseg.runtime.devices import survey
from bigseg.runtime.execution import Execution
from bigseg.runtime.processes import worker_processes
from bigseg.runtime.startup import DASHBOARD, LOOPBACK, quiet_start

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
            self.gives_head_start = self.in_this_process and not execution.profile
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
            with worker_processes(self.resources) as self._processes:
                self.client = self._processes.client
                yield

    def tend(self) -> None:
        if not self.in_this_process:
            self._processes.tend()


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
