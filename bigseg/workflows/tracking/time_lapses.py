"""The two kinds of input to tracking, labels and points. Each gives its objects piece by piece."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from bigseg.errors import BigsegError
from bigseg.io.folder import storage_errors
from bigseg.io.image import Image
from bigseg.io.intervals import Interval
from bigseg.io.locations import folder_at
from bigseg.io.parquet import files_of, in_memory, is_lazy
from bigseg.io.points import Points, read_point_pieces
from bigseg.io.selection import Selection
from bigseg.io.volume import Volume
from bigseg.kernels.backend.table import Table
from bigseg.log import log
from bigseg.ops.staging import staged
from bigseg.pipelines.inputs import note_missing_voxel_size, stack_of
from bigseg.pipelines.labels import background_id, label_volume
from bigseg.runtime.run import Run
from bigseg.runtime.session import Session
from bigseg.tracking.objects import MeasuredFrame, measure_frame
from bigseg.wording import option


def table_digest(data: Any) -> str:
    """Of a file, a folder of parts or a data frame, so that a repeated job knows its unfinished work."""
    digest = hashlib.sha256()
    if hasattr(data, "columns"):
        from pandas.util import hash_pandas_object

        digest.update(str(list(data.columns)).encode())
        for frame in map(in_memory, data.partitions) if is_lazy(data) else [data]:
            digest.update(hash_pandas_object(frame, index=False).to_numpy().tobytes())
    else:
        for part in files_of(folder_at(data)):
            with storage_errors(f"read {data}"), open(part.path, "rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def timed_points(data: Any, name: str) -> Iterator[Points]:
    for points in read_point_pieces(data, name):
        if not points.has_times:
            raise BigsegError(f"{points.name} needs a column called time, t or frame.")
        yield points


class PointMovie:
    shape = (1, 1, 1)

    def __init__(self, data: Any, name: str, selection: Selection, interval: Interval | None) -> None:
        for keyword in selection.model_dump(exclude_defaults=True, exclude={"voxel_size"}):
            raise BigsegError(f"{option(keyword)} chooses within an image, and not within a table.")
        self.name = name if hasattr(data, "columns") else os.fspath(data)
        self._data, self._voxel_size, self.interval, self.is_in_um = data, selection.voxel_size, interval, True
        self.images: list[Image] = []
        self.inputs, self.parameters = [data], {"points": table_digest(data), "voxel_size": selection.voxel_size}

    def pieces(self, run: Run) -> Iterator[Table]:
        """Positions without a unit are in voxels if a voxel size is given, and are otherwise taken as they are."""
        has_labels = None
        for points in timed_points(self._data, self.name):
            if self._voxel_size:
                points = replace(points, unit=points.unit or "voxel").scaled(self._voxel_size)
            if self.is_in_um and (points.unit != "um" or points.is_depth_in_slices):
                log.warning(
                    f"The positions of {self.name} are not in µm, and stay so. {option('voxel_size')} converts voxels."
                )
                self.is_in_um = False
            if has_labels is None:
                has_labels = points.labels is not None
            labels = {"label": points.table.numbers("label")} if has_labels and points.table else {}
            yield Table(time=points.times, position=points.positions, **labels)


class LabelMovie:
    def __init__(
        self, labels: Image, image: Image | None, background: int | None, interval: Interval | None, session: Session
    ) -> None:
        note_missing_voxel_size(labels)
        self.labels, self._image, self.name, self.shape = labels, image, labels.name, labels.shape
        self.inputs = self.images = [labels, *([image] if image else [])]
        self.interval = interval or labels.interval or (image.interval if image else None)
        self.is_in_um, self.parameters = any(labels.voxel_size), dict[str, Any]()
        is_planning = session.execution.dry_run
        self._background = 0 if is_planning else background_id(session, labels.narrowed("t", slice(0, 1)), background)
        self.volumes: list[Volume] = []  # by time point, once `pieces` has begun

    def pieces(self, run: Run) -> Iterator[Table]:
        labels, image = staged(run, self.labels), self._image and staged(run, self._image)
        self.volumes = [label_volume(labels, frame, self._background) for frame in labels.frames]
        channels = [stack_of(image, frame).image for frame in image.frames] if image else [None] * len(self.volumes)

        def measure(pair: tuple[int | None, int]) -> MeasuredFrame:
            before, now = pair
            earlier = None if before is None else self.volumes[before]
            return measure_frame(run, self.volumes[now], earlier, channels[now], self.labels.steps, self.labels.origin)

        frames = run.each(measure, [(now - 1 if now else None, now) for now in range(len(self.volumes))])
        # After empty time points, objects are compared with the last one that had some.
        filled = [index for index, frame in enumerate(frames) if frame.count]
        gaps = [(before, now) for before, now in pairwise(filled) if now > before + 1]
        for (_, now), frame in zip(gaps, run.each(measure, gaps), strict=True):
            frames[now] = frame
        timed = zip(self.labels.time_points, frames, strict=True)
        return (frame.objects().having(time=np.full(frame.count, float(time))) for time, frame in timed)
