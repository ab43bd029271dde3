"""Times whole commands from Zarr to Zarr on one core, and on two cores against one.

    python benchmarks/zarr_to_zarr.py FOLDER [dense sparse workers]

Every process and thread of a command is held to its cores. It needs two cores, and 3 GB in FOLDER.
"""

import argparse
import os
import tempfile
from contextlib import contextmanager
from math import prod

import zarr
from timing import LARGE_NUCLEI, Watched, describe_machine, print_header, print_row, stage_seconds

import bigseg

DENSE, LARGE, SPARSE, OCCUPIED = (512, 768, 768), (1024, 1024, 2048), (1024,) * 3, 128
SIMULATIONS = {"cells": bigseg.Tissue(shape=DENSE, seed=31), "nuclei": bigseg.NuclearStain(shape=DENSE, **LARGE_NUCLEI)}
# Where the occupied cube starts along each axis.
PLACES = {"within one shard": 320, "across eight shards": 448}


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
    print_header("Method", f"A cube of {OCCUPIED}³ in {SPARSE[0]}³", "Seconds", "ns a voxel")
    for method in SIMULATIONS:
        voxels = bigseg.open(image_for(method))[(slice(300, 300 + OCCUPIED),) * 3].values
        for place, start in PLACES.items():
            array = zarr.create_array("sparse.zarr", shape=SPARSE, chunks=(64,) * 3, dtype=voxels.dtype, overwrite=True)
            array[(slice(start, start + OCCUPIED),) * 3] = voxels
            seconds = segment(method, "sparse.zarr").seconds
            print_row(method, place, f"{seconds:.1f}", f"{seconds / prod(SPARSE) * 1e9:.1f}")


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
