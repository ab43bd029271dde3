"""Calls that between them run every kernel, in every type of image. Each returns arrays."""

from functools import partial

import numpy as np

import bigseg
from bigseg import ops
from support import foam, shards_of
from support.composed import method_of
from support.ideal import flows_on_three_planes, ideal, ideal_channels

IMAGE = foam((14, 30, 140), sigma=1.2)
TYPES = {
    "uint8": IMAGE,
    "uint16": IMAGE * np.uint16(200),
    "int16": IMAGE - np.int16(100),
    "float32": IMAGE / np.float32(7),
}


def _segment(image, method, device, **options):
    with shards_of(2**14):
        return [bigseg.segment(image, method, block=(8, 16, 40), device=device, threads=1, **options).values]


def _pyramid(image, device):
    bigseg.convert(image, "pyramid.zarr", overwrite=True, device=device)
    return [bigseg.open("pyramid.zarr", dataset="1").values]


def _scores(device):
    results = [bigseg.evaluate(IMAGE // 9, other, device=device) for other in (IMAGE // 31, IMAGE.astype("u8") << 40)]
    return [np.array([scores.vji, scores.vi_merge, scores.predicted_objects]) for scores in results]


def _measure(image, device):
    return [bigseg.measure(IMAGE // 40, image=image, block=(8, 16, 40), device=device).select_dtypes("number").values]


def _compartments(image, device):
    """Some objects fit in a block, and the others are scattered."""
    labels = np.where(IMAGE[:6, :12, :40] < 90, 1 + np.arange(40) // 5, IMAGE[:6, :12, :40] // 128 * 9).astype("u2")
    options = {"nuclei": labels % 2, "median": True, "shell": 1.5, "ring": 1, "block": (8, 16, 20), "device": device}
    return [bigseg.measure(labels, image=image[:6, :12, :40], **options).filter(regex="median|volume").values]


def _walls(device):
    bigseg.evaluate(IMAGE // 99, IMAGE // 90, "scores", image=IMAGE, overwrite=True, device=device)
    bigseg.export("morphonet", IMAGE // 200, "meshes", overwrite=True, device=device)
    return [np.fromfile(name, np.uint8) for name in ("scores/wall_profile.csv", "meshes/t0.obj")]


def _nuclei(device):
    image, truth = bigseg.simulate(bigseg.NuclearStain(shape=(10, 50, 50)), device=device)
    methods = [bigseg.DerivativesSum(split=split, preset="fig4") for split in ("gmm", "kmeans", "watershed")]
    return [truth.values, *(bigseg.segment(image, method, device=device).values for method in methods)]


def _networks(device):
    """The settings are given, since they are chosen on the host. One image is 3D, and one 2D."""
    settings = {"elongation": 1, "black": 0, "white": 255}
    tissue = bigseg.simulate(bigseg.Tissue(shape=(12, 40, 40), diameter=4), device="cpu")[0]
    spots = (foam((1, 60, 70), sigma=5) > 150) * np.uint16(200)
    return [
        *_segment(tissue, bigseg.Cells(diameter=6, **settings), device),
        *_segment(tissue, bigseg.Cells(diameter=6, **settings), device, seeds=IMAGE[:12, :20, :20] // 200),
        *_segment(spots, bigseg.Nuclei(diameter=20, **settings), device, mask=INSIDE[:1]),
    ]


def _flows(device):
    truth = IMAGE[:, :, :40] // 64
    return _segment(truth, ideal(bigseg.Cellpose, flows_on_three_planes(truth), reach=6), device)


def _composed(run, stack):
    seeds = ops.components(run, stack.image, stack.mask, level=170)
    regions = ops.watershed(run, stack.image, seeds, stack.mask)
    return ops.relabel(run, ops.with_measurements(run, regions, stack.image), lambda table: table.minimum)


def _light_sheet(image, device):
    chain = [
        bigseg.Destripe(length=64),
        bigseg.Flatten(),
        bigseg.Background(radius=7),
        bigseg.Deskew(angle=70),
        bigseg.Resample(zoom=(1.5, 0.6, 0.4)),
    ]
    options = {"voxel_size": (1, 1, 1), "block": (8, 16, 80), "device": device}
    steps = [bigseg.filter(image, each, **options).values for each in chain]
    return [*steps, bigseg.mask(image, sigma=2, close=3, **options).values]


def _edit(device):
    """Ids that lie close together are looked up in a table, and scattered ones by a search."""
    labels = IMAGE[:, :, :40] // 64 * (IMAGE[:, :, 40:80] % 9 > 0)
    options = {"renumber": True, "background": 0, "block": (8, 16, 24), "device": device}
    return [
        bigseg.edit(labels, keep="label != 2", **options).values,
        bigseg.edit(labels, grow=1.5, **options).values,
        bigseg.edit(labels.astype(np.uint64) << 40, fill_holes=True, **options).values,
    ]


WORKLOAD = {
    "edit": _edit,
    "operations": lambda device: _segment(IMAGE[:, :, :60], method_of(_composed), device),
    "automatic": _networks,
    "blobs": lambda device: [bigseg.detect(IMAGE, device=device).select_dtypes("number").values],
    "boundaries": lambda device: _segment(IMAGE, bigseg.Boundaries(), device),
    "flows": _flows,
    "seeds": lambda device: _segment(IMAGE, bigseg.Mars(h=9, sigma=0, connectivity=26, min_size=200), device),
    "mask": lambda device: _segment(IMAGE, bigseg.Mars(h=9, sigma=0), device, mask=IMAGE[::2, ::2, ::2] < 150),
    "components": lambda device: _segment(IMAGE, bigseg.Threshold(level=150, connectivity=26), device),
    "scores": _scores,
    "noise": lambda device: [
        bigseg.degrade(IMAGE, a, device=device).values for a in (bigseg.Noise(), bigseg.Underexposure())
    ],
    "walls": _walls,
    "nuclei": _nuclei,
    "tissue": lambda device: [a.values for a in bigseg.simulate(bigseg.Tissue(shape=(24, 60, 70)), device=device)],
}
for name, image in TYPES.items():
    WORKLOAD |= {
        f"mars {name}": lambda device, image=image: _segment(image, bigseg.Mars(h=3, sigma=0.8), device),
        f"measure {name}": lambda device, image=image: _measure(image, device),
        f"compartments {name}": lambda device, image=image: _compartments(image, device),
        f"otsu {name}": lambda device, image=image: _segment(image, bigseg.Threshold(), device),
        f"median {name}": lambda device, image=image: [bigseg.filter(image, bigseg.Median(), device=device).values],
        f"gaussian {name}": lambda device, image=image: [bigseg.filter(image, bigseg.Gaussian(), device=device).values],
        f"light sheet {name}": lambda device, image=image: _light_sheet(image, device),
        f"pyramid {name}": lambda device, image=image: _pyramid(image, device),
    }


def _second_half(kind, device):
    image, truth = (
        each.values for each in bigseg.simulate(bigseg.Tissue(shape=(16, 48, 48), diameter=4), device="cpu")
    )
    return _segment(image, ideal(kind, ideal_channels(kind, truth, (1, 1, 1))), device, mask=INSIDE[:, :, :8])


def _masked_nuclei(device):
    image = bigseg.simulate(bigseg.NuclearStain(shape=(10, 50, 50)), device="cpu")[0]
    return _segment(image, bigseg.DerivativesSum(split="none"), device, mask=INSIDE[:, :, :8])


def _filters(device):
    image = TYPES["float32"]
    filters = bigseg.Diffusion(), bigseg.Deconvolution(sigma=1, axial_sigma=0.5, iterations=2)
    artefacts = bigseg.Blur(), bigseg.Overexposure(white=40)
    return [bigseg.filter(image, each, device=device).values for each in filters] + [
        bigseg.degrade(image, each, device=device).values for each in artefacts
    ]


INSIDE = IMAGE[::4, ::4, ::4] < 150
# With the calls that reach no further kernel, but more of CuPy.
WHOLE_WORKLOAD = WORKLOAD | {
    "unet-ws": partial(_second_half, bigseg.UNetWatershed),
    "maskrcnn": partial(_second_half, bigseg.MaskRcnn),
    "gaussian and other floats": _filters,
    "masked components": lambda device: _segment(IMAGE, bigseg.Threshold(), device, mask=INSIDE),
    "nuclei in a mask": _masked_nuclei,
    "tune": lambda device: [bigseg.tune(IMAGE, bigseg.Mars(sigma=1), IMAGE // 64, device=device).trials.values],
    "compartments float64": lambda device: _compartments(IMAGE / 7 - 20, device),
    "wide ids": lambda device: [bigseg.measure(IMAGE.astype("u8") >> 6 << 40, device=device).neighbours.values],
}


def assert_same_results(name, results, expected):
    for result, wanted in zip(results, expected, strict=True):
        if name.startswith("gaussian"):  # The GPU fuses a float's multiply and add.
            np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=0 if wanted.dtype.kind == "f" else 1)
        elif name.startswith(("nuclei", "flows")):
            assert ((result > 0) != (wanted > 0)).mean() < 0.002
            assert bigseg.evaluate(wanted, result, device="cpu").f1 > 0.97
        elif name == "blobs":
            np.testing.assert_allclose(result, wanted, rtol=1e-3, atol=1e-3)
        elif name == "measure float32":  # Sums of fractions depend on their order.
            np.testing.assert_allclose(result, wanted, rtol=1e-9)
        else:
            np.testing.assert_array_equal(result, wanted)
