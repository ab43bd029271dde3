"""Driver and scheduler memory, and the most that any task reads from scratch, as the number of blocks grows.

    python benchmarks/many_blocks.py

Users' small blocks are grouped into tasks of a shard each, which hides how the runtime copes with many tasks. So the
shards are shrunk here as well, as far as `--shard` says: by default 100,000 blocks make 12,500 tasks a stage.
"""

import argparse
import resource
import tempfile
import time
from collections import Counter
from multiprocessing import get_context
from unittest import mock

from distributed import Client, WorkerPlugin
from timing import Watched, describe_machine, print_header, print_row

import bigseg
from bigseg.io import layout
from bigseg.io.local_folder import LocalFolder
from bigseg.runtime import bundles

BLOCK = (16, 16, 16)


class Meter(WorkerPlugin):
    """Shrinks the shards on a single-threaded worker, and counts the bytes that each of its tasks reads."""

    def __init__(self, shard):
        self.shard = shard

    def setup(self, worker):
        layout.shard_voxels = lambda shape: self.shard
        worker.read_by_task, worker.most_read = Counter(), Counter()
        read = LocalFolder.read

        def counting(*arguments):
            data = read(*arguments)
            worker.read_by_task[worker.get_current_task()] += len(data or b"")
            return data

        LocalFolder.read = counting
        self.worker = worker

    def transition(self, key, start, finish, **_):
        if finish == "memory" and isinstance(key, tuple):
            stage = key[0].split("-")[0].rstrip(" 0123456789")
            self.worker.most_read[stage] = max(self.worker.most_read[stage], self.worker.read_by_task.pop(key, 0))


def measure(shape, shard):
    cluster = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with tempfile.TemporaryDirectory() as place:
        Watched("simulate", "tissue", place, "--shape", shape, "--diameter", 4)
        with Client(**cluster) as client, mock.patch.object(layout, "shard_voxels", lambda shape: shard):
            bundles._LARGEST_BUNDLE = 1  # so that each of Dask's tasks is one of bigseg's
            client.register_plugin(Meter(shard))
            arguments = f"{place}/image.zarr", bigseg.Mars(h=4), f"{place}/cells.zarr"
            plan, start = bigseg.segment(*arguments, block=BLOCK, dry_run=True), time.perf_counter()
            bigseg.segment(*arguments, block=BLOCK)
            seconds, most = time.perf_counter() - start, Counter()
            for of_worker in client.run(lambda dask_worker: dask_worker.most_read).values():
                most |= of_worker
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    reads = "; ".join(f"{stage} {size / 1e3:.0f}" for stage, size in most.items() if size)
    print_row(f"{plan.blocks:,}", f"{plan.tasks:,}", f"{seconds:.0f}", f"{peak:.0f}", reads)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shard", type=int, default=32**3, help="in voxels")
    parser.add_argument("--shapes", nargs="+", default=["160,160,160", "320,400,320", "640,800,800"])
    arguments = parser.parse_args()
    describe_machine()
    print_header("Blocks", "Tasks", "Seconds", "Driver and scheduler, MiB", "Most read by one task, kB")
    for shape in arguments.shapes:
        process = get_context("spawn").Process(target=measure, args=(shape, arguments.shard))
        process.start()
        process.join()


if __name__ == "__main__":
    main()
