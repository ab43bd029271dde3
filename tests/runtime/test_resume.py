import os
import re
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorstore
import tifffile
import zarr
from support import COMMAND, ROOT, Recorder, foam, labels_of, shards_of, snapshot
from support.dying import die_after
from support.processes import Background, kill, records, wait_until

import bigseg
from bigseg.io.folder import MemoryFolder, tensorstore_context
from bigseg.io.locations import folder_at
from bigseg.runtime.scratch import lease, workspace


def finish(tissue, **options):
    """For each stage, its tasks and how many of them were done before."""
    bigseg.segment(tissue.image, tissue.method, "out.zarr", device="cpu", callback=(run := Recorder()), **options)
    assert snapshot("out.zarr") == tissue.files
    assert not Path("out.zarr.bigseg").exists()
    return {stage.replace(" ", "-"): counts for stage, counts in run.tally.items()}


STAGES = {"flood": 9, "seams-1": 20, "seams-2": 2, "seams-3": 1, "resolve": 9, "background": 9, "background-sum": 1}
STAGES |= {"sort": 3, "count": 1, "write": 9, "pyramid": 1}


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.slow
def test_the_driver_is_killed_in_each_stage_and_its_last_write_torn(tissue, stage):
    die_after(rf"\d-{stage}/0/\d+$", STAGES[stage], *tissue.arguments)
    assert not Path("out.zarr").exists()
    with pytest.raises(bigseg.BigsegError, match="unfinished"):
        bigseg.open("out.zarr")
    *whole, torn = sorted(records(stage), key=os.path.getmtime)
    os.truncate(torn, torn.stat().st_size - 9)
    counts = finish(tissue)
    assert list(counts) == list(STAGES)
    for earlier in list(STAGES)[: list(STAGES).index(stage)]:
        assert counts[earlier][0] == counts[earlier][1]
    assert counts[stage][1] == len(whole) >= STAGES[stage] - 1


@pytest.mark.slow
def test_workers_are_killed_and_then_the_driver(tissue):
    stages = ["flood", "seams 1", "resolve", "background", "write"]
    with Background(*tissue.arguments, "--workers", 2, pauses=[*((name, 1) for name in stages), ("write", 13)]) as run:
        for _ in stages:
            with run.paused():
                kill(run.wait_for(run.workers))
        run.wait_for_pause()
        run.kill_the_driver_alone()
    assert finish(tissue)["write"][1] >= 13


@pytest.mark.slow
def test_workers_that_are_slow_to_come_back_are_not_given_up(tissue):
    impatient = os.environ | {"DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "1ms"}
    with Background(*tissue.arguments, "--workers", 2, env=impatient, pauses=[("flood", 1)]) as run:
        with run.paused():
            kill(run.workers())
        run.finish()
    assert snapshot("out.zarr") == tissue.files


@pytest.mark.slow
def test_workers_that_are_starting_end_with_the_driver(tissue):
    with Background(*tissue.arguments, "--workers", 2) as run:
        run.wait_for(run.workers)
        run.kill_the_driver_alone()


@pytest.mark.slow
def test_workers_that_cannot_start_are_reported():
    Path("sitecustomize.py").write_text("import os, sys\nif '--multiprocessing-fork' in sys.orig_argv: os._exit(1)")
    tifffile.imwrite("image.tif", foam((8, 50, 50)))
    broken = os.environ | {"PYTHONPATH": os.pathsep.join([os.getcwd(), str(ROOT)])}
    with Background("segment", "mars", "image.tif", "out.zarr", "--workers", 2, env=broken) as run:
        assert run.process.wait() == 1
    assert "Error: The worker processes end before they join" in run.log.read_text()


@pytest.mark.slow
def test_torn_and_lost_shards_are_written_again(tissue):
    die_after(r"-write/0/\d+$", 32, *tissue.arguments)
    torn, lost = (next(Path().glob(f"out.zarr.bigseg/*/result/{shard}")) for shard in ("0/c/0/1/1", "1/c/0/2/2"))
    os.truncate(torn, 100)
    lost.unlink()
    assert finish(tissue)["write"] == (32, 30)


@pytest.mark.parametrize("victim", ["*-flood/0/5", "*-seams-1/0/5", "*-sort/0/1"])
@pytest.mark.slow
def test_damage_to_a_finished_stage_is_repaired(tissue, victim):
    die_after(r"-count/complete" if "sort" in victim else r"-seams-2/complete", 1, *tissue.arguments)
    os.truncate(next(Path().glob(f"out.zarr.bigseg/*/scratch/{victim}")), 20)
    finish(tissue)


@pytest.mark.parametrize("moment", ["publishing$", "moved .*replaced$", r"moved .*out\.zarr$", "discarded.json$"])
@pytest.mark.slow
def test_an_overwrite_killed_at_any_point_loses_nothing(tissue, moment):
    bigseg.segment(foam((4, 9, 9)), bigseg.Threshold(), "out.zarr")
    old = snapshot("out.zarr")
    die_after(moment, 1, *tissue.arguments, "--overwrite")
    survivors = [snapshot(path) for pattern in ("out.zarr", "*.bigseg/*/result") for path in Path().glob(pattern)]
    assert tissue.files in survivors
    assert not Path("out.zarr").exists() or snapshot("out.zarr") in (old, tissue.files)
    counts = finish(tissue, overwrite=True)
    assert all(tasks == before for tasks, before in counts.values())


@pytest.mark.slow
@pytest.mark.parametrize("change", ["parameter", "voxels", "voxel size", "mask", "format"])
def test_stale_work_is_never_mixed_in(change, monkeypatch):
    image = foam((20, 200, 700))
    zarr.create_array("image.zarr", data=image, chunks=(20, 100, 100))
    die_after(r"-write/0/\d+$", 1, "segment", "mars", "image.zarr", "out.zarr", "--h", 5)
    options = {"voxel size": {"voxel_size": (1, 0.5, 0.5)}, "mask": {"mask": image < 200}}.get(change, {})
    method = bigseg.Mars(h=6 if change == "parameter" else 5)
    if change == "voxels":
        zarr.open_array("image.zarr")[:, :100, :100] = image[:, :100, :100] = image[:, :100, :100][::-1].copy()
    if change == "format":
        monkeypatch.setattr(workspace, "SCRATCH_FORMAT", workspace.SCRATCH_FORMAT + 1)
    labels = bigseg.segment("image.zarr", method, "out.zarr", callback=(run := Recorder()), **options)
    assert run.stages and not run.reused
    assert np.array_equal(labels, labels_of(image, method, **options))
    assert not Path("out.zarr.bigseg").exists()


def test_a_tiff_rewritten_with_its_old_date_is_another_input():
    tifffile.imwrite("image.tif", foam((8, 50, 50)))
    die_after(r"-write/0/\d+$", 1, "segment", "mars", "image.tif", "out.zarr")
    before = os.stat("image.tif")
    tifffile.imwrite("image.tif", other := foam((8, 50, 50), seed=1))
    os.utime("image.tif", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert np.array_equal(bigseg.segment("image.tif", bigseg.Mars(), "out.zarr"), labels_of(other, bigseg.Mars()))


@pytest.mark.slow
def test_a_resumed_run_keeps_its_grid_and_its_scratch(tissue):
    Path("fast").mkdir()
    Path("fast/mine.txt").write_text("keep")
    die_after(r"-flood/0/\d+$", 5, *tissue.without_block, "--block", "70,100,100", "--scratch", "fast")
    assert records("flood", "fast/*")
    assert finish(tissue, threads=3)["flood"][1] >= 5
    assert os.listdir("fast") == ["mine.txt"]


def test_evaluate_continues_too(tissue):
    die_after(r"-overlap/0/\d+$", 9, "evaluate", tissue.truth, tissue.cells)
    continued = bigseg.evaluate(tissue.truth, tissue.cells, callback=(run := Recorder()))
    assert run.tally["overlap"][1] >= 9
    assert str(continued) == str(bigseg.evaluate(tissue.truth, tissue.cells))
    assert not list(Path(os.environ["XDG_CACHE_HOME"]).glob("bigseg/*"))


def test_an_interrupt_is_quiet_and_keeps_the_work(tissue):
    with Background(*tissue.arguments, "--threads", 1, pauses=[("flood", 3)]) as run:
        run.wait_for_pause()
        run.signal(signal.SIGINT)
        assert run.process.wait() != 0
    assert "Traceback" not in run.log.read_text()
    assert finish(tissue)["flood"][1] > 2


@pytest.mark.slow
def test_a_full_disk(tissue):
    namespace = ["unshare", "--mount", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*namespace, "mount", "-t", "tmpfs", "none", "."]).returncode:
        pytest.skip("a small disk cannot be mounted here")
    script = """
        mkdir disk && mount -t tmpfs -o size=3m none disk && cd disk
        "$@" 2> ../full.log && exit 1
        mount -o remount,size=500m . && "$@" --verbose 2> ../again.log && cp -r out.zarr ..
    """
    subprocess.run([*namespace, "sh", "-c", script, "sh", *COMMAND, *map(str, tissue.arguments)], check=True)
    assert "No space left on device" in (full := Path("full.log").read_text())
    assert "repeat the command" in full
    assert "Traceback" not in full
    assert re.search(r"flood +32/32 tasks \(\d+ done before", Path("again.log").read_text())
    assert snapshot("out.zarr") == tissue.files


@pytest.mark.slow
def test_a_second_run_at_one_output_is_refused_and_harms_nothing(tissue):
    with Background(*tissue.arguments, pauses=[("flood", 1)]) as first:
        with first.paused(), pytest.raises(bigseg.BigsegError, match=r"Another run \(process"):
            bigseg.segment(tissue.image, bigseg.Threshold(), "out.zarr", overwrite=True)
        first.finish()
    assert snapshot("out.zarr") == tissue.files


def test_of_runs_that_race_exactly_one_wins():
    image, winners = foam((10, 40, 40)), []

    def race(level):
        try:
            bigseg.segment(image, bigseg.Threshold(level=level), "out.zarr")
            winners.append(level)
        except bigseg.BigsegError as error:
            assert re.search("Another run|overwrite=True", str(error))

    labels_of(image, bigseg.Threshold())
    threads = [threading.Thread(target=race, args=(level,)) for level in (100, 120, 140, 160)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    [level] = winners
    assert np.array_equal(bigseg.open("out.zarr"), labels_of(image, bigseg.Threshold(level=level)))


def test_a_lease_from_another_node_holds_while_it_is_renewed(monkeypatch):
    def until_it_is_renewed(seconds):
        before = Path("work/lease").read_bytes()
        wait_until(lambda: Path("work/lease").read_bytes() != before)

    clock = SimpleNamespace(time=time.time)
    monkeypatch.setattr(lease, "time", clock)
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.01)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("socket.gethostname", lambda: "node7")
        held = lease.Lease(folder_at("work"), "out.zarr")
    clock.sleep = until_it_is_renewed
    with pytest.raises(lease.Taken, match="on node7"):
        lease.Lease(folder_at("work"), "out.zarr")
    clock.sleep = lambda seconds: None
    with held._lock:  # as if that node had stalled
        taken_over = lease.Lease(folder_at("work"), "out.zarr")
    with pytest.raises(lease.Taken):
        held.renew()
    held.release()
    taken_over.renew()
    taken_over.release()
    assert os.listdir("work") == []


@pytest.mark.parametrize("foreign", ["notes.txt", "0/c/notes.txt", "labels/cells/zarr.json"])
def test_overwrite_never_removes_what_bigseg_did_not_write(foreign):
    bigseg.convert(foam((4, 9, 9)), "out.zarr")
    Path("out.zarr", foreign).parent.mkdir(parents=True, exist_ok=True)
    Path("out.zarr", foreign).write_text("mine")
    before = snapshot()
    with pytest.raises(bigseg.BigsegError, match=foreign):
        bigseg.convert(foam((4, 9, 8)), "out.zarr", overwrite=True)
    assert snapshot() == before


def test_overwrite_leaves_nothing_of_the_old_result():
    with shards_of(2**12):
        bigseg.convert(foam((4, 20, 300)), "out.zarr")
    for name in ("out.zarr", "fresh.zarr"):
        bigseg.convert(foam((4, 9, 9)), name, overwrite=True)
    assert snapshot("out.zarr") == snapshot("fresh.zarr")


def test_a_link_does_not_hide_that_the_output_is_the_input():
    bigseg.convert(foam((4, 9, 9)), "image.zarr")
    Path("link.zarr").symlink_to("image.zarr")
    with pytest.raises(bigseg.BigsegError, match="would change the input"):
        bigseg.filter(bigseg.open("image.zarr"), bigseg.Median(), "link.zarr", overwrite=True)


def test_a_small_job_on_arrays_in_memory_leaves_nothing_on_disk_or_in_memory():
    walls = (np.indices((20, 60, 60)) % 12 == 3).any(axis=0)
    assert labels_of(foam(walls.shape) // 8 + np.uint8(200) * walls, bigseg.Cells(diameter=14)).max() > 1
    assert not os.listdir(os.environ["XDG_CACHE_HOME"])
    (marker := MemoryFolder.new()).write("file", b"1")
    assert len(tensorstore.KvStore.open("memory://", context=tensorstore_context()).result().list().result()) == 1
    marker.remove()
