"""Interpolation rounds as float32 does, which is what makes the devices agree."""

import numpy as np
import pytest

from bigseg.kernels.filters.interpolation import Sampling


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
def test_short_integers_give_the_bits_of_the_same_values_as_floats(dtype, axis):
    sampling, shape = Sampling(step=2.5, sigma=0.75), [6, 6, 6]
    start, stop = sampling.needs(0, 20)
    shape[axis] = stop - start
    values = np.random.default_rng(0).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    np.testing.assert_array_equal(sampling(values, axis, 0, 20), sampling(values.astype(np.float32), axis, 0, 20))
