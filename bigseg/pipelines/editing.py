"""Cleans up labels: makes the edits of a file, drops objects, grows the rest, fills their holes and renumbers them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np

from bigseg.errors import BigsegError
from bigseg.geometry import Spacing
from bigseg.io.alignment import Alignment
from bigseg.io.conditions import TRUTHS, Condition
from bigseg.io.edits import Edit, read_edits
from bigseg.io.folder import Folder
from bigseg.io.image import Image, digest
from bigseg.io.selection import Selection
from bigseg.io.volume import Volume
from bigseg.io.writers.ome_zarr import Description
from bigseg.kernels.backend.table import Table
from bigseg.log import log
from bigseg.metrics.columns import LAYERS
from bigseg.ops.editing.choosing import Chosen, LeftOut
from bigseg.ops.editing.edited import Roomy, roomy
from bigseg.ops.editing.growing import Grown
from bigseg.ops.editing.holes import filled
from bigseg.ops.editing.inventory import COLUMNS, Inventory
from bigseg.ops.editing.original import original_of
from bigseg.ops.editing.replaying import Replay
from bigseg.ops.staging import staged, stored
from bigseg.ops.write import Original
from bigseg.options import Location, NonNegative, Options, split_options
from bigseg.pipelines.inputs import note_missing_voxel_size, stack_of
from bigseg.pipelines.labels import label_volume, objects_and_background, open_labels
from bigseg.pipelines.measuring import column_names, object_table
from bigseg.pipelines.proofreading import require_whole, spacing_of, time_of
from bigseg.pipelines.removed import Removed, generations, removed_cells, store_removed, with_removed
from bigseg.pipelines.results import Path, Product
from bigseg.pipelines.specimens import named_images
from bigseg.runtime.execution import Execution
from bigseg.runtime.outputs.image import Writing
from bigseg.runtime.plan import Plan
from bigseg.runtime.run import Run
from bigseg.runtime.session import session_for
from bigseg.wording import option

_IN_MICROMETRES = ("volume", "surface_area", "axis_", "centroid_", "min_", "max_")  # how such columns begin
_WORDS = {"touches_border": TRUTHS, "layer": {name: code for code, name in enumerate(LAYERS)}}


class Editing(Options):
    """What to do to the labels. It is done in this order."""

    edits: Location | None = None
    """A text file of merges, deletions and splits, as the napari plugin writes it."""
    drop_border: bool = False
    """Remove the objects that touch a face of the volume."""
    keep: str | None = None
    """Remove the objects that do not meet this condition on the columns of `measure`, such as "voxels > 3000"."""
    grow: NonNegative = 0
    """Grow the objects into the background by so many µm. They stop where they meet."""
    fill_holes: bool = False
    """Fill the background that a single object encloses."""
    renumber: bool = False
    """Number the objects of each time point from 1, in the order of their ids. Otherwise they keep those."""
    background: int | None = None
    """The background's id, besides 0. Default: 1 in files with the MARS convention."""

    @property
    def drops(self) -> bool:
        return self.drop_border or self.keep is not None


def edit_labels(
    labels: Any, out: Path | None = None, *, image: Any = None, client: Any = None, **options: Any
) -> Image | Plan:
    """The work of `bigseg.edit`."""
    editing, writing, selection, execution = split_options(options, Editing, Writing, Selection, Execution)
    _require_a_purpose(editing, has_image=image is not None)
    images = named_images(image, selection)
    [whole] = open_labels({"the labels": labels}, selection, has_image=bool(images))
    source, images = _aligned(whole, images, selection)
    condition = None if editing.keep is None else _condition(editing.keep, source, images)
    edits = _edits_by_time(editing.edits, whole, source) if editing.edits else {}
    if editing.grow or (condition and any(name.startswith(_IN_MICROMETRES) for name in condition.columns)):
        note_missing_voxel_size(source)
        stack_of(source, source.frames[0]).in_voxels(editing.grow)  # It refuses a vast reach.

    with session_for(execution, client) as session:
        background = editing.background or 0
        is_unknown = editing.background is None and not (source.provenance or {}).get("numbered")
        if is_unknown and not execution.dry_run:
            source, background = objects_and_background(session, source)
        work = _Work(source, background, images, editing, condition, edits)
        product = Product(
            operation="edit",
            parameters=work.parameters(),
            inputs=[source, *images.values()],
            description=Description.like(source, is_labels=True),
            dtype=roomy(label_volume(source, source.frames[0]).dtype),
            frames=work.frames,
            findings=work.findings,
            attach=work.store_removed,
            original=work.original,
        )
        return product.deliver(out, writing, execution, session)


def _require_a_purpose(editing: Editing, has_image: bool) -> None:
    if not editing.model_fields_set - {"background"}:
        names = [option(name) for name in Editing.model_fields if name != "background"]
        raise BigsegError(f"Say what to do, with any of {', '.join(names)}.")
    if has_image and editing.keep is None:
        raise BigsegError(f"{option('image')} gives intensities to {option('keep')}, and is of no use without it.")


def _aligned(whole: Image, images: dict[str, Image], selection: Selection) -> tuple[Image, dict[str, Image]]:
    alignment = Alignment([whole, *images.values()], selection)
    source, *pictures = alignment.images
    if source.shape != alignment.stored[0].shape:
        raise BigsegError(
            f"The image has finer voxels than {whole.name}. Give a level of it that has the same, "
            "or make such an image with `bigseg filter resample`."
        )
    if not selection.roi and source.volume_shape != whole.volume_shape:
        raise BigsegError(f"The image covers only a part of {whole.name}. To edit that part, give {option('roi')}.")
    if selection.time is None and source.size_of("t") != whole.size_of("t"):
        raise BigsegError(f"The image lacks time points of {whole.name}. To edit the others, give {option('time')}.")
    return source, dict(zip(images, pictures, strict=True))


def _condition(text: str, labels: Image, images: dict[str, Image]) -> Condition:
    advice = "" if images else f" For intensities, give {option('image')}."
    return Condition.parse(text, [*dict.fromkeys([*column_names(labels, images), *_WORDS])], _WORDS, advice)


def _edits_by_time(path: str, whole: Image, chosen: Image) -> dict[int, list[Edit]]:
    """Those of the time points that were not chosen are left out."""
    require_whole(chosen)
    edits: dict[int, list[Edit]] = {time: [] for time in chosen.time_points}
    for edit in read_edits(path):
        edits.get(time_of(edit, whole), []).append(edit)
    if not any(edits.values()):
        log.warning(f"{path} has no edits for these labels.")
    return edits


@dataclass(frozen=True)
class _Outcome:
    """Of one time point."""

    labels: Volume
    removed: Volume | None = None
    counts: tuple[int, int] | None = None  # of the objects before and after, if they were counted
    replay: Replay | None = None


@dataclass
class _Work:
    source: Image
    background: int
    images: dict[str, Image]
    editing: Editing
    condition: Condition | None
    edits: dict[int, list[Edit]]
    findings: dict[str, Any] = field(default_factory=dict)
    outcomes: Sequence[_Outcome] = ()

    def parameters(self) -> dict[str, Any]:
        parameters = self.editing.model_dump() | {"background": self.background}
        if self.editing.edits:
            lines = [str(edit) for edits in self.edits.values() for edit in edits]
            parameters["edits"] = {"name": PurePath(self.editing.edits).name, "count": len(lines), "id": digest(lines)}
        return parameters

    @property
    def removes(self) -> bool:
        return self.editing.drops or any(edit.action == "delete" for edits in self.edits.values() for edit in edits)

    def frames(self, run: Run) -> list[Volume]:
        readable = staged(run, self.source)
        self.outcomes = run.each(partial(self._edited, run, readable), range(len(self.source.frames)))
        if counts := [outcome.counts for outcome in self.outcomes if outcome.counts]:
            before, after = np.sum(counts, axis=0)
            log.info(f"Kept {after:,} of {before:,} object(s).")
            if before and not after:
                log.warning("No object is left." + self._why_none_is_left())
            self.findings["objects"] = [after for _, after in counts]
        return [outcome.labels for outcome in self.outcomes]

    def store_removed(self, run: Run, group: Folder | None, ngff: str) -> dict[str, Any]:
        frames = [outcome.removed for outcome in self.outcomes if outcome.removed]
        return store_removed(run, group, ngff, frames, generations(self.source) + self.removes) if frames else {}

    def original(self, run: Run) -> Original | None:
        editing = self.editing
        if editing.drops or editing.grow or editing.fill_holes or editing.renumber or self.background:
            return None
        return original_of(run, self.source, [outcome.replay for outcome in self.outcomes])

    def _edited(self, run: Run, readable: Image, index: int) -> _Outcome:
        editing, frame = self.editing, self.source.frames[index]
        original = label_volume(readable, frame, self.background)
        cells: Volume = Roomy(original)  # with those that are to be removed
        outcome, replay = _Outcome(cells), None
        if edits := self.edits.get(self.source.time_points[index]):
            replay = Replay.of(run, original, edits, spacing_of(self.source))
            cells = replay.volume(with_deleted=True)
            outcome = _Outcome(replay.volume(with_deleted=False), replay.only_deleted())
        if editing.drops or editing.renumber:
            outcome = self._chosen(run, index, cells, replay)
        labels = outcome.labels
        if editing.grow:
            labels = Grown(labels, editing.grow, self._spacing, run.block, run.device)
        if editing.fill_holes:
            labels = filled(run, stored(run, "grow", labels) if editing.grow else labels)
        earlier = removed_cells(self.source, frame)
        removed = Removed(cells, outcome.removed, earlier, generations(self.source)) if self.removes else earlier
        return _Outcome(labels, removed, outcome.counts, replay)

    def _chosen(self, run: Run, index: int, cells: Volume, replay: Replay | None) -> _Outcome:
        """Deleted cells are measured with the others, so that they count as neighbours."""
        columns, inventory = self.condition.columns if self.condition else (), None
        if set(columns) <= {*COLUMNS, "volume"}:
            # Runs pay if the labels would have to be decoded again, or be read twice more.
            inventory = Inventory.take(run, cells, with_runs=self.removes or not cells.is_in_memory)
            objects = inventory.table(run)
        else:
            tissue = with_removed(self.source, self.source.frames[index], cells)
            objects = object_table(run, self.source, index, cells, self.images, columns, tissue)
        voxel_volume = float(np.prod(np.abs(self.source.steps)))
        kept = objects.map(
            run, "choose", partial(_kept, self.condition, self.editing.drop_border, replay, voxel_volume)
        )
        ids, column = (kept.numbered(run), "number") if self.editing.renumber else (kept, "label")
        labels = Chosen(cells, ids, inventory, column)
        counts = int(objects.sizes(run).sum()), int(kept.sizes(run).sum())
        return _Outcome(labels, LeftOut(cells, kept, inventory), counts)

    @property
    def _spacing(self) -> Spacing:
        return stack_of(self.source, self.source.frames[0]).spacing

    def _why_none_is_left(self) -> str:
        has_top = self.editing.drop_border and self.source.size_of("z") > 1
        return " In a thin stack, every object may touch the top or the bottom." if has_top else ""


def _kept(
    condition: Condition | None, drop_border: bool, replay: Replay | None, voxel_volume: float, objects: Table
) -> Table:
    columns = {"volume": objects.voxels * voxel_volume} | vars(objects)
    is_kept = condition(columns) if condition else np.ones(len(objects), bool)
    if drop_border:
        is_kept &= ~objects.touches_border
    if replay:
        is_kept &= ~np.isin(objects.label, replay.deleted())
    return objects.only("label")[is_kept]
