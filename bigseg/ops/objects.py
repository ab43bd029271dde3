"""What the objects of a label volume measure, and which of them touch. An object may span any number of tiles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

from bigseg.geometry import Box, Spacing, border_faces, plus
from bigseg.io.volume import Volume
from bigseg.kernels.backend.arrays import Array
from bigseg.kernels.backend.table import Table
from bigseg.kernels.labelling.faces import ONE
from bigseg.kernels.measure.moments import add_objects, object_sums
from bigseg.kernels.measure.overlap import add_overlaps
from bigseg.kernels.measure.walls import count_contacts
from bigseg.ops.blockwise import map_blocks
from bigseg.ops.census import NO_CENSUS, Census, add_borders, add_censuses, border_of, census_of
from bigseg.ops.exchange import NO_SAMPLE, Parts, Ranges, Sampler, add_each, add_samples, regrouped
from bigseg.ops.slabs import tiling_for
from bigseg.runtime.gpu.devices import Device, upload
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Records, Sections

WHOLE = "whole"  # the name of the objects themselves, among their compartments
_CONTACTS = "contacts"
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
    of_block = partial(_of_block, list(named), spacing, tissue is labels, run.device)
    memory = 3 * sum(volume.dtype.itemsize for volume in volumes) + _WORKING_BYTES
    sections = partial(_sections, Sampler.usual())
    tiling = tiling_for(run, volumes, ONE)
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


def _of_block(
    names: list[str], spacing: Spacing | None, with_contacts: bool, device: Device, box: Box, *volumes: Volume
) -> list[Any]:
    """The block's tables by name, and its `Border`."""
    named, channels = dict(zip(names, volumes, strict=False)), volumes[len(names) :]
    if all(volume.is_zero(volume.clip(box.grown(ONE))) for volume in named.values()):
        box = Box(box.start, plus(box.start, ONE))  # One voxel gives the same empty tables.

    def padded(volume: Volume) -> Array:
        # The mirrored halo makes no contact and no surface at the volume's border.
        return upload(volume.read_padded(box.grown(ONE)), device)

    values = [upload(channel.read(box), device) for channel in channels]
    labels, tissue = named.pop(WHOLE), named.pop(_CONTACTS, None)
    tables = {name: object_sums(padded(volume), box, values, None) for name, volume in named.items()}
    block = padded(labels)
    tables[WHOLE] = object_sums(block, box, values, spacing)
    if tissue or with_contacts:
        tables[_CONTACTS] = count_contacts(padded(tissue) if tissue else block, len(tables[WHOLE]))
    return [tables, border_of(map(labels.read, border_faces(box, labels.shape)))]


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
