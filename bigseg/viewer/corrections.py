"""Labels under correction: how they are shown, where their files go, and what a network can learn from them."""

import os
from functools import partial
from itertools import count
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

import bigseg
from bigseg.errors import BigsegError
from bigseg.geometry import Box, Spacing, Triple, plus
from bigseg.io.alignment import Alignment
from bigseg.io.locations import folder_at
from bigseg.io.selection import Selection
from bigseg.ops.editing.edited import roomy
from bigseg.pipelines.proofreading import Proofreader, time_of
from bigseg.viewer.arrays import LayerArrays
from bigseg.viewer.preview import shrunk
from bigseg.viewer.pyramids import Level
from bigseg.viewer.shown import Shown

_STORES = (".zarr", ".n5")
_EXCERPT_VOXELS = 2**22  # around a corrected object. A volume of up to four times as many is taken whole.
_MOST_EXCERPTS = 32


def corrected_arrays(labels: Shown, proofreader: Proofreader) -> LayerArrays:
    """The levels of the labels, with the edits that are in force whenever they are read."""
    return labels.arrays(partial(_paint, labels, proofreader), roomy(labels.levels[0].dtype))


def _paint(labels: Shown, proofreader: Proofreader, level: Level, frame: int, box: Box) -> np.ndarray:
    edited = proofreader.volume(labels.image.time_points[frame])
    return edited.at_level(level.remembering(frame), labels.scale_of(level)).read(box)


def label_at(proofreader: Proofreader, time: int, voxel: Triple) -> int:
    """The id at a voxel of the full resolution, or 0 beyond the volume."""
    edited = proofreader.volume(time)
    return edited.read(Box(voxel, plus(voxel, (1, 1, 1)))).item() if Box.whole(edited.shape).holds(voxel) else 0


def path_beside(labels: Shown, ending: str) -> str:
    """A file that goes with the labels. It lies outside their store, or in the working folder if they are remote."""
    if labels.path is None:
        return ""
    parts = labels.path.split("/")
    is_local = folder_at(labels.path).is_local
    outermost = next(
        (
            index
            for index, part in enumerate(parts)
            if part.lower().endswith(_STORES) or (is_local and os.path.isfile("/".join(parts[: index + 1])))
        ),
        len(parts) - 1,
    )
    inner = [*parts[outermost + 1 :], *str(labels.options.get("dataset", "")).split("/")]
    inner += [f"{name}{labels.options[name]}" for name in ("scene", "channel") if name in labels.options]
    names = [Path(parts[outermost]).stem, *(part for part in inner if part not in ("", "labels")), ending]
    return os.path.abspath(os.path.join("/".join([*parts[:outermost], ""]) if is_local else "", ".".join(names)))


def free_path(path: str) -> str:
    """The path itself or, if that is taken, one with a number before its ending."""
    stem, ending = os.path.splitext(path)
    candidates = (f"{stem}-{number}{ending}" if number > 1 else path for number in count(1))
    return next(each for each in candidates if not os.path.exists(each))


def trusted_objects(proofreader: Proofreader, time: int) -> set[int]:
    """The ids of the objects that were approved, or that a merge or a split has made, and that are still there."""
    edits = (edit for edit in proofreader.edits if time_of(edit, proofreader.labels) == time)
    ids = [label for edit in edits for label in (*edit.labels, *edit.parts)]
    return set(proofreader.volume(time).current(ids).tolist()) - {0}


def training_pairs(image: Shown, labels: Shown, proofreader: Proofreader) -> list[tuple[np.ndarray, np.ndarray]]:
    """Excerpts of the image around the trusted objects, each with labels that hold only those."""
    picture, aligned = Alignment([image.image, labels.placed], Selection()).images
    if aligned.shape != labels.image.shape:
        raise BigsegError(f"To learn from {labels.image.name}, they must have the resolution of {image.image.name}.")
    pairs = []
    for time, box in _excerpts(proofreader, labels.placed.steps):
        ids = proofreader.volume(time).read(box)
        ids = np.where(np.isin(ids, list(trusted_objects(proofreader, time))), ids, 0)
        if ids.any():
            pairs.append((picture.volume(picture.frames[labels.frame_of(time)]).read(box), ids))
    if not pairs:
        raise BigsegError("Correct or approve some objects first. The network learns only from those.")
    return pairs


def adapt(method: str, model: str, image: Shown, labels: Shown, proofreader: Proofreader, **options: Any) -> None:
    """Trains the network of `cells` or `nuclei` on the trusted objects, and writes it to `model`."""
    voxel_size = np.abs(labels.placed.steps).tolist() if any(labels.placed.voxel_size) else None
    pairs = training_pairs(image, labels, proofreader)
    bigseg.train(method, model, pairs, sparse=True, background=0, voxel_size=voxel_size, **options)


def _excerpts(proofreader: Proofreader, spacing: Spacing) -> list[tuple[int, Box]]:
    """Time points and boxes, from the latest edit back. Each click lies well inside one, unless there are too many."""
    shape, excerpts = proofreader.labels.volume_shape, list[tuple[int, Box]]()
    whole = Box.whole(shape)
    sides = shape if prod(shape) <= 4 * _EXCERPT_VOXELS else shrunk(shape, spacing, _EXCERPT_VOXELS)
    for edit in reversed(proofreader.edits):
        if edit.action in ("delete", "erase"):
            continue
        time = time_of(edit, proofreader.labels)
        for seed in edit.seeds or [(0, 0, 0)] * (sides == shape):
            near = whole.part_around(seed, np.floor_divide(sides, 2).clip(1))
            is_covered = any(time == other and box & near == near for other, box in excerpts)
            if not is_covered and len(excerpts) < _MOST_EXCERPTS:
                excerpts.append((time, whole.part_around(seed, sides)))
    return excerpts
