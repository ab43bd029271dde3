"""Trains the networks that `cells` and `nuclei` ship with, and goes on where it was interrupted.

    python tools/train_networks.py WORK --shapes FLOWER.tif --nuclei-2d FOLDER

docs/networks.md says where the two inputs come from. Without them, the networks learn from simulations alone.
"""

import argparse
from pathlib import Path

import numpy as np
import tifffile
import torch

from bigseg.io.locations import folder_at
from bigseg.kernels.backend.blas import one_blas_thread
from bigseg.networks.compact.layers import ARCHITECTURES
from bigseg.networks.compact.learning import Descent, Network
from bigseg.networks.compact.model import SHIPPED, Model
from bigseg.simulations.scenes.labelled import LabelledImage
from bigseg.simulations.scenes.membranes import RealShapes
from bigseg.workflows.training.compact.course import Course
from bigseg.workflows.training.compact.lessons import Lessons
from bigseg.workflows.training.compact.views import Views

# By kind and dimensions: the diameter at which the network works, in voxels, and its steps of training.
COURSES = {
    ("nuclei", 3): (13, 15_000),
    ("cells", 3): (15, 16_000),
    ("nuclei", 2): (18, 5_000),
    ("cells", 2): (20, 3_000),
    ("survey", 2): (12, 12_000),  # a mean chord
}
RATE = 0.014


def is_held_out(folder: Path) -> bool:
    """A quarter of the 2D images serves only for scoring. Their folders' names are hexadecimal."""
    return int(folder.name, 16) % 4 == 0


def labelled_image(folder: Path) -> LabelledImage:
    image, labels = (tifffile.imread(folder / name)[None] for name in ("image.tif", "truth.tif"))
    black, white = np.quantile(image, 0.005), np.quantile(image[labels > 0], 0.95)
    return LabelledImage(((image - black) / (white - black)).astype(np.float32), labels, (1, 1, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path, help="a folder for the checkpoints")
    parser.add_argument("--shapes", type=Path, nargs="*", default=[], help="label volumes of cells, with cubic voxels")
    parser.add_argument("--nuclei-2d", type=Path, help="a folder of folders, each with image.tif and truth.tif")
    parser.add_argument("--out", type=Path, default=SHIPPED, help="where the models go")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--share", type=float, default=1, help="of the steps, for a quick trial")
    parser.add_argument("--only", nargs="*", help="such as nuclei-3d, to train several side by side")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    dtype = torch.bfloat16
    shapes = [RealShapes(tifffile.imread(path)) for path in options.shapes]
    folders = sorted(options.nuclei_2d.iterdir()) if options.nuclei_2d else []
    nuclei = [labelled_image(folder) for folder in folders if not is_held_out(folder)]
    networks = {kind: {} for kind in ARCHITECTURES}
    for (kind, dimensions), (diameter, steps) in COURSES.items():
        if (name := f"{kind}-{dimensions}d") not in (options.only or [name]):
            continue
        if kind == "survey":
            batches = Views(diameter, dtype, options.seed, shapes, nuclei)
        else:
            images = nuclei if name == "nuclei-2d" else []
            batches = Lessons(kind, dimensions, diameter, dtype, options.seed, shapes, images)
        torch.manual_seed(options.seed)
        network = Network(ARCHITECTURES[kind][dimensions])
        losses = Course(name, batches.loss, round(options.share * steps), RATE).train(
            Descent.fast(network), folder_at(options.work)
        )
        print(f"{name}: the last tenth of the steps had a mean loss of {np.mean(losses[-len(losses) // 10 :]):.4f}.")
        networks[kind][dimensions] = network.rounded(diameter)
        if networks[kind].keys() == ARCHITECTURES[kind].keys():
            (options.out / f"{kind}.npz").write_bytes(Model(kind, networks[kind]).to_bytes())


if __name__ == "__main__":
    with one_blas_thread():
        main()
