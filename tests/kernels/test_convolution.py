"""The whole-number convolutions against sums in 64 bits, where float32 has least room."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from bigseg.kernels.filters.convolution import FRACTION_BITS, convolve, convolve_in_pairs
from bigseg.networks.compact.model import EXACT_SUM

WINDOW, CHANNELS, OUTPUTS = (3, 3, 3), 96, 5


@pytest.mark.parametrize("values", [(0,), (255,), (0, 255), (254, 255), range(256)])
@pytest.mark.parametrize("signs", [(1,), (-1,), (1, -1)])
def test_sums_are_exact_up_to_the_largest_weights_that_a_model_may_have(values, signs):
    rng = np.random.default_rng(0)
    source = rng.choice(values, (4, 8, 5, CHANNELS)).astype(np.uint8)
    inputs = 27 * CHANNELS
    sizes = rng.multinomial(EXACT_SUM // 255, np.full(inputs, 1 / inputs), OUTPUTS).T
    matrix = sizes * rng.choice(signs, sizes.shape)
    windows = np.moveaxis(sliding_window_view(source, WINDOW, axis=(0, 1, 2)), 3, -1)
    sums = windows.reshape(2, 6, 3, inputs).astype(np.int64) @ matrix

    # The bias takes away one position's sums, so that the result shows their last bits.
    for position in [(0, 0, 0), (1, 3, 1), (0, 4, 2)]:
        scales, biases = np.full(OUTPUTS, 2**FRACTION_BITS), -sums[position] * 2**FRACTION_BITS
        arguments = source, matrix.astype(np.float32, order="C"), scales, biases, WINDOW
        plain, paired = np.zeros((2, *sums.shape), np.int16)
        convolve(*arguments, (1, 1, 1), (1, 1, 1), plain)
        convolve_in_pairs(*arguments, paired)
        expected = np.clip(sums - sums[position], -(2**15), 2**15 - 1)
        assert np.array_equal(plain, expected)
        assert np.array_equal(paired, expected)
