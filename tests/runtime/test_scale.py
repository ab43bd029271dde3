"""Memory, files and tasks follow the block and the shard, never the volume."""

import itertools
import json
import os
import re
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import zarr
from distributed import Client
from scipy import ndimage
from support import cli, foam, labels_of, shards_of
from support.processes import Background

import bigseg
from bigseg.geometry import Grid
from bigseg.io.zarr_arrays import ZarrArray
from bigseg.kernels.labelling import basins, runs
from bigseg.ops.stitching.seams import round_grids
from bigseg.runtime import bundles


@contextmanager
def sampling(measure, interval=0.005):
    samples, done = [], threading.Event()

    def watch():
        while not done.wait(interval):
            with suppress(psutil.Error, FileNotFoundError):
                samples.append(measure())

    (thread := threading.Thread(target=watch)).start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def peak_bytes(process):
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)|$", Path(f"/proc/{process.pid}/status").read_text())[1] or 0)


def disk_use(folder):
    sizes = [os.path.getsize(os.path.join(parent, name)) for parent, _, names in os.walk(folder) for name in names]
    return len(sizes), sum(sizes)


@pytest.mark.parametrize(
    "command",
    [
        "segment mars noise.zarr out/o.zarr --sigma 0 --h 20",
        "segment mars noise.zarr out/o.zarr --sigma 0 --h 60 --connectivity 26 --block 128,256,256",
        "segment threshold noise.zarr out/o.zarr --connectivity 26 --block 256,256,256",
        "segment boundaries noise.zarr out/o.zarr --seed-sigma 0 --roi 0:128,0:256,0:256",
        "filter gaussian noise.zarr out/o.zarr --sigma 3 --block 256,256,256",
    ],
)
@pytest.mark.slow
def test_measured_peaks_stay_under_the_plan_for_pure_noise(command):
    zarr.create_array(
        "noise.zarr", data=np.random.default_rng(0).integers(0, 256, (256, 256, 384), np.uint8), chunks=(64,) * 3
    )
    arguments = [*command.split(), "--workers", 1, "--memory", "8GB", "--device", "cpu"]
    plan = json.loads(cli(*arguments, "--dry-run", "--json").stdout)
    with Background(*arguments, "--verbose", pauses=[(plan["stages"][-1], "end")]) as run:
        with sampling(lambda: disk_use("out"), 0.03) as samples, run.paused():
            memory = max(map(peak_bytes, run.workers()))
            samples.append(disk_use("out"))
        log = run.finish()
    files, stored = np.max(samples, axis=0)
    assert plan["worker_memory_bytes"] / 4 < memory < plan["worker_memory_bytes"]
    assert files <= plan["files"]
    assert stored - disk_use("out")[1] <= plan["scratch_bytes"]
    assert re.findall(r"^(\w+(?: \w+)?) +\d+/\d+ tasks.* s$", log, re.MULTILINE) == plan["stages"]


def test_a_plan_for_ten_teravoxels_is_small():
    zarr.create_array("huge.zarr", shape=(10_000, 32_000, 32_000), chunks=(64, 64, 64), dtype="u2")
    with Background("segment", "mars", "huge.zarr", "out.zarr", "--dry-run", "--json", stdout=-1) as run:
        with sampling(lambda: peak_bytes(run.family()[0])) as memory:
            plan = json.load(run.process.stdout)
    assert plan["files"] < plan["blocks"] / 3
    assert plan["worker_memory_bytes"] < 10e9
    assert max(memory) < 2**30
    assert sorted(path.name for path in Path().glob("*.zarr*")) == ["huge.zarr"]


def test_the_default_block_follows_the_memory():
    zarr.create_array("big.zarr", shape=(500, 500, 500), chunks=(64, 64, 64), dtype="u1")
    roomy, tight = (
        bigseg.segment("big.zarr", bigseg.Mars(), workers=1, memory=m, dry_run=True) for m in ("8GB", "750MB")
    )
    assert np.prod(tight.block) < np.prod(roomy.block)
    assert tight.worker_memory_bytes < 750e6
    with pytest.raises(bigseg.BigsegError, match="smaller block="):
        bigseg.segment("big.zarr", bigseg.Mars(), "out.zarr", workers=1, memory="2GB", block=(500, 500, 500))
    assert os.listdir() == ["big.zarr"]


def test_a_short_job_with_seams_takes_larger_blocks_while_each_thread_has_several():
    image = np.broadcast_to(np.uint8(1), (256, 256, 256))

    def blocks(threads):
        return bigseg.segment(image, bigseg.Threshold(level=0), workers=1, threads=threads, dry_run=True).blocks

    assert [blocks(threads) for threads in (1, 2, 8)] == [1, 8, 8]
    assert bigseg.evaluate(image, image, workers=1, threads=1, dry_run=True).blocks == 8


def test_files_follow_the_shards_and_not_the_blocks(monkeypatch):
    image, most, publish = foam((64, 128, 128)), [], os.replace

    def counting(old, new):
        if str(new).endswith("out.zarr"):
            most.append(disk_use(".")[0])
        publish(old, new)

    monkeypatch.setattr(os, "replace", counting)
    for block in ((64, 64, 64), (8, 16, 16)):
        with shards_of(2**18):
            bigseg.segment(image, bigseg.Mars(h=5), "out.zarr", block=block, overwrite=True)
    assert most[1] < min(1.5 * most[0], 15 * 4)


@pytest.mark.slow
def test_unaligned_blocks_and_region_on_several_processes_lose_nothing():
    image = foam((140, 270, 270))
    zarr.create_array("image.zarr", data=image, chunks=(25, 25, 25), shards=(50, 50, 50))
    result = bigseg.filter(
        "image.zarr", bigseg.Median(), "out.zarr", roi="3:139,7:,1:266", block=(25, 25, 25), workers=3
    )
    assert np.array_equal(result, bigseg.filter(image[3:139, 7:, 1:266], bigseg.Median()))


@pytest.mark.parametrize("counts", [(1, 1, 9), (3, 3, 3), (1, 40, 40), (50, 60, 70)])
def test_no_seam_task_has_more_than_27_senders(counts):
    grids = round_grids(Grid(tuple(256 * n - 7 for n in counts), (256, 256, 256)))
    assert len(grids[-1]) == 1
    assert sum(map(len, grids[1:])) < 4 * len(grids[0])
    for senders, groups in itertools.pairwise(grids):
        assert max(len(senders.overlapping(groups[i])) for i in range(0, len(groups), 1 + len(groups) // 500)) <= 27


@pytest.mark.slow
def test_the_scheduler_holds_only_a_window_of_tasks(monkeypatch):
    monkeypatch.setattr(bundles, "_LARGEST_BUNDLE", 2)
    local = {"processes": False, "host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    image, held = foam((64, 64, 64)) // 16, []
    with Client(n_workers=1, threads_per_worker=2, **local) as client, shards_of(2**9):
        scheduler = client.cluster.scheduler
        scores = bigseg.evaluate(image, image, callback=lambda event: held.append(len(scheduler.tasks)))
        assert scheduler.n_tasks > 256
    assert scores.vji == 1
    assert max(held) < 60


def test_the_stages_of_many_time_points_are_marked_complete():
    def stop_at_the_writing(event):
        if event.stage == "write":
            raise bigseg.Cancelled

    movie = foam((20, 4, 9, 9))
    with pytest.raises(bigseg.Cancelled):
        bigseg.segment(movie, bigseg.Threshold(level=128), "out.zarr", axes="tzyx", callback=stop_at_the_writing)
    assert len(list(Path().glob("out.zarr.bigseg/*/scratch/*-resolve/complete"))) == 20


@pytest.mark.slow
def test_workers_do_not_grow_over_500_blocks(tissue):
    options = "--workers", 1, "--memory", "1GB", "--block", "32,32,32", "--min-size", 5
    with Background(*tissue.without_block, *options, pauses=[("resolve", "end"), ("reflood", "end")]) as run:
        with run.paused():
            [worker] = run.workers()
            after_one_flood = worker.memory_info().rss
        with run.paused():
            assert worker.memory_info().rss < after_one_flood + 50e6
        run.finish()


@pytest.mark.parametrize("method", [bigseg.Mars(h=5, sigma=0.5, min_size=40), bigseg.Threshold(connectivity=26)])
def test_blocks_that_run_out_of_memory_are_split(method, monkeypatch):
    image = foam((40, 60, 70))
    image[:, :40] = 0
    expected, refused = labels_of(image, method), []

    def capped(function):
        def call(array, *arguments):
            if array.size > 20_000:
                refused.append(array.size)
                raise MemoryError
            return function(array, *arguments)

        return call

    for module, kernel in ((basins, "_descend"), (runs, "_find_ends")):
        monkeypatch.setattr(module, kernel, capped(getattr(module, kernel)))
    assert np.array_equal(labels_of(image, method, block=image.shape), expected)
    assert len(set(refused)) > 1


@pytest.mark.parametrize("how", ["storage", "mask"])
def test_empty_blocks_are_not_read(how, monkeypatch):
    image, mask, read = foam((64, 256, 256)), np.zeros((2, 8, 8), bool), []
    mask[0, 1, 1] = True
    inside = ndimage.zoom(mask, 32, order=0, grid_mode=True, mode="nearest")
    zarr.create_array("image.zarr", data=image * inside if how == "storage" else image, chunks=(32, 32, 32))
    options, method = {"mask": mask} if how == "mask" else {}, bigseg.Mars(h=5, background="none")
    expected = labels_of(zarr.open_array("image.zarr")[:], method, **({"mask": inside} if options else {}))

    def spy(array, region, real=ZarrArray.read):
        read.extend([region] * (array.location.name == "image.zarr"))
        return real(array, region)

    monkeypatch.setattr(ZarrArray, "read", spy)
    with shards_of(2**15):
        assert np.array_equal(labels_of("image.zarr", method, **options), expected)
    assert len(read) == (18 if how == "storage" else 1)
