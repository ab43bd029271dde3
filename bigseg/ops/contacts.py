"""Which objects touch, and how strong the boundary between them is.

Each tile finds the contacts across the faces after its voxels. Its `parts` say what `weight` it has in each object: a
voxel weighs four, and gives one to each tile before it that it faces. So a tile that holds any of an object's contacts
has some of its weight, which becomes its share in the rounds of seams.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from math import prod

import numpy as np

from bigseg.cost import Cost
from bigseg.geometry import Box, Grid, Spacing, Triple, coordinates, flat_index, triple
from bigseg.io.volume import Volume
from bigseg.kernels.backend.arrays import Array, to_host
from bigseg.kernels.backend.table import Table
from bigseg.kernels.graph.contacts import NO_CONTACTS, add_contacts, find_contacts, sums_of_regions
from bigseg.kernels.graph.partitions import STRONGEST
from bigseg.kernels.graph.regions import RANK_BITS
from bigseg.kernels.labelling.faces import ONE
from bigseg.kernels.labelling.fragments import NO_NODE, of_nodes
from bigseg.ops.blockwise import halving_if_out_of_memory
from bigseg.ops.by_label import partition_for
from bigseg.ops.exchange import Parts, regrouped, stored_parts
from bigseg.ops.schema import Measurements, Objects, TileObjects, tiles_facing
from bigseg.ops.volumes.probabilities import Probabilities
from bigseg.runtime.gpu.devices import Device, upload
from bigseg.runtime.run import FAN_IN, Run
from bigseg.runtime.scratch.records import Sections

WEIGHT_PER_VOXEL = 4
GRAPH_BYTES = 12  # per voxel, for objects of a hundred voxels or more
_LARGEST_FACE = 8  # in the units of a contact's area
_BLOCK_BYTES, _TILE_BYTES = 12, 18  # per voxel, for the painted objects and the values


def with_contacts(
    run: Run,
    objects: Objects,
    boundaries: Volume | None = None,
    spacing: Spacing = (1, 1, 1),
    *,
    sums: Mapping[str, Volume] | None = None,
) -> Objects:
    """Finds which objects touch across the faces of their voxels, for `agglomerate` and `absorb_small`.

    Parameters
    ----------
    run
        The job that the stages belong to.
    objects
        The result of any operation.
    boundaries
        The probability of a boundary: floats from 0 to 1, or integers over the range of their type. A face has the
        mean of its two voxels. Default: 0 everywhere.
    spacing
        The voxel size, by which faces are weighted.
    sums
        Volumes of 16-bit integers to add up over each object in the same pass. Each is a column after the next merge.

    Returns
    -------
    Objects
        The same objects.

    Examples
    --------
    >>> def touching(run, objects, stack):
    ...     return bigseg.ops.with_contacts(run, objects, stack.image, stack.spacing)
    """
    tiling, tile, summed = run.tiling(objects.tiles.shape), objects.tiles.largest, dict(sums or {})
    values = boundaries and Probabilities.of(boundaries)
    areas = triple(np.maximum(1, np.rint(_LARGEST_FACE * min(spacing) / np.array(spacing))))
    cost = Cost(
        memory=_BLOCK_BYTES * tiling.padded_block(ONE),
        host_memory=(_TILE_BYTES + GRAPH_BYTES) * tile.grown(ONE).size,
        largest_array=tiling.padded_block(ONE),
        scratch=2 * tile.size,
    )
    task = partial(_of_tile, objects, _Finder(values, summed, areas, run.device), tiling.blocks)
    reads = [values, *summed.values()]
    resolved = run.map("contacts", task, objects.tiles, cost=cost, reads=reads, voxels=prod(tiling.shape))
    return replace(objects, resolved=resolved, has_contacts=True, pending=tuple(summed))


def region_graph(run: Run, objects: Objects, boundaries: Volume | None = None) -> Iterable[Table]:
    """Lists each pair of objects that touch across the faces of their voxels, once.

    Parameters
    ----------
    run
        The job that the stages belong to.
    objects
        The result of any operation.
    boundaries
        The probability of a boundary, as for `with_contacts`.

    Returns
    -------
    Iterable of tables
        The parts of the list, which are read in a task or in `run.decide`. The columns are the anchors `first` <
        `second`, the number of `faces` between the two, and the `mean` probability on those.

    Examples
    --------
    >>> def count_pairs(run, objects):
    ...     graph = bigseg.ops.region_graph(run, objects)
    ...     return run.decide(lambda: sum(map(len, graph)), assume=0)
    """
    touching = with_contacts(run, objects, boundaries)
    of_tiles = Parts(len(objects.tiles), partial(_pairs_of_tile, touching))
    pairs = regrouped(run, "pairs", of_tiles, partition_for(objects.tiles), "first").map(_added_pairs)
    cost = Cost(host_memory=GRAPH_BYTES * min(prod(objects.tiles.shape), FAN_IN * objects.tiles.largest.size))
    return stored_parts(run, "graph", pairs, cost)


def _pairs_of_tile(objects: Objects, index: int) -> Table:
    record = objects.resolved[index]
    anchors, contacts = record["anchors"], record["contacts"]
    return Table(first=anchors[contacts.b], second=anchors[contacts.a], area=contacts.area, total=contacts.total)


def _added_pairs(rows: Table) -> Table:
    pairs, same = np.unique(np.stack([rows.first, rows.second]), axis=1, return_inverse=True)
    area, total = (np.bincount(same, column, pairs.shape[1]) for column in (rows.area, rows.total))
    faces = (area // _LARGEST_FACE).astype(np.int64)
    return Table(first=pairs[0], second=pairs[1], faces=faces, mean=total / area / STRONGEST)


@dataclass(frozen=True)
class _Finder:
    """Finds a block's contacts and its part of the sums, among the labels that are painted around its tile."""

    values: Volume | None
    sums: dict[str, Volume]
    areas: Triple
    device: Device

    def held(self, box: Box) -> "_Finder":
        sums = {name: volume.held(box) for name, volume in self.sums.items()}
        return replace(self, values=self.values and self.values.held(box), sums=sums)

    def find(self, labels: np.ndarray, labelled: Box, count: int, shape: Triple, box: Box) -> tuple[Table, Table]:
        around = box.grown(ONE)
        own = np.ascontiguousarray(labels[around.within(labelled)])
        is_empty = not own.any() or (_has_one_label(own) and all(each.is_zero(box) for each in self.sums.values()))
        if is_empty:
            own = np.zeros((3, 3, 3), own.dtype)  # It gives the same empty tables.
        own = upload(own, self.device)

        def read(volume: Volume | None) -> Array:
            voxels = volume.read_padded(around, fill=0) if volume and not is_empty else np.zeros(own.shape, np.uint16)
            return upload(voxels, self.device)

        found = find_contacts(own, read(self.values), self.areas, count * box.size // labelled.size).on_host()
        place, axis = np.divmod(found.order, 2**RANK_BITS)
        voxel = flat_index(coordinates(place, around.shape), shape) + flat_index(around.start, shape)
        sums = {name: to_host(sums_of_regions(own, read(volume), count)) for name, volume in self.sums.items()}
        return found.having(order=(voxel << RANK_BITS) + axis), Table(**sums)


class _Surroundings:
    """The objects of a tile and of those after it. An object is painted as its row in `table` plus 1."""

    def __init__(self, objects: Objects, index: int) -> None:
        tables = {each: objects.table_of(each) for each in tiles_facing(objects.tiles, objects.tiles[index], steps=[1])}
        listed = Measurements.concat(list(tables.values()))
        self.objects, self.table = objects, listed[np.unique(listed.anchor, return_index=True)[1]]
        self.rows = {
            each: np.searchsorted(self.table.anchor, table.anchor).astype(np.int32) for each, table in tables.items()
        }

    def painted(self, box: Box) -> np.ndarray:
        labels = np.zeros(box.shape, np.int32)
        for tile in self.rows.keys() & self.objects.tiles.overlapping(box):
            self.objects.paint(tile, self.rows[tile] + 1, labels, box)
        return labels


def _of_tile(objects: Objects, finder: _Finder, blocks: Grid, index: int) -> Sections:
    tile, near = objects.tiles[index], _Surroundings(objects, index)
    padded, own, count = tile.grown(ONE), near.rows[index], len(near.table) + 1
    first_layers, layers_after = _layers(tile)
    read: Callable[[Box], np.ndarray] = cache(near.painted)
    # A tile of nothing but empty medium, which touches no other object, need not be painted.
    is_idle = (
        len(own) <= 1
        and all(volume.is_zero(tile) for volume in finder.sums.values())
        and not (len(own) and any(_has_other_label(read(layer), own[0] + 1) for layer in layers_after))
    )
    if is_idle:
        contacts, sums = NO_CONTACTS, Table(**{name: np.zeros(count, np.int64) for name in finder.sums})
    else:
        labels = near.painted(padded)
        read = partial(_part_of, labels, padded)
        find = partial(finder.held(padded).find, labels, padded, count, objects.tiles.shape)
        contacts, sums = _added([halving_if_out_of_memory(find, _added, box) for box in blocks.parts(tile)])

    weight = np.zeros(count, np.int64)
    weight[own + 1] = WEIGHT_PER_VOXEL * objects.voxels_in(index, len(own))
    for layer in layers_after:
        weight += np.bincount(read(layer).ravel(), minlength=count)
    for layer in first_layers:
        weight -= np.bincount(read(layer).ravel(), minlength=count)
    parts = sums.having(weight=weight)[1:]

    of_node = of_nodes(own, objects.resolved[index]["of node"], NO_NODE)
    contacts = add_contacts(contacts.having(a=contacts.a - 1, b=contacts.b - 1))
    is_here = (parts.weight > 0) | objects.is_anchored(near.table, tile)
    return TileObjects(near.table, of_node, parts, contacts).keeping(is_here).sections()


def _layers(tile: Box) -> tuple[list[Box], list[Box]]:
    """The tile's first layer of voxels along each axis on which a tile lies before it, and the layer after its last."""
    first, after = [], []
    for axis, unit in enumerate(np.eye(3, dtype=int)):
        layer = tile & tile.shifted(triple(unit * (1 - tile.shape[axis])))
        first += [layer] if tile.start[axis] else []
        after.append(layer.shifted(triple(unit * tile.shape[axis])))
    return first, after


def _has_one_label(labels: np.ndarray) -> bool:
    """A sparse sample decides most cases."""
    return not any(_has_other_label(part, part.max()) for part in (labels[::7, ::7, ::7], labels))


def _has_other_label(labels: np.ndarray, label: int) -> bool:
    return bool(((labels != 0) & (labels != label)).any())


def _part_of(labels: np.ndarray, labelled: Box, box: Box) -> np.ndarray:
    return labels[box.within(labelled)]


def _added(parts: list[tuple[Table, Table]], _: Box | None = None) -> tuple[Table, Table]:
    contacts, sums = zip(*parts, strict=True)
    totals = {name: np.sum([getattr(each, name) for each in sums], axis=0) for name in vars(sums[0])}
    return Table.concat(contacts), Table(**totals)
