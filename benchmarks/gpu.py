"""MARS on a GPU: one block in the GPU's memory, and a large volume from Zarr to Zarr.

python benchmarks/gpu.py FOLDER
"""

import argparse
import tempfile
from math import prod

import numpy as np
from timing import Watched, best_of, describe_machine, print_header, print_row

import bigseg
from bigseg.geometry import Box
from bigseg.kernels.faces import PaddedBlock
from bigseg.kernels.flood import flood_block
from bigseg.kernels.keys import ABSENT, KeyMaker, Levels
from bigseg.runtime.devices import survey, upload


def one_block(side, device):
    """Smoothing, flooding and run-length coding, with the image already on the device."""
    shape, keys = (side,) * 3, KeyMaker(Levels.of_type(np.dtype("u1")), (0.8, 1.6, 1.6))
    whole = Box.whole(shape)
    image = (
        bigseg.Tissue(shape=shape, seed=3)
        .images((256,) * 3, device)[0]
        .read_padded(whole.grown(keys.halo).grown((1, 1, 1)))
    )
    image = upload(image, device)

    def flood():
        padded = keys(image)
        padded[[0, -1]] = padded[:, [0, -1]] = padded[:, :, [0, -1]] = ABSENT
        flood_block(PaddedBlock(padded, whole, shape, 6), keys.levels.depth(2), np.empty(0, int))

    return side**3 / 1e6 / best_of(flood)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--shape", default="1024,1536,1536")
    parser.add_argument("--sides", type=int, nargs="+", default=[256, 512])
    parser.add_argument("--device", default="gpu")
    arguments = parser.parse_args()
    describe_machine()
    print_header(f"MARS on {survey(arguments.device)[0]}", "Mvoxel/s")
    for side in arguments.sides:
        print_row(f"one block of {side}³ in memory", f"{one_block(side, arguments.device):,.0f}")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        device, voxels = ["--device", arguments.device], prod(map(int, arguments.shape.split(",")))
        Watched("simulate", "tissue", folder, "--shape", arguments.shape, *device)
        run = Watched("segment", "mars", f"{folder}/image.zarr", f"{folder}/cells.zarr", *device)
        print_row(f"Zarr to Zarr, {voxels / 1e9:.2f} Gvoxel, the whole command", f"{voxels / 1e6 / run.seconds:,.0f}")
        print(f"\n{run.log}")


if __name__ == "__main__":
    main()
