"""Checks and times bigseg on a machine with a GPU, in under ten minutes, and prints the table for docs/gpu.md.

    python benchmarks/gpu.py FOLDER

The most valuable steps come first. Each has a time limit, and one that fails does not stop the others. The table and
every command's log are kept in FOLDER. It needs the dev group, and some 25 GB in FOLDER while it runs.
"""

import argparse
import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from timing import COMMAND, LARGE_NUCLEI, stage_seconds

ROOT = Path(__file__).resolve().parents[1]
# The methods whose labels must be those of the CPU, each with the simulation that it is given.
METHODS = {"mars": "tissue", "cells": "tissue", "nuclei": "nuclei"}
ADVICE = "After a failure, try CUDA_LAUNCH_BLOCKING=1, then CUPY_ACCELERATORS='', then --threads 1."


@dataclass(frozen=True)
class Sizes:
    """The sides of the cubes, and what else is cut down for a rehearsal."""

    medium: int
    large: int
    huge: int
    block: int
    training: tuple
    large_options: tuple = ()
    tests: str = ""


FULL = Sizes(medium=512, large=1024, huge=2048, block=256, training=("--steps", 100, "--width", 16, "--levels", 3))
TINY = Sizes(
    medium=48,
    large=64,
    huge=72,
    block=32,
    training=("--steps", 2, "--width", 4, "--levels", 2, "--patch", "16,16,16"),
    large_options=("--workers", 2),
    tests="results_of_the_cpu and (seeds or scores)",
)


class Failure(Exception):
    pass


class Bench:
    def __init__(self, folder, data, sizes):
        self.folder, self.data, self.sizes = folder, data, sizes
        self.deadline, self.commands, self.facts = 0, 0, {}

    def run(self, *words, folder=None):
        """Returns the command's seconds, its output and its log."""
        self.commands += 1
        output, log = (self.folder / f"{self.commands:02d}.{kind}" for kind in ("out", "log"))
        words, start = list(map(str, words)), time.monotonic()
        with output.open("w") as stdout, log.open("w") as stderr:
            print(*words, file=stderr, flush=True)
            process = subprocess.Popen(
                words, cwd=folder or self.data, stdout=stdout, stderr=stderr, start_new_session=True
            )
            try:
                process.wait(max(self.deadline - start, 0))
            except subprocess.TimeoutExpired:
                raise Failure(f"out of time; see {log.stem}.*") from None
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode:
            last_line = (output.read_text().strip() or log.read_text().strip()).splitlines()[-1]
            raise Failure(f"{last_line}; see {log.stem}.*")
        return time.monotonic() - start, output.read_text(), log.read_text()

    def bigseg(self, *words):
        return self.run(*COMMAND, *words)

    def simulated(self, kind, side, device="cpu"):
        folder = f"{kind}-{side}"
        if not (self.data / folder / "truth.zarr").exists():
            settings = {"shape": (side,) * 3, "device": device} | (LARGE_NUCLEI if kind == "nuclei" else {})
            options = [f"--{name.replace('_', '-')}={str(value).strip('()')}" for name, value in settings.items()]
            self.bigseg("simulate", kind, folder, *options, "--overwrite")
        return folder

    def digest(self, labels):
        """Equal labels are stored as equal files."""
        files = sorted(path for path in (self.data / labels / "0").rglob("*") if path.is_file())
        if len(files) < 2:
            raise Failure(f"{labels} holds no labels")
        return [hashlib.sha256(path.read_bytes()).digest() for path in files]


def doctor(bench):
    # Whatever the self-check says, the later steps should run: they show more of what is wrong.
    os.environ["BIGSEG_SELF_CHECK_SECONDS"] = "0"
    seconds, output, _ = bench.bigseg("doctor", "--json")
    bench.facts = facts = json.loads(output)
    cards = "; ".join(f"{card['name']} ({card['software']})" for card in facts["gpus"])
    yield "Machine", f"{cards or 'No GPU'}; {facts['cores']} cores; bigseg {facts['system']['bigseg']}"
    if facts["self_check"] != "passed":
        raise Failure(facts["reason"])
    yield "`doctor`", f"passed in {seconds:.0f} s; networks {facts['networks'] or 'are missing'}"


def demo(bench):
    for run in ("first", "second"):
        yield f"`demo`, {run} run", f"{bench.bigseg('demo', '--device', 'gpu')[0]:.1f} s"


def tests(bench):
    is_exclusive = any(card["is_exclusive"] for card in bench.facts.get("gpus", ()))
    processes = 0 if is_exclusive else min(8, bench.facts.get("cores", 1))
    # The tests of the self-check need it.
    pytest = "env", "BIGSEG_SELF_CHECK_SECONDS=", sys.executable, "-m", "pytest"
    output = bench.run(*pytest, "-v", "-m", "gpu", "-k", bench.sizes.tests, "-n", processes, folder=ROOT)[1]
    yield "`pytest -m gpu`", output.splitlines()[-1].strip("= ")


def on_devices(bench, name, side, words, devices=("gpu", "cpu")):
    """`words(device)` gives the command. Returns what each device printed."""
    outputs = []
    for device in devices:
        seconds, output, log = bench.bigseg(*words(device), "--device", device, "--verbose")
        outputs.append(output)
        speed = f"{seconds:.1f} s, {side**3 / seconds / 1e6:,.1f} Mvoxel/s"
        yield f"`{name}`, {side}³, {device.upper()}", f"{speed} ({stage_times(log)})"
    return outputs


def stage_times(log):
    return ", ".join(f"{stage} {total:.1f}" for stage, total in stage_seconds(log).items() if total)


def segment(bench, method, side, folder, options=()):
    def words(device):
        return "segment", method, f"{folder}/image.zarr", f"{folder}/{method}-{device}.zarr", *options

    yield from on_devices(bench, method, side, words)
    if bench.digest(f"{folder}/{method}-gpu.zarr") != bench.digest(f"{folder}/{method}-cpu.zarr"):
        raise Failure("the labels differ from the CPU's")
    yield f"`{method}`, {side}³, labels", "the same on both"


def medium_volume(method, bench):
    side = bench.sizes.medium
    yield from segment(bench, method, side, bench.simulated(METHODS[method], side))


def large_volume(bench):
    """At this size bigseg starts worker processes."""
    side, options = bench.sizes.large, bench.sizes.large_options
    folder = bench.simulated("tissue", side, "gpu")
    yield from segment(bench, "mars", side, folder, options)
    labels = f"{folder}/mars-gpu.zarr"
    scoring = "evaluate", f"{folder}/truth.zarr", labels, "--json", *options
    scores = yield from on_devices(bench, "evaluate", side, lambda device: scoring)
    if json.loads(scores[0])["vji"] != json.loads(scores[1])["vji"]:
        raise Failure("the scores differ from the CPU's")
    yield from on_devices(bench, "measure", side, lambda device: ("measure", labels, f"{device}.csv", *options))


def huge_volume(method, bench):
    """The CPU would take minutes."""
    side = bench.sizes.huge
    folder = bench.simulated(METHODS[method], side, "gpu")
    words = "segment", method, f"{folder}/image.zarr", f"{folder}/{method}.zarr", *bench.sizes.large_options
    yield from on_devices(bench, method, side, lambda device: words, ["gpu"])


def one_block(bench):
    side = bench.sizes.block
    speed = bench.run(sys.executable, ROOT / "benchmarks" / "gpu_block.py", side)[1].strip()
    yield f"`mars`, one block of {side}³ in the GPU's memory", f"{speed} Mvoxel/s"


def network(bench):
    """Where PyTorch cannot use the card, this only rehearses the commands."""
    device, side = "gpu" if bench.facts.get("networks") == "work on the GPU" else "cpu", bench.sizes.block
    folder = bench.simulated("tissue", side)
    image, pair = f"{folder}/image.zarr", ("--pair", f"{folder}/image.zarr", f"{folder}/truth.zarr")
    seconds = bench.bigseg("train", "plantseg", "model.pt", *pair, *bench.sizes.training, "--device", device)[0]
    yield f"`train plantseg`, {bench.sizes.training[1]} steps, {device.upper()}", f"{seconds:.1f} s"
    seconds, _, log = bench.bigseg("segment", "plantseg", image, "net.zarr", "--model", "model.pt", "--device", device)
    yield f"`plantseg`, {side}³, {device.upper()}", f"{seconds:.1f} s ({stage_times(log)})"


# Each with its time limit in seconds. The last ones get what time is left.
STEPS = [
    ("doctor", doctor, 120),
    ("demo", demo, 60),
    ("tests", tests, 180),
    *((method, partial(medium_volume, method), 60) for method in METHODS),
    ("large", large_volume, 120),
    *((f"huge-{method}", partial(huge_volume, method), 90) for method in METHODS),
    ("block", one_block, 20),
    ("network", network, 60),
]


def results(bench, steps, seconds, patience):
    end = time.monotonic() + seconds * patience
    for name, step, limit in steps:
        bench.deadline = min(time.monotonic() + limit * patience, end)
        try:
            if time.monotonic() > end:
                raise Failure("no time was left")
            yield from step(bench)
        except Exception as failure:
            yield name, f"**FAILED**: {failure if isinstance(failure, Failure) else repr(failure)}"


def main():
    names = [name for name, _, _ in STEPS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=570, help="for all steps together")
    parser.add_argument("--steps", nargs="+", choices=names, default=names, help="doctor always runs")
    parser.add_argument("--tiny", action="store_true", help="rehearse on tiny volumes, with ten times the time limits")
    arguments = parser.parse_args()
    (folder := arguments.folder.resolve()).mkdir(parents=True, exist_ok=True)
    steps = [step for step in STEPS if step[0] in ("doctor", *arguments.steps)]
    # Nothing is compiled at the start of a first run, and all steps share what they compile.
    os.environ.setdefault("BIGSEG_CACHE", str(folder / "cache"))
    os.environ["CUPY_CACHE_DIR"] = str(Path(os.environ["BIGSEG_CACHE"], "kernels", "cupy"))
    has_failed = False
    with tempfile.TemporaryDirectory(dir=folder) as data, (folder / "table.md").open("w") as table:

        def print_row(*cells):
            for file in (sys.stdout, table):
                print(f"| {' | '.join(cells)} |", file=file, flush=True)

        print_row("What", "Result")
        print_row("---", "---")
        bench = Bench(folder, Path(data), TINY if arguments.tiny else FULL)
        for what, result in results(bench, steps, arguments.seconds, patience=10 if arguments.tiny else 1):
            print_row(what, result.replace("|", "/"))
            has_failed |= result.startswith("**FAILED")
    sys.exit(ADVICE if has_failed else 0)


if __name__ == "__main__":
    main()
