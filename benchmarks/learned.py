"""Trains a small network of each kind on simulated tissue, and scores it on unseen tissue and on the public stacks.

    python benchmarks/learned.py FOLDER [METHOD ...]

Models that are in FOLDER already are only scored.
"""

import sys
import time
from pathlib import Path

import torch
from timing import MEMBRANES, real_case

import bigseg
from bigseg.io.opening import open_image
from bigseg.io.selection import Selection
from bigseg.workflows.training.patches import sampled_diameter

BUDGETS = {
    bigseg.PlantSeg: {"width": 8, "levels": 3, "patch": (24, 48, 48), "batch": 2, "steps": 800, "learning_rate": 3e-3},
    bigseg.UNetWatershed: {
        "width": 4, "levels": 3, "patch": (24, 48, 48), "batch": 2, "steps": 1200, "learning_rate": 5e-3,
    },
    bigseg.Cellpose: {"width": 8, "patch": 96, "batch": 4, "steps": 1500, "optimiser": "adam", "learning_rate": 5e-3},
    bigseg.MaskRcnn: {
        "architecture": "resnet18", "width": 32, "patch": 128, "batch": 1, "steps": 2500,
        "optimiser": "adam", "learning_rate": 1e-3,
    },
}  # fmt: skip
TRAINING = [
    bigseg.Tissue(seed=1),
    bigseg.Tissue(seed=2, diameter=5, noise=6, blur=0.25, fading=1.5),
    bigseg.Tissue(seed=3, diameter=7, noise=0.5, blur=0.1, fading=0.3),
    bigseg.Tissue(seed=4, noise=4, blur=0.3),
]
UNSEEN = [bigseg.Tissue(seed=11), bigseg.Tissue(seed=12, diameter=5.5, noise=4, blur=0.2, fading=1.2)]


def trained(kind, folder):
    if not (model := folder / f"{kind.name}.pt").exists():
        bigseg.train(kind, model, [bigseg.simulate(tissue) for tissue in TRAINING], threads=1, **BUDGETS[kind])
    return model


def scores(kind, **options):
    """The mean VJI on unseen tissue, and the VJI on each real stack, whose cells' diameter is given."""
    simulated = [bigseg.evaluate(truth, bigseg.segment(image, kind(**options))).vji for image, truth in unseen]
    row = [f"{sum(simulated) / len(simulated):.3f}"]
    for image, truth in filter(None, map(real_case, MEMBRANES)):
        labels = open_image(truth, Selection())
        scale = {"diameter": sampled_diameter(labels.volume(), labels.voxel_size)} if options else {}
        row.append(f"{bigseg.evaluate(truth, bigseg.segment(image, kind(**options, **scale))).vji:.3f}")
    return " | ".join(row)


if __name__ == "__main__":
    torch.set_num_threads(1)
    folder, wanted = Path(sys.argv[1]), sys.argv[2:]
    unseen = [bigseg.simulate(tissue) for tissue in UNSEEN]
    print(f"| Method | Training, s | Simulated | {' | '.join(MEMBRANES)} |")
    if not wanted or "mars" in wanted:
        print(f"| mars | | {scores(bigseg.Mars)} |", flush=True)
    for kind in BUDGETS:
        if not wanted or kind.name in wanted:
            started, model = time.process_time(), trained(kind, folder)
            print(f"| {kind.name} | {time.process_time() - started:.0f} | {scores(kind, model=model)} |", flush=True)
