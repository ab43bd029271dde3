"""Opens a lineage for scoring, in any of the forms in which it may be kept."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bigseg.errors import BadVoxels, BigsegError
from bigseg.io.image import Image, digest
from bigseg.io.lineages import lineage_of_geff, read_challenge_list, track_columns
from bigseg.io.locations import folder_at
from bigseg.io.opening import open_image
from bigseg.io.points import Points
from bigseg.io.selection import Selection
from bigseg.io.volume import Volume
from bigseg.ops.staging import staged
from bigseg.pipelines.labels import label_volume
from bigseg.pipelines.points import is_table
from bigseg.runtime.outputs import checksums
from bigseg.runtime.run import Run
from bigseg.tracking.exports import LABELS
from bigseg.tracking.objects import measure_frame
from bigseg.workflows.tracking.time_lapses import table_digest, timed_points

_CHALLENGE_LISTS = ("res_track.txt", "man_track.txt", "TRA/man_track.txt")
_CHALLENGE_MASK = re.compile(r"(?:mask|man_track)(\d+)\.tiff?", re.IGNORECASE)


class Side(ABC):
    """The truth or the prediction."""

    name: str
    digest: str  # changes whenever the lineage does
    labels: Image | None  # of one or all time points, for their shape and voxel size
    masks: dict[float, Callable[[], Image]]  # by time, labels whose ids are the tracks

    @abstractmethod
    def pieces(self, run: Run) -> Iterator[tuple[Points, np.ndarray, np.ndarray]]:
        """Points, with the track and the parent of each."""

    def mask(self, run: Run, time: float) -> Volume:
        return label_volume(staged(run, self.masks[time]()), ())


class _Rows(Side):
    def __init__(self, data: Any, name: str, result: Path | None = None) -> None:
        """`result` is the folder, if `track` wrote the table."""
        self._data, self.name, self.digest, self.labels, self.masks = data, name, table_digest(data), None, {}
        if result and (result / LABELS).exists():
            self.labels = labels = open_image(result / LABELS, Selection())
            # Once the table has been corrected by hand, its tracks are no longer the ids of the labels.
            if _is_as_written(result, "tracks.csv"):
                for index, time in enumerate(labels.time_points):
                    self.masks[time] = partial(labels.narrowed, "t", slice(index, index + 1))

    def pieces(self, run: Run) -> Iterator[tuple[Points, np.ndarray, np.ndarray]]:
        for points in timed_points(self._data, self.name):
            yield points, *track_columns(points)


class _Challenge(Side):
    def __init__(self, listing: Path) -> None:
        matches = (_CHALLENGE_MASK.fullmatch(file.name) for file in sorted(listing.parent.iterdir()))
        files = {float(match[1]): listing.parent / match[0] for match in matches if match}
        if not files:
            raise BigsegError(f"{listing.parent} holds no masks, such as mask000.tif or man_track000.tif.")
        self.name, self._parents = str(listing), read_challenge_list(listing)
        self.masks = {time: partial(open_image, file, Selection()) for time, file in files.items()}
        self.labels = self.masks[min(files)]()
        self.digest = digest(self._parents, folder_at(listing.parent).stamps([file.name for file in files.values()]))

    def pieces(self, run: Run) -> Iterator[tuple[Points, np.ndarray, np.ndarray]]:
        times = sorted(self.masks)
        frames = run.each(
            lambda time: measure_frame(run, self.mask(run, time), None, None, (1, 1, 1), (0, 0, 0)), times
        )
        for time, frame in zip(times, frames, strict=True):
            objects = frame.objects()
            for label in set(objects.label.tolist()) - self._parents.keys():
                raise BadVoxels(f"{self.name} does not list track {label}, which is in the mask of time {time:g}.")
            parents = np.array([self._parents[label] for label in objects.label.tolist()], int)
            points = Points(self.name, objects.position, np.full(len(objects), time), "voxel")
            yield points, objects.label.astype(np.int64), parents


def open_side(data: Any, name: str) -> Side:
    if hasattr(data, "columns"):
        return _Rows(data, name)
    if not isinstance(data, str | os.PathLike):
        raise BigsegError(f"Give {name} as a path or a data frame, not as {type(data).__name__}.")
    path = Path(data).expanduser()
    if not path.exists():
        raise BigsegError(f"{path} does not exist.")
    for listing in (path, *(path / each for each in _CHALLENGE_LISTS)):
        if listing.name in _CHALLENGE_LISTS and listing.is_file():
            return _Challenge(listing)
    table = path if is_table(path) else path / "tracks.csv"
    if table.exists():
        return _Rows(table, str(table), table.parent if table.name == "tracks.csv" else None)
    return _Rows(lineage_of_geff(path), str(path))


def _is_as_written(result: Path, name: str) -> bool:
    with suppress(OSError, ValueError, KeyError, TypeError):
        noted = json.loads((result / "bigseg.json").read_bytes())["checksums"][name]
        return noted == checksums.of_entry(folder_at(result) / name)
    return False
