"""Times each operation beside its fastest peers, in one run.

    python benchmarks/peers.py --cores 1 [--image STACK.tif] [--only mars]

bigseg's time is that of the whole public call, checkpoints and Dask included.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import cached_property

import bioimage_cpp
import cc3d
import dask.array
import dask_image.ndmeasure
import numpy as np
import SimpleITK
import tifffile
import zarr
from scipy import ndimage
from skimage.measure import regionprops_table
from timing import COMMAND, best_of, describe_machine, print_header, print_row, use_cores

import bigseg

SIMPLEITK_SCRIPT = """
import sys, SimpleITK as sitk, tifffile
image = sitk.GetImageFromArray(tifffile.imread(sys.argv[1]))
image.SetSpacing([float(size) for size in sys.argv[:2:-1]])
smooth = sitk.Cast(sitk.SmoothingRecursiveGaussian(image, 0.4) + 0.5, sitk.sitkUInt8)
labels = sitk.MorphologicalWatershed(smooth, 1, markWatershedLine=False)
tifffile.imwrite(sys.argv[2], sitk.GetArrayFromImage(labels), compression="zstd")
"""


class Contest:
    """Each method gives bigseg's calls and the peers' calls for one operation."""

    def __init__(self, image, folder, cores):
        self.array, self.spacing, self.cores = image.values, image.voxel_size, cores
        self.image, self.out, self.tiff = f"{folder}/image.zarr", f"{folder}/out.zarr", f"{folder}/image.tif"
        self.folder, self.options = folder, {"voxel_size": image.voxel_size, "device": "cpu"}
        bigseg.convert(image, self.image, overwrite=True)
        bigseg.convert(image, self.tiff, overwrite=True)

    @cached_property
    def itk_image(self):
        image = SimpleITK.GetImageFromArray(self.array)
        image.SetSpacing(self.spacing[::-1])
        return image

    def both_ways(self, function, method):
        return {
            "in memory": lambda: function(self.array, method, **self.options).values,
            "Zarr to Zarr": lambda: function(self.image, method, self.out, overwrite=True, **self.options),
        }

    def mars(self):
        def simpleitk():
            smooth = SimpleITK.SmoothingRecursiveGaussian(self.itk_image, 0.4) + 0.5
            SimpleITK.MorphologicalWatershed(SimpleITK.Cast(smooth, SimpleITK.sitkUInt8), 1, markWatershedLine=False)

        return self.both_ways(bigseg.segment, bigseg.Mars(h=2, sigma=0.4)), {"SimpleITK": simpleitk}

    def mars_command(self):
        ours = [*COMMAND, "--quiet", "segment", "mars", self.tiff, self.out, "--overwrite", "--device", "cpu"]
        theirs = [sys.executable, "-c", SIMPLEITK_SCRIPT, self.tiff, f"{self.folder}/itk.tif", *map(str, self.spacing)]
        return {"TIFF to Zarr": lambda: subprocess.check_call(ours)}, {
            "a SimpleITK script": lambda: subprocess.check_call(theirs)
        }

    def components(self):
        level = float(np.quantile(self.array[::4, ::4, ::4], 0.75))
        peers = {"cc3d": lambda: cc3d.connected_components(self.array > level, connectivity=6)}
        peers["SciPy"] = lambda: ndimage.label(self.array > level)
        return self.both_ways(bigseg.segment, bigseg.Threshold(level=level)), peers

    def components_on_disk(self):
        level = float(np.quantile(self.array[::4, ::4, ::4], 0.75))

        def with_dask_image():
            mask = dask.array.from_zarr(f"{self.image}/0").rechunk(256) > level
            dask_image.ndmeasure.label(mask)[0].to_zarr(f"{self.folder}/peer.zarr", overwrite=True)

        def with_cc3d():
            labels = cc3d.connected_components(zarr.open_array(f"{self.image}/0")[:] > level, connectivity=6)
            zarr.create_array(f"{self.folder}/peer.zarr", data=labels, chunks=(64, 128, 128), overwrite=True)

        ours = self.both_ways(bigseg.segment, bigseg.Threshold(level=level))["Zarr to Zarr"]
        return {"Zarr to Zarr": ours}, {"zarr and cc3d": with_cc3d, "dask-image": with_dask_image}

    def gaussian(self):
        sigmas = tuple(0.4 / size for size in self.spacing)
        peers = {"bioimage-cpp": lambda: bioimage_cpp.filters.gaussian_smoothing(self.array, sigmas)}
        peers["SciPy"] = lambda: ndimage.gaussian_filter(self.array, sigmas)
        return self.both_ways(bigseg.filter, bigseg.Gaussian(sigma=0.4)), peers

    def median(self):
        return self.both_ways(bigseg.filter, bigseg.Median()), {"SimpleITK": lambda: SimpleITK.Median(self.itk_image)}

    def evaluate(self):
        truth = bigseg.segment(self.array, bigseg.Mars(h=4), **self.options).values
        found, files = np.roll(truth, 2, axis=2), [f"{self.folder}/{name}.zarr" for name in ("truth", "found")]
        for labels, file in zip((truth, found), files, strict=True):
            bigseg.convert(labels, file, overwrite=True)
        ours = {"in memory": lambda: bigseg.evaluate(truth, found), "from Zarr": lambda: bigseg.evaluate(*files)}
        return ours, {"bioimage-cpp, the table alone": lambda: bioimage_cpp.utils.segmentation_overlap(truth, found)}

    def measure(self):
        labels = bigseg.segment(self.array, bigseg.Mars(h=4), **self.options).values
        columns = ["label", "area", "centroid", "bbox", "inertia_tensor_eigvals"]
        columns += [f"intensity_{name}" for name in ("mean", "std", "min", "max")]
        ours = {"in memory": lambda: bigseg.measure(labels, image=self.array, **self.options)}
        return ours, {"regionprops_table": lambda: regionprops_table(labels, self.array, columns, spacing=self.spacing)}

    def convert(self):
        def with_zarr():
            data = tifffile.imread(self.tiff)
            zarr.create_array(
                f"{self.folder}/peer.zarr", data=data, chunks=(64,) * 3, shards=(128,) * 3, overwrite=True
            )

        return {"TIFF to Zarr": lambda: bigseg.convert(self.tiff, self.out, overwrite=True)}, {
            "zarr, no pyramid": with_zarr
        }


OPERATIONS = [
    "mars",
    "mars_command",
    "components",
    "components_on_disk",
    "gaussian",
    "median",
    "evaluate",
    "measure",
    "convert",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int)
    parser.add_argument("--image", help="an 8-bit stack with a voxel size; default: simulated tissue")
    parser.add_argument("--shape", default="256,512,512", help="of the simulated tissue")
    parser.add_argument("--only", nargs="+", default=OPERATIONS, choices=OPERATIONS)
    arguments = parser.parse_args()
    cores = use_cores(arguments.cores)
    SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(cores)
    describe_machine()
    image = (
        bigseg.open(arguments.image)
        if arguments.image
        else bigseg.simulate(bigseg.Tissue(shape=arguments.shape, seed=7))[0]
    )
    print_header("Operation", "bigseg, Mvoxel/s", "Peers, Mvoxel/s", "Against the fastest")
    with tempfile.TemporaryDirectory() as folder:
        contest = Contest(image, folder, cores)
        for operation in arguments.only:
            ours, peers = getattr(contest, operation)()
            is_large = image.size > 3e7
            rates = {name: image.size / 1e6 / best_of(call) for name, call in ours.items()}
            theirs = {
                name: image.size / 1e6 / best_of(call, 1 if is_large else 3, not is_large)
                for name, call in peers.items()
            }
            listed = ["; ".join(f"{rate:.1f} {name}" for name, rate in each.items()) for each in (rates, theirs)]
            ratios = "; ".join(f"{rate / max(theirs.values()):.1f}×" for rate in rates.values())
            print_row(operation.replace("_", " "), *listed, ratios)


if __name__ == "__main__":
    main()
