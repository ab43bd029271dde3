"""A SIMULATION of `cells` on a thousand cores. No voxel of the large jobs is computed.

    python benchmarks/thousand_cores.py

1. A small real run measures each stage: its seconds, and the files that its tasks open.
2. The real scheduler serves 250 real workers of four threads, all in one process. They run the real stages of a 0.1 TB
   job, with waits in place of computing and of the file system. This gives the scheduler's time for each task.
3. The real driver runs larger jobs against a model of that cluster, on a clock that skips the waits. The model also
   repeats the job of step 2, which is slower for real, since there one process does the talking of 250 workers.

A core is *busy* while it has a task, and *computing* while it is busy and not waiting for a file. Stages that work on
voxels take the measured time for each voxel. The others take the measured time for each task, although their tiles are
larger than in the real run. Storage has a latency but no limit on its bandwidth, and no worker fails.
"""

import argparse
import asyncio
import heapq
import json
import logging
import os
import re
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import chdir, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import count
from math import prod
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import psutil
import zarr
from timing import describe_machine, print_header, print_row

import bigseg
from bigseg.io.folder import MemoryFolder
from bigseg.io.local_folder import LocalFolder
from bigseg.runtime import bundles
from bigseg.runtime.clusters import pools
from bigseg.runtime.clusters.cluster import Cluster, Resources
from bigseg.runtime.clusters.processes import served, tls
from bigseg.runtime.clusters.scheduler import LOOPBACK, Order
from bigseg.runtime.planning import PlanningRun
from bigseg.runtime.progress import reporting
from bigseg.runtime.run import FAN_IN, Run

METHOD = bigseg.Cells(diameter=30)
RESOURCES = Resources(workers=250, threads_per_worker=4, worker_memory=16 * 10**9)
FRAME = (1024, 2048, 2048)
SMALL_VOLUME, HUGE_VOLUME = (2500, 6400, 6400), (10_000, 32_000, 32_000)
OPERATIONS_OF_A_WRITE = 2  # the file is written, and then renamed
MESSAGE_SECONDS = 0.02  # from the driver to a worker and back, with Dask's batching


def kind_of(stage):
    """All rounds of seams are one kind, and so are all sums."""
    return re.sub(r" \d+$|^.* (?=sum$)", "", stage)


def measure_stages():
    """For each kind of stage, the totals of a real run on one thread."""
    image = bigseg.simulate(bigseg.Tissue(shape=(256, 384, 384), diameter=30, voxel_size=(1, 1, 1)), "small")[0]
    bigseg.segment(image[:64, :140, :140], METHOD, "warm.zarr", device="cpu")
    totals, operations = defaultdict(Counter), Counter()

    def counted(name, weight):
        real = getattr(LocalFolder, name)

        def call(*arguments, **keywords):
            operations["all"] += weight
            return real(*arguments, **keywords)

        return mock.patch.object(LocalFolder, name, call)

    class Meter(bigseg.Callback):
        stage = None

        def on_progress(self, event):
            if self.stage is None:
                self.stage, self.seconds, self.operations = event.stage, time.process_time(), operations["all"]

        def on_stage_end(self, event):
            seconds, opened = time.process_time() - self.seconds, operations["all"] - self.operations
            totals[kind_of(event.stage)].update(
                tasks=event.total, voxels=event.voxels, seconds=seconds, operations=opened
            )
            self.stage = None

    with counted("read", 1), counted("write", OPERATIONS_OF_A_WRITE):
        with mock.patch("bigseg.runtime.session.SHORT_SECONDS", float("inf")):
            options = {"device": "cpu", "block": (128, 128, 128), "threads": 1}
            bigseg.segment("small/image.zarr", METHOD, "cells.zarr", callback=Meter(), **options)
    return totals


class Clock:
    """The driver's CPU time, and the waits that were skipped."""

    def __init__(self):
        self.skipped = 0.0

    def now(self):
        return time.thread_time() + self.skipped

    def sleep(self, seconds):
        self.skipped += max(seconds, 0)


class WallClock:
    now, sleep = staticmethod(time.perf_counter), staticmethod(time.sleep)


@dataclass(frozen=True)
class SlowFolder(MemoryFolder):
    """The driver's scratch. It holds nothing, and each operation waits."""

    wait = None  # a function of the number of operations

    def read(self, name, part=None):
        SlowFolder.wait(1)

    def entries(self):
        return []

    def _write(self, name, data, if_version, durable):
        SlowFolder.wait(OPERATIONS_OF_A_WRITE)
        return b"1"


class WaitingRun(Run):
    """The job's own code, with its real stages. Like a plan, it assumes what the data would say."""

    def __init__(self, cluster, block, inputs, measured, latency):
        super().__init__(cluster, SlowFolder("memory://scratch"), block, "cpu", lambda: None, inputs)
        self.measured, self.latency, self.computing, self.busy, self.tasks = measured, latency, 0.0, 0.0, 0

    def decide(self, function, *, assume=None, cost=None):
        self.scratch.write("something", b"")
        return assume

    def fold(self, name, records, combine, section="value", *, assume):
        last = len(records)
        while last > FAN_IN:
            last = -(-last // FAN_IN)
        SlowFolder.wait(last)
        return super().fold(name, records, combine, section, assume=assume)

    def _complete(self, stage):
        step = stage.step
        real = self.measured.get(kind_of(step.name)) or self.measured["count"]
        share = step.voxels / real["voxels"] if step.voxels and real["voxels"] else step.tasks / real["tasks"]
        operations = real["operations"] / real["tasks"] * step.tasks + OPERATIONS_OF_A_WRITE * step.cost.files
        computing = real["seconds"] * share
        busy = computing + operations * self.latency
        self.computing, self.busy, self.tasks = self.computing + computing, self.busy + busy, self.tasks + step.tasks
        self.cluster.task_seconds[step.name] = busy / step.tasks
        super()._complete(stage)


class Simulated(Cluster):
    resources = RESOURCES

    def __init__(self, clock, latency):
        self.clock, self.latency, self.task_seconds, self.calls = clock, latency, {}, 0

    def running(self):
        return nullcontext()

    def seconds_of(self, call, name):
        """How long a call of the batch `name` takes a worker."""
        if isinstance(call, bundles.Bundle):
            return len(call.tasks) * max(self.task_seconds[stage] for stage in name.split(", "))
        return len(call.folders) * OPERATIONS_OF_A_WRITE * self.latency


@dataclass(eq=False)
class Wait:
    seconds: float
    call: object  # the real one, which is sent as usual


async def wait_on_worker(wait):
    """A coroutine takes one of a worker's places, as a function does. A thousand threads would choke one process."""
    await asyncio.sleep(wait.seconds)
    return bundles.AllComputed()


class RealCluster(Simulated):
    def pool(self, name):
        return WaitingPool(self, name)


class WaitingPool(pools.DaskPool):
    def __init__(self, cluster, name):
        super().__init__(cluster.client, name)
        self.cluster, self.name = cluster, name

    def submit(self, calls):
        self.cluster.calls += len(calls)
        with mock.patch.object(pools, "_call", wait_on_worker):
            super().submit([Wait(self.cluster.seconds_of(call, self.name), call) for call in calls])

    def collect(self):
        return [(wait.call, outcome) for wait, outcome in super().collect()]


class ModelCluster(Simulated):
    """The scheduler takes one call at a time, and hands it to the thread that is free first."""

    def __init__(self, scheduler_seconds, client_seconds, latency):
        super().__init__(Clock(), latency)
        self.scheduler_seconds, self.client_seconds = scheduler_seconds, client_seconds
        self.scheduler_free, self.threads_free = 0.0, [0.0] * RESOURCES.threads

    def pool(self, name):
        return ModelPool(self, name)


class ModelPool(pools.Pool):
    def __init__(self, cluster, name):
        self.cluster, self.name, self.ends, self.order = cluster, name, [], count()

    def __len__(self):
        return len(self.ends)

    def submit(self, calls):
        cluster = self.cluster
        cluster.calls += len(calls)
        cluster.clock.sleep(cluster.client_seconds * len(calls))
        now = cluster.clock.now()
        for call in calls:
            seconds = cluster.seconds_of(call, self.name)
            cluster.scheduler_free = max(cluster.scheduler_free, now) + cluster.scheduler_seconds
            end = max(cluster.scheduler_free, cluster.threads_free[0]) + seconds
            heapq.heapreplace(cluster.threads_free, end)
            heapq.heappush(self.ends, (end + MESSAGE_SECONDS, next(self.order), call))

    def collect(self):
        clock, ended = self.cluster.clock, []
        clock.sleep(self.ends[0][0] + 1e-5 * len(self.ends) - clock.now())  # as often as the real pool looks
        now = clock.now()
        while self.ends and self.ends[0][0] <= now:
            ended.append((heapq.heappop(self.ends)[2], bundles.AllComputed()))
        return ended

    def stop(self):
        pass

    abandon = stop


def serve_workers(address, key, certificate):
    import dask
    from distributed import Worker

    async def serve():
        options = {"nthreads": RESOURCES.threads_per_worker, "memory_limit": None, "host": LOOPBACK}
        options |= {"security": tls(key, certificate), "protocol": "tls", "dashboard_address": f"{LOOPBACK}:0"}
        workers = [await Worker(address, local_directory=".", **options) for _ in range(RESOURCES.workers)]
        await workers[0].finished()
        os._exit(0)

    logging.disable(logging.ERROR)
    # Each real worker would have a process of its own in which to watch itself.
    quiet = {"worker.profile.enabled": False, "admin.tick.interval": "1h", "admin.system-monitor.interval": "1h"}
    dask.config.set({f"distributed.{name}": value for name, value in quiet.items()})
    dask.config.set({"distributed.admin.system-monitor.gil.enabled": False, "distributed.admin.tick.limit": "2h"})
    asyncio.run(serve())


@contextmanager
def real_cluster(latency):
    with served(Order(listening={"host": LOOPBACK})) as scheduler:
        arguments = scheduler.address, scheduler.key, scheduler.certificate
        workers = get_context("spawn").Process(target=serve_workers, args=arguments, daemon=True)
        workers.start()
        try:
            scheduler.client.wait_for_workers(RESOURCES.workers, timeout=600)
            cluster = RealCluster(WallClock(), latency)
            cluster.client = scheduler.client
            yield cluster, psutil.Process(scheduler.process.pid)
        finally:
            workers.kill()


def job_of(shape):
    """The work of `bigseg.segment` on an empty array of this shape, its block and its inputs."""
    axes, found = "tzyx"[-len(shape) :], []
    chunks = (1, 64, 64, 64)[-len(shape) :]
    zarr.create_array("empty.zarr", shape=shape, chunks=chunks, dtype="u1", dimension_names=list(axes), overwrite=True)

    def note(run, work, real=PlanningRun.steps_of):
        found.append((work, run))
        return real(run, work)

    with mock.patch.object(PlanningRun, "steps_of", note):
        bigseg.segment("empty.zarr", METHOD, "out.zarr", device="cpu", workers=1, memory="64GB", dry_run=True)
    return found[-1]


def simulate(title, shape, cluster, measured, latency, shows_stages):
    work, planning = job_of(shape)
    run = WaitingRun(cluster, planning.block, (), measured, latency)
    run._inputs = planning._inputs
    SlowFolder.wait = lambda operations: cluster.clock.sleep(operations * latency)
    idle, start = Counter(), cluster.clock.now()

    class Meter(bigseg.Callback):
        barriers, time, busy = 0, start, 0.0

        def on_stage_end(self, event):
            now = cluster.clock.now()
            idle[kind_of(event.stage)] += now - self.time - (run.busy - self.busy) / RESOURCES.threads
            self.barriers, self.time, self.busy = self.barriers + 1, now, run.busy

    with reporting(meter := Meter(), verbose=False):
        run.execute(work)
    seconds = cluster.clock.now() - start
    shares = (f"{100 * part / seconds / RESOURCES.threads:.0f}" for part in (run.busy, run.computing))
    counts = (f"{number:,}" for number in (run.tasks, cluster.calls, meter.barriers))
    print_row(title, f"{prod(shape) / 1e12:.1f}", *counts, f"{seconds:,.0f}", *shares)
    if shows_stages:
        print("Idle seconds:", ", ".join(f"{name} {lost:.1f}" for name, lost in idle.most_common(12)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--latency", type=float, default=0.002, help="seconds for each operation on a file")
    parser.add_argument("--frames", type=int, default=300, help="of the time-lapse; 2,400 make 10 TB")
    parser.add_argument("--keep", type=Path, help="a file in which steps 1 and 2 keep what they measure")
    parser.add_argument("--stages", action="store_true", help="say at which stages the cores are idle")
    arguments = parser.parse_args()
    kept_in, facts = arguments.keep and arguments.keep.absolute(), {}
    with suppress(FileNotFoundError):
        facts = json.loads(kept_in.read_text()) if kept_in else {}
    describe_machine()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, chdir(folder):
        facts["stages"] = facts.get("stages") or measure_stages()
        if kept_in:
            kept_in.write_text(json.dumps(facts))
        settings = facts["stages"], arguments.latency, arguments.stages
        print_header("Job", "TB", "Tasks", "Dask's tasks", "Barriers", "Seconds", "Busy, %", "Computing, %")
        if "dask" not in facts:
            with real_cluster(arguments.latency) as (cluster, scheduler):
                before = sum(scheduler.cpu_times()[:2]), time.process_time()
                simulate("One volume, on the real scheduler", SMALL_VOLUME, cluster, *settings)
                after = sum(scheduler.cpu_times()[:2]), time.process_time()
            facts["dask"] = [(end - start) / cluster.calls for start, end in zip(before, after, strict=True)]
        if kept_in:
            kept_in.write_text(json.dumps(facts))
        for title, shape in (
            ("The same, on the model", SMALL_VOLUME),
            ("One volume, on the model", HUGE_VOLUME),
            (f"{arguments.frames:,} time points, on the model", (arguments.frames, *FRAME)),
        ):
            simulate(title, shape, ModelCluster(*facts["dask"], arguments.latency), *settings)
    scheduler_seconds, client_seconds = facts["dask"]
    print(
        f"\nEach of Dask's tasks took the scheduler {1e3 * scheduler_seconds:.2f} ms of CPU time, heartbeats included,"
    )
    print(f"and the driver {1e3 * client_seconds:.2f} ms.")


if __name__ == "__main__":
    import thousand_cores  # Under this name, the workers can import its classes too.

    thousand_cores.main()
