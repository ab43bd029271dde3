"""Trains the classifiers of `segment cells`, and writes bigseg/methods/cell_judges.json.

    python tools/train_cell_judges.py [LABELS.tif]

It sees simulated images only. With LABELS, which must have cubic voxels and cells of about 33, some are drawn from
its cells' shapes. The judges learn on the graphs that their own merges lead to.
"""

import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import tifffile
import torch

import bigseg
from bigseg.geometry import Box
from bigseg.io import layout
from bigseg.kernels.contacts import add_contacts
from bigseg.kernels.overlap import add_overlaps, count_overlaps
from bigseg.kernels.partitions import judged_linkage
from bigseg.kernels.perceptron import UNIT, Committee
from bigseg.kernels.regions import RegionGraph
from bigseg.log import log
from bigseg.methods.cell_judges import WEIGHTS
from bigseg.methods.cells import ROUNDS
from bigseg.ops.numbering import number

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
from microscope import any_tissue

IMAGES = 200
rng = np.random.default_rng(0)


def example(seed, real_shapes):
    image, truth, voxel_size = any_tissue(seed, real_shapes)
    if seed % 16 == 1:
        image, truth = (each[len(each) // 3][None] for each in (image, truth))
    if seed % 3 == 0:
        kinds = (
            bigseg.Noise(variance=rng.uniform(0.005, 0.08)),
            bigseg.Blur(),
            bigseg.Overexposure(),
            bigseg.Underexposure(seed=seed),
        )
        image = bigseg.degrade(image, kinds[seed // 3 % 4]).values
    return graphs_of(image, truth, voxel_size)


def graphs_of(image, truth, voxel_size):
    """The judges for an image, the graph of its fragments, and their overlaps with the truth; none for plain noise."""
    found = []

    class Fragments(bigseg.Cells):
        def label(self, run, stack):
            objects = self.fragments(run, stack)
            labels, record = number(run, objects, lambda table: np.ones(len(table), bool)), objects.resolved[0]
            nodes = record["owns"].having(id=record["anchors"], seed=np.zeros(labels.count, bool))
            overlaps = count_overlaps(truth, labels.read(Box.whole(labels.shape)).astype("i4") - 1)
            found.append((self.judges(stack), RegionGraph(nodes, record["contacts"]), overlaps))
            return labels

    with mock.patch.object(layout, "shard_voxels", lambda shape: 2**24):  # one tile, and so one graph
        bigseg.segment(image, Fragments(), voxel_size=voxel_size, device="cpu")
    return found


def rows_along_merges(judges, graph, overlaps, wall, limits):
    """Features, answers and weights: of the contacts before each round of merges, and the regions after the last."""
    contacts = []
    for limit in (*limits, None):
        facts, edges = np.c_[graph.nodes.sums, graph.nodes.floor], graph.edges
        ranked, cell = overlaps[np.argsort(overlaps.voxels)], np.zeros(len(facts), int)
        cell[ranked.second] = ranked.first
        sizes = np.minimum(facts[:, 0] * np.prod(judges.voxel), 0.5)
        if limit is None:
            break
        features, is_wall = judges.contact_features(facts, edges), cell[edges.a] != cell[edges.b]
        smaller = np.minimum(sizes[edges.a], sizes[edges.b])
        weights = np.sqrt(smaller * np.minimum(np.exp(features[:, 0]) / smaller ** (2 / 3), 1))
        weights *= np.where(cell[edges.a] | cell[edges.b], 1, 0.35)
        kept = rng.random(len(weights)) < 4 * weights
        contacts.append(_normalised(features[kept], is_wall[kept], np.maximum(weights[kept], 0.25)))
        chances = wall(features) if wall else 1.0 * (is_wall | (rng.random(len(is_wall)) < 0.55))
        judged = RegionGraph(graph.nodes.having(facts=facts), edges)
        merged, new = judged_linkage(lambda *_, chances=chances: chances, limit, judged, np.zeros(len(facts), bool))
        graph = RegionGraph(merged.nodes, add_contacts(edges.having(a=new[edges.a], b=new[edges.b])))
        overlaps = add_overlaps([overlaps.having(second=new[overlaps.second])])
    # A lost cell is worse than a piece of medium that is taken for one.
    kept, weights = sizes > 0.01, np.sqrt(sizes) * np.where(cell, 2, 1)
    return contacts, _normalised(judges.region_features(facts)[kept], cell[kept] == 0, weights[kept])


def _normalised(features, answers, weights):
    """So that an image of many small cells does not outweigh the others."""
    return features, answers, weights / np.sqrt(100 + len(weights))


def fit(rows, width, steps):
    features, answers, weights = (torch.from_numpy(np.concatenate(part)).float() for part in zip(*rows, strict=True))
    mean, deviation = features.mean(0), features.std(0)
    layers = [torch.nn.Linear(*sizes) for sizes in ((len(mean), width), (width, width), (width, 1))]
    network = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    rates, weights = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, steps), weights / weights.mean()
    for _ in range(steps):
        batch = torch.randint(len(features), (1024,))
        logits = network((features[batch] - mean) / deviation)[:, 0]
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, answers[batch], weights[batch]).backward()
        optimiser.step()
        rates.step()
    with torch.no_grad():
        layers[0].weight /= deviation
        layers[0].bias -= layers[0].weight @ mean
        return [(UNIT * torch.vstack([each.weight.T, each.bias])).round().int().tolist() for each in layers]


def train(examples):
    torch.manual_seed(0)
    limits, contacts, wall = [*(share * bigseg.Cells().merging for share in ROUNDS), 0.3], [], None
    for members, steps in ((1, 1000), (1, 2000), (3, 4000)):
        rounds = [rows_along_merges(*each, wall, limits if wall else [0.5] * 3)[0] for each in examples]
        contacts = contacts[::3] + [rows for each in rounds for rows in each]
        wall = Committee([fit(contacts, 24, steps) for _ in range(members)])
    regions = [rows_along_merges(*each, wall, limits[:-1])[1] for each in examples]
    Path(WEIGHTS).write_text(
        json.dumps({"wall": wall.members, "medium": [fit(regions, 12, 2000) for _ in range(3)]}) + "\n"
    )


if __name__ == "__main__":
    log.setLevel("ERROR")
    shapes = tifffile.imread(sys.argv[1]) if sys.argv[1:] else None
    train([found for seed in range(IMAGES) for found in example(seed, shapes)])
