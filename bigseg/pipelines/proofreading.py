"""Corrections that someone makes by hand: each is shown at once, and written to an edits file at once."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from threading import RLock

import numpy as np

from bigseg.errors import BigsegError
from bigseg.geometry import Box, Spacing, three, triple
from bigseg.io.edits import UNDO, Action, Edit, append_line, read_edits
from bigseg.io.image import Image
from bigseg.io.layout import shard_shape
from bigseg.io.volume import Volume
from bigseg.kernels.editing.relabelling import relabel
from bigseg.kernels.editing.splitting import nearest_seeds
from bigseg.methods.registry import SELF_CONTAINED
from bigseg.ops.editing.edited import EditedLabels, roomy
from bigseg.ops.editing.editor import Editor
from bigseg.pipelines.labels import label_volume

Voxels = Iterable[Iterable[int]]  # indices along Z, Y and X

_QUICK_UNDOS = 50  # To go further back, the edits before are made again.


class Proofreader:
    """Labels and their edits file. The labels themselves are never changed.

    `time` is always a time point's number, and may be left out where there is only one. `at` are the voxels that were
    clicked, which must lie in the objects. An edit is written only after it has been made without an error. Any
    thread may call any method.
    """

    def __init__(self, labels: Image, path: str | os.PathLike[str]) -> None:
        require_whole(labels)
        self.labels, self.path = labels.single_channel(), os.path.expanduser(path)
        self.edits: list[Edit] = []
        self._lock = RLock()
        self._highest: dict[int, int] = {}
        self._editors: dict[int, Editor] = {}
        self._earlier: list[Editor] = []  # the state of its time point before each of the latest edits
        self._views: dict[int, EditedLabels] = {}
        self._size = os.path.getsize(self.path) if os.path.exists(self.path) else 0
        for edit in read_edits(self.path) if self._size else ():
            self.edits.append(self._editor(time_of(edit, labels)).apply(edit))

    def merge(self, labels: Iterable[int], time: int | None = None, at: Voxels = ()) -> Edit:
        """Joins objects under the first one's id."""
        return self._make("merge", labels, time, at)

    def delete(self, labels: Iterable[int], time: int | None = None, at: Voxels = ()) -> Edit:
        """Leaves out real cells, which still count as their neighbours' neighbours."""
        return self._make("delete", labels, time, at)

    def erase(self, labels: Iterable[int], time: int | None = None, at: Voxels = ()) -> Edit:
        """Turns objects that are no cells into background."""
        return self._make("erase", labels, time, at)

    def approve(self, labels: Iterable[int], time: int | None = None, at: Voxels = ()) -> Edit:
        """Notes that someone has looked at these objects, and found them right."""
        return self._make("approve", labels, time, at)

    def split(self, label: int, seeds: Voxels, time: int | None = None) -> Edit:
        """Divides an object among seeds, which are voxel indices. The first keeps its id."""
        return self._make("split", [label], time, seeds)

    def undo(self) -> Edit | None:
        """Takes back the last edit that is in force, and returns it."""
        with self._lock:
            if not self.edits:
                return None
            self._size = append_line(self.path, UNDO, self._size)
            edit = self.edits.pop()
            time = time_of(edit, self.labels)
            self._set(time, self._earlier.pop() if self._earlier else self._replayed(time))
            return edit

    def approved(self, time: int | None = None) -> set[int]:
        """The objects that were approved, and have not been changed since."""
        return set(self._editor(self._number(time)).approved)

    def volume(self, time: int | None = None) -> EditedLabels:
        """The labels as they are now. Later edits do not change the view."""
        time = self._number(time)
        editor, view = self._editor(time), self._views.get(time)
        return editor.volume() if view is None else view

    def prepare(self, time: int | None = None) -> None:
        """Does the slow work that the first edits would otherwise have to wait for."""
        stored = self._source(self._number(time)).dtype
        for dtype in {stored, roomy(stored)}:
            for ids in ([1], [1, np.iinfo(dtype).max]):
                relabel(np.ones(1, dtype), np.array(ids, dtype), np.array(ids, roomy(stored)))
        nearest_seeds(np.array([[[True, False]]]), [(0, 0, 0)], (1.0, 1.0, 1.0))
        self._highest_id(self._number(time))

    def _make(self, action: Action, labels: Iterable[int], time: int | None, seeds: Voxels) -> Edit:
        time = self._number(time)
        stated = time if len(self.labels.time_points) > 1 else None
        edit = Edit(action, tuple(map(int, labels)), stated, tuple(map(triple, seeds)))
        with self._lock:
            before = self._editor(time)
            after = before.copy()
            edit = after.apply(edit)
            self._size = append_line(self.path, str(edit), self._size)
            self.edits.append(edit)
            self._earlier = [*self._earlier[1 - _QUICK_UNDOS :], before]
            self._set(time, after)
        return edit

    def _set(self, time: int, editor: Editor) -> None:
        self._editors[time], self._views[time] = editor, editor.volume()

    def _number(self, time: int | None) -> int:
        times = self.labels.time_points
        if time is None and len(times) == 1:
            return times[0]
        if time is None or time not in times:
            raise BigsegError(f"Give one of the time points of {self.labels.name}, {times[0]} to {times[-1]}.")
        return int(time)

    def _editor(self, time: int) -> Editor:
        return self._editors.get(time) or self._editors.setdefault(time, self._unedited(time))

    def _unedited(self, time: int) -> Editor:
        is_stored, highest = partial(self._is_stored, time), partial(self._highest_id, time)
        return Editor(self._source(time), spacing_of(self.labels), is_stored, highest)

    def _replayed(self, time: int) -> Editor:
        editor = self._unedited(time)
        for edit in self.edits:
            if time_of(edit, self.labels) == time:
                editor.apply(edit)
        return editor

    def _source(self, time: int) -> Volume:
        return label_volume(self.labels, self.labels.frames[self.labels.time_points.index(time)])

    def _is_stored(self, time: int, label: int) -> bool | None:
        """Only a pass over all voxels could say for certain, and `edit` makes that."""
        return False if label > self._highest.get(time, label) else None

    def _highest_id(self, time: int) -> int:
        if time not in self._highest:
            recorded = _recorded_highest_ids(self.labels)
            position = self.labels.range_of("t")[self.labels.time_points.index(time)]
            source = self._source(time)
            self._highest[time] = recorded[position] if recorded else _highest_in(source, Box.whole(source.shape))
        return self._highest[time]


def require_whole(labels: Image) -> None:
    """Seeds are voxels of the whole labels, and a split needs all of its object."""
    if any(labels.size_of(axis) != labels.stored_size(axis) for axis in "zyx"):
        raise BigsegError(f"Edits apply to all of {labels.name}, not to a region. Cut the region out of the result.")


def time_of(edit: Edit, labels: Image) -> int:
    """The number of the time point that the edit is meant for."""
    times = labels.time_points
    if edit.time is None and len(times) > 1:
        example = replace(edit, time=times[0])
        raise edit.refusal(f"{labels.name} has {len(times)} time points, so say which, as in '{example}'.")
    if edit.time is not None and edit.time not in times:
        raise edit.refusal(f"{labels.name} has no time point {edit.time}; it has {times[0]} to {times[-1]}.")
    return times[0] if edit.time is None else edit.time


def spacing_of(labels: Image) -> Spacing:
    """The voxel size by which splits go. Unless it is known along Y and X, voxels count as cubes."""
    depth, height, width = labels.voxel_size
    return three((depth or width, height, width)) if height and width else (1.0, 1.0, 1.0)


def _recorded_highest_ids(labels: Image) -> Sequence[int] | None:
    """One for each time point, if the objects are known to be numbered from 1 without a gap."""
    record = labels.provenance or {}
    operation, parameters = record.get("operation"), record.get("parameters", {})
    # Seeds give their own ids to the objects, and so may a method of the user's.
    is_segmented = operation in {f"segment {name}" for name in SELF_CONTAINED.own} and "seeds" not in parameters
    is_renumbered = operation == "edit" and parameters.get("renumber")
    counts = record.get("objects") if is_segmented or is_renumbered else None
    return counts if counts and len(counts) == labels.stored_size("t") else None


def _highest_in(labels: Volume, box: Box) -> int:
    """It halves the box, and so passes over large empty parts in one step."""
    if labels.is_zero(box):
        return 0
    parts = box.octants(shard_shape(labels.shape))
    return max(_highest_in(labels, part) for part in parts) if len(parts) > 1 else int(labels.read(box).max())
