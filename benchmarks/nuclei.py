"""The parts of Derivatives-Sum beside plain SciPy and scikit-learn, on one core; and its accuracy on fresh seeds.

python benchmarks/nuclei.py
"""

import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas
from scipy import ndimage
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from timing import best_of, describe_machine, print_header, print_row, use_cores

import bigseg
from bigseg.methods.derivatives_sum.splitters import PAPER_VOXEL, Splitter
from bigseg.methods.derivatives_sum.voxel_sets import VoxelSets

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import derivatives_sum


def compare(work, ours, peer, theirs):
    mine, other = best_of(ours, enough=20), best_of(theirs)
    print_row(work, f"{mine:.3f}", f"{other:.2f} ({peer})", f"{other / mine:.1f}×")


def masks():
    for shape in ((39, 172, 167), (60, 512, 512)):
        image = bigseg.simulate(bigseg.NuclearStain(shape=shape, seed=21))[0].compute()
        ours = partial(bigseg.segment, image, bigseg.DerivativesSum(split="none"))
        compare(
            f"mask and components, {shape}",
            ours,
            "SciPy",
            lambda a=image.values: ndimage.label(derivatives_sum.foreground(a)),
        )


def splitters():
    image = bigseg.simulate(bigseg.NuclearStain(shape=(39, 172, 167), seed=21))[0].compute()
    labels = bigseg.segment(image, bigseg.DerivativesSum(split="none")).values
    fused = [np.argwhere(labels[box] == n) for n, box in enumerate(ndimage.find_objects(labels), 1)]
    fused = [points for points in fused if len(points) > 100][:100]
    clouds = VoxelSets.of(
        np.repeat(np.arange(len(fused)), list(map(len, fused))), np.concatenate(fused), np.arange(len(fused))
    )
    splitter = Splitter(tuple(PAPER_VOXEL), False, np.asarray)
    cases = [(points * PAPER_VOXEL, peaks) for points, peaks in zip(fused, splitter.peaks(clouds), strict=True)]

    def kmeans():
        """Only the first of the two rounds."""
        for points, peaks in cases:
            if peaks > 1:
                KMeans(peaks, n_init=5).fit_predict(points)

    def mixtures():
        """scikit-learn has no shared diagonal covariance, and runs here at its own, looser tolerance."""
        for points, peaks in cases:
            for k in range(1, peaks + 5):
                GaussianMixture(k, covariance_type="diag", reg_covar=0.2, n_init=5, init_params="random_from_data").fit(
                    points
                )

    compare(f"K-means, {len(fused)} objects", partial(splitter.kmeans, clouds), "scikit-learn", kmeans)
    compare(f"GMM, {len(fused)} objects", partial(splitter.gmm, clouds), "scikit-learn", mixtures)
    for split in ("kmeans", "gmm", "watershed"):
        seconds = best_of(partial(bigseg.segment, image, bigseg.DerivativesSum(split=split)), enough=20)
        print_row(f"the whole method with {split}, (39, 172, 167)", f"{seconds:.2f}", "", "")


def matching():
    rng = np.random.default_rng(0)
    truth = pandas.DataFrame(rng.uniform(0, (10**6 / 0.002) ** (1 / 3), (10**6, 3)), columns=["z_um", "y_um", "x_um"])
    found = truth + rng.normal(0, 0.8, truth.shape)
    print_row("matching a million centroids", f"{best_of(partial(bigseg.match, truth, found)):.1f}", "", "")


def accuracy():
    print_header("GMM at 0.002 per µm³ and SNR 5", "Sensitivity", "Precision")
    for seed in range(1001, 1006):
        nuclei = bigseg.NuclearStain(seed=seed)
        labels = bigseg.segment(bigseg.simulate(nuclei)[0], bigseg.DerivativesSum())
        matches = bigseg.match(pandas.DataFrame(nuclei.objects()), labels)
        print_row(f"seed {seed}", f"{matches.sensitivity:.3f}", f"{matches.precision:.3f}")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")
    use_cores(1)
    describe_machine()
    print_header("Work", "bigseg, s", "Peer, s", "Speed-up")
    for benchmark in (masks, splitters, matching, print, accuracy):
        benchmark()
