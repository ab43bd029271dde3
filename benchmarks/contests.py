"""What `peers.py` times."""

import subprocess
import sys
from functools import cached_property, partial

import bioimage_cpp
import bioimage_py
import cc3d
import dask.array
import dask_image.ndmeasure
import learned
import numpy as np
import SimpleITK
import tifffile
import zarr
from ome_zarr.writer import write_image
from scipy import ndimage
from skimage.measure import regionprops_table
from skimage.util import random_noise
from timing import COMMAND

import bigseg
from bigseg.io.layout import pyramid

SIMPLEITK_SCRIPT = """
import sys, SimpleITK as sitk, tifffile
image = sitk.GetImageFromArray(tifffile.imread(sys.argv[1]))
image.SetSpacing([float(size) for size in sys.argv[:2:-1]])
smooth = sitk.Cast(sitk.SmoothingRecursiveGaussian(image, 0.4) + 0.5, sitk.sitkUInt8)
labels = sitk.MorphologicalWatershed(smooth, 1, markWatershedLine=False)
tifffile.imwrite(sys.argv[2], sitk.GetArrayFromImage(labels), compression="zstd")
"""


OPERATIONS = {}


def label_above(level, block):
    return cc3d.connected_components(block > level, connectivity=6)


def timed(method):
    OPERATIONS[method.__name__] = method
    return method


class Contest:
    """Each method that is marked gives bigseg's calls and the peers' calls for one operation."""

    def __init__(self, image, folder, cores, models):
        self.models = models
        self.array, self.spacing, self.cores = image.values, image.voxel_size, cores
        self.image, self.tiff = f"{folder}/image.zarr", f"{folder}/image.tif"
        self.out = None
        self.folder, self.options = folder, {"voxel_size": image.voxel_size, "device": "cpu"}
        bigseg.convert(image, self.image, overwrite=True)
        bigseg.convert(image, self.tiff, overwrite=True)

    def calls_of(self, operation):
        """Each operation has an output of its own, since labels never replace an image."""
        self.out = f"{self.folder}/{operation}.out.zarr"
        return OPERATIONS[operation](self)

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

    def command(self, *words, overwrite=True):
        line = [*COMMAND, "--quiet", *map(str, words), "--device", "cpu", *["--overwrite"] * overwrite]
        return {"the command": lambda: subprocess.run(line, check=True, capture_output=True)}

    def every_way(self, verb, method, *options):
        in_python = self.both_ways(getattr(bigseg, verb), method)
        return in_python | self.command(verb, method.name, self.image, self.out, *options)

    @cached_property
    def labels(self):
        """Cells or, where there are none, bright objects."""
        found = (
            bigseg.segment(self.array, each, **self.options).values for each in (bigseg.Mars(h=4), bigseg.Threshold())
        )
        return cells if (cells := next(found)).any() else next(found)

    @cached_property
    def stored_labels(self):
        bigseg.convert(self.labels, name := f"{self.folder}/labels.zarr", labels=True, **self.options)
        return name

    @cached_property
    def level(self):
        return float(np.quantile(self.array[::4, ::4, ::4], 0.75))

    def learned(self, kind):
        model = learned.trained(kind, self.models)
        ours = {"in memory": self.both_ways(bigseg.segment, kind(model=model))["in memory"]}
        return ours | self.command("segment", kind.name, self.image, self.out, "--model", model), {}

    def simulated(self, kind):
        shape = ",".join(map(str, self.array.shape))
        ours = {"in memory": lambda: bigseg.simulate(kind(shape=shape), device="cpu")}
        return ours | self.command("simulate", kind.name, f"{self.folder}/{kind.name}", "--shape", shape), {}

    def mars_with(self, h, sigma):
        """In whole grey levels, SimpleITK keeps the minima that are deeper than its level."""

        def simpleitk():
            smooth = SimpleITK.Cast(
                SimpleITK.SmoothingRecursiveGaussian(self.itk_image, sigma) + 0.5, SimpleITK.sitkUInt8
            )
            SimpleITK.MorphologicalWatershed(smooth, h - 1, markWatershedLine=False)

        return self.both_ways(bigseg.segment, bigseg.Mars(h=h, sigma=sigma)), {"SimpleITK": simpleitk}

    @timed
    def mars(self):
        return self.mars_with(h=2, sigma=0.4)

    @timed
    def mars_less_smoothed(self):
        return self.mars_with(h=3, sigma=0.3)

    @timed
    def two_workers(self):
        """It needs two cores."""
        one, two = (
            self.command("segment", "mars", self.image, self.out, "--workers", n, "--memory", "4GB") for n in (1, 2)
        )
        return two, {"one worker": one["the command"]}

    @timed
    def mars_command(self):
        theirs = [sys.executable, "-c", SIMPLEITK_SCRIPT, self.tiff, f"{self.folder}/itk.tif", *map(str, self.spacing)]
        return self.command("segment", "mars", self.tiff, self.out), {
            "a SimpleITK script": lambda: subprocess.check_call(theirs)
        }

    @timed
    def seeded_watershed(self):
        """Both flood the same smoothed image from the same seeds, in one call."""
        smooth = bigseg.filter(self.array, bigseg.Gaussian(sigma=0.4), **self.options).values
        seeds, markers = np.unique(self.labels, return_index=True)[1][1:], np.zeros(smooth.shape, np.uint32)
        floats = smooth.astype(np.float32)
        markers.flat[seeds] = np.arange(1, len(seeds) + 1)

        ours = {"in memory": lambda: bigseg.segment(smooth, bigseg.Watershed(), seeds=markers, **self.options).values}
        return ours, {"bioimage-cpp": lambda: bioimage_cpp.segmentation.watershed(floats, markers)}

    @timed
    def cells(self):
        return self.every_way("segment", bigseg.Cells()), {}

    @timed
    def nuclei(self):
        return self.every_way("segment", bigseg.Nuclei(diameter=5), "--diameter", 5), {}

    @timed
    def derivatives_sum(self):
        return self.every_way("segment", bigseg.DerivativesSum(split="none"), "--split", "none"), {}

    @timed
    def boundaries(self):
        def with_bioimage_cpp():
            distance = bioimage_cpp.filters.gaussian_smoothing(
                bioimage_cpp.distance.distance_transform(self.array < 128), 2
            )
            seeds = cc3d.connected_components((distance == ndimage.maximum_filter(distance, 3)) & (self.array < 128))
            return bioimage_cpp.segmentation.watershed(
                bioimage_cpp.filters.gaussian_smoothing(self.array, 1), seeds.astype("u4")
            )

        return self.every_way("segment", bigseg.Boundaries()), {"bioimage-cpp, the fragments alone": with_bioimage_cpp}

    @timed
    def plantseg(self):
        return self.learned(bigseg.PlantSeg)

    @timed
    def unet_ws(self):
        return self.learned(bigseg.UNetWatershed)

    @timed
    def cellpose(self):
        return self.learned(bigseg.Cellpose)

    @timed
    def maskrcnn(self):
        return self.learned(bigseg.MaskRcnn)

    @timed
    def custom(self):
        method = bigseg.Custom(partial(label_above, self.level), halo=4)
        return self.both_ways(bigseg.segment, method), {}

    @timed
    def tune(self):
        truth = f"{self.folder}/truth.zarr"
        bigseg.convert(self.labels, truth, labels=True, overwrite=True)
        searching = self.command("tune", "mars", self.image, "--truth", truth, "--out", f"{self.folder}/tune.html")
        return {"300 settings": lambda: bigseg.tune(self.array, "mars", self.labels, **self.options)} | searching, {}

    @timed
    def diffusion(self):
        return self.every_way("filter", bigseg.Diffusion(kappa=10)), {}

    @timed
    def deconvolve(self):
        return self.every_way("filter", bigseg.Deconvolution()), {}

    @timed
    def noise(self):
        peer = {"scikit-image": lambda: random_noise(self.array, var=0.04)}
        return self.every_way("degrade", bigseg.Noise()), peer

    @timed
    def blur(self):
        return self.every_way("degrade", bigseg.Blur()), {"SciPy": lambda: ndimage.uniform_filter1d(self.array, 9)}

    @timed
    def overexpose(self):
        return self.every_way("degrade", bigseg.Overexposure()), {}

    @timed
    def underexpose(self):
        return self.every_way("degrade", bigseg.Underexposure()), {}

    @timed
    def simulate_tissue(self):
        return self.simulated(bigseg.Tissue)

    @timed
    def simulate_nuclei(self):
        return self.simulated(bigseg.NuclearStain)

    @timed
    def detect(self):
        ours = {"in memory": lambda: bigseg.detect(self.array, **self.options)}
        return ours | self.command("detect", self.image, f"{self.folder}/points.csv"), {}

    @timed
    def report(self):
        page = f"{self.folder}/report.html"
        ours = {"in memory": lambda: bigseg.report(self.labels, page, image=self.array, overwrite=True, **self.options)}
        return ours | self.command("report", self.stored_labels, page, "--image", self.image), {}

    @timed
    def neuroglancer(self):
        folder = f"{self.folder}/viewer"
        ours = {"in memory": lambda: bigseg.export("neuroglancer", self.labels, folder, overwrite=True, **self.options)}
        return ours | self.command("export", "neuroglancer", self.stored_labels, f"{folder}-linked"), {}

    @timed
    def match(self):
        ours = {"in memory": lambda: bigseg.match(self.labels, self.labels, **self.options)}
        return ours | self.command("match", self.stored_labels, self.stored_labels, overwrite=False), {}

    @timed
    def morphonet(self):
        folder = f"{self.folder}/meshes"
        ours = {"in memory": lambda: bigseg.export("morphonet", self.labels, folder, overwrite=True, **self.options)}
        return ours | self.command("export", "morphonet", self.stored_labels, folder), {}

    @timed
    def components(self):
        level = self.level
        peers = {"cc3d": lambda: cc3d.connected_components(self.array > level, connectivity=6)}
        peers["SciPy"] = lambda: ndimage.label(self.array > level)
        return self.every_way("segment", bigseg.Threshold(level=level), "--level", level), peers

    @timed
    def components_on_disk(self):
        level = self.level

        def with_dask_image():
            mask = dask.array.from_zarr(f"{self.image}/0").rechunk(256) > level
            dask_image.ndmeasure.label(mask)[0].to_zarr(f"{self.folder}/peer.zarr", overwrite=True)

        def with_cc3d():
            labels = cc3d.connected_components(zarr.open_array(f"{self.image}/0")[:] > level, connectivity=6)
            zarr.create_array(f"{self.folder}/peer.zarr", data=labels, chunks=(64, 128, 128), overwrite=True)

        def with_bioimage_py():
            image, block = zarr.open_array(f"{self.image}/0"), (64, 128, 128)
            labels = zarr.create_array(
                f"{self.folder}/peer.zarr", shape=image.shape, dtype="u8", chunks=block, overwrite=True
            )
            bioimage_py.segmentation.label(image, labels, threshold=level, block_shape=block, num_workers=self.cores)

        ours = self.both_ways(bigseg.segment, bigseg.Threshold(level=level))["Zarr to Zarr"]
        return {"Zarr to Zarr": ours}, {
            "bioimage-py": with_bioimage_py,
            "zarr and cc3d": with_cc3d,
            "dask-image": with_dask_image,
        }

    @timed
    def gaussian(self):
        sigmas = tuple(0.4 / size for size in self.spacing)
        peers = {"bioimage-cpp": lambda: bioimage_cpp.filters.gaussian_smoothing(self.array, sigmas)}
        peers["SciPy"] = lambda: ndimage.gaussian_filter(self.array, sigmas)
        return self.every_way("filter", bigseg.Gaussian(sigma=0.4), "--sigma", 0.4), peers

    @timed
    def median(self):
        return self.every_way("filter", bigseg.Median()), {"SimpleITK": lambda: SimpleITK.Median(self.itk_image)}

    @timed
    def evaluate(self):
        truth = self.labels
        found, files = np.roll(truth, 2, axis=2), [f"{self.folder}/{name}.zarr" for name in ("truth", "found")]
        for labels, file in zip((truth, found), files, strict=True):
            bigseg.convert(labels, file, overwrite=True)
        ours = {"in memory": lambda: bigseg.evaluate(truth, found), "from Zarr": lambda: bigseg.evaluate(*files)}
        ours |= self.command("evaluate", *files, overwrite=False)
        return ours, {"bioimage-cpp, the table alone": lambda: bioimage_cpp.utils.segmentation_overlap(truth, found)}

    @timed
    def measure(self):
        labels = self.labels
        columns = ["label", "area", "centroid", "bbox", "inertia_tensor_eigvals"]
        columns += [f"intensity_{name}" for name in ("mean", "std", "min", "max")]
        ours = {"in memory": lambda: bigseg.measure(labels, image=self.array, **self.options)}
        ours |= self.command("measure", self.stored_labels, f"{self.folder}/cells.parquet", "--image", self.image)
        peer = {"regionprops_table": lambda: regionprops_table(labels, self.array, columns, spacing=self.spacing)}
        return ours, peer if labels.max() < 10**5 else {}  # More would take it minutes.

    @timed
    def convert(self):
        def with_zarr():
            data = tifffile.imread(self.tiff)
            zarr.create_array(
                f"{self.folder}/peer.zarr", data=data, chunks=(64,) * 3, shards=(128,) * 3, overwrite=True
            )

        def with_ome_zarr():
            group = zarr.create_group(f"{self.folder}/pyramid.zarr", overwrite=True)
            factors = [dict(zip("zyx", level.scale, strict=True)) for level in pyramid(self.array.shape, self.spacing)]
            write_image(tifffile.imread(self.tiff), group, axes="zyx", scale_factors=factors[1:], method="local_mean")

        peers = {"zarr, no pyramid": with_zarr, "ome-zarr-py": with_ome_zarr}
        ours = {"TIFF to Zarr": lambda: bigseg.convert(self.tiff, self.out, overwrite=True)}
        return ours | self.command("convert", self.tiff, self.out), peers
