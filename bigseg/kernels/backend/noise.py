"""Random numbers keyed on position, so that they are the same in any block and on any device."""

from functools import cache

import numpy as np

from bigseg.geometry import Box
from bigseg.kernels.backend.arrays import Array, namespace
from bigseg.kernels.backend.jit import Helper, Kernel, lane, lanes, team, teams


def uniform(seed: int, stream: int, index: np.ndarray) -> np.ndarray:
    """A number in [0, 1) for each index, by SplitMix64's mixing."""
    state = stirred(index, stream_key(seed, stream))
    return ((state ^ (state >> np.uint64(31))) >> np.uint64(11)) / 2**53


def stirred(index: np.ndarray, key: int = 0) -> np.ndarray:
    """64 bits for each index, of which the high ones look random: SplitMix64 without its last step."""
    state = index.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return state


def stream_key(seed: int, stream: int) -> int:
    return int(np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64)[0] >> np.uint64(1))


@Helper
def mix(value: int) -> np.uint32:
    """A 32-bit hash, of which the CPU does eight at a time."""
    bits = np.uint32(value)
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x7FEB352D))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(0x846CA68B))
    return np.uint32(bits ^ (bits >> np.uint32(16)))


@Helper
def row_key(key: int, row: int) -> np.uint32:
    return mix(np.int64(mix(key + row)) + (key >> 32) + (row >> 32))


@Helper
def bell(key: np.uint32, x: int) -> np.float32:
    """Nearly normal, with variance 1: the sum of four random bytes."""
    bits = np.int64(mix(np.int64(mix(x)) ^ np.int64(key)))
    total = (bits & 255) + ((bits >> 8) & 255) + ((bits >> 16) & 255) + (bits >> 24)
    return np.float32(np.int32(total - 510)) * np.float32(1 / 147.8)


def quantile_levels() -> np.ndarray:
    return (np.arange(2**16) + 0.5) / 2**16


@cache
def normal_quantiles() -> np.ndarray:
    from scipy.special import ndtri

    return ndtri(quantile_levels()).astype(np.float32)


def sample(quantiles: Array, box: Box, height: int, key: int) -> Array:
    """Numbers for a box of a volume `height` rows high, from a distribution's values at the `quantile_levels`."""
    result = namespace(quantiles).empty(box.shape, np.float32)
    _sample(result, quantiles, key, *box.shape, *box.start, height)
    return result


@Kernel
def _sample(
    result: Array, quantiles: Array, key: int, depth: int, height: int, width: int, z0: int, y0: int, x0: int, rows: int
) -> None:
    for row in range(team(), depth * height, teams()):
        own_key = row_key(key, (z0 + row // height) * rows + y0 + row % height)
        for x in range(lane(), width, lanes()):
            result[row * width + x] = quantiles[np.int64(mix(np.int64(mix(x0 + x)) ^ np.int64(own_key))) >> 16]
