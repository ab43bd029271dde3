"""`train cells` and `train nuclei`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from scipy import ndimage
from support import ROOT, ball, cli, labels_of

import bigseg

pytest.importorskip("torch")
pytestmark = pytest.mark.slow


def stack(seed, shape=(26, 90, 90)):
    """Nuclei whose owner outlines them far more widely than the shipped network would."""
    rng, labels, light = np.random.default_rng(seed), np.zeros(shape, np.uint16), np.zeros(shape)
    for number, (row, column) in enumerate(np.ndindex(shape[1] // 30, shape[2] // 30), 1):
        centre = np.array([shape[0] // 2, 30 * row + 15, 30 * column + 15]) + rng.integers(-2, 3, 3) * (
            shape[0] > 1,
            1,
            1,
        )
        labels[ball(shape, centre, 11)] = number
        light[ball(shape, centre, 6.5)] = rng.uniform(100, 200)
    return rng.poisson(ndimage.gaussian_filter(light, 0.8) + 10).astype(np.uint16), labels


def only_objects(labels):
    return labels * np.isin(labels, [1, 5, 6])


def only_slices(labels):
    return labels * np.isin(np.arange(len(labels)), [4, 9, 13, 21])[:, None, None]


@pytest.mark.parametrize("thinned", [np.copy, only_objects, only_slices])
def test_the_network_learns_the_owners_outlines(thinned):
    (image, labels), (other, truth) = stack(0), stack(1)
    assert bigseg.evaluate(truth, labels_of(other, bigseg.Nuclei())).f1 == 0
    losses = bigseg.train(
        "nuclei", "model.npz", [(image, thinned(labels))], steps=50, threads=1, sparse=thinned is not np.copy
    )
    assert losses.training.iloc[-3:].mean() < losses.training.iloc[:3].mean()
    assert bigseg.evaluate(truth, labels_of(other, bigseg.Nuclei(model="model.npz"))).f1 == 1


def test_the_command_adapts_to_a_flat_image_and_the_model_needs_no_torch():
    for name, each in zip(("image.tif", "labels.tif"), stack(0, (1, 150, 150)), strict=True):
        tifffile.imwrite(name, each[0])
    training = "train", "nuclei", "model.npz", "--pair", "image.tif", "labels.tif", "--steps", 30, "--threads", 1
    cli(*training)
    assert "--overwrite" in cli(*training, succeeds=False).stderr
    code = """
import sys
sys.modules["torch"] = None
import bigseg
print(bigseg.evaluate("labels.tif", bigseg.segment("image.tif", bigseg.Nuclei(model="model.npz"))).f1)
"""
    assert float(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout) == 1


def test_a_few_labelled_cells_do_not_make_the_others_background():
    tissue = bigseg.Tissue(shape=(32, 110, 120), seed=3)
    image, truth = bigseg.simulate(tissue)
    largest = np.argsort(np.bincount(truth.values.ravel())[1:])[-6:] + 1
    bigseg.train("cells", "model.npz", [(image, truth.where(truth.isin(largest), 0))], steps=30, threads=1, sparse=True)
    before, after = (
        bigseg.evaluate(truth, bigseg.segment(image, bigseg.Cells(model=m))).vji for m in (None, "model.npz")
    )
    assert after > before - 0.03


def test_mistakes_are_named_and_nothing_is_written():
    image, labels = stack(0)
    for message, pair, options in (
        ("holds no objects", (image, labels * 0), {}),
        ("is flat", (image * 0, labels), {}),
        ("one voxel thin along Y or X", (image, labels * (np.arange(90) == 15)), {}),
        ("both sparse=True and complete=True", (image, labels), {"sparse": True, "complete": True}),
        ("no option 'width'", (image, labels), {"width": 8}),
    ):
        with pytest.raises(bigseg.BigsegError, match=message):
            bigseg.train("nuclei", "model.npz", [pair], **options)
    assert not list(Path().iterdir())


def test_a_course_that_was_interrupted_ends_with_the_same_weights(monkeypatch):
    import torch

    from bigseg.io.locations import folder_at
    from bigseg.networks.compact.layers import ARCHITECTURES
    from bigseg.networks.compact.learning import Descent, Network
    from bigseg.workflows.training.compact import course
    from bigseg.workflows.training.compact.lessons import Lessons

    monkeypatch.setattr(course, "_CHECKPOINT", 2)
    lessons, steps = Lessons("cells", 2, 20, torch.float32, seed=0), []

    def trained(folder, failing_at=None):
        def loss(network, step):
            steps.append(step)
            if step == failing_at:
                raise KeyboardInterrupt
            return lessons.loss(network, step)

        torch.manual_seed(0)
        network = Network(ARCHITECTURES["cells"][2])
        course.Course("test", loss, 4, 1e-3).train(Descent.gentle(network), folder_at(folder))
        return torch.nn.utils.parameters_to_vector(network.parameters())

    with pytest.raises(KeyboardInterrupt):
        trained("interrupted", failing_at=3)
    assert torch.equal(trained("interrupted"), trained("whole"))
    assert steps == [0, 1, 2, 3, 2, 3, 0, 1, 2, 3]


def test_the_tool_trains_a_model_from_a_seed():
    arguments = "work", "--out", ".", "--share", "0.0002", "--only", "survey-2d", "nuclei-2d", "nuclei-3d"
    subprocess.run([sys.executable, ROOT / "tools" / "train_networks.py", *arguments], check=True)
    assert Path("survey.npz").exists()
    method = bigseg.Nuclei(model="nuclei.npz", diameter=13)
    assert labels_of(stack(0)[0], method).shape == (26, 90, 90)
