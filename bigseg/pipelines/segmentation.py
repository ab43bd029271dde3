"""Segments each time point of an image with a method."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from bigseg.errors import BadVoxels, BigsegError
from bigseg.io.confidence import confidence_as_record, write_confidence
from bigseg.io.folder import Folder
from bigseg.io.image import Image
from bigseg.io.selection import Selection
from bigseg.io.volume import Volume
from bigseg.io.writers.ome_zarr import Description
from bigseg.log import log
from bigseg.methods.base import Method
from bigseg.ops.numbering import Labels
from bigseg.ops.stack import Stack
from bigseg.ops.staging import staged
from bigseg.options import split_options
from bigseg.pipelines.filtering import Filters, is_on_new_voxels, moves_specimen, read_through
from bigseg.pipelines.inputs import MaskInput, mask_volumes, note_missing_voxel_size, open_masked, stack_of
from bigseg.pipelines.job import Job
from bigseg.pipelines.results import Path, Product
from bigseg.pipelines.seeds import Seeding, SeedLabels, SeedPoints, open_seeds
from bigseg.runtime.execution import Execution
from bigseg.runtime.outputs.image import Writing
from bigseg.runtime.plan import Plan
from bigseg.runtime.run import Run
from bigseg.runtime.session import Session, session_for
from bigseg.wording import either, option


@dataclass(frozen=True)
class Subject:
    """An opened image that a method is to segment, with the inputs that lie over it."""

    image: Image
    mask: MaskInput | None
    seeds: SeedLabels | SeedPoints | None = None

    @staticmethod
    def open(
        image: Any,
        method: Method,
        selection: Selection,
        mask: Any = None,
        filters: Filters = (),
        seeding: Seeding | None = None,
    ) -> "Subject":
        """The mask and the seeds lie over the file or, where the filters give it new voxels, over their result."""
        if not isinstance(method, Method):
            raise BigsegError(f"Give a method, such as bigseg.Mars(h=2, sigma=0.4), not {method!r}.")
        result, chosen = read_through(image, filters, selection)
        is_regridded = bool(filters) and is_on_new_voxels(result)
        is_moved = is_regridded and moves_specimen(filters)
        base, placing = (result, chosen) if is_regridded else (image, selection)
        source, inside = open_masked(result, None if filters else mask, chosen, "channels" in method.inputs)
        if filters and mask is not None:
            _, inside = open_masked(base, mask, placing, keeps_channels=True)
        note_missing_voxel_size(source)

        seeds = None
        if seeding:
            _require_suited(method, seeding)
        if seeding and seeding.seeds is not None:
            seeds = open_seeds(seeding, base, source, placing, is_regridded, is_moved)
        subject = Subject(source, inside, seeds)
        if is_moved:
            _require_moved_alike(subject.inputs[1:], source)
        if is_regridded and selection.roi:
            _require_sized(subject.inputs[1:], source)
        return subject

    @property
    def inputs(self) -> list[Image]:
        return [self.image, *(image for each in (self.mask, self.seeds) if each for image in each.images)]

    @property
    def first_channel(self) -> Image:
        return self.image.narrowed("c", slice(0, 1))

    def stacks(self, run: Run) -> list[Stack]:
        """One for each time point."""
        image, channels = staged(run, self.image), self.image.size_of("c")
        frames = [stack_of(image, frame) for frame in image.frames]
        masks = mask_volumes(run, self.mask, image.size_of("t"))
        seeds = self.seeds.volumes(run) if self.seeds else [None] * len(masks)
        stacks = []
        for time, (mask, own_seeds) in enumerate(zip(masks, seeds, strict=True)):
            now = frames[time * channels : (time + 1) * channels]
            stacks.append(replace(now[0], mask=mask, seeds=own_seeds, channels=[each.image for each in now]))
        return stacks


def segment_image(
    image: Any,
    method: Method,
    out: Path | None = None,
    *,
    mask: Any = None,
    filters: Filters = (),
    client: Any = None,
    **options: Any,
) -> Image | Plan:
    """The work of `bigseg.segment`."""
    seeding, writing, selection, execution = split_options(options, Seeding, Writing, Selection, Execution)
    subject = Subject.open(image, method, selection, mask, filters, seeding)
    description = Description.like(subject.first_channel, is_labels=True)
    segmentation = _Segmentation(subject, method)
    product = Product(
        operation=f"segment {method.name}",
        parameters=method.parameters() | (subject.seeds.parameters() if subject.seeds else {}),
        inputs=subject.inputs,
        description=description,
        dtype=np.dtype(np.uint32),
        frames=segmentation.frames,
        findings=segmentation.findings,
        attach=segmentation.store_confidence,
    )
    return product.deliver(out, writing, execution, client)


def _require_suited(method: Method, seeding: Seeding) -> None:
    if seeding.seeds is not None and "seeds" not in method.inputs:
        others = either(python="bigseg.Cells and bigseg.Watershed", command="`segment cells` and `segment watershed`")
        raise BigsegError(f"The method {method.name} takes no seeds. {others} do.")
    if seeding.seeds is None and seeding.units:
        raise BigsegError(f"{option('units')} is that of a table of points, and goes with {option('seeds')}.")


def _require_moved_alike(overlaid: list[Image], moved: Image) -> None:
    """Only its shape shows that a mask was deskewed too. One of the raw stack would be laid over the wrong places."""
    for image in overlaid:
        if image.volume_shape != moved.volume_shape:
            raise BigsegError(
                f"The filters deskew the image, so {image.name} must have the shape of their result, "
                f"{moved.volume_shape}. Put it through the same filters, or filter the image first and segment that."
            )


def _require_sized(overlaid: list[Image], region: Image) -> None:
    """One of the whole image would be squeezed onto the region, once that has new voxels."""
    for image in overlaid:
        if not any(image.voxel_size) and image.volume_shape != region.volume_shape:
            raise BigsegError(
                f"{image.name} has no voxel size, so it could lie over the whole image or over {option('roi')}. "
                f"Give it one, or the shape that the filters give the region, {region.volume_shape}."
            )


def settle_method(
    images: list[Any], method: Method, *, mask: Any = None, filters: Filters = (), client: Any = None, **options: Any
) -> Any:
    """The work of `bigseg.settle`."""
    selection, execution = split_options(options, Selection, Execution)
    subjects = [Subject.open(image, method, selection, mask, filters) for image in images]
    with session_for(execution, client) as session:
        return settle_subjects(subjects, method, session, execution.dry_run)


def settle_subjects(subjects: list[Subject], method: Method, session: Session, dry_run: bool = False) -> Any:
    """The method with one choice of settings for all the subjects, or the plan of choosing them."""
    largest = max((subject.image for subject in subjects), key=lambda image: np.prod(image.shape))

    def settle(run: Run) -> Method:
        stacks = run.each(lambda subject: subject.stacks(run), subjects)
        return method.settled(run, [stack for own in stacks for stack in own])

    inputs = [image for subject in subjects for image in subject.inputs]
    job = Job(f"settle {method.name}", method.parameters(), inputs, largest.shape, session)
    if dry_run:
        return job.plan(settle)
    settled = job.compute(settle)
    if not isinstance(settled, type(method)):
        raise BadVoxels(f"{largest.name} shows nothing but a constant or noise, so there are no settings to choose.")
    return settled


@dataclass
class _Segmentation:
    subject: Subject
    method: Method
    findings: dict[str, Any] = field(default_factory=dict)
    labels: list[Labels] = field(default_factory=list)

    def frames(self, run: Run) -> list[Volume]:
        stacks, image = self.subject.stacks(run), self.subject.image
        method = self.method.settled(run, stacks) if self.method.shares_settings else self.method
        self.labels = run.each(partial(method.segment, run), stacks)
        counts = [labels.count for labels in self.labels]
        log.info(f"Found {sum(counts):,} object(s){f' in {len(counts):,} time points' if 't' in image.axes else ''}.")
        if isinstance(self.subject.seeds, SeedLabels) and max(counts) == 1:
            log.warning("The seeds gave one object, as all voxels with the same id do. Label a binary image first.")
        self.findings.clear()
        self.findings["objects"] = counts
        if any(stack.findings for stack in stacks):
            self.findings["findings"] = [stack.findings for stack in stacks]
        return list(self.labels)

    def store_confidence(self, run: Run, group: Folder | None, ngff: str) -> dict[str, Any]:
        """If the labels have one: in the Zarr group or, without any, in the record."""
        frames = [labels.confidence for labels in self.labels if labels.confidence]
        if not frames:
            return {}
        if group is None:
            return run.decide(partial(confidence_as_record, frames), assume={})
        most = max(labels.count for labels in self.labels)
        return run.decide(partial(write_confidence, group, frames, most, ngff), assume={})
