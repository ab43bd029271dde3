"""Segments and evaluates simulated tissue at two sizes, a factor of ten apart, with workers capped at 2 GB.

    python benchmarks/scale.py FOLDER

The default sizes need 10 GB in FOLDER.
"""

import argparse
import json
import os
import tempfile
from math import prod

from timing import Watched, describe_machine, print_header, print_row

import bigseg


def disk_use(folder):
    sizes = [os.path.getsize(os.path.join(parent, name)) for parent, _, names in os.walk(folder) for name in names]
    return len(sizes), sum(sizes)


def measure(folder, shape, workers):
    cluster, voxels = ["--workers", workers, "--memory", "2GB", "--device", "cpu"], prod(shape)
    image, truth, cells = (f"{folder}/{name}.zarr" for name in ("image", "truth", "cells"))
    scratch = []
    bigseg.simulate(bigseg.Tissue(shape=shape, seed=11), folder)
    arguments = ["segment", "mars", image, cells, "--h", 4, "--sigma", 0.5, "--scratch", f"{folder}/scratch", *cluster]
    segmenting = Watched(*arguments, also=lambda: scratch.append(disk_use(f"{folder}/scratch")))
    evaluating = Watched("evaluate", truth, cells, "--json", *cluster)
    for name, run in (("segment", segmenting), ("evaluate", evaluating)):
        times = f"{run.seconds:.0f}", f"{1e9 * run.seconds / voxels:.1f}"
        print_row(name, f"{voxels / 1e9:.2f}", *times, f"{run.worker / 1e6:.0f}", f"{run.driver / 1e6:.0f}")
    scores, (files, size) = json.loads(evaluating.output), max(scratch)
    return (
        f"{voxels / 1e9:.2f} Gvoxel: {scores['truth_objects']:,} cells, VJI {scores['vji']:.3f}; scratch "
        f"{size / voxels:.2f} bytes per voxel in {files:,} files; labels {disk_use(cells)[1] / voxels:.2f} bytes per "
        f"voxel in {disk_use(cells)[0]:,} files\n{segmenting.log}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--shapes", nargs="+", default=["768,1024,1024", "2048,2048,2048"])
    arguments = parser.parse_args()
    describe_machine()
    print_header("Command", "Gvoxel", "Seconds", "ns per voxel", "Worker peak, MB", "Driver peak, MB")
    notes = []
    for shape in arguments.shapes:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            notes.append(measure(folder, tuple(map(int, shape.split(","))), arguments.workers))
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
