"""The exact flood of a whole volume, from its minima, from seeds, or from both."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bigseg.cost import Cost
from bigseg.geometry import Box, Spacing, minus, plus
from bigseg.io.volume import Volume
from bigseg.kernels.backend.arrays import Array
from bigseg.kernels.graph.regions import Merged, RegionGraph, contract, renumbered_edges
from bigseg.kernels.graph.spill import BOTTOMLESS, FREE
from bigseg.kernels.labelling.faces import ONE, PaddedBlock
from bigseg.kernels.labelling.flood import flood_block, flood_plain
from bigseg.kernels.labelling.fragments import Fragments
from bigseg.kernels.labelling.keys import ABSENT, SIXTEEN_BITS, ExactKeys, KeyMaker, Smoothing
from bigseg.kernels.labelling.markers import NO_MARKERS, Markers
from bigseg.kernels.labelling.measuring import MEASUREMENTS
from bigseg.ops.markers import Seeds
from bigseg.ops.schema import Measurements, Objects
from bigseg.ops.statistics import levels_of
from bigseg.ops.stitching.stitch import BlockLabeller, stitch
from bigseg.runtime.gpu.devices import Device, upload
from bigseg.runtime.plan import Tiling
from bigseg.runtime.run import Run

UNSMOOTHED = KeyMaker(SIXTEEN_BITS, (0, 0, 0))  # for a 16-bit relief that is flooded as it is
_BYTES_PER_VOXEL = {6: 100, 26: 180}  # that the kernels take at most, by connectivity
_SECONDS_PER_VOXEL = 30e-9  # on one core
_MARKER_BYTES = 40  # per voxel of a tile, for seeds whose runs are four voxels long on average


def flood_minima(
    run: Run, relief: Volume, mask: Volume | None = None, *, h: float = 0, sigma: Spacing = (0, 0, 0)
) -> Objects:
    """Divides a relief among its deep minima, by a watershed over the faces of the voxels.

    Parameters
    ----------
    run
        The job that the stages belong to.
    relief
        An image of any real type that is low in the objects and high between them.
    mask
        Only where it is true are there objects.
    h
        How deep a minimum must be to get an object of its own, in the relief's values.
    sigma
        A Gaussian smoothing of the relief along Z, Y and X, in voxels.

    Returns
    -------
    Objects
        Each is anchored at its lowest voxel, and has `border`, and the `intensity` of the smoothed relief.

    Examples
    --------
    >>> def segment(self, run, stack):
    ...     return bigseg.ops.number(run, bigseg.ops.flood_minima(run, stack.image, stack.mask, h=5))
    """
    return flood(run, "flood", relief, mask, KeyMaker(levels_of(run, relief), sigma), h=h)


def flood(
    run: Run,
    name: str,
    image: Volume,
    mask: Volume | None,
    keys: KeyMaker,
    *,
    h: float | None = None,
    seeds: Seeds | None = None,
    connectivity: int = 6,
) -> Objects:
    """One object for each seed, and one for each other minimum that is at least `h` grey levels deep.

    A voxel goes with its lowest neighbour. Without `h`, the voxels that reach no seed belong to no object.
    """
    depth = BOTTOMLESS if h is None else keys.levels.depth(h)
    flooder = Flooder(image, mask, keys, depth, run.device, seeds, connectivity, needs_seed=h is None)
    return stitch(run, name, flooder)


def flood_at_every_depth(
    image: Volume, keys: KeyMaker, depths: list[float], device: Device
) -> tuple[np.ndarray, Iterator[tuple[Measurements, np.ndarray]]]:
    """Floods a volume that fits in memory once, for all the values of h in `depths`, which ascend.

    Returns each voxel's basin, and for each h the regions with the new index of each region before, or of each basin.
    """
    whole = Box.whole(image.shape)
    flooder = Flooder(image, None, keys, keys.levels.depth(depths[0]), device)
    found = flood_block(flooder.block_of(whole), flooder.depth, for_any_depth=True)

    def deeper() -> Iterator[tuple[Measurements, np.ndarray]]:
        nodes, edges = found.graph.nodes, found.graph.edges
        for h in depths:
            nodes, _, new_index, _ = contract(nodes, edges, np.full(len(nodes), FREE), keys.levels.depth(h))
            edges = renumbered_edges(edges, new_index)
            yield Measurements(**vars(nodes)), new_index

    return np.repeat(found.runs.node, found.runs.length).reshape(image.shape), deeper()


def padded_keys(image: Volume, mask: Volume | None, keys: Smoothing | ExactKeys, box: Box, device: Device) -> Array:
    """The keys of a box with a halo of one voxel, which are ABSENT outside the volume and the mask."""
    padded = box.grown(ONE)
    block = keys(upload(image.read_padded(padded.grown(keys.halo)), device))
    inside = image.clip(padded)
    margins = zip(minus(inside.start, padded.start), minus(padded.stop, inside.stop), strict=True)
    for axis, (before, after) in enumerate(margins):
        layers = block.swapaxes(0, axis)
        layers[:before] = layers[len(layers) - after :] = ABSENT
    if mask:
        block |= upload(~mask.read_padded(padded, fill=False), device) * np.uint32(ABSENT)
    return block


@dataclass
class Flooder(BlockLabeller):
    image: Volume
    mask: Volume | None
    keys: KeyMaker | ExactKeys
    depth: int
    device: Device
    seeds: Seeds | None = None
    connectivity: int = 6
    needs_seed: bool = False  # whether a region that reaches no seed is no object
    measurements: tuple[str, ...] = MEASUREMENTS
    markers: Markers | None = None  # around the tile, once there is one

    def __post_init__(self) -> None:
        self.shape, self.halo = self.image.shape, plus(self.keys.halo, ONE)
        self.columns = (*self.measurements, "label") if self.seeds else self.measurements
        # Where zeros have the lowest key, a block that is known to hold nothing else need not be read.
        self.skips_zeros = isinstance(self.keys, KeyMaker) and self.keys.levels.lowest == 0

    def cost(self, tiling: Tiling) -> Cost:
        block, tile = tiling.padded_block(self.halo), tiling.tiles.largest
        markers = _MARKER_BYTES * tile.size if self.seeds and not self.seeds.anchors_of else 0
        own = Cost(
            memory=_BYTES_PER_VOXEL[self.connectivity] * block,
            host_memory=(2 * self.image.dtype.itemsize + 2) * tiling.padded_tile(self.halo) + markers,
            largest_array=block,
            kernel_seconds=_SECONDS_PER_VOXEL * tile.size,
        )
        return sum((volume.reading_cost(tile) for volume in (self.image, self.mask) if volume), own)

    def for_tile(self, tile: Box) -> "Flooder":
        return replace(self, markers=self.seeds.markers(tile, self.skips_zeros)) if self.seeds else self

    def without_reading(self, box: Box) -> Fragments | None:
        if self.mask and self.mask.is_zero(box):
            return Fragments.empty(box, self.columns)
        is_plain = (
            self.skips_zeros
            and self.image.is_zero(self.image.clip(box.grown(self.halo)))
            and not len((self.markers or NO_MARKERS).within(box.grown(ONE)).runs)
            and not (self.mask and not self.mask.read_padded(box.grown(ONE), fill=True).all())
        )
        return flood_plain(box, self.shape, self.columns) if is_plain else None

    def loaded(self, tile: Box) -> "Flooder":
        image = self.image.held(tile.grown(self.halo))
        return replace(self, image=image, mask=self.mask and self.mask.held(tile.grown(ONE)))

    def block_of(self, box: Box) -> PaddedBlock:
        keys = padded_keys(self.image, self.mask, self.keys, box, self.device)
        if self.markers and self.skips_zeros:
            self.markers.lift(keys, box)
        return PaddedBlock(keys, box, self.shape, self.connectivity)

    def label(self, box: Box) -> Fragments:
        markers = self.markers and self.markers.within(box)
        return flood_block(
            self.block_of(box),
            self.depth,
            markers,
            measurements=self.measurements,
            is_masked=bool(self.mask),
            lowest_is_plain=self.skips_zeros,
        )

    def with_shares(self, graph: RegionGraph, tile: Box) -> Merged:
        if self.seeds and self.markers:
            return self.seeds.with_shares(self.markers, graph, tile, self.columns)
        return super().with_shares(graph, tile)

    def is_object(self, regions: Measurements) -> np.ndarray:
        """A seed that lies outside the mask gives no voxels."""
        has_voxels = regions.voxels > 0
        return has_voxels & (regions.label != 0) if self.needs_seed else has_voxels
