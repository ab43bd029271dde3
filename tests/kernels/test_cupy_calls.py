"""The calls between the kernels, as they are made for a GPU, under CuPy's rules."""

import numpy as np
import pytest
from support.workload import WHOLE_WORKLOAD, assert_same_results

pytest.importorskip("cupy", reason="CuPy is needed to check the calls to it")
from support.cupy_on_cpu import DeviceArray, cupy_on_cpu, launch


@pytest.mark.parametrize("name", WHOLE_WORKLOAD)
def test_the_gpus_path_keeps_to_cupy_and_gives_the_cpus_results(name):
    with cupy_on_cpu():
        results = WHOLE_WORKLOAD[name]("gpu")
    assert launch.count or name.startswith("pyramid")
    assert_same_results(name, results, WHOLE_WORKLOAD[name]("cpu"))


@pytest.mark.parametrize("mistake", [lambda a: a + np.ones(3), lambda a: np.ones(3)[a], lambda a: np.r_[0, a]])
def test_arrays_of_the_host_and_the_gpu_do_not_mix(mistake):
    with pytest.raises((TypeError, IndexError)):
        mistake(DeviceArray(np.arange(3)))
