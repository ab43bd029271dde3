"""Gives a table of a few objects the many parts, and the files, of one of millions."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
from scipy import ndimage

from bigseg.io import parquet
from bigseg.ops import exchange, overlap


@contextmanager
def parts_of(objects):
    with mock.patch.object(exchange, "OBJECTS_PER_PART", objects), mock.patch.object(overlap, "PARTS_IN_ONE_TASK", 0):
        yield


def large_above(rows):
    return mock.patch.object(parquet, "MOST_ROWS_IN_MEMORY", rows)


def random_cells(rng, shape=None):
    """Cells that touch each other and the background. A few have several pieces, and the ids have gaps."""
    shape = shape or (rng.choice([1, 5, 9]), rng.integers(12, 24), rng.integers(12, 30))
    seeds = np.zeros(shape, np.uint16)
    seeds.flat[rng.choice(seeds.size, 20, replace=False)] = rng.integers(1, 40, 20) * 3
    is_seed = seeds != 0
    is_seed.flat[rng.choice(seeds.size, 4)] = True  # of the background
    cells = seeds[tuple(ndimage.distance_transform_edt(~is_seed, return_distances=False, return_indices=True))]
    cells[:, 0, 0] = 0
    return cells


def random_block(rng, smallest=4):
    return tuple(rng.integers(smallest, 16, 3).tolist())
