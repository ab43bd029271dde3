"""The watershed from seeds of an array that fits in memory. `ops/seeded.py` explains it, and does it in blocks."""

import numpy as np

from bigseg.geometry import Box, coordinates, triple
from bigseg.kernels.backend.table import Table
from bigseg.kernels.graph.spill import BOTTOMLESS
from bigseg.kernels.labelling.faces import PaddedBlock
from bigseg.kernels.labelling.flood import flood_block
from bigseg.kernels.labelling.fragments import of_nodes
from bigseg.kernels.labelling.keys import ABSENT, ExactKeys
from bigseg.kernels.labelling.markers import Markers
from bigseg.kernels.labelling.runs import cut_at_rows, runs_of


def flood_array(relief: np.ndarray, seeds: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Gives each voxel `inside` the id of the seed that floods it, or 0. The seeds are 0 where there is none."""
    shape, keys_of = triple(relief.shape), ExactKeys(relief.dtype)
    whole = Box.whole(shape)
    keys = keys_of(np.pad(relief, [(width, width) for width in keys_of.halo], "symmetric"))
    keys[~inside] = ABSENT

    runs = runs_of(seeds)
    runs = cut_at_rows(runs[runs.value != 0], whole, shape)
    ids, first, seed = np.unique(runs.value, return_index=True, return_inverse=True)
    z, y, x = coordinates(runs.voxel, shape)
    markers = Markers(
        Table(z=z, y=y, x=x, length=runs.length.astype(np.int64), seed=seed),
        Table(anchor=runs.voxel[first], label=ids.astype(np.uint64)),
    )

    def flood(keys: np.ndarray, with_water_levels: bool) -> tuple[Table, Table]:
        block = PaddedBlock(np.pad(keys, 1, constant_values=ABSENT), whole, shape, 6)
        found = flood_block(block, BOTTOMLESS, markers, measurements=(), with_water_levels=with_water_levels)
        return found.runs, found.graph.nodes

    lakes, _ = flood(keys, with_water_levels=True)
    filled = np.maximum(keys, np.repeat(lakes.water_level, lakes.length).reshape(shape))
    regions, nodes = flood(filled, with_water_levels=False)
    return np.repeat(of_nodes(nodes.label, regions.node).astype(seeds.dtype), regions.length).reshape(shape)
