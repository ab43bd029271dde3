"""Times whole commands from Zarr to Zarr on one core, and on two cores against one.

    python benchmarks/zarr_to_zarr.py FOLDER [dense sparse workers]

Every process and thread of a command is held to its cores. It needs two cores, and 3 GB in FOLDER.
"""

import argparse
import os
import tempfile
from contextlib import contextmanager
from itertools import product
from math import prod

import zarr
from timing import LARGE_NUCLEI, Watched, describe_machine, print_header, print_row, stage_seconds

import bigseg

DENSE, LARGE = (512, 768, 768), (1024, 1024, 2048)
SIMULATIONS = {"cells": bigseg.Tissue(shape=DENSE, seed=31), "nuclei": bigseg.NuclearStain(shape=DENSE, **LARGE_NUCLEI)}
SPARSE_SIDES = 1024, 2048, 4096


@contextmanager
def held_to(count):
    """Commands inherit this thread's cores."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def segment(method, image, *options, cores=1):
    with held_to(cores):
        return Watched("segment", method, image, "labels.zarr", "--device", "cpu", "--overwrite", "--verbose", *options)


def image_for(method):
    if not os.path.exists(method):
        bigseg.simulate(SIMULATIONS[method], method)
        # Kernels are compiled before anything is timed.
        part = bigseg.open(f"{method}/image.zarr")[200:300, 200:400, 200:400]
        bigseg.segment(part, getattr(bigseg, method.title())())
    return f"{method}/image.zarr"


def dense():
    print_header("Method", "Mvoxel/s", "The network, ns a voxel", "Writing with the pyramid, ns a voxel")
    for method in SIMULATIONS:
        run, voxels = segment(method, image_for(method)), prod(DENSE)
        stages = {name: seconds / voxels * 1e9 for name, seconds in stage_seconds(run.log).items()}
        writing = stages["write"] + stages["pyramid"]
        print_row(method, f"{voxels / run.seconds / 1e6:.1f}", f"{stages['network']:.0f}", f"{writing:.1f}")


def sparse():
    """A cube of an eighth of the side is stored, which leaves 99.8% absent. It lies across the middle of the array."""
    print_header("Method", "Gvoxel", "Seconds", "ns a voxel")
    for method, side in product(SIMULATIONS, SPARSE_SIDES):
        voxels = bigseg.open(image_for(method))[(slice(side // 8),) * 3].values
        shape = (side,) * 3
        array = zarr.create_array("sparse.zarr", shape=shape, chunks=(64,) * 3, dtype=voxels.dtype, overwrite=True)
        array[(slice(7 * side // 16, 9 * side // 16),) * 3] = voxels
        seconds = segment(method, "sparse.zarr").seconds
        print_row(method, f"{prod(shape) / 1e9:.1f}", f"{seconds:.1f}", f"{seconds / prod(shape) * 1e9:.1f}")


def workers():
    bigseg.simulate(bigseg.Tissue(shape=LARGE, seed=32), "large")
    print_header("Method", "Gvoxel", "One worker, seconds", "Two workers, seconds", "Times as fast")
    for method, image, shape in (("mars", "large/image.zarr", LARGE), ("cells", image_for("cells"), DENSE)):
        one, two = (segment(method, image, "--workers", count, cores=count).seconds for count in (1, 2))
        print_row(method, f"{prod(shape) / 1e9:.1f}", f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}")


def main():
    tables = {table.__name__: table for table in (dense, sparse, workers)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("tables", nargs="*", default=list(tables))
    arguments = parser.parse_args()
    describe_machine()
    with tempfile.TemporaryDirectory(dir=os.path.abspath(arguments.folder)) as folder:
        os.chdir(folder)
        for name in arguments.tables:
            tables[name]()
            print()


if __name__ == "__main__":
    main()
