"""The shortcuts that tables take for dense ids, for few rows and for arrays in memory change no result."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from support import shards_of
from support.tables import large_above, parts_of, random_cells

import bigseg
from bigseg.kernels.measure.groups import order_by, ranked, rows_of
from bigseg.kernels.measure.overlap import add_overlaps, count_overlaps

TYPES = ["u1", "i1", "u2", "i4", "u4", "i8", "u8"]


def random_ids(rng, dtype, count):
    """Dense or scattered, at either end of their type or around 0, and mostly with some background."""
    limits = np.iinfo(dtype)
    span = min(int(rng.choice([3, 50, 2**40])), limits.max - 1)
    lowest = [limits.min, max(limits.min, -2), 1, 2, limits.max - span][rng.integers(5)]
    ids = rng.integers(lowest, min(lowest + span, limits.max), count, dtype, endpoint=True)
    return ids * (rng.random(count) >= rng.choice([0, 0.3, 1]))


@given(st.integers(0, 2**32), st.sampled_from(TYPES), st.sampled_from([0, 1, 64, 65, 5000]))
def test_ids_are_ranked_sorted_found_and_counted_as_numpy_does(seed, dtype, count):
    rng = np.random.default_rng(seed)
    ids, others = random_ids(rng, dtype, count), random_ids(rng, dtype, count)
    found, ranks = ranked(ids)
    assert found.dtype == ids.dtype and found.tolist() == [0, *sorted(set(ids.tolist()) - {0})]
    assert np.array_equal(found[ranks], ids)

    assert np.array_equal(order_by(ids, others), np.lexsort((others, ids)))

    known = np.unique(ids[:20])
    row_of = {label: row for row, label in enumerate(known.tolist())}
    assert rows_of(known, ids).tolist() == [row_of.get(label, -1) for label in ids.tolist()]

    pairs = add_overlaps([count_overlaps(ids, others)])
    expected, voxels = np.unique(np.stack([ids, others]), axis=1, return_counts=True)
    assert np.array_equal([pairs.first, pairs.second], expected) and np.array_equal(pairs.voxels, voxels)


@pytest.mark.parametrize("seed", range(3))
def test_an_array_and_its_file_give_the_same_tables(seed):
    """One is read in slabs and the other in cubes. Most of the volume is empty, so blocks shrink to their objects."""
    rng = np.random.default_rng(seed)
    cells = np.pad(random_cells(rng, (9, 14, 15)), rng.choice([0, 1, 17], (3, 2)))
    arrays = {"cells": cells, "found": np.roll(cells, 1, axis=2), "image": rng.integers(0, 999, cells.shape, "u2")}

    def results(cells, found, image, **options):
        scores = bigseg.evaluate(cells, found, **options)
        kept = bigseg.edit(cells, keep="voxels > 90", background=0, **options)
        measured = bigseg.measure(cells, image=image, median=True, ring=2, **options)
        related = bigseg.relate(cells, found, **options)
        return scores.cells, scores.predicted_cells, measured, bigseg.measure(kept), related

    for name, array in arrays.items():
        bigseg.convert(array, f"{name}.zarr")
    with shards_of(2**13):
        stored = results(*(f"{name}.zarr" for name in arrays), block=(8, 8, 16))
        in_slabs = results(*arrays.values())
    for tables in (stored, in_slabs):
        for table, expected in zip(tables, results(*arrays.values()), strict=True):
            assert_frame_equal(table, expected, check_exact=True)


def test_scores_of_one_task_equal_those_of_many_parts_and_their_tables_outlast_the_job():
    truth = random_cells(np.random.default_rng(0), (9, 20, 24))
    found = np.roll(truth, 2, axis=1)
    with large_above(5):
        whole = bigseg.evaluate(truth, found)
        with parts_of(4):
            parted = bigseg.evaluate(truth, found)
    assert list(whole.as_rows()[0].values())[1:] == pytest.approx(list(parted.as_rows()[0].values())[1:], rel=1e-12)
    assert whole.cells.npartitions == 1 < parted.cells.npartitions
    expected = bigseg.evaluate(truth, found).cells
    for lazy in (whole.cells, parted.cells):
        assert_frame_equal(lazy.compute(), expected, check_dtype=False)
        assert len(lazy) == len(expected) and lazy.voxels.sum().compute() == np.count_nonzero(truth)
