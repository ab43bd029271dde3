"""Scores `cells` and `nuclei`, with no options, on the public stacks and on images that they were not developed on."""

import numpy as np
import tifffile
from microscope import any_tissue, nuclei
from scipy import ndimage
from timing import CASES, MEMBRANES, NUCLEI, print_header, print_row, real_case

import bigseg

ARTEFACTS = [bigseg.Noise(), bigseg.Noise(variance=0.08), bigseg.Blur(), bigseg.Overexposure(), bigseg.Underexposure()]
FIRST_SEED, DRAWS = 5000, 16


def score(image, truth, method, metric="vji", **options):
    return getattr(bigseg.evaluate(truth, bigseg.segment(image, method, **options)), metric)


def changed_copies(image, truth, method, metric):
    """The scores in 16 bits with an offset, in 5 bits, and resampled within the slices by 0.7 and by 1.5."""
    image, truth = bigseg.open(image), tifffile.imread(truth)
    voxels, spacing = image.values, image.voxel_size or (1, 1, 1)
    copies = [(voxels * np.float32(17) + 900).astype("u2"), (voxels / voxels.max() * 31).round().astype("u1")]
    scores = [score(copy, truth, method, metric, voxel_size=spacing) for copy in copies]
    for zoom in ((1, 0.7, 0.7), (1, 1.5, 1.5)):
        pair = (
            ndimage.zoom(each, zoom, order=n, grid_mode=True, mode="nearest") for each, n in ((voxels, 1), (truth, 0))
        )
        scores.append(score(*pair, method, metric, voxel_size=np.divide(spacing, zoom)))
    return scores


def real_stacks():
    print_header("Stack", "As it is", "16 bits, offset", "5 bits", "× 0.7", "× 1.5")
    for names, method, metric in ((MEMBRANES, bigseg.Cells(), "vji"), (NUCLEI, bigseg.Nuclei(), "f1")):
        for name, case in ((name, case) for name in names if (case := real_case(name))):
            print_row(
                name,
                *(f"{each:.3f}" for each in (score(*case, method, metric), *changed_copies(*case, method, metric))),
            )


def artefacts():
    print_header("Stack: cells / MARS tuned on the clean stack", "clean", *(each.name for each in ARTEFACTS))
    cases = {name: real_case(name) for name in MEMBRANES} | {"simulated": bigseg.simulate(bigseg.Tissue(seed=21))}
    for name, (image, truth) in ((name, case) for name, case in cases.items() if case):
        methods = bigseg.Cells(), bigseg.tune(image, "mars", truth).method
        images = [image, *(bigseg.degrade(image, each) for each in ARTEFACTS)]
        print_row(name, *(" / ".join(f"{score(each, truth, method):.3f}" for method in methods) for each in images))


def unseen_images():
    """The real shapes are another flower's than those that the judges learned from."""
    flower = CASES / "labelsonly_flower_p58_t1" / "truth.tif"
    shapes, rows = tifffile.imread(flower) if flower.exists() else None, []
    for seed in range(FIRST_SEED, FIRST_SEED + DRAWS):
        image, truth, spacing = any_tissue(seed, shapes)
        rng = np.random.default_rng(seed)
        stain, spots = nuclei(
            (72, 128, 128), rng.uniform(5, 13), rng.choice([0.04, 0.12, 0.25]), seed, photons=rng.choice([8, 30, 100]),
            texture=rng.uniform(0.05, 0.35), haze=rng.choice([0.01, 0.05, 0.2]), nucleolus=rng.choice([0, 0, 0.45]),
        )  # fmt: skip
        methods = bigseg.Cells(), bigseg.Mars(), bigseg.tune(image, "mars", truth, voxel_size=spacing).method
        rows.append([score(image, truth, method, voxel_size=spacing) for method in methods])
        rows[-1].append(score(stain, spots, bigseg.Nuclei(), "f1", voxel_size=(0.6, 0.3, 0.3)))
    print_header(f"{DRAWS} images", "cells", "MARS", "MARS tuned on each", "nuclei, F1")
    for name, summary in (("mean", np.mean), ("least", np.min)):
        print_row(name, *(f"{each:.3f}" for each in summary(rows, axis=0)))


def dense_nuclei():
    print_header("Nuclei per µm³", "Sensitivity", "Precision")
    for density in (0.001, 0.002, 0.003, 0.004):
        image, truth = bigseg.simulate(bigseg.NuclearStain(density=density, seed=FIRST_SEED))
        found = bigseg.match(truth, bigseg.segment(image, bigseg.Nuclei()))
        print_row(density, f"{found.sensitivity:.3f}", f"{found.precision:.3f}")


if __name__ == "__main__":
    for table in (real_stacks, artefacts, unseen_images, dense_nuclei):
        table()
        print()
