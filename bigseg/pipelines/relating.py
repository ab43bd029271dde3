"""Finds the parent of each child, such as the cell of each nucleus or spot."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bigseg.errors import BadVoxels, BigsegError
from bigseg.geometry import Box, flat_index, three
from bigseg.io.image import Image
from bigseg.io.points import Points, read_point_pieces
from bigseg.io.selection import Selection
from bigseg.kernels.backend.table import Table
from bigseg.kernels.measure.groups import rows_of
from bigseg.log import log
from bigseg.ops.exchange import Parts
from bigseg.ops.object_table import ObjectTable
from bigseg.ops.objects import ranges_for, survey
from bigseg.ops.overlap import voxels_by_label
from bigseg.ops.relations import TiledPoints, children_per_parent, parents_of_objects
from bigseg.ops.volumes.labels import Foreground
from bigseg.options import split_options
from bigseg.pipelines.job import Job
from bigseg.pipelines.labels import objects_and_background, open_aligned
from bigseg.pipelines.overlapping import Side, overlap_sides
from bigseg.pipelines.points import Units, in_common_units, is_table, points_within, require_same_dimensions
from bigseg.pipelines.results import Path
from bigseg.pipelines.specimens import label_volumes
from bigseg.pipelines.tables import FinishedTable, FrameParts, KeptTable, deliver_table, table_files
from bigseg.runtime.execution import Execution
from bigseg.runtime.plan import Plan
from bigseg.runtime.run import Run
from bigseg.runtime.session import Session, session_for
from bigseg.wording import option

Related = tuple[ObjectTable, ObjectTable | None]  # of one time point: the children and, if wanted, their counts
_NO_POINTS = Parts(1, lambda index: Table())  # for the plan, which reads no table
_LARGEST_ID = 2**53  # in a table, whose numbers are read as floats


class Relating(Units):
    parent_background: int | None = None
    """The parents' background id, besides 0. Default: 1 in files with the MARS convention."""
    child_background: int | None = None
    """The same for the children."""


def relate_objects(
    parents: Any,
    children: Any,
    out: Path | None = None,
    *,
    counts: Path | None = None,
    overwrite: bool = False,
    client: Any = None,
    **options: Any,
) -> KeptTable | Plan:
    """The work of `bigseg.relate`."""
    relating, selection, execution = split_options(options, Relating, Selection, Execution)
    if is_table(parents):
        raise BigsegError("The parents must be a label image. Only the children may be a table of points.")
    table = children if is_table(children) else None
    named = {"the parents": parents} | ({"the children": children} if table is None else {})
    images, _ = open_aligned(named, None, selection)
    file, counts_file = table_files({"children": out, "counts": counts}, overwrite, [*images, table])

    def deliver(run: Run, related: list[Related]) -> KeptTable:
        if counts_file:
            counted = [counts for _, counts in related if counts]
            FinishedTable(run, FrameParts.of(images[0], counted)).write(counts_file)
        return deliver_table(run, FrameParts.of(images[0], [each for each, _ in related]), file, session)

    with session_for(execution, client) as session:
        relation = _Relation(session, images[0], relating, with_counts=counts is not None)
        relate: Callable[[Run], list[Related]]
        if table is None:
            relate = partial(relation.of_objects, images[1])
        else:
            relate = partial(relation.of_points, _PointTable(table, images[0], relating, selection))
        job = Job("relate", {}, images, images[0].shape, session)
        if execution.dry_run:
            return job.plan(relate)
        return job.compute(lambda run: run.decide(partial(deliver, run, relate(run))))


@dataclass(frozen=True)
class _Relation:
    session: Session
    parents: Image
    options: Relating
    with_counts: bool

    def of_objects(self, children: Image, run: Run) -> list[Related]:
        first = Side(children, self.options.child_background, "child_background")
        second = Side(self.parents, self.options.parent_background, "parent_background")
        overlapped = overlap_sides(run, self.session, [first, second])

        def of_time(time: int) -> Related:
            pairs = overlapped.pairs(time)
            ranges = ranges_for(run, overlapped.volumes[time][0], overlapped.frames[time].sample)
            related = parents_of_objects(run, pairs, ranges)
            if not self.with_counts:
                return related, None
            return related, children_per_parent(run, pairs.map(partial(voxels_by_label, "second")), related, ranges)

        return run.each(of_time, range(len(overlapped.frames)))

    def of_points(self, table: "_PointTable", run: Run) -> list[Related]:
        points = run.decide(partial(table.shared, run), assume=_NO_POINTS)
        parents, background = self.parents, self.options.parent_background or 0
        if self.options.parent_background is None:
            find = partial(objects_and_background, self.session, parents, keyword="parent_background")
            parents, background = run.decide(find, assume=(parents, background))
        volumes = [Foreground(volume, background) for volume in label_volumes(run, parents)]
        tiled = TiledPoints.of(run, points, volumes[0])

        def of_time(time: int) -> Related:
            related = tiled.parents(run, time, volumes[time])
            if not self.with_counts:
                return related, None
            found = survey(run, volumes[time])
            ranges = ranges_for(run, volumes[time], found.sample)
            return related, children_per_parent(run, found.tile_sums(), related, ranges)

        return run.each(of_time, range(len(volumes)))


@dataclass(frozen=True)
class _PointTable:
    data: Any
    volume: Image
    options: Relating
    selection: Selection

    def shared(self, run: Run) -> Parts:
        """Copies the points to scratch a piece at a time, with the columns that `TiledPoints` takes."""
        pieces, times, rows, inside = list[Parts](), np.empty(0), 0, 0
        for points in read_point_pieces(self.data, "the children"):
            voxels = self._voxels(points, is_first=not pieces)
            numbers = np.arange(rows, rows + len(points)) + 1
            piece = Table(label=_ids(points, numbers), row=numbers, time=points.times, **vars(voxels))
            pieces.append(Parts.of(run.share("points", {"rows": piece}), "rows"))
            times, rows = np.union1d(times, points.times), rows + len(points)
            inside += int(voxels.is_inside.sum())
        is_region = self.volume.corner is not None
        if rows and not inside and not is_region:
            raise BadVoxels(
                f"No point of {points.name} lies within {self.volume.name}. Check the order of its columns, "
                f"and its unit, which {option('units')} gives."
            )
        if inside < rows:
            fate = "are left out" if is_region else "have no parent"
            log.warning(f"{rows - inside:,} of the {rows:,} points lie outside {self.volume.name}, and {fate}.")
        times, frames = self._frames(points, times)
        return Parts.chained(pieces).map(partial(_in_frames, times, frames, is_region))

    def _voxels(self, points: Points, is_first: bool) -> Table:
        """The nearest `voxel` to each point, as its `flat_index`, and whether the point `is_inside` the volume."""
        volume = self.volume
        require_same_dimensions([points], volume)
        if is_first or any(volume.voxel_size):  # Without a voxel size it only checks and warns, and once is enough.
            [points] = in_common_units({"": points}, self.options.units, volume, self.selection).values()
        axes = zip(points.positions.T, volume.origin, volume.steps, strict=True)
        indices = [np.floor((positions - origin) / step + 0.5) for positions, origin, step in axes]
        indices[0] *= points.has_depth
        shape = volume.volume_shape
        nearest = (index.clip(0, size - 1).astype(np.int64) for index, size in zip(indices, shape, strict=True))
        return Table(voxel=flat_index(nearest, shape), is_inside=Box.whole(shape).holds(three(indices)))

    def _frames(self, like: Points, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the table's times that the volume has, and the index of each among the volume's."""
        at_origin = np.tile(self.volume.origin, (len(times), 1))
        probe = replace(like, positions=at_origin, times=times, has_depth=True, table=None)
        numbers = points_within(probe, self.volume).times
        own = {time: index for index, time in enumerate(self.volume.time_points)}
        # Times are either all renumbered, or some are left out.
        return times if len(numbers) == len(times) else numbers, np.array([own[time] for time in numbers], np.int64)


def _ids(points: Points, row_numbers: np.ndarray) -> np.ndarray:
    if (ids := points.labels) is None:
        return row_numbers
    if (is_wrong := (ids != np.rint(ids)) | (np.abs(ids) >= _LARGEST_ID)).any():
        assert points.table
        line = points.table.lines[int(is_wrong.argmax())]
        raise BadVoxels(f"Line {line} of {points.name} has a label that is no whole number below 2⁵³.")
    return ids.astype(np.int64)


def _in_frames(times: np.ndarray, frames: np.ndarray, is_region: bool, points: Table) -> Table:
    """The points of the chosen time points and region."""
    rows = rows_of(times, points.time)
    is_kept = (rows >= 0) & points.is_inside if is_region else rows >= 0
    return points.without("time")[is_kept].having(frame=frames.take(rows[is_kept]))
