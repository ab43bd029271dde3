import dask.array
import dask_image.ndmeasure
import numpy as np
import pytest
import zarr
from scipy import ndimage
from skimage.filters import threshold_otsu
from support import assert_same_regions, ball, foam, labels_of, shards_of
from support.composed import method_of

import bigseg


@pytest.mark.parametrize(
    ("shape", "centre"), [((32, 32, 32), (16, 16, 16)), ((1, 64, 64), (0, 32, 32)), ((64, 64), (32, 32))]
)
def test_a_ball_across_seams_has_one_id(shape, centre):
    image = ball(shape, centre, 10).astype(np.uint8) * 200
    with shards_of(2**10):
        labels = labels_of(image, bigseg.Threshold(), block=(16, 16, 16))
    assert np.array_equal(labels, (image > 0).reshape(labels.shape))


@pytest.mark.parametrize(("connectivity", "objects"), [(6, 2), (18, 2), (26, 1)])
@pytest.mark.parametrize("shard", [64, 2**21])
def test_voxels_that_touch_only_at_a_block_corner(connectivity, objects, shard):
    image = np.zeros((12, 12, 12), np.uint8)
    image[3, 3, 4] = image[4, 4, 3] = 1
    with shards_of(shard):
        assert labels_of(image, bigseg.Threshold(level=0, connectivity=connectivity), block=(4, 4, 4)).max() == objects


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "i4", "f4", "f8", ">u2"])
def test_otsu_is_that_of_the_whole_volume_under_a_tenfold_ramp(dtype):
    image = (foam((20, 40, 60)) * np.linspace(0.1, 1, 60)).astype(np.uint8)
    expected, _ = ndimage.label(image > threshold_otsu(image))
    with shards_of(2**12):
        for block in ((20, 40, 60), (7, 9, 11)):
            assert np.array_equal(labels_of(image.astype(dtype), bigseg.Threshold(), block=block), expected)


def test_one_nucleus_among_seven_blocks_of_noise():
    nucleus = ball((64, 64, 64), (16, 16, 16), 9)
    image = np.random.default_rng(0).normal(20 + 130 * nucleus, 5).astype(np.float32)
    assert np.array_equal(labels_of(image, bigseg.Threshold(), block=(32, 32, 32)), nucleus)


@pytest.mark.parametrize("method", [bigseg.Threshold(), bigseg.Mars()])
@pytest.mark.parametrize("value", [np.uint8(0), np.uint16(700), np.float32(-2.5)])
def test_a_constant_volume_has_no_objects(method, value):
    assert not labels_of(np.full((12, 20, 20), value), method, block=(5, 8, 8)).any()


def test_absent_chunks_count_in_the_histogram():
    image = np.zeros((16, 64, 64), np.uint8)
    image[:, :16, :16] = foam((16, 16, 16)) // 2 + 100
    zarr.create_array("sparse.zarr", data=image, chunks=(16, 16, 16))
    with shards_of(2**12):
        assert np.array_equal(labels_of("sparse.zarr", bigseg.Threshold()) > 0, image > threshold_otsu(image))


@pytest.mark.parametrize(("level", "count"), [(-1, 4), (0, 3), (0.5, 3), (1, 2), (254.9, 1), (255, 0), (1e9, 0)])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_foreground_is_above_the_level(level, count, dtype):
    assert np.count_nonzero(labels_of(np.array([[0, 1, 2, 255]], dtype), bigseg.Threshold(level=level))) == count


def test_min_size_is_physical_and_spans_blocks():
    image = np.zeros((4, 8, 20), np.uint8)
    image[0, 0, :9] = image[2, 2, :10] = 9
    labels = labels_of(image, bigseg.Threshold(min_size=1.8), voxel_size=(2, 0.3, 0.3), block=(2, 4, 3))
    assert labels[0].max() == 0
    assert labels.sum() == 10


def test_equals_dask_image():
    mask = foam((24, 50, 50), sigma=1) > 150
    expected, _ = dask_image.ndmeasure.label(dask.array.from_array(mask, chunks=25))
    assert_same_regions(labels_of(mask, bigseg.Threshold(), block=(9, 17, 17)), expected.compute(scheduler="sync"))


@pytest.mark.slow
def test_fifty_thousand_tiny_blocks():
    image = np.zeros((50, 100, 80), np.uint8)
    image[::2, ::2, ::2][np.random.default_rng(0).random((25, 50, 40)) < 0.1] = 1
    image[:, 1, 1] = 1
    assert bigseg.segment(image, bigseg.Threshold(), block=(2, 2, 2), dry_run=True).blocks == 50_000
    assert np.array_equal(labels_of(image, bigseg.Threshold(), block=(2, 2, 2), threads=1), ndimage.label(image)[0])


@pytest.mark.slow
@pytest.mark.parametrize("method", [bigseg.Threshold(), bigseg.Mars(h=10, sigma=0)])
def test_objects_beyond_voxel_two_to_the_32(method):
    array = zarr.create_array("sparse.zarr", shape=(1100, 2048, 2048), chunks=(64, 64, 64), dtype="u1")
    places = [np.s_[10:20, 10:20, 10:20], np.s_[1080:1090, 1019:1029, 1787:1797]]
    cell = np.pad(np.full((8, 8, 8), 150, np.uint8), 1, constant_values=200)
    for place in places:
        array[place] = cell
    bigseg.segment("sparse.zarr", method, "labels.zarr", workers=1, threads=2)
    labels = zarr.open_array("labels.zarr/0")
    for number, place in enumerate(places, 1):
        assert (labels[place][2:-2, 2:-2, 2:-2] == number).all()
    assert labels.nchunks_initialized <= 5 * 4**3


def test_what_a_masked_array_hides_is_background():
    image = np.ma.masked_invalid([[5, np.nan, 5, 5], [5, np.nan, 5, 5]])
    labels = labels_of(image, bigseg.Threshold(level=-1), mask=np.array([[1, 1, 1, 0]] * 2))
    assert labels.tolist() == [[[1, 0, 2, 0]] * 2]


@pytest.mark.parametrize("connectivity", [4, 6, 18, 26])
@pytest.mark.parametrize("density", [0.12, 0.3, 0.6])
def test_rows_of_several_words_are_joined_as_scipy_joins_them(connectivity, density):
    image = np.random.default_rng(0).random((7, 12, 131)) < density
    structure = ndimage.generate_binary_structure(3, {4: 1, 6: 1, 18: 2, 26: 3}[connectivity])
    structure[::2] &= connectivity > 4

    def segment(run, stack):
        return bigseg.ops.number(run, bigseg.ops.components(run, stack.image, connectivity=connectivity))

    labels = labels_of(image.astype(np.uint8), method_of(segment), block=(4, 5, 65))
    assert np.array_equal(labels, ndimage.label(image, structure)[0])
