"""The seeds of a flood. They are objects, and either all their voxels or only their anchors are the markers."""

from dataclasses import dataclass, replace

import numpy as np

from bigseg.geometry import Box, coordinates
from bigseg.kernels.backend.table import Table
from bigseg.kernels.graph.regions import Merged, RegionGraph, blank_nodes
from bigseg.kernels.labelling.faces import ONE
from bigseg.kernels.labelling.flood import seed_ids
from bigseg.kernels.labelling.keys import ABSENT
from bigseg.kernels.labelling.markers import Markers
from bigseg.ops.schema import Choice, Measurements, Objects, tiles_facing
from bigseg.ops.stitching.seams import WHOLE, shares_of, with_copies_joined


@dataclass(frozen=True)
class Seeds:
    """Each seed gives one object, which takes its anchor and its label. One without a label gets its anchor plus 1."""

    objects: Objects
    anchors_of: Choice | None = None  # If given, the markers are the anchors of the objects that it chooses.

    def markers(self, box: Box, with_halo: bool) -> Markers:
        """At least the markers in a box and, if asked for, those that face it; and the seeds anchored there."""
        tiles = self.objects.tiles
        near = tiles_facing(tiles, box) if with_halo else tiles.overlapping(box)
        tables, runs = list[Measurements](), list[Table]()
        for tile in near:
            table, own = self._of_tile(tile, box.grown(ONE))
            runs.append(own.having(row=own.row + sum(map(len, tables))))
            tables.append(table)
        table, found = Measurements.concat(tables), Table.concat(runs)
        anchors, first, same = np.unique(table.anchor, return_index=True, return_inverse=True)
        labels = table.label[first] if "label" in table else (anchors + 1).astype(np.uint64)
        z, y, x = coordinates(found.voxel, tiles.shape)
        return Markers(
            Table(z=z, y=y, x=x, length=found.length.astype(np.int64), seed=same[found.row]),
            Table(anchor=anchors, label=labels, voxels=table.voxels[first]),
        )

    def with_shares(self, markers: Markers, graph: RegionGraph, tile: Box, columns: tuple[str, ...]) -> Merged:
        """Makes one node of all that a seed has flooded in a tile. Its share follows the seed's markers there.

        So the rounds of seams put an object together even if its seed lies in pieces, or partly outside the mask.
        """
        inside = markers.runs_within(tile)
        weights = np.bincount(inside.seed, inside.length, len(markers.seeds)).astype(np.int64)
        is_owned = self.objects.is_anchored(markers.seeds, tile)
        shares = shares_of(weights, markers.seeds.voxels, is_owned)
        seeds = markers.seeds.having(share=shares)[(weights > 0) | is_owned]
        holders = blank_nodes(seeds.anchor, ABSENT, columns).having(
            id=seed_ids(seeds.anchor),
            seed=np.ones(len(seeds), bool),
            label=seeds.label,
            share=seeds.share,
        )
        nodes = graph.nodes.having(share=np.where(graph.nodes.label == 0, WHOLE, 0))
        return with_copies_joined(replace(graph, nodes=Table.concat([nodes, holders])))

    def _of_tile(self, tile: int, near: Box) -> tuple[Measurements, Table]:
        """A tile's seeds, and the runs of their markers in the rows that pass through `near`."""
        if self.anchors_of is None:
            runs = self.objects.runs_in(tile)
            z, y, _ = coordinates(runs.voxel, self.objects.tiles.shape)
            return self.objects.table_of(tile), runs[near.holds((z, y, near.start[2]))]
        owned = self.objects.owned_by(tile)
        chosen = owned[self.anchors_of(owned) & self.objects.is_anchored(owned, near)]
        ones = np.ones(len(chosen), np.int64)
        return chosen.having(voxels=ones), Table(voxel=chosen.anchor, length=ones, row=np.arange(len(chosen)))
