"""Objects that grow from given seeds, and keep their ids."""

import json
from pathlib import Path

import numpy as np
import pandas
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.segmentation import watershed
from support import Recorder, cli, foam, labels_of, real_data, shards_of, snapshot
from support.dying import die_after
from support.seeded import flood_array
from support.strategies import cases, without_ties

import bigseg

HUGE = 2**64 - 1
VOXEL = (1.0, 0.5, 0.5)
RELIEF = without_ties((8, 20, 24), np.random.default_rng(1), np.uint16)
POINTS = np.array([(1, 2, 3), (6, 17, 4), (4, 9, 20), (4, 10, 20)])


def random_seeds(shape, rng):
    """Single voxels or blobs. They touch, and an id recurs all over the volume."""
    noise = ndimage.gaussian_filter(rng.random(shape), rng.choice([0, 1]))
    return rng.integers(1, 9, shape) * (noise > np.quantile(noise, rng.choice([0.7, 0.97, 0.995])))


def marked(points, ids, shape=RELIEF.shape):
    seeds = np.zeros(shape, np.uint64)
    seeds[tuple(np.transpose(points))] = np.array(ids, np.uint64)
    return seeds


def flooded(seeds, image=RELIEF, **options):
    return labels_of(image, bigseg.Watershed(), seeds=seeds, **options)


EXPECTED = watershed(RELIEF, marked(POINTS, [1, 2, 3, 4]).astype(int))


@pytest.mark.slow
@given(cases(), st.integers(0, 2**32))
def test_without_ties_the_watershed_is_scikit_images(case, seed):
    rng = np.random.default_rng(seed)
    relief = without_ties(case.image.shape, rng, rng.choice(["u2", "i2", "f4", "i4", "f8"]))
    seeds = random_seeds(relief.shape, rng)
    ids = np.array([0, 7, 1, 2**31, 2**32, 5, 2**53 + 1, 2**63, HUGE], np.uint64)
    expected = ids[watershed(relief, seeds, mask=case.mask)]
    with shards_of(case.shard):
        assert np.array_equal(flooded(ids[seeds], relief, mask=case.mask, block=case.block), expected)
    inside = np.ones(relief.shape, bool) if case.mask is None else case.mask
    assert np.array_equal(flood_array(relief, ids[seeds], inside), expected)


@pytest.mark.slow
@given(cases(), st.integers(0, 2**32))
def test_with_plateaus_the_watershed_does_not_depend_on_blocks(case, seed):
    seeds = random_seeds(case.image.shape, np.random.default_rng(seed))
    inside = np.ones(seeds.shape, bool) if case.mask is None else case.mask
    with shards_of(case.shard):
        labels = flooded(seeds, case.image, mask=case.mask, block=case.block)
    assert np.array_equal(labels, flood_array(case.image, seeds, inside))
    assert np.array_equal(labels[seeds > 0], (seeds * inside)[seeds > 0])


@pytest.mark.slow
def test_a_killed_watershed_goes_on():
    relief = foam((20, 400, 400))
    seeds = np.random.default_rng(0).integers(1, 2**31, relief.shape, np.uint32) * (relief < 40)
    tifffile.imwrite("relief.tif", relief)
    tifffile.imwrite("seeds.tif", seeds)
    command = (
        "segment",
        "watershed",
        "relief.tif",
        "out.zarr",
        "--seeds",
        "seeds.tif",
        "--threads",
        1,
        "--device",
        "cpu",
    )
    die_after(r"-flood/0/\d", 1, *command)
    assert not Path("out.zarr").exists()
    [filled] = Path().glob("**/*-fill/0/0")
    assert filled.stat().st_size
    die_after(r"-fill/0/\d|-write/0/\d", 1, *command)
    assert list(Path().glob("**/*-write/0/*")), "the first flood was done again"
    assert json.loads(cli(*command, "--json").stdout)["objects"] == len(np.unique(seeds)) - 1
    assert np.array_equal(bigseg.open("out.zarr").values, flood_array(relief, seeds, np.ones(relief.shape, bool)))


@pytest.mark.parametrize(
    ("heading", "scale", "options"),
    [
        ("z_um,y_um,x_um", VOXEL, {}),
        ("z_voxel,y_voxel,x_voxel", 1, {}),
        ("z,y,x", VOXEL, {"units": "um"}),
        ("z,y,x", 1, {}),  # As µm, they would lie outside.
    ],
)
def test_points_are_counted_from_one_in_either_unit(heading, scale, options):
    np.savetxt("points.csv", (POINTS + 0.3) * scale, delimiter=",", header=heading, comments="")
    assert np.array_equal(flooded("points.csv", voxel_size=VOXEL, **options), EXPECTED)


def test_points_keep_their_labels_and_rows_within_a_region():
    ids = np.array([0, HUGE, 2**53 + 1, 9, 9], np.uint64)
    rows = [f"{label},{z},{y},{x}" for label, (z, y, x) in zip(ids[1:], POINTS, strict=True)]
    Path("points.csv").write_text("\n".join(["label,z,y,x", *rows]))
    assert np.array_equal(flooded("points.csv"), ids[EXPECTED])
    assert np.array_equal(flooded(pandas.read_csv("points.csv")), ids[EXPECTED])

    expected = watershed(RELIEF[:, 5:], marked(POINTS, [1, 2, 3, 4])[:, 5:].astype(int))
    table = pandas.DataFrame(POINTS * VOXEL, columns=["z_um", "y_um", "x_um"])
    assert np.array_equal(flooded(table, voxel_size=VOXEL, roi=":,5:,:"), expected)


def test_each_time_point_has_its_own_seeds():
    movie = np.stack([RELIEF] * 3)
    table = pandas.DataFrame(POINTS, columns=list("zyx")).assign(time=[2, 0, 2, 0])
    seeds = np.stack([marked(POINTS, ids) for ids in ([0, 2, 0, 4], [0] * 4, [1, 0, 3, 0])])
    expected = np.stack([watershed(RELIEF, each.astype(int)) for each in seeds])
    for given_seeds in (table, bigseg.open(seeds, axes="tzyx")):
        assert np.array_equal(flooded(given_seeds, movie, axes="tzyx"), expected)
        assert np.array_equal(flooded(given_seeds, movie, axes="tzyx", time=2).squeeze(), expected[2])


def test_seeds_may_be_coarser_or_finer_than_the_image():
    coarse = marked(POINTS // 2, [1, 2, 3, 4], (4, 10, 12)).astype(np.float32)
    assert np.array_equal(flooded(coarse), watershed(RELIEF, np.kron(coarse, np.ones((2, 2, 2))).astype(int)))
    # No sample falls on these voxels.
    with shards_of(2**9):
        assert np.array_equal(flooded(marked(3 * POINTS, [1, 2, 3, 4], (24, 60, 72))), EXPECTED)


def test_other_points_do_not_continue_the_same_job():
    tables = [pandas.DataFrame(points, columns=list("zyx")) for points in (POINTS, POINTS[::-1])]
    results = [bigseg.segment(RELIEF, bigseg.Watershed(), f"{n}.zarr", seeds=each) for n, each in enumerate(tables)]
    assert len({result.attrs["bigseg"]["fingerprint"] for result in results}) == 2


def placed(seeds, **place):
    return bigseg.open(seeds, **{"voxel_size": VOXEL, "origin": (0, 0, 0)} | place)


def table(points=POINTS, unit="_voxel", **columns):
    return pandas.DataFrame(points, columns=[axis + unit for axis in "zyx"]).assign(**columns)


SEEDS = marked(POINTS, [1, 2, 3, 4])
BAD_SEEDS = {
    "another shape": (lambda: SEEDS[:, :, :-3], "seeds do not lie over the image"),
    "swapped axes": (lambda: SEEDS.swapaxes(1, 2), "seeds do not lie over the image"),
    "another voxel size": (lambda: placed(SEEDS, voxel_size=(1, 2, 2)), "seeds do not lie over.*voxel sizes differ"),
    "another place": (lambda: placed(SEEDS, origin=(0, 50, 0)), "seeds do not lie over.*elsewhere"),
    "points elsewhere": (lambda: table(POINTS[:, ::-1]), "2 of the 4 points.*lie outside"),
    "either unit": (lambda: table(POINTS // 2, ""), "does not say whether it is in voxels or µm"),
    "no depth": (lambda: table().drop(columns="z_voxel"), "has no column z"),
    "one voxel": (lambda: table(POINTS[[0, 1, 0]]), "lines 1 and 3.*same voxel"),
    "label 0": (lambda: table(label=[1, 0, 2, 3]), "Line 2.*whole number from 1"),
    "a fraction": (lambda: table(label=[1, 2, 3, 4.5]), "Line 4.*whole number from 1"),
    "negative ids": (lambda: -SEEDS.astype(np.int8), "hold -4, but ids are not negative"),
    "an image": (lambda: SEEDS / 3, "no label image"),
    "none": (lambda: None, "needs seeds="),
}


@pytest.mark.parametrize("case", BAD_SEEDS)
def test_bad_seeds_are_refused_and_nothing_is_written(case):
    seeds, message = BAD_SEEDS[case]
    with pytest.raises(bigseg.BigsegError, match=message):
        bigseg.segment(placed(RELIEF), bigseg.Watershed(), "out.zarr", seeds=seeds())
    assert not snapshot()


def test_a_method_without_seeds_refuses_them():
    with pytest.raises(bigseg.BigsegError, match="mars takes no seeds"):
        bigseg.segment(RELIEF, bigseg.Mars(), seeds=SEEDS)


@pytest.fixture(scope="module")
def tissue():
    """The image, the true cells, and the middle of each that is not a sliver."""
    inputs = np.load(Path(__file__).with_name("digest_inputs.npz"))
    truth = inputs["truth"]
    ids = np.flatnonzero(np.bincount(truth.ravel()) > 300)[1:]
    return inputs["membranes"], truth, ids, np.rint(ndimage.center_of_mass(truth > 0, truth, ids)).astype(int)


def cells(image, seeds, out=None, method=None, **options):
    return bigseg.segment(image, method or bigseg.Cells(), out, seeds=seeds, voxel_size=VOXEL, device="cpu", **options)


def jaccard(labels, label, truth, true_label):
    return np.sum((labels == label) & (truth == true_label)) / np.sum((labels == label) | (truth == true_label))


@pytest.mark.slow
def test_cells_take_their_seeds_ids_and_the_rest_is_background(tissue):
    image, truth, ids, middles = tissue
    labels = HUGE - 2**40 * np.arange(len(ids[::2]), dtype=np.uint64)
    seeds = marked(middles[::2], labels, image.shape)
    assert not truth[-2:, :2, :2].any()
    seeds[-2:, :2, :2] = 5
    method = bigseg.settle(image, bigseg.Cells(), voxel_size=VOXEL)
    whole = cells(image, seeds, method=method).values

    assert set(np.unique(whole)) == {0, 5, *labels}
    assert np.mean([jaccard(whole, label, truth, own) for label, own in zip(labels, ids[::2], strict=True)]) > 0.85
    assert np.array_equal(whole == 5, seeds == 5), "the medium went to the seed that lies in it"
    assert not whole[tuple(middles[1::2].T)].any(), "a cell without a seed went to its neighbour"
    with shards_of(2**13):
        assert np.array_equal(cells(image, seeds, method=method, block=(9, 16, 20)).values, whole)
    everywhere = cells(image, seeds, method=bigseg.Cells(background="none")).values
    assert set(np.unique(everywhere)) == {5, *labels}


@pytest.mark.slow
def test_a_seed_on_the_inside_of_a_wall_gets_its_cell_in_any_blocks(tissue):
    image, truth, ids, middles = tissue
    points = [(z, y, np.flatnonzero(truth[z, y] == own)[0] + 1) for own, (z, y, _) in zip(ids, middles, strict=True)]
    seeds, method = marked(points, ids, image.shape), bigseg.settle(image, bigseg.Cells(), voxel_size=VOXEL)
    labels = cells(image, seeds, method=method).values
    assert np.mean([jaccard(labels, own, truth, own) > 0.7 for own in ids]) > 0.9
    with shards_of(2**13):
        assert np.array_equal(cells(image, seeds, method=method, block=(9, 16, 20)).values, labels)


@pytest.mark.slow
def test_worker_processes_give_the_same_watershed():
    relief = foam((20, 400, 400))
    seeds = np.random.default_rng(0).integers(1, 99, relief.shape) * (relief < 40)
    labels = flooded(seeds, relief, workers=2, memory="2GB")
    assert np.array_equal(labels, flood_array(relief, seeds, np.ones(relief.shape, bool)))


@pytest.mark.slow
def test_empty_space_around_a_tissue_changes_nothing_with_the_blocks(tissue):
    """Blocks of zeros are not read, but for those around a seed."""
    image, _, ids, middles = tissue
    method = bigseg.settle(image, bigseg.Cells(), voxel_size=VOXEL)
    image = np.pad(image, ((0, 0), (0, 0), (0, 250)))
    seeds = marked([*middles, (15, 31, 255), (16, 32, 288)], [*ids, 5000, 5001], image.shape)
    whole = cells(image, seeds, method=method, block=image.shape).values
    with shards_of(2**15):
        assert np.array_equal(cells(image, seeds, method=method, block=(16, 32, 32)).values, whole)
    assert np.array_equal(whole[:, :, 100:], seeds[:, :, 100:])


def test_seeds_that_touch_within_a_cell_stay_apart(tissue):
    image, truth, ids, middles = tissue
    seeds = np.where(np.arange(image.shape[2]) < middles[0, 2], 11, 12) * ndimage.binary_erosion(truth == ids[0])
    labels = cells(image, seeds).values
    assert np.array_equal(labels[seeds > 0], seeds[seeds > 0])
    unseeded = cells(image, None).values
    assert jaccard(labels > 0, True, unseeded, unseeded[tuple(middles[0])]) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("out", [None, "cells.zarr", "cells.tif"])
def test_the_confidence_and_the_measurements_belong_to_the_seeds_ids(tissue, out):
    image, _, _, middles = tissue
    labels = (2**32 - 1 if out == "cells.tif" else HUGE) - 1000 * np.arange(len(middles), dtype=np.uint64)
    seeds = marked(middles, labels, image.shape)
    seeds[-1, 0, 0] = 5
    result = cells(image, seeds, out)
    rated, measured = (each.set_index("label") for each in (bigseg.confidence(out or result), bigseg.measure(result)))
    assert sorted(rated.index) == measured.index.tolist() == sorted([5, *labels.tolist()])
    assert rated.confidence[5] < 0.05 and rated.confidence.drop(5).median() > 0.7
    assert measured.confidence.to_dict() == rated.confidence.to_dict()
    assert measured.voxels.tolist() == np.unique(result.values, return_counts=True)[1][1:].tolist()


def test_in_a_flat_image_the_seeds_stay_as_they_are():
    assert np.array_equal(cells(np.zeros(SEEDS.shape, np.uint8), SEEDS).values, SEEDS)


@pytest.mark.slow
@pytest.mark.parametrize(("case", "f1"), [("celegans_t024", 0.96), ("celegans_t074", 0.93)])
def test_worm_embryos_from_their_tracked_nuclei(case, f1):
    """In the later one, two true labels are specks, and a dividing cell that counts as one has two nuclei."""
    folder = real_data(f"cases/{case}")
    labels = bigseg.segment(folder / "image.tif", bigseg.Cells(), seeds=folder / "centroids.csv")
    assert bigseg.evaluate(folder / "truth.tif", labels).f1 >= f1


@pytest.mark.parametrize("points", [POINTS, POINTS.tolist()], ids=["array", "list"])
def test_rows_of_coordinates_are_points_and_no_coarse_slice(points):
    assert np.array_equal(flooded(points), EXPECTED)


def test_points_in_voxels_are_refused_where_the_filters_change_the_voxels():
    options = {"filters": bigseg.Resample(zoom=3), "voxel_size": VOXEL}
    with pytest.raises(bigseg.BigsegError, match="the old ones or the new"):
        flooded(POINTS, units="voxel", **options)
    labels = flooded(POINTS * VOXEL, units="um", **options)
    assert labels[tuple(3 * POINTS.T + 1)].tolist() == [1, 2, 3, 4]


def test_points_outside_a_resampled_region_are_left_out():
    options = {"filters": bigseg.Resample(zoom=3), "voxel_size": VOXEL, "roi": "0:8,0:20,12:24"}
    assert np.unique(flooded(POINTS * VOXEL, units="um", **options)).tolist() == [3, 4]


def test_a_given_voxel_size_holds_for_the_seeds_also_with_a_filter():
    bigseg.convert(marked(POINTS, [1, 2, 3, 4]), "seeds.zarr", voxel_size=(9, 9, 9))
    assert np.array_equal(flooded("seeds.zarr", filters=bigseg.Median(size=1), voxel_size=VOXEL), EXPECTED)


def test_seeds_with_channels_are_refused_with_advice_that_works():
    bigseg.convert(np.stack([EXPECTED, EXPECTED]), "seeds.zarr", axes="czyx")
    with pytest.raises(bigseg.BigsegError, match="but the seeds must have one"):
        flooded("seeds.zarr")


def test_a_coarse_mask_spans_the_whole_file_also_with_a_region_and_a_filter():
    coarse = np.zeros((2, 5, 6), np.uint8)
    coarse[..., :2] = 1
    options = {"mask": coarse, "roi": "0:8,0:12,0:16", "voxel_size": VOXEL}
    labels = labels_of(np.ones_like(RELIEF), bigseg.Threshold(level=0), filters=bigseg.Median(size=1), **options)
    assert np.array_equal(labels, np.indices(labels.shape)[2] < 8)
    with pytest.raises(bigseg.BigsegError, match="over the whole image or over roi"):
        labels_of(RELIEF, bigseg.Threshold(level=0), filters=bigseg.Resample(), **options)


def test_points_and_masks_of_the_raw_stack_are_refused_after_deskewing():
    options = {"filters": bigseg.Deskew(angle=30), "voxel_size": VOXEL}
    with pytest.raises(bigseg.BigsegError, match="raw stack or in the straight one"):
        flooded(POINTS[:1] * VOXEL, units="um", **options)
    # A shift of 24 voxels doubles the width, so the raw mask would pass for a coarse one.
    doubling = {"filters": bigseg.Deskew(angle=60), "voxel_size": (48 / 7, 1, 1)}
    with pytest.raises(bigseg.BigsegError, match="must have the shape of their result"):
        labels_of(RELIEF, bigseg.Threshold(level=0), mask=RELIEF > 0, **doubling)
    seeds = bigseg.filter(marked(POINTS, [1, 2, 3, 4]), bigseg.Deskew(angle=30, nearest=True), voxel_size=VOXEL)
    assert np.unique(flooded(seeds, **options)).tolist() == [1, 2, 3, 4]


def test_nothing_is_flooded_without_seeds_and_a_binary_seed_fills_the_volume():
    seeds, recorder = np.zeros(RELIEF.shape, bool), Recorder()
    assert not flooded(seeds, callback=recorder).any()
    assert "seeds" in recorder.tally and "fill" not in recorder.tally
    seeds[1, 2, 3] = True
    assert (flooded(seeds) == 1).all()
