"""Times every feature, in Python and on the command line, beside its fastest peers in the same run.

    python benchmarks/peers.py --cores 1 [--inputs meristem STACK.tif ...] [--only mars ...] [--skip maskrcnn ...]

bigseg's time is that of the whole public call, checkpoints included. A stack of your own must have 8 bits.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK
from contests import OPERATIONS, Contest
from timing import CASES, COMMAND, best_of, describe_machine, print_header, print_row, use_cores

import bigseg


def tissue(*shape):
    return bigseg.simulate(bigseg.Tissue(shape=shape, seed=21))[0].values


def mirrored(path, slices):
    image = bigseg.open(path)
    voxels = np.pad(image.values, [(0, slices - len(image)), (0, 0), (0, 0)], "symmetric")
    return bigseg.open(voxels, voxel_size=image.voxel_size)


INPUTS = {
    "meristem": lambda: CASES / "meristem_flower/image.tif",
    "mirrored": lambda: mirrored(CASES / "meristem_flower/image.tif", 100),
    "root": lambda: CASES / "root_membrane/image.tif",
    "large": lambda: tissue(256, 720, 760),
    "background": lambda: np.pad(tissue(32, 96, 96), ((48,), (80,), (80,))),
    "flat": lambda: np.full((128, 256, 256), 9, np.uint8),
    "noise": lambda: np.random.default_rng(0).integers(0, 256, (128, 256, 256), np.uint8),
    "slab": lambda: tissue(32, 1448, 1448)[20:24].copy(),
    "million": lambda: np.tile(np.pad(np.full((1, 1, 1), 200, np.uint8), (0, 1)), (100, 100, 100)),
}


def opened(data):
    return bigseg.open(data, voxel_size=(0.5, 0.25, 0.25)) if isinstance(data, np.ndarray) else bigseg.open(data)


def rates_of(calls, voxels):
    """In Mvoxel/s."""
    return {name: voxels / 1e6 / best_of(call) for name, call in calls.items()}


def compare(contest, operation):
    try:
        ours, theirs = (rates_of(calls, contest.array.size) for calls in contest.calls_of(operation))
    except bigseg.BigsegError as error:
        return f"refused: {error}", "", ""
    listed = ["; ".join(f"{rate:.3g} {name}" for name, rate in each.items()) for each in (ours, theirs)]
    return *listed, "; ".join(f"{rate / max(theirs.values()):.1f}×" for rate in ours.values()) if theirs else ""


def warm_up(operations, cores, models):
    """Compiles and loads the kernels, since long calls are timed only once."""
    with tempfile.TemporaryDirectory() as folder:
        contest = Contest(opened(tissue(24, 96, 96)), folder, cores, models)
        for operation in operations:
            for name, call in contest.calls_of(operation)[0].items():
                if name != "the command":
                    call()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int)
    parser.add_argument("--inputs", nargs="+", default=INPUTS, help=f"paths, or any of {', '.join(INPUTS)}")
    parser.add_argument("--only", nargs="+", default=OPERATIONS, choices=OPERATIONS)
    parser.add_argument("--skip", nargs="+", default=[], choices=OPERATIONS)
    parser.add_argument("--models", type=Path, default="bigseg-models", help="the folder of learned.py")
    arguments = parser.parse_args()
    cores = use_cores(arguments.cores)
    SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(cores)
    describe_machine()
    print(f"bigseg --help: {best_of(lambda: subprocess.run([*COMMAND, '--help'], capture_output=True)):.2f} s")
    operations = [each for each in arguments.only if each not in arguments.skip + ["two_workers"] * (cores < 2)]
    warm_up(operations, cores, arguments.models)
    for name in arguments.inputs:
        image = opened(INPUTS[name]() if name in INPUTS else name)
        print(f"\n{name}, {' × '.join(map(str, image.shape))}\n")
        print_header("Operation", "bigseg, Mvoxel/s", "Peers, Mvoxel/s", "Against the fastest")
        with tempfile.TemporaryDirectory() as folder:
            contest = Contest(image, folder, cores, arguments.models)
            for operation in operations:
                print_row(operation.replace("_", " "), *compare(contest, operation))


if __name__ == "__main__":
    main()
