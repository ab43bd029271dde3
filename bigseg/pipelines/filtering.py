"""Chains of filters, as images that are computed when they are read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bigseg.errors import BigsegError
from bigseg.filters.base import Computing, Filter, Form
from bigseg.geometry import three
from bigseg.io.image import Image, KnownSizes
from bigseg.io.opening import open_image
from bigseg.io.selection import Selection, require_limits
from bigseg.io.volume import Volume
from bigseg.io.writers.ome_zarr import Description
from bigseg.ops.stack import Stack
from bigseg.ops.staging import staged
from bigseg.ops.volumes.derived import LAZY_BLOCK, Derived, Place, Recipe
from bigseg.options import split_options
from bigseg.pipelines.inputs import note_missing_voxel_size, stack_of
from bigseg.pipelines.job import Job
from bigseg.pipelines.results import Path, Product
from bigseg.runtime.execution import Execution
from bigseg.runtime.outputs.image import Writing
from bigseg.runtime.plan import Plan
from bigseg.runtime.run import Run
from bigseg.runtime.session import session_for

Filters = Filter | Sequence[Filter]
Fits = list[list[Filter]]  # for each step of a chain, the fitted filter of each of its stacks


def filter_image(
    image: Any, method: Filters, out: Path | None = None, *, client: Any = None, **options: Any
) -> Image | Plan:
    """The work of `bigseg.filter`."""
    writing, selection, execution = split_options(options, Writing, Selection, Execution)
    source = open_image(image, selection)
    result = filtered(source, method, execution)
    note_missing_voxel_size(source)
    is_computed_now = isinstance(method, Filter) and source.source.is_in_memory
    if out is None and not (execution.dry_run or is_computed_now):
        return result

    def frames(run: Run) -> list[Volume]:
        return list(map(staged(run, result).volume, result.frames))

    filters = _as_list(method)
    operation = f"filter {' '.join(each.name for each in filters)}"
    parameters = filters[0].parameters() if len(filters) == 1 else {"steps": list(map(_step, filters))}
    inputs = [source, *(other for each in filters for other in each.images())]
    description = Description.like(result, result.is_labels)
    # Labels that only move keep their background, which is 0 for certain only if bigseg gave the ids.
    findings = {"numbered": result.is_labels and (source.provenance or {}).get("numbered", False)}
    product = Product(operation, parameters, inputs, description, result.dtype, frames, findings)
    return product.deliver(out, writing, execution, client)


def read_through(data: Any, filters: Filters, selection: Selection) -> tuple[Any, Selection]:
    """What a function that takes `filters` is to read, and with which options. They choose before the filters run."""
    if not filters:
        return data, selection
    return filtered(open_image(data, selection), filters, Execution()), Selection()


def filtered(image: Image, method: Filters, execution: Execution) -> Image:
    """The image after the filters. No voxel is read yet. `execution` serves whatever is computed outside a job."""
    form, place, links = _form_of(image), image, []
    for each in _as_list(method):
        keeping_ids = each.for_labels() if form.is_labels else None
        links.append(_Link(keeping_ids or each, form.voxel_size))
        form = links[-1].filter.form(replace(form, is_labels=bool(keeping_ids), offset=(0, 0, 0), scale=(1, 1, 1)))
        place = _moved(place, form)
    if form.shape != image.volume_shape:
        # Messages that state its shape must not pass it off as the file's.
        name = f"{image.name} after its filters"
        place = replace(place, name=name, corner=None, has_origin=image.is_placed or any(place.origin))
    place = replace(place, channel_names=form.channel_names, is_labels=form.is_labels)
    result = Derived(image, _Chain(links, execution), form.channels, form.shape, form.dtype).image(like=place)
    require_limits(result)
    return result


def is_on_new_voxels(result: Image) -> bool:
    """Whether the filters that gave this image have changed its shape, as resampling and deskewing do."""
    assert result.source.origin
    return result.volume_shape != result.source.origin.volume_shape


def moves_specimen(filters: Filters) -> bool:
    """Whether a position in the file means another place of the specimen after the filters, as after deskewing."""
    return any(each.moves_specimen for each in _as_list(filters))


def _as_list(method: Filters) -> list[Filter]:
    filters: list[Any] = list(method) if isinstance(method, list | tuple) else [method]
    if not filters or not all(isinstance(each, Filter) for each in filters):
        raise BigsegError(f"Give a filter, such as bigseg.Gaussian(sigma=0.5), or a list of them, not {method!r}.")
    return filters


def _step(method: Filter) -> dict[str, Any]:
    return {"operation": f"filter {method.name}", "parameters": method.parameters()}


def _form_of(image: Image) -> Form:
    is_labels = image.is_labels or (image.provenance or {}).get("labels", False)
    return Form(image.volume_shape, image.dtype, image.voxel_size, image.size_of("c"), image.channel_names, is_labels)


def _moved(image: Image, form: Form) -> Image:
    """The image with the place in space that a filter gives it."""
    origin = np.add(image.origin, np.multiply(form.offset, image.steps))
    # Where the voxel size is unknown, the origin counts the image's own voxels.
    origin /= [1 if size else scale for size, scale in zip(form.voxel_size, form.scale, strict=True)]
    binning = three(np.multiply(image.binning, form.scale).tolist())
    return replace(image, voxel_size=form.voxel_size, origin=three(origin.tolist()), binning=binning)


@dataclass(frozen=True)
class _Link:
    """A filter in a chain, with the voxel size of what it gets."""

    filter: Filter
    voxel_size: KnownSizes

    def stacks(self, channels: list[Volume]) -> list[Stack]:
        groups = [channels] if self.filter.mixes_channels else [[channel] for channel in channels]
        return [Stack(group[0], self.voxel_size, channels=group) for group in groups]


class _Chain(Recipe):
    def __init__(self, links: list[_Link], execution: Execution) -> None:
        self.links, self.execution = links, execution.model_copy(update={"callback": None})
        self.mixes_channels = any(link.filter.mixes_channels for link in links)

    def in_job(self, run: Run, part: Image, place: Place, may_store: bool) -> list[Volume]:
        channels, _ = self._fit(run, part, may_store)
        return channels

    def alone(self, part: Image, place: Place) -> list[Volume]:
        channels = _channels_of(part.prepared())
        computing = Computing(self.execution.block or LAZY_BLOCK, self.execution.device)
        for link, fits in zip(self.links, self._fit_alone(part), strict=True):
            stacks = link.stacks(channels)
            pairs = zip(fits or [link.filter] * len(stacks), stacks, strict=True)
            channels = [volume for fit, stack in pairs for volume in fit.volumes(stack, computing)]
        return channels

    def steps(self) -> list[dict[str, Any]]:
        return [_step(link.filter) for link in self.links]

    def other_inputs(self) -> list[Image]:
        return [image for link in self.links for image in link.filter.images()]

    def _fit(self, run: Run, part: Image, may_store: bool, links: int | None = None) -> tuple[list[Volume], Fits]:
        """The channels after the first `links`, or after all, and the filters as they were fitted on the way."""
        channels, fits = _channels_of(part), Fits()
        computing = Computing(run.block, run.device, run if may_store else None)
        for link in self.links[:links]:
            results = run.each(partial(_apply, link.filter, run, computing), link.stacks(channels))
            fits.append([fit for fit, _ in results])
            channels = [volume for _, volumes in results for volume in volumes]
        return channels, fits

    def _fit_alone(self, part: Image) -> Fits:
        """Measures the statistics in a job of their own. A filter that needs none gets an empty list."""
        measuring = [n for n, link in enumerate(self.links, start=1) if type(link.filter).fitted is not Filter.fitted]
        fits = Fits()
        if measuring:
            *earlier, last = self.links[: measuring[-1]]

            def work(run: Run) -> Fits:
                channels, found = self._fit(run, staged(run, part), True, len(earlier))
                return [*found, run.each(partial(last.filter.fitted, run), last.stacks(channels))]

            with session_for(self.execution, None) as session:
                job = Job(
                    "filter statistics", {"steps": self.steps()}, [part, *self.other_inputs()], part.shape, session
                )
                fits = job.compute(work)
        return fits + [[] for _ in self.links[len(fits) :]]


def _channels_of(part: Image) -> list[Volume]:
    return [stack_of(part, frame).image for frame in part.frames]


def _apply(method: Filter, run: Run, computing: Computing, stack: Stack) -> tuple[Filter, list[Volume]]:
    fit = method.fitted(run, stack)
    return fit, fit.volumes(stack, computing)
