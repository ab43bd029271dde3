import numpy as np
import pytest
from support import cli, foam, labels_of
from support.workload import WHOLE_WORKLOAD, assert_same_results

import bigseg

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", WHOLE_WORKLOAD)
def test_the_gpu_gives_the_results_of_the_cpu(name):
    assert_same_results(name, WHOLE_WORKLOAD[name]("gpu"), WHOLE_WORKLOAD[name]("cpu"))


@pytest.mark.parametrize("method", [bigseg.Mars(h=2, sigma=0), bigseg.Mars(h=4, sigma=1), bigseg.Threshold()])
def test_large_blocks_where_threads_contend(method):
    image = foam((200, 300, 300), sigma=1)
    image[:, :120] = 0
    assert np.array_equal(labels_of(image, method, device="gpu", block=image.shape), labels_of(image, method))


def test_a_cupy_array_is_a_volume():
    import cupy

    image, method = foam((20, 60, 60)), bigseg.Mars(h=5, sigma=0)
    assert np.array_equal(labels_of(cupy.asarray(image), method, device="gpu"), labels_of(image, method))


def test_a_capped_memory_pool_gives_the_same_labels():
    import cupy

    image, method, pool = foam((128, 256, 256)), bigseg.Mars(h=5, sigma=0), cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(size=60 * 2**20)
    try:
        labels = labels_of(image, method, device="gpu", block=image.shape, threads=1)
    finally:
        pool.set_limit(size=0)
    assert np.array_equal(labels, labels_of(image, method))


def test_auto_takes_the_gpu_and_says_so():
    assert "on the GPU (" in cli("demo").stderr
