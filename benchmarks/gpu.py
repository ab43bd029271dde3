"""On a GPU: one block of MARS in its memory, and the main commands on a large volume from Zarr to Zarr.

python benchmarks/gpu.py FOLDER
"""

import argparse
import sys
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

    return side**3 / 1e6 / best_of(flood, enough=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--shape", default="1024,2048,2048")
    parser.add_argument("--training-region", default="640:896,896:1152,896:1152")
    parser.add_argument("--steps", default=200)
    parser.add_argument("--sides", type=int, nargs="+", default=[256, 512])
    parser.add_argument("--device", default="gpu")
    arguments = parser.parse_args()
    describe_machine()
    print_header(f"On {survey(arguments.device)[0]}", "Mvoxel/s")
    for side in arguments.sides:
        print_row(f"MARS, one block of {side}³ in memory", f"{one_block(side, arguments.device):,.0f}")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        device, voxels = ["--device", arguments.device], prod(map(int, arguments.shape.split(",")))
        Watched("simulate", "tissue", folder, "--shape", arguments.shape, *device)
        image, labels, model = f"{folder}/image.zarr", f"{folder}/cells.zarr", f"{folder}/model.pt"
        Watched("simulate", "nuclei", f"{folder}/nuclei", "--shape", arguments.shape, *device)
        pair = "--pair", image, f"{folder}/truth.zarr", "--roi", arguments.training_region
        Watched("train", "plantseg", model, *pair, "--steps", arguments.steps, *device)
        for name, *words in (
            ("plantseg", "segment", "plantseg", image, labels, "--model", model),
            ("nuclei", "segment", "nuclei", f"{folder}/nuclei/image.zarr", labels),
            ("cells", "segment", "cells", image, labels),
            ("mars", "segment", "mars", image, labels),
            ("evaluate", "evaluate", f"{folder}/truth.zarr", labels),
        ):
            run = Watched(*words, *device, *["--overwrite"] * (name != "evaluate"))
            print_row(f"{name}, {voxels / 1e9:.2f} Gvoxel, the whole command", f"{voxels / 1e6 / run.seconds:,.0f}")
            print(run.log, file=sys.stderr)


if __name__ == "__main__":
    main()
