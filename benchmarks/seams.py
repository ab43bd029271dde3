"""The most edges that one task of the seams reads, as a volume of many small organs grows a hundredfold.

    python benchmarks/seams.py [--tiles 2,2,2 4,4,4 8,10,10] [--methods basins boundaries cells] [--noise 0 8]

The tiles are shrunk to 32³ voxels. Each organ is a ball of simulated tissue, and no task sees all the medium between
them before the last round. `boundaries` cuts that medium into fragments, as `basins` does if it is noisy, and the
merges of those all depend on each other.
"""

import argparse
from collections import Counter
from itertools import product
from unittest import mock

import numpy as np
from timing import describe_machine, print_header, print_row

import bigseg
from bigseg import ops
from bigseg.io import layout
from bigseg.ops.stitching import seams

TILE, ORGAN, PITCH = 32, 36, 43  # in voxels; the organs' pitch is no multiple of the tiles'


class Basins(bigseg.Method):
    """Deep basins, merged over their weak contacts. Many cells at an organ's surface join the medium."""

    name = "basins"

    def segment(self, run, stack):
        touching = ops.with_contacts(run, ops.flood_minima(run, stack.image, h=3, sigma=(0.7, 0.7, 0.7)), stack.image)
        return ops.number(run, ops.agglomerate(run, touching, 0.2))


METHODS = {
    "basins": Basins(),
    "boundaries": bigseg.Boundaries(threshold=0.15, beta=0.88),
    "cells": bigseg.Cells(diameter=12, elongation=1, black=0, white=150),
}


def organs(shape, noise):
    """The same few organs over and over, in a medium with noise of this standard deviation."""
    rng = np.random.default_rng(0)
    tissue = bigseg.Tissue(shape=(4 * ORGAN,) * 3, voxel_size=(1, 1, 1), diameter=12, seed=1)
    cells = bigseg.simulate(tissue, device="cpu")[0].values
    is_inside = np.square(np.indices((ORGAN,) * 3) - (ORGAN - 1) / 2).sum(axis=0) < (ORGAN / 2) ** 2
    image = np.clip(noise * (2 + rng.standard_normal(np.add(shape, ORGAN), np.float32)), 0, 255).astype(np.uint8)
    for corner in product(*(range(0, side, PITCH) for side in shape)):
        source, target = (
            [slice(at, at + ORGAN) for at in start] for start in (rng.integers(ORGAN, 2 * ORGAN, 3), corner)
        )
        np.copyto(image[tuple(target)], cells[tuple(source)], where=is_inside)
    return image[tuple(map(slice, shape))].copy()


def edges_read(grids, records):
    """By each task of each round."""
    for sources, groups, sent in zip(grids, grids[1:], records, strict=False):
        for index, box in enumerate(groups):
            senders, name = (sent[sender] for sender in sources.overlapping(box)), f"piece/{index}"
            pieces = [sender[name] for sender in senders if name in sender]
            yield sum(len(piece["edges"]) + len(piece["links"]) for piece in pieces)


def most_edges(image, method):
    """By the name of the rule that the task applies."""
    most, settle = Counter(), seams.Seams.settle

    def settle_and_count(run, grids, tiles, rule, *rest):
        settled = settle(run, grids, tiles, rule, *rest)
        name = getattr(rule, "func", rule).__name__
        most[name] = max(most[name], run.decide(lambda: max(edges_read(grids, settled.records)), assume=0))
        return settled

    with (
        mock.patch.object(layout, "shard_voxels", lambda shape: TILE**3),
        mock.patch.object(seams.Seams, "settle", settle_and_count),
        mock.patch("bigseg.runtime.session.SHORT_SECONDS", np.inf),
    ):
        bigseg.segment(image, method, voxel_size=(1, 1, 1), device="cpu", block=(TILE,) * 3, threads=1)
    return most


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiles", nargs="+", default=["2,2,2", "4,4,4", "8,10,10"], help="along Z,Y,X")
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    parser.add_argument("--noise", nargs="+", type=float, default=[0, 8], help="of the medium, in grey levels")
    arguments = parser.parse_args()
    describe_machine()
    print_header("Method", "Noise", "Tiles", "Most edges in floods and absorbing", "Most edges in merging")
    for name, noise, tiles in product(arguments.methods, arguments.noise, arguments.tiles):
        counts = np.array(tiles.split(","), int)
        most = most_edges(organs(counts * TILE, noise), METHODS[name])
        print_row(name, f"{noise:g}", f"{counts.prod():,}", f"{most['spilled']:,}", f"{most['average_linkage']:,}")


if __name__ == "__main__":
    main()
