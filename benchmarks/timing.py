"""What the benchmarks share."""

import logging
import os
import platform
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

import bigseg

COMMAND = [sys.executable, "-m", "bigseg"]
logging.getLogger("bigseg").setLevel("ERROR")
CASES = Path(__file__).parents[2] / "shared" / "data" / "cases"
MEMBRANES = ["meristem_flower", "celegans_t024", "celegans_t074", "ovule_small"]
NUCLEI = ["ovule_nuclei_1135", "mouse_embryo_8cell", "stardist_synthetic"]
# Simulated nuclei that are about 30 voxels across, as the simulated tissue's cells are.
LARGE_NUCLEI = {"long_radius": 9, "short_radius": 7, "voxel_size": (0.5, 0.5, 0.5), "density": 0.0001}


def real_case(name):
    """The image and the truth of a public stack, if it is beside the checkout."""
    return (CASES / name / "image.tif", CASES / name / "truth.tif") if (CASES / name).exists() else None


def use_cores(count):
    """Before any library starts its threads; child processes inherit it."""
    if count:
        cores = sorted(os.sched_getaffinity(0))[:count]
        for thread in psutil.Process().threads():
            os.sched_setaffinity(thread.id, cores)
    return len(os.sched_getaffinity(0))


def describe_machine():
    model = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line)
    cores = len(os.sched_getaffinity(0))
    print(f"bigseg {bigseg.__version__}, Python {platform.python_version()}, {cores} core(s) of{model.split(':')[1]}\n")


def best_of(call, enough=2.0):
    """The least time of up to five calls. They stop once they have taken `enough` seconds in all."""
    seconds = []
    while len(seconds) < 5 and sum(seconds) < enough:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def stage_seconds(log):
    """From what a command prints with --verbose. Stages of one name are added up."""
    seconds = Counter()
    for stage, taken in re.findall(r"^([a-z ]+?)(?: \d+)? +\d+/\d+ tasks.*, ([\d.]+) s$", log, re.MULTILINE):
        seconds[stage] += float(taken)
    return seconds


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))


class Watched:
    """Runs a command to its end. Has its `seconds`, its `output` and `log`, and the peak bytes of the `driver` and
    of its largest child process, the `worker`. `also` is called while it runs."""

    def __init__(self, *arguments, also=lambda: None):
        self.driver = self.worker = 0
        start, done = time.perf_counter(), threading.Event()
        process = psutil.Popen(
            [*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

        def watch():
            while not done.wait(0.2):
                with suppress(psutil.Error, OSError, IndexError):
                    self.driver = max(self.driver, _peak(process))
                    self.worker = max([self.worker, *map(_peak, process.children(recursive=True))])
                    also()

        threading.Thread(target=watch, daemon=True).start()
        self.output, self.log = process.communicate()
        self.seconds = time.perf_counter() - start
        done.set()
        if process.returncode:
            sys.exit(self.log)


def _peak(process):
    return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
