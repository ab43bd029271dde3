"""Which device a job takes, how workers share the cards, and what happens when a card fails."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
from distributed import Client, LocalCluster
from support import Recorder, cli, foam, labels_of, shards_of

import bigseg
from bigseg.cost import Cost
from bigseg.geometry import Box
from bigseg.kernels.backend.arrays import load_cupy
from bigseg.kernels.backend.cache import kernel_folder
from bigseg.ops.blockwise import halving_if_out_of_memory
from bigseg.runtime.clusters.cluster import Resources
from bigseg.runtime.gpu.cards import Card, NoGpu, visible_cards
from bigseg.runtime.gpu.device_choice import pays
from bigseg.runtime.gpu.devices import GpuError
from bigseg.runtime.plan import Step

IMAGE, MARS = foam((20, 60, 60)), bigseg.Mars(h=5, sigma=0)
HUGE = np.broadcast_to(np.uint8(0), (4096, 4096, 4096))
PLAN_HUGE = (
    "import numpy, bigseg\n"
    "huge = numpy.broadcast_to(numpy.uint8(0), (4096, 4096, 4096))\n"
    "print(bigseg.segment(huge, bigseg.Mars(h=2), 'out.zarr', dry_run=True).on_gpu)"
)
gpu, two_gpus = pytest.mark.gpu, pytest.mark.two_gpus


def python(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def on_start(monkeypatch, code):
    """Every Python that starts from now on runs the code first, after any such hook that is there already."""
    Path("hook").mkdir()
    Path("hook/sitecustomize.py").write_text(
        "import importlib.machinery, os, runpy, sys\n"
        "others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]\n"
        "if earlier := importlib.machinery.PathFinder.find_spec('sitecustomize', others):\n"
        "    runpy.run_path(earlier.origin)\n" + code
    )
    monkeypatch.setenv("PYTHONPATH", str(Path("hook").absolute()), prepend=os.pathsep)


@pytest.fixture
def unchecked(monkeypatch, tmp_path):
    """A cache with the compiled code, but no verdict of a self-check."""
    left_out = shutil.ignore_patterns("self-check-*", "*.partial", "cupy")
    shutil.copytree(kernel_folder(), tmp_path / "cache/kernels", ignore=left_out)
    monkeypatch.setenv("CUPY_CACHE_DIR", os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache")))
    monkeypatch.setenv("BIGSEG_CACHE", str(tmp_path / "cache"))


def test_a_card_pays_only_for_long_work_that_it_can_take_over():
    flood = Step("flood", 1000, Cost(kernel_seconds=30))
    network = Step("predict", 1000, Cost(kernel_seconds=3000, needs_torch=True))
    assert pays([flood], cores=2, cards=1)
    assert not pays([flood], cores=16, cards=1)
    assert pays([flood] * 100, cores=16, cards=1)
    assert not pays([flood] * 100, cores=128, cards=1)
    assert pays([flood] * 1000, cores=128, cards=4)
    assert pays([network], cores=128, cards=1)
    assert not pays([Step("copy", 10**6, Cost(memory=10**9))], cores=1, cards=8)


def test_workers_share_a_cards_memory_unless_it_is_exclusive():
    shared, exclusive = (Card(0, "A", "", "", mode, free_bytes=40 * 10**9) for mode in (False, True))
    resources = Resources(workers=4, threads_per_worker=4, worker_memory=10**10)
    assert 9 * 10**9 < resources.on([(shared, 4)]).gpu_memory < 10 * 10**9
    assert resources.on([(exclusive, 1)] * 4).gpu_memory == 40 * 10**9
    with pytest.raises(NoGpu, match="only one process"):
        resources.on([(exclusive, 4)])


@pytest.mark.slow
@pytest.mark.parametrize("library", ["cupy", "runtime", "driver", "torch", "cublas"])
def test_a_block_is_split_whoever_runs_out_of_memory(library):
    cuda, torch = pytest.importorskip("cupy").cuda, pytest.importorskip("torch")
    error = {
        "cupy": lambda: cuda.memory.OutOfMemoryError(1, 1),
        "runtime": lambda: RuntimeError("cudaErrorMemoryAllocation: out of memory"),
        "driver": lambda: RuntimeError("CUDA_ERROR_OUT_OF_MEMORY: out of memory"),
        "torch": lambda: torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
        "cublas": lambda: RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    }[library]()

    def compute(box):
        if box.size > 32**3:
            raise error
        return [box.size]

    def join(parts, box):
        return [size for part in parts for size in part]

    assert halving_if_out_of_memory(compute, join, Box.whole((64, 64, 64))) == [32**3] * 8


@pytest.mark.slow
def test_mask_rcnn_keeps_its_boxes_out_of_bfloat16():
    torch = pytest.importorskip("torch")
    from bigseg.networks.card import Card as ModelCard
    from bigseg.networks.files import build

    torch.manual_seed(0)
    network = build(ModelCard(method="maskrcnn", architecture="resnet18", width=8, levels=2)).eval()
    network.detector.roi_heads.score_thresh = 0
    slices = torch.rand(1, 32, 32)
    with torch.inference_mode():
        [expected] = network(slices)
        with torch.autocast("cpu", torch.bfloat16):
            [found] = network(slices)
    assert len(expected["boxes"]) > 0
    assert torch.equal(found["boxes"], expected["boxes"])


def test_the_output_records_its_device():
    assert bigseg.segment(IMAGE, MARS, "out.zarr").attrs["bigseg"]["device"] == "cpu"


@pytest.mark.slow
def test_cupy_starts_where_its_cache_cannot_be_written(monkeypatch):
    pytest.importorskip("cupy")
    Path("file").touch()
    monkeypatch.setenv("BIGSEG_CACHE", str(Path("file").absolute()))
    monkeypatch.setenv("HOME", str(Path("file").absolute()))
    monkeypatch.delenv("CUPY_CACHE_DIR", raising=False)
    code = "import os, sys; from bigseg.kernels.backend.arrays import *; was = 'cupy' in sys.modules; load_cupy()\n"
    assert python(code + "print(was or os.environ['CUPY_CACHE_IN_MEMORY'] == '1')").stdout == "True\n"


@gpu
def test_auto_takes_the_gpu_for_a_large_flood_alone(monkeypatch):
    monkeypatch.setenv("NSLOTS", "2")
    assert bigseg.segment(HUGE, MARS, "out.zarr", dry_run=True).on_gpu
    # One core would need 16 seconds for this flood, and two need only 8.
    medium = bigseg.segment(HUGE[:32], MARS, "out.zarr", workers=2, dry_run=True)
    for plan in (medium, bigseg.segment(IMAGE, MARS, dry_run=True), bigseg.evaluate(HUGE, HUGE, dry_run=True)):
        assert plan.device == "the CPU (a GPU would not speed this job up)"


@gpu
def test_a_card_leaves_no_core_idle(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 48)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda process: list(range(48)))
    monkeypatch.setattr(psutil, "virtual_memory", lambda real=psutil.virtual_memory: real()._replace(total=2**39))
    monkeypatch.setattr("bigseg.runtime.limits._PROCESS", Path("nowhere"))
    plan, cards = bigseg.segment(HUGE, MARS, "out.zarr", device="gpu", dry_run=True), visible_cards()
    assert plan.workers * plan.threads_per_worker >= 48
    assert plan.workers == len(cards) if cards[0].is_exclusive else plan.workers > len(cards)
    assert plan.workers * plan.gpu_memory_bytes < sum(card.free_bytes for card in cards)


@gpu
def test_a_passed_check_is_remembered_until_the_software_changes(unchecked, monkeypatch):
    monkeypatch.setenv("NSLOTS", "2")
    assert "Checking the kernels on GPU 0" in python(PLAN_HUGE).stderr
    again = python(PLAN_HUGE)
    assert (again.stdout, "Checking" in again.stderr) == ("True\n", False)
    on_start(monkeypatch, "import cupy; cupy.cuda.runtime.driverGetVersion = lambda: 99000")
    assert "Checking the kernels on GPU 0" in python(PLAN_HUGE).stderr


FAULTS = {
    "gives another result": "return real(array[..., ::-1].copy() if numpy.ndim(array) == 3 else array)",
    "failed: AssertionError": "raise AssertionError",
    "crashed with status -11": "os.kill(os.getpid(), 11)",
    "did not end within 3 seconds": "time.sleep(999)",
}


@gpu
@pytest.mark.parametrize("reason", FAULTS)
def test_a_card_that_fails_the_check_is_not_used(unchecked, monkeypatch, reason):
    fault = f"""
import cupy, numpy, time
real = cupy.asarray
def asarray(array):
    {FAULTS[reason]}
cupy.asarray = asarray"""
    on_start(monkeypatch, fault)
    monkeypatch.setenv("NSLOTS", "2")
    monkeypatch.setenv("BIGSEG_SELF_CHECK_SECONDS", "3" if "seconds" in reason else "")
    first, second = python(PLAN_HUGE), python(PLAN_HUGE)
    assert first.stdout == second.stdout == "False\n"
    assert reason in first.stderr and "planned for the CPU" in first.stderr
    assert reason in second.stderr and "Checking" not in second.stderr

    tifffile.imwrite("stack.tif", IMAGE)
    assert reason in cli("segment", "mars", "stack.tif", "out.zarr", "--device", "gpu", succeeds=False).stderr
    facts = json.loads(cli("doctor", "--json").stdout)
    assert facts["self_check"] == "failed" and reason in facts["reason"]


@gpu
@pytest.mark.parametrize(
    ("error", "verdict", "reason"),
    [("cupy.cuda.runtime.CUDARuntimeError(100)", "no GPU", "shows no card"), ("OSError", "failed", "failed: OSError")],
)
def test_the_doctor_tells_a_missing_card_from_a_broken_driver(monkeypatch, error, verdict, reason):
    on_start(monkeypatch, f"import cupy\ndef fail(): raise {error}\ncupy.cuda.runtime.getDeviceCount = fail")
    facts = json.loads(cli("doctor", "--json").stdout)
    assert facts["self_check"] == verdict and reason in facts["reason"]


@gpu
def test_the_doctor_finds_that_every_card_works():
    facts = json.loads(cli("doctor", "--json").stdout)
    assert facts["self_check"] == "passed"
    assert len(facts["gpus"]) == load_cupy().cuda.runtime.getDeviceCount()


@pytest.mark.slow
@gpu
def test_a_network_takes_the_kernels_to_the_cpu_if_torch_cannot_use_the_card(unchecked, monkeypatch):
    torch = pytest.importorskip("torch")
    from bigseg.networks import card, files

    facts = card.Card(method="plantseg", architecture="residual", width=4, levels=2)
    Path("model.pt").write_bytes(files.encode({"card": facts.model_dump(), "weights": files.build(facts).state_dict()}))
    if torch.cuda.is_available():
        on_start(monkeypatch, "import torch; torch.cuda.is_available = lambda: False")
    result = python(PLAN_HUGE.replace("Mars(h=2)", "PlantSeg(model='model.pt')"))
    assert result.stdout == "False\n" and "sees no GPU" in result.stderr


@gpu
def test_a_worker_whose_card_fails_does_not_fall_back(monkeypatch):
    labels_of(IMAGE, MARS, device="gpu")
    on_start(
        monkeypatch, "import cupy\ndef fail(array): raise cupy.cuda.runtime.CUDARuntimeError(46)\ncupy.asarray = fail"
    )
    with pytest.raises(GpuError, match=r"GPU \d failed \(CUDARuntimeError.*device='cpu'"):
        labels_of(IMAGE, MARS, device="gpu", workers=2)


@gpu
def test_after_an_error_of_cuda_the_cpu_takes_nothing_over_and_the_gpu_continues(monkeypatch):
    cupy, real, uploads = load_cupy(), load_cupy().asarray, []

    def failing(array):
        uploads.append(array.ndim)
        if uploads.count(3) > 3:
            raise cupy.cuda.runtime.CUDARuntimeError(700)
        return real(array)

    def interrupted(name):
        uploads.clear()
        with monkeypatch.context() as patch, pytest.raises(GpuError, match=r"IllegalAddress.*doctor.*device='cpu'"):
            patch.setattr(cupy, "asarray", failing)
            bigseg.segment(IMAGE, MARS, name, device="gpu", threads=1, block=(16, 16, 16))

    with shards_of(2**12):
        expected = labels_of(IMAGE, MARS)
        for device in ("cpu", "gpu"):
            interrupted(name := f"{device}.zarr")
            labels = bigseg.segment(IMAGE, MARS, name, device=device, callback=(run := Recorder()))
            assert bool(run.reused) == (device == "gpu")
            assert labels.attrs["bigseg"]["device"] == device
            assert np.array_equal(labels.values, expected)
            assert not Path(f"{name}.bigseg").exists()


@gpu
def test_a_block_that_cuda_has_no_memory_for_is_split(monkeypatch):
    cupy, real = load_cupy(), load_cupy().asarray

    def scarce(array):
        if array.size > IMAGE.size / 2:
            raise cupy.cuda.runtime.CUDARuntimeError(2)
        return real(array)

    monkeypatch.setattr(cupy, "asarray", scarce)
    assert np.array_equal(labels_of(IMAGE, MARS, device="gpu"), labels_of(IMAGE, MARS))


def cards_of_workers(**options):
    """Runs a job in which each task notes its process and its card, and waits until both workers have a task."""
    folder = Path("seen").absolute()
    folder.mkdir()

    def note(block):
        import time

        import cupy

        (folder / f"{os.getpid()} {cupy.cuda.runtime.getDevice()}").touch()
        for _ in range(600):
            time.sleep(0.1 * (len(os.listdir(folder)) < 2))
        return block

    labels_of(np.ones((128, 128, 1024), "u1"), bigseg.Custom(note, halo=1, tile=128), device="gpu", **options)
    return sorted(int(name.split()[1]) for name in os.listdir(folder))


@gpu
@two_gpus
def test_our_workers_take_a_card_each():
    assert cards_of_workers(workers=2, threads=1) == [0, 1]


@gpu
@two_gpus
def test_the_workers_of_a_users_cluster_take_a_card_each():
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **local) as cluster, Client(cluster, set_as_default=False) as client:
        assert cards_of_workers(client=client) == [0, 1]
        assert np.array_equal(labels_of(IMAGE, MARS, device="gpu", client=client), labels_of(IMAGE, MARS))


@gpu
@two_gpus
def test_the_workers_of_a_batch_job_take_a_card_each(monkeypatch):
    commands = {
        "sbatch": 'cp "$1" job.sh; setsid bash job.sh > job.log 2>&1 & echo "Submitted batch job $!"',
        "squeue": 'echo "${@: -1}" RUNNING',
        "scancel": 'kill -- "-$1"',
    }
    Path("bin").mkdir()
    for name, script in commands.items():
        Path("bin", name).write_text(f"#!/bin/bash\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=os.pathsep)
    Path("cluster.toml").write_text(
        'system = "slurm"\njobs = 1\ncores = 2\ngpus = 2\nmemory = "8GB"\nwalltime = "01:00:00"\ninterface = "lo"\n'
    )
    assert cards_of_workers(cluster="cluster.toml") == [0, 1]


@gpu
@two_gpus
def test_neither_the_driver_nor_a_worker_opens_a_card_that_is_not_its_own(monkeypatch):
    """On cards in exclusive mode, that would lock another worker out. Only the software device keeps such a record."""
    if "softgpu" not in sys.modules:
        pytest.skip("this needs the software device")
    labels_of(IMAGE, MARS, device="gpu")
    record = f"""
import softgpu
class Recording(type(softgpu.tls)):
    def __setattr__(self, name, card):
        if "survey" not in str(sys.argv):
            open(f"{Path.cwd()}/opened {{os.getpid()}} {{card}}", "w").close()
        super().__setattr__(name, card)
softgpu.tls = Recording()
"""
    on_start(monkeypatch, record)
    code = (
        "import os, numpy, bigseg; print(os.getpid())\n"
        "image = numpy.zeros((128, 128, 1024), 'u1'); image[5, 5, ::64] = 9\n"
        "bigseg.segment(image, bigseg.Threshold(level=1), device='gpu', workers=2, block=(32, 32, 128))"
    )
    driver = python(code).stdout.strip()
    processes, cards = zip(*(path.name.split()[1:] for path in Path().glob("opened *")), strict=True)
    assert driver not in processes
    assert len(set(processes)) == len(set(cards)) == len(cards)
