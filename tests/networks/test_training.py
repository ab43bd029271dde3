from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from support import cli, labels_of, real_data

import bigseg
from bigseg.geometry import Box
from bigseg.workflows.training.coverage import MOST_UNLABELLED, Coverage

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow
from bigseg.networks import files  # noqa: E402
from bigseg.workflows.training.patches import Example, Sampler, sampled_diameter  # noqa: E402

TISSUE = {"shape": (32, 80, 80), "voxel_size": (0.25,) * 3, "diameter": 3.5, "blur": 0.08, "noise": 0.5, "fading": 0.2}
SMALL_3D = {"width": 4, "levels": 2, "patch": (16, 24, 24), "batch": 2, "learning_rate": 0.02}
ADAM = {"optimiser": "adam", "learning_rate": 0.01, "batch": 4}
MASKS = {"architecture": "resnet18", "width": 16, "patch": 64, "batch": 1}
TINY = {
    bigseg.PlantSeg: (SMALL_3D | {"steps": 100}, 0.6),
    bigseg.UNetWatershed: (SMALL_3D | {"width": 2, "levels": 3, "steps": 200}, 0.3),
    bigseg.Cellpose: (ADAM | {"width": 8, "levels": 3, "patch": 32, "steps": 120, "model_voxel_size": [0.25] * 3}, 0.5),
    bigseg.MaskRcnn: (ADAM | MASKS | {"steps": 120, "learning_rate": 0.002}, 0.1),
}


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    torch.set_num_threads(1)


@pytest.fixture(scope="module")
def pair():
    return bigseg.simulate(bigseg.Tissue(**TISSUE))


@pytest.mark.parametrize("kind", TINY)
def test_a_tiny_model_learns_and_segments_unseen_tissue(kind, pair):
    budget, least_vji = TINY[kind]
    losses = bigseg.train(kind, "model.pt", [pair], threads=1, **budget)
    assert losses.training.iloc[-3:].mean() < 0.8 * losses.training.iloc[0]
    assert losses.validation.iloc[-1] < losses.validation.iloc[0]
    assert "<svg" in Path("model.pt.svg").read_text()
    image, truth = bigseg.simulate(bigseg.Tissue(**TISSUE | {"shape": (24, 64, 64), "seed": 5}))
    labels = bigseg.segment(image, kind(model="model.pt"))
    assert labels.values.any() and bigseg.evaluate(truth, labels).vji > least_vji
    assert labels_of(image[12].values, kind(model="model.pt"), voxel_size=(0.25,) * 3).shape == (1, 64, 64)


def partly(labels, share=0.3):
    is_kept = np.random.default_rng(0).random(int(labels.max()) + 1) < share
    return labels.copy(data=labels.values * is_kept[labels.values])


def test_cells_without_a_label_are_not_learned_as_background(pair):
    """Told that these labels are complete, the same network finds no cell."""
    bigseg.train("cellpose", "model.pt", [(pair[0], partly(pair[1]))], threads=1, **TINY[bigseg.Cellpose][0])
    image, truth = bigseg.simulate(bigseg.Tissue(**TISSUE | {"shape": (24, 64, 64), "seed": 5}))
    assert bigseg.evaluate(truth, bigseg.segment(image, bigseg.Cellpose(model="model.pt"))).vji > 0.7


@pytest.mark.parametrize("case", ["celegans_t074", "ovule_nuclei_1135", "mouse_embryo_8cell"])
def test_partly_labelled_stacks_are_told_from_complete_ones(case):
    image, labels = (bigseg.open(real_data(f"cases/{case}/{name}.tif"))[:, :128, :128] for name in ("image", "truth"))
    spacing, labels = image.attrs["voxel_size"], labels.load()
    diameter = sampled_diameter(Repeated(labels.values, labels.shape), spacing)
    complete, some = (
        Coverage.of([(image.values, each.values)], spacing, diameter).unlabelled for each in (labels, partly(labels))
    )
    assert complete < MOST_UNLABELLED < some


def test_partial_labels_that_cannot_be_learned_from_are_refused(pair):
    with pytest.raises(bigseg.BigsegError, match="maskrcnn needs all cells"):
        bigseg.train("maskrcnn", "model.pt", [(pair[0], partly(pair[1]))])
    one_slice = pair[1].copy(data=pair[1].values * (np.arange(32) == 16)[:, None, None])
    with pytest.raises(bigseg.BigsegError, match="single slices"):
        bigseg.train("plantseg", "model.pt", [(pair[0], one_slice)])


def test_training_and_validation_share_out_the_labelled_part_wherever_it_lies(pair, monkeypatch):
    labels = pair[1].values
    far_ids = np.setdiff1d(labels, labels[:, :, :44])
    partial = pair[1].copy(data=labels * np.isin(labels, far_ids))
    draw, regions = Sampler.batch, set()

    def noted(self, *arguments):
        regions.update(example.region for example in self.examples)
        return draw(self, *arguments)

    monkeypatch.setattr(Sampler, "batch", noted)
    bigseg.train("plantseg", "model.pt", [(pair[0], partial)], **SMALL_3D, steps=1, sparse=True)
    assert len(regions) == 2
    assert sum(np.count_nonzero(partial.values[each.slices]) for each in regions) == np.count_nonzero(partial) > 0


def weights_of(path):
    return torch.cat([each.flatten().float() for each in torch.load(path)["weights"].values()])


def test_an_interrupted_run_continues_to_the_same_weights_and_a_seed_gives_others(pair, monkeypatch):
    pair = [each.compute() for each in pair]
    options = SMALL_3D | {"steps": 8, "artefacts": "noise,blur,overexpose,underexpose", "threads": 1}
    bigseg.train("plantseg", "whole.pt", [pair], **options)
    draw, drawn = Sampler.batch, []

    def interrupted(self, size, seed, stream, step):
        drawn.append((stream, step))
        if (stream, step) == (0, 5) and drawn.count((0, 5)) == 1:
            raise KeyboardInterrupt
        return draw(self, size, seed, stream, step)

    monkeypatch.setattr(Sampler, "batch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        bigseg.train("plantseg", "resumed.pt", [pair], **options)
    assert not Path("resumed.pt").exists()
    bigseg.train("plantseg", "resumed.pt", [pair], **options)
    assert drawn.count((0, 4)) == 1
    assert torch.equal(weights_of("resumed.pt"), weights_of("whole.pt"))
    bigseg.train("plantseg", "other.pt", [pair], seed=1, **options)
    assert not torch.equal(weights_of("other.pt"), weights_of("whole.pt"))


class Repeated:
    shape = (10_000,) * 3

    def __init__(self, voxels, shape=shape):
        self.voxels, self.shape = voxels, shape

    def read(self, box):
        return self.voxels[tuple(map(np.mod, np.ogrid[box.slices], self.voxels.shape))]


def test_patches_come_lazily_from_a_volume_of_terabytes(pair):
    shape, volumes = Repeated.shape, [Repeated(each.values) for each in pair]
    example = Example(*volumes, Box.whole(shape), (0.25,) * 3, 0, 100, 255)
    images, walls = Sampler([example], bigseg.PlantSeg.recipe, (16, 32, 32), (0.2,) * 3, 3.5).batch(6, 0)
    assert images[walls[:, 0] > 0].mean() > 1.5 * images[walls[:, 0] == 0].mean()
    assert 2.5 < sampled_diameter(volumes[1], (0.25,) * 3) < 4.5


def test_the_command_with_labels_in_the_mars_convention_and_a_model_to_start_from(pair):
    tifffile.imwrite("image.tif", pair[0].values, metadata={"axes": "ZYX"})
    zarr.create_array("labels.zarr", data=(pair[1].values + 1).astype("f4") * np.where(pair[1].values, 2**20, 1))
    options = {"steps": 2, "patch": 16, "batch": 2, "voxel_size": "0.5,0.25,0.25"}
    bigseg.train("unet-ws", "first.pt", [("image.tif", "labels.zarr")], width=2, levels=2, **options)
    words = [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]
    pairs = ["--pair", "image.tif", "labels.zarr", "--validate", "image.tif", "labels.zarr"]
    said = cli("train", "unet-ws", "second.pt", *pairs, "--start", "first.pt", *words).stderr
    assert "Label 1 of labels.zarr is taken for the background" in said
    card = files.Model.open("second.pt", "unet-ws").card
    assert (card.width, card.voxel_size, card.is_in_microns) == (2, (0.5, 0.25, 0.25), True)
    assert (
        "takes an image and its labels" in cli("train", "unet-ws", "m.pt", "--pair", "image.tif", succeeds=False).stderr
    )


def test_mistakes_are_named_and_nothing_is_replaced(pair):
    torch.save({"mine": 1}, "theirs.pt")
    bigseg.train("plantseg", "ours.pt", [pair], **SMALL_3D, steps=1)
    for reason, arguments, options in (
        ("bigseg did not write it", ("plantseg", "theirs.pt", [pair]), {"overwrite": True}),
        ("Use overwrite=True", ("plantseg", "ours.pt", [pair]), {}),
        ("Choose one of the methods", ("mars", "m.pt", [pair]), {}),
        ("one or more pairs", ("plantseg", "m.pt", []), {}),
        ("shape", ("plantseg", "m.pt", [(pair[0].values, pair[1].values[1:])]), SMALL_3D),
        ("hold no cells", ("plantseg", "m.pt", [(pair[0], pair[1] * 0)]), {}),
        ("has the architectures", ("plantseg", "m.pt", [pair]), {"architecture": "resnet50"}),
        ("lower learning_rate=", ("cellpose", "m.pt", [pair]), {"width": 2, "patch": 16, "learning_rate": 1e30}),
    ):
        with pytest.raises(bigseg.BigsegError, match=reason):
            bigseg.train(*arguments, steps=20, **options)
    assert not Path("m.pt").exists()


@pytest.mark.parametrize("backbone", ["resnet50", "resnet101"])
def test_the_papers_backbones_can_be_built(backbone):
    with torch.device("meta"):
        network = files.build(files.Card(method="maskrcnn", architecture=backbone, width=256))
    assert (
        round(sum(weight.numel() for weight in network.parameters()) / 1e6)
        == {"resnet50": 44, "resnet101": 63}[backbone]
    )
