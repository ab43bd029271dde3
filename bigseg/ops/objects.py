"""What the objects of a label volume measure, and which of them touch. An object may span any number of tiles."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod
from typing import Any

import numpy as np

from bigseg.geometry import Box, Spacing, border_faces, triple
from bigseg.io.volume import Excerpt, Volume
from bigseg.kernels.backend.arrays import Array
from bigseg.kernels.backend.table import Table
from bigseg.kernels.labelling.faces import ONE
from bigseg.kernels.measure.moments import add_objects, filled_box, object_sums
from bigseg.kernels.measure.overlap import add_overlaps
from bigseg.kernels.measure.walls import count_contacts
from bigseg.ops.blockwise import map_blocks
from bigseg.ops.census import NO_CENSUS, Border, Census, add_borders, add_censuses, border_of, census_of
from bigseg.ops.exchange import NO_SAMPLE, Parts, Ranges, Sampler, add_each, add_samples, regrouped
from bigseg.ops.slabs import tiling_for
from bigseg.runtime.gpu.devices import Device, upload
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Records, Sections

WHOLE = "whole"  # the name of the objects themselves, among their compartments
_CONTACTS = "contacts"
_EXACT_BYTES = 2  # of the integers whose squares add up exactly in a float
_WORKING_BYTES = 40  # for each voxel of a block, besides the copies of its values


@dataclass(frozen=True)
class Survey:
    """What each tile holds of the objects. It stays in the tiles' records until it is regrouped by object."""

    tiles: Records
    census: Census
    sample: Table  # of the ids, for `Ranges`

    def tile_sums(self, compartment: str = WHOLE) -> Parts:
        """The tiles' tables of sums; see kernels/measure/moments.py."""
        return Parts.of(self.tiles, compartment)

    def sums(self, run: Run, ranges: Ranges, compartment: str = WHOLE) -> Parts:
        """The sums of whole objects, sorted by label."""
        return regrouped(run, "by object", self.tile_sums(compartment), ranges, "label", add_objects)

    @property
    def tile_contacts(self) -> Parts:
        """See `count_contacts`."""
        return Parts.of(self.tiles, _CONTACTS)


@dataclass(frozen=True)
class _Asked:
    """What is to be measured in each block."""

    names: tuple[str, ...]  # of the label volumes, beginning with WHOLE
    spacing: Spacing | None
    with_contacts: bool  # in the volume WHOLE

    def tables(self, box: Box, labels: Iterable[Array], channels: list[Array]) -> dict[str, Table]:
        """The `labels` have a halo of one voxel, and the channels none."""
        tables: dict[str, Table] = {}
        for name, padded in zip(self.names, labels, strict=True):
            if name != _CONTACTS:
                tables[name] = object_sums(padded, box, channels, self.spacing if name == WHOLE else None)
            if name == (WHOLE if self.with_contacts else _CONTACTS):
                tables[_CONTACTS] = count_contacts(padded, len(tables[WHOLE]))
        return tables


def survey(
    run: Run,
    labels: Volume,
    *,
    spacing: Spacing | None = None,
    tissue: Volume | None = None,
    channels: Sequence[Volume] = (),
    compartments: Mapping[str, Volume] | None = None,
) -> Survey:
    """Sums up each object's voxels and its box, in one pass with whatever else is asked for.

    Parameters
    ----------
    spacing
        Adds what shapes need.
    tissue
        Adds the contacts in this volume: the labels, or those with some objects that are not to be measured.
    channels
        Adds their intensities.
    compartments
        Further volumes with the same ids, by name, in which the channels are summed up too.
    """
    named = {WHOLE: labels, **(compartments or {})}
    if tissue and tissue is not labels:
        named[_CONTACTS] = tissue
    volumes = [*named.values(), *channels]
    of_block = partial(_of_block, _Asked(tuple(named), spacing, tissue is labels), run.device)
    memory = 3 * sum(volume.dtype.itemsize for volume in volumes) + _WORKING_BYTES
    sections = partial(_sections, Sampler.usual())
    # Sums of fractions depend on their order, which must follow neither the threads nor where the voxels lie.
    are_sums_exact = all(channel.dtype.itemsize <= _EXACT_BYTES for channel in channels)
    tiling = tiling_for(run, volumes, ONE) if are_sums_exact else run.tiling(labels.shape)
    add = partial(add_each, [_add, add_borders])
    tiles = map_blocks(
        run, "measure", volumes, ONE, of_block, add, bytes_per_voxel=memory, sections=sections, tiling=tiling
    )
    add = partial(add_each, [add_censuses, add_samples])
    census, sample = run.fold("measure sum", tiles, add, "summary", assume=[NO_CENSUS, NO_SAMPLE])
    return Survey(tiles, census | {"voxels": prod(labels.shape)}, sample)


def ranges_for(run: Run, volume: Volume, *samples: Table) -> Ranges:
    """The parts for the objects that have been sampled in a volume."""
    return run.decide(partial(Ranges.of, *samples), assume=Ranges.assumed(prod(volume.shape)))


def _of_block(asked: _Asked, device: Device, box: Box, *volumes: Volume) -> list[Any]:
    """The block's tables by name, and its `Border`."""
    named, channels = volumes[: len(asked.names)], volumes[len(asked.names) :]
    # They are read twice, and even in memory a read may be a copy.
    named = tuple(Excerpt(volume, box.grown(ONE)) for volume in named)
    box = _around_objects(box, named)
    if not box.size:
        return [_empty_tables(asked, *(volume.dtype for volume in volumes)), Border()]
    # The mirrored halo makes no contact and no surface at the volume's border.
    padded = (upload(volume.read_padded(box.grown(ONE)), device) for volume in named)
    tables = asked.tables(box, padded, [upload(channel.read(box), device) for channel in channels])
    return [tables, border_of(map(named[0].read, border_faces(box, named[0].shape)))]


def _around_objects(box: Box, volumes: Sequence[Volume]) -> Box:
    """The part of a box that holds the objects of all the volumes, and the background that touches them."""
    near, corners = volumes[0].clip(box.grown(ONE)), []
    for volume in volumes:
        if not volume.is_zero(near) and (filled := filled_box(volume.read(near))).size:
            corners += [filled.start, filled.stop]
    if not corners:
        return Box(box.start, box.start)
    return Box(triple(np.min(corners, axis=0)), triple(np.max(corners, axis=0))).shifted(near.start).grown(ONE) & box


@lru_cache
def _empty_tables(asked: _Asked, *dtypes: np.dtype) -> dict[str, Table]:
    """Those of one voxel of background."""
    padded = (np.zeros((3, 3, 3), dtype) for dtype in dtypes[: len(asked.names)])
    return asked.tables(Box.whole(ONE), padded, [np.zeros(ONE, dtype) for dtype in dtypes[len(asked.names) :]])


def _add(blocks: Sequence[dict[str, Table]]) -> dict[str, Table]:
    return {
        name: (add_overlaps if name == _CONTACTS else add_objects)([block[name] for block in blocks])
        for name in blocks[0]
    }


def _sections(sampler: Sampler, found: list[Any]) -> Sections:
    tables, border = found
    objects = tables[WHOLE]
    samples = [sampler.objects(objects.label)]
    if _CONTACTS in tables:
        samples.append(sampler.objects(tables[_CONTACTS].second))  # The tissue may have further objects.
    return tables | {"summary": [census_of(objects.label, objects.voxels, border), add_samples(samples)]}
