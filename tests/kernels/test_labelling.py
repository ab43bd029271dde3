"""Shortcuts of the kernels, which must change no result."""

import numpy as np
import pytest
from support import foam, labels_of

import bigseg
from bigseg.geometry import Box
from bigseg.kernels.filters import smooth
from bigseg.kernels.labelling.faces import PaddedBlock
from bigseg.kernels.labelling.flood import flood_block
from bigseg.kernels.labelling.keys import LOWEST

IMAGE = foam((11, 20, 30), sigma=1.2)


@pytest.mark.parametrize(
    "result",
    [
        lambda: bigseg.filter(IMAGE, bigseg.Gaussian(sigma=1.3), device="cpu").values,
        lambda: labels_of(IMAGE, bigseg.Mars(h=2, sigma=0.8)),
        lambda: labels_of(IMAGE, bigseg.Boundaries(beta=0.7, min_size=0)),
    ],
    ids=["gaussian", "mars", "boundaries"],
)
def test_a_few_slices_at_a_time_give_what_a_whole_block_does(result, monkeypatch):
    monkeypatch.setattr(smooth, "_SLAB", 2**30)
    whole = result()
    monkeypatch.setattr(smooth, "_SLAB", 2**12)
    assert whole.max() > 1
    assert np.array_equal(result(), whole)


def test_an_empty_medium_amid_other_blocks_is_one_node():
    block = PaddedBlock(np.full((8, 8, 8), LOWEST, np.uint32), Box((6, 6, 6), (12, 12, 12)), (18, 18, 18), 6)
    found = flood_block(block, 1, lowest_is_plain=True)
    assert found.graph.nodes.voxels.tolist() == [6**3]
