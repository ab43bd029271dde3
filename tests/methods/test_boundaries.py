import numpy as np
import pytest
import tifffile
from bioimage_cpp import graph as solvers
from hypothesis import given, settings
from scipy import ndimage
from skimage.segmentation import find_boundaries
from support import assert_same_regions, cli, foam, labels_of, real_data, shards_of
from support.composed import method_of, volume_of
from support.strategies import cases

import bigseg
from bigseg.kernels.filters.distance import FARTHEST, Distances
from bigseg.kernels.filters.morphology import box_maximum
from bigseg.kernels.graph import linkage
from bigseg.ops import absorb_small, agglomerate, flood_minima, number, objects_of, with_contacts

PARTITIONS = ["gasp", "mutex", "multicut"]


class Linkage(bigseg.Mars):
    """Every basin of a 16-bit image, then one merge."""

    limit: float = 0
    smallest: int = 0

    def segment(self, run, stack):
        basins = flood_minima(run, stack.image, stack.mask)
        touching = with_contacts(run, basins, stack.image, stack.spacing)
        merged = absorb_small(run, touching, self.smallest) if self.smallest else agglomerate(run, touching, self.limit)
        return number(run, merged)


def faces_of(labels, image):
    """Both labels, counted from 0, and the mean value of every face between two regions."""
    rows = []
    for axis in range(3):
        ids, values = labels.swapaxes(0, axis).astype(int) - 1, image.swapaxes(0, axis) / 65535
        differs = ids[1:] != ids[:-1]
        pairs = np.sort([ids[1:][differs], ids[:-1][differs]], axis=0)
        rows.append(np.c_[pairs.T, (values[1:] + values[:-1])[differs] / 2])
    return np.concatenate(rows)


def noisy_foam(seed):
    return foam((20, 36, 40), seed, 1.2) * np.uint16(256) + np.random.default_rng(seed).integers(
        256, size=(20, 36, 40), dtype="u2"
    )


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "limit"), [(0, 0.45), (1, 0.5), (2, 0.55)])
def test_average_linkage_over_many_seams_equals_bioimage_cpps_on_the_whole_graph(seed, limit):
    image = noisy_foam(seed)
    basins = labels_of(image, Linkage())
    faces = faces_of(basins, image)
    pairs, same, sizes = np.unique(faces[:, :2].astype(np.uint64), axis=0, return_inverse=True, return_counts=True)
    graph = solvers.UndirectedGraph.from_edges(int(basins.max()), pairs)
    policy = solvers.agglomeration.GaspClusterPolicy(linkage="mean")
    expected = policy.optimize(graph, limit - np.bincount(same, faces[:, 2]) / sizes, edge_sizes=sizes.astype(float))
    with shards_of(2**9):
        labels = labels_of(image, Linkage(limit=limit), block=(8, 8, 8))
    assert 5 < labels.max() < basins.max() / 1.2
    assert_same_regions(labels, expected[basins - 1] + 1)


def test_no_seam_task_grows_with_the_number_of_organs_that_touch_the_medium(monkeypatch):
    """Each organ has two cells, and the outer wall of one is weak."""
    organ, walls = np.ones((1, 7, 9), np.uint32), np.zeros((1, 7, 9), np.uint8)
    organ[:, 2:5, 2:4], organ[:, 2:5, 4:7] = 2, 3
    walls[:, 1:6, 3:8] = 255
    link, edges = linkage.link_averages, []
    monkeypatch.setattr(linkage, "link_averages", lambda ends, *rest: edges.append(len(ends) // 2) or link(ends, *rest))

    def most_edges(side):
        def segment(run, stack):
            objects = objects_of(run, volume_of(run, ids))
            return number(run, agglomerate(run, with_contacts(run, objects, stack.image), 0.5))

        cells = np.tile(organ, (1, side, side))
        of_organ = 2 * np.arange(side**2, dtype=np.uint32).reshape(1, side, side).repeat(7, 1).repeat(9, 2)
        ids = cells + of_organ * (cells > 1)
        with shards_of(2**10):
            assert labels_of(np.tile(walls, (1, side, side)), method_of(segment), threads=1).max() == 1 + side**2
        return max(edges)

    few = most_edges(12)
    assert most_edges(36) < 1.5 * few


def test_small_regions_go_over_their_lowest_faces_to_the_large_ones():
    image = noisy_foam(3)
    basins = labels_of(image, Linkage())
    is_large, root = np.bincount(basins.ravel())[1:] >= 200, np.arange(basins.max())
    faces = faces_of(basins, image)
    for a, b in faces[np.argsort(faces[:, 2]), :2].astype(int):
        a, b = sorted((root[a], root[b]), key=lambda region: not is_large[region])
        root[root == b] = b if is_large[b] else a
    with shards_of(2**10):
        labels = labels_of(image, Linkage(smallest=200), block=(8, 8, 16))
    assert labels.max() == is_large.sum() > 3
    assert_same_regions(labels, root[basins - 1] + 1)


@pytest.mark.slow
@pytest.mark.parametrize("partition", PARTITIONS)
@settings(max_examples=settings.default.max_examples // 4)
@given(cases())
def test_cells_do_not_depend_on_blocks(partition, case):
    case.image = (case.image / max(1, case.image.max())).astype(np.float32)
    method = bigseg.Boundaries(partition=partition, min_size=30, beta=0.6, seed_sigma=0)
    assert np.array_equal(case.blockwise(method), case.whole(method))


def test_distances_are_scipys_up_to_the_cap():
    inside, distances = foam((20, 50, 60)) < 170, Distances((3, 6, 6))
    found = distances(np.pad(inside, [(n, n) for n in distances.halo], constant_values=True)) / (256 * FARTHEST)
    expected = np.minimum(ndimage.distance_transform_edt(inside, (2, 1, 1)) / 6, 1)
    assert np.abs(found - expected).max() < 0.001 < (expected == 1).mean()


def test_box_maxima_are_scipys():
    image = foam((9, 20, 30))
    assert np.array_equal(box_maximum(image, (0, 3, 5)), ndimage.maximum_filter(image, (1, 7, 11))[:, 3:-3, 5:-5])


@pytest.mark.parametrize("partition", PARTITIONS)
def test_the_defaults_on_a_real_map(partition):
    case = real_data("cases/ovule_small")
    labels = bigseg.segment(case / "image.tif", bigseg.Boundaries(partition=partition))
    assert bigseg.evaluate(case / "truth.tif", labels).vji >= 0.88


@pytest.fixture(scope="module")
def tissue():
    truth = bigseg.simulate(bigseg.Tissue(shape=(32, 96, 96), voxel_size=(0.25,) * 3, diameter=4))[1].values
    return ndimage.gaussian_filter(find_boundaries(truth).astype(np.float32), 0.5), truth


def test_floats_and_integers_give_the_same_cells_and_the_background_is_found(tissue):
    in_bytes = np.rint(tissue[0] * 255).astype(np.uint8)
    labels = labels_of(in_bytes, bigseg.Boundaries())
    assert bigseg.evaluate(tissue[1], labels).vji > 0.9
    assert (labels[tissue[1] == 0] == 0).mean() > 0.97
    for other in (in_bytes / np.float32(255), in_bytes * np.uint16(257), in_bytes.astype("u2"), in_bytes.astype(int)):
        assert np.array_equal(labels_of(other, bigseg.Boundaries()), labels)


def test_a_wall_with_a_hole_still_parts_two_cells():
    walls = np.ones((30, 30, 60), np.float32)
    walls[2:-2, 2:-2, 2:29] = walls[2:-2, 2:-2, 31:-2] = walls[12:18, 12:18, 28:32] = 0
    assert labels_of(walls, bigseg.Boundaries()).max() == 2


def test_an_empty_map_has_no_cells_and_other_values_are_refused():
    assert not labels_of(np.zeros((10, 40, 40), np.float32), bigseg.Boundaries()).any()
    with pytest.raises(bigseg.BigsegError, match="holds 255, but probabilities of this type lie from 0 to 1"):
        labels_of(foam((10, 40, 40)).astype(np.float32), bigseg.Boundaries())


def test_the_plan_counts_a_whole_graph_only_for_the_partitions_that_hold_one():
    import dask.array

    def memory(partition, side):
        image, method = dask.array.zeros((side,) * 3, dtype="u1"), bigseg.Boundaries(partition=partition)
        return bigseg.segment(image, method, "out.zarr", dry_run=True, workers=1, memory="1TB").worker_memory_bytes

    assert memory("gasp", 2048) < 1.2 * memory("gasp", 1024)
    assert memory("multicut", 2048) > 5 * memory("multicut", 1024)


def test_the_command(tissue):
    tifffile.imwrite("map.tif", tissue[0])
    cli("segment", "boundaries", "map.tif", "cells.tif", "--partition", "mutex", "--beta", 0.5)
    assert np.array_equal(
        tifffile.imread("cells.tif"), labels_of(tissue[0], bigseg.Boundaries(partition="mutex", beta=0.5))
    )


def test_a_map_of_zeros_and_ones_is_one_of_certain_walls(tissue):
    is_wall = tissue[0] > 0.5
    expected = labels_of(is_wall.astype(np.float32), bigseg.Boundaries())
    assert expected.max() > 5
    assert np.array_equal(labels_of(is_wall, bigseg.Boundaries()), expected)
