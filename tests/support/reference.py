"""The watershed by its definition: Kruskal's algorithm over every edge of the whole volume, in plain Python."""

from itertools import product

import numpy as np


def watershed(keys, depth=np.inf, connectivity=6, inside=None, markers=None, level=lambda key: key):
    """Labels in the raster order of the seeds, and the seeds. Edges go by their higher voxel, then their lower."""
    inside = np.ones(keys.shape, bool) if inside is None else inside
    voxels = [tuple(voxel) for voxel in np.argwhere(inside).tolist()]
    order = {voxel: (keys[voxel].item(), voxel) for voxel in voxels}
    steps = [s for s in product((-1, 0, 1), repeat=3) if any(s) and (connectivity == 26 or np.abs(s).sum() == 1)]
    pairs = ((v, tuple(a + b for a, b in zip(v, step, strict=True))) for v in voxels for step in steps)
    edges = sorted((order[v], order[w]) for v, w in pairs if w in order and order[w] < order[v])

    parent, marked = {voxel: voxel for voxel in voxels}, set(markers or ())

    def root(voxel):
        while parent[voxel] != voxel:
            parent[voxel] = parent[parent[voxel]]
            voxel = parent[voxel]
        return voxel

    for (key, high), (_, low) in edges:
        a, b = sorted((root(high), root(low)), key=lambda voxel: (voxel not in marked, order[voxel]))
        if not (b in marked or level(key) - level(order[b][0]) >= depth):
            parent[b] = a

    seeds = sorted(v for v in voxels if root(v) == v and (markers is None or v in marked))
    number, labels = {seed: n for n, seed in enumerate(seeds, 1)}, np.zeros(keys.shape, np.uint32)
    for voxel in voxels:
        labels[voxel] = number.get(root(voxel), 0)
    return labels, seeds
