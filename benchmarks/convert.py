"""Converts a 4 GB TIFF, beside ome-zarr-py's writer for the same pyramid.

python benchmarks/convert.py FOLDER
"""

import sys
import tempfile
from pathlib import Path

import dask.array
import psutil
import tifffile
import zarr
from ome_zarr.writer import write_image
from timing import Watched, best_of, describe_machine, print_header, print_row

import bigseg

SHAPE = (1024, 2048, 2048)


def memory_of_children():
    return sum(child.memory_full_info().pss for child in psutil.Process().children(recursive=True))


if __name__ == "__main__":
    describe_machine()
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as folder:
        tile = bigseg.simulate(bigseg.Tissue(shape=(128, 1024, 1024)))[0].values
        stack = tifffile.memmap(source := f"{folder}/stack.tif", shape=SHAPE, dtype="u1", bigtiff=True)
        stack.reshape(8, 128, 2, 1024, 2, 1024)[:] = tile[:, None, :, None]
        stack.flush()
        memory = []
        ours = Watched("convert", source, f"{folder}/ours.zarr", also=lambda: memory.append(memory_of_children()))
        factors = [dict.fromkeys("zyx", 2**level) for level in range(1, len(list(Path(folder).glob("ours.zarr/?"))))]

        def peer():
            lazy = dask.array.from_array(tifffile.memmap(source, mode="r"), chunks=(128, 256, 256), name=False)
            write_image(
                lazy, zarr.create_group(f"{folder}/peer.zarr"), axes="zyx", scale_factors=factors, method="local_mean"
            )

        print_header("Writer", "Seconds", "Peak of all its processes, MiB")
        print_row("bigseg convert", f"{ours.seconds:.0f}", f"{max(memory) / 2**20:,.0f}")
        print_row("ome-zarr-py", f"{best_of(peer):.0f}", "")
