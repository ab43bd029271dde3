"""`cells` and `nuclei`."""

import re
import shlex

import numpy as np
import pytest
import tifffile
from scipy import ndimage
from support import ball, cli, labels_of, real_data, shards_of

import bigseg
from bigseg.geometry import Box
from bigseg.io.opening import open_image
from bigseg.io.selection import Selection
from bigseg.kernels.contrast import both
from bigseg.ops.rescaled import coarser, finer

TUNED_MARS = {"meristem_flower": 0.620, "celegans_t024": 0.737, "celegans_t074": 0.545, "ovule_small": 0.950}
SIMULATIONS = {
    bigseg.Cells: bigseg.Tissue(shape=(32, 110, 120), seed=3),
    bigseg.Nuclei: bigseg.NuclearStain(shape=(14, 80, 90), seed=3),
}


def score_on(case, method):
    folder = real_data(f"cases/{case}")
    return bigseg.evaluate(folder / "truth.tif", bigseg.segment(folder / "image.tif", method))


def test_cells_rivals_tuned_mars_on_real_stacks():
    scores = {case: score_on(case, bigseg.Cells()).vji for case in TUNED_MARS}
    assert np.mean(list(scores.values())) >= 0.73
    assert all(scores[case] >= tuned - 0.05 for case, tuned in TUNED_MARS.items()), scores


def test_nuclei_beats_the_tuned_classic_recipe_on_real_stacks():
    cases = "ovule_nuclei_1135", "mouse_embryo_8cell", "stardist_synthetic"
    assert np.mean([score_on(case, bigseg.Nuclei()).f1 for case in cases]) >= 0.80


@pytest.mark.parametrize("density", [0.002, 0.003])
def test_dense_simulated_nuclei(density):
    image, truth = bigseg.simulate(bigseg.NuclearStain(shape=(24, 110, 110), density=density, seed=7))
    found = bigseg.match(truth, bigseg.segment(image, bigseg.Nuclei()))
    assert min(found.sensitivity, found.precision) >= 0.9


@pytest.fixture(scope="module", params=SIMULATIONS)
def case(request):
    """The method, an image, its truth, its voxel size and its labels."""
    simulation = SIMULATIONS[request.param]
    image, truth = (each.values for each in bigseg.simulate(simulation))
    labels = labels_of(image, request.param(), voxel_size=simulation.voxel_size)
    return request.param(), image, truth, simulation.voxel_size, labels


def test_blocks_do_not_matter(case):
    method, image, truth, spacing, labels = case
    assert bigseg.evaluate(truth, labels).vji > 0.75
    with shards_of(image.size // 20):
        assert np.array_equal(labels_of(image, method, voxel_size=spacing, block=(9, 25, 31), threads=2), labels)


def test_blocks_do_not_matter_for_large_objects_in_a_mask(case):
    method, image, truth, spacing, _ = case
    zoom = (1, 3, 3) if method.name == "cells" else (2, 4, 4)
    image, truth = (ndimage.zoom(each[-12:, 30:75, 30:75], zoom, order=0) for each in (image, truth))
    options = {"voxel_size": np.divide(spacing, zoom), "mask": ball(image.shape, (6, 70, 70), 80)}
    labels = labels_of(image, method, **options)
    assert bigseg.evaluate(truth, labels, mask=options["mask"]).vji > 0.7
    assert not labels[~options["mask"]].any()
    with shards_of(image.size // 10):
        assert np.array_equal(labels_of(image, method, block=(7, 50, 41), **options), labels)


def test_the_scale_of_the_greys_and_of_the_voxels_hardly_matters(case):
    method, image, truth, spacing, labels = case
    for other in (image * np.uint16(37) + np.uint16(1000), image / np.float32(1e4), image.astype(np.int16) - 300):
        assert bigseg.evaluate(labels, labels_of(other, method, voxel_size=spacing)).vji > 0.97
    finer_image = ndimage.zoom(image, (1, 1.5, 1.5), order=1, grid_mode=True, mode="nearest")
    found = labels_of(finer_image, method, voxel_size=np.divide(spacing, (1, 1.5, 1.5)))
    back = ndimage.zoom(found, (1, 1 / 1.5, 1 / 1.5), order=0, grid_mode=True, mode="nearest")
    assert bigseg.evaluate(truth, back).vji > bigseg.evaluate(truth, labels).vji - 0.06


def test_a_small_specimen_among_zeros_far_below_its_black(case):
    method, image, truth, spacing, labels = case
    padded = np.pad(image + np.uint16(500), ((100, 0), (0, 500), (0, 0)))
    found = labels_of(padded, method, voxel_size=spacing)
    assert bigseg.evaluate(truth, found[100:, : truth.shape[1]]).vji > bigseg.evaluate(truth, labels).vji - 0.1
    assert np.count_nonzero(found) < 1.3 * np.count_nonzero(labels)


def test_a_single_slice(case):
    method, image, truth, spacing, _ = case
    z = 3 * len(image) // 4
    assert bigseg.evaluate(truth[z], labels_of(image[z], method, voxel_size=spacing)).vji > 0.6


def test_flat_and_noisy_images_have_no_objects(case):
    rng, shape = np.random.default_rng(0), (20, 100, 100)
    for image in (np.zeros(shape, "u1"), np.full(shape, 7.5), rng.poisson(3, shape), rng.normal(0, 1, shape)):
        assert not labels_of(image, case[0]).any()


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 50), (3, 4, 5), (60, 2, 40)])
def test_tiny_volumes_are_no_error(case, shape):
    assert labels_of(np.random.default_rng(0).integers(0, 99, shape, "u1").cumsum(axis=2), case[0]).shape == shape


def test_the_printed_settings_are_stored_and_repeat_the_run(case):
    method, image, _, spacing, labels = case
    tifffile.imwrite("image.tif", image, metadata={"axes": "ZYX"})
    scale = "--voxel-size", ",".join(map(str, spacing))
    chosen = shlex.split(re.search("Chose (.*)", cli("segment", method.name, "image.tif", "a.zarr", *scale).stderr)[1])
    [stored] = bigseg.open("a.zarr").attrs["bigseg"]["findings"]
    assert stored == {name[2:]: float(value) for name, value in zip(chosen[::2], chosen[1::2], strict=True)}
    assert 4.5 < stored["diameter"] < 9
    assert np.array_equal(labels_of(image, type(method)(**stored), voxel_size=spacing), labels)


ARTEFACTS = {kind.name: kind() for kind in (bigseg.Noise, bigseg.Blur, bigseg.Overexposure, bigseg.Underexposure)}


@pytest.mark.parametrize("artefact", ARTEFACTS)
def test_cells_stands_artefacts_as_well_as_mars_that_was_tuned_on_the_clean_stack(artefact, request):
    if artefact.endswith("expose"):
        request.applymarker(pytest.mark.xfail(reason="cells takes some sharp edges of the light for walls"))
    image, truth = bigseg.simulate(SIMULATIONS[bigseg.Cells])
    spoilt, tuned = bigseg.degrade(image, ARTEFACTS[artefact]), bigseg.tune(image, "mars", truth).method
    cells, mars = (bigseg.evaluate(truth, bigseg.segment(spoilt, each)).vji for each in (bigseg.Cells(), tuned))
    assert cells >= mars


@pytest.mark.parametrize("artefact", ARTEFACTS)
def test_the_same_on_the_real_meristem(artefact):
    case = real_data("cases/meristem_flower")
    spoilt, methods = (
        bigseg.degrade(case / "image.tif", ARTEFACTS[artefact]),
        (bigseg.Cells(), bigseg.Mars(h=3, sigma=0.3)),
    )
    cells, mars = (bigseg.evaluate(case / "truth.tif", bigseg.segment(spoilt, each)).vji for each in methods)
    assert cells >= mars


def test_dim_bright_touching_and_hollow_nuclei_in_one_stack():
    shape, truth = (40, 70, 150), np.zeros((40, 70, 150), int)
    centres = (20, 20, 20), (20, 50, 30), (20, 25, 65), (20, 25, 82), (20, 45, 125)
    for number, centre in enumerate(centres, 1):
        truth[ball(shape, centre, 10)] = number
    light = np.array([10, 60, 600, 300, 300, 400])[truth] * ~ball(shape, centres[4], 4)
    image = np.random.default_rng(0).poisson(ndimage.gaussian_filter(light.astype(float), 1))
    assert bigseg.evaluate(truth, labels_of(image, bigseg.Nuclei())).f1 == 1


def test_binning_and_interpolating_are_scipys():
    values = np.random.default_rng(0).integers(0, 2**16, (2, 6, 9, 12), np.uint16)
    volume, whole = open_image(both(*values), Selection()).volume(), Box.whole((6, 18, 48))
    enlarged = finer(volume, (1, 2, 4), whole.shape, (4, 5, 7), "cpu").read(whole)
    for half, expected in zip((enlarged & 0xFFFF, enlarged >> 16), values, strict=True):
        assert np.abs(half - ndimage.zoom(expected * 1.0, (1, 2, 4), order=1, grid_mode=True, mode="nearest")).max() < 2
    small = coarser(open_image(values[0], Selection()).volume(), (2, 3, 4))
    np.testing.assert_allclose(
        small.read(Box.whole(small.shape)), values[0].reshape(3, 2, 3, 3, 3, 4).mean((1, 3, 5)), 1e-6
    )


def test_mistakes_are_named():
    with pytest.raises(bigseg.BigsegError, match="must lie below --white"):
        bigseg.Cells(black=9, white=3)
    with pytest.raises(bigseg.BigsegError, match="Check it against the voxel size"):
        labels_of(np.zeros((4, 9, 9)), bigseg.Nuclei(diameter=5000))
