"""Follows objects through time."""

import os
import pathlib
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bigseg.errors import BadVoxels, BigsegError
from bigseg.io.folder import Folder, storage_errors
from bigseg.io.intervals import Interval
from bigseg.io.selection import Selection
from bigseg.io.writers.ome_zarr import Description, write_group
from bigseg.ops.write import write_pyramid
from bigseg.options import Options
from bigseg.pipelines.job import Job
from bigseg.pipelines.labels import open_aligned
from bigseg.pipelines.points import is_table
from bigseg.pipelines.results import Path
from bigseg.reports.tracks import Overview
from bigseg.runtime.execution import Execution
from bigseg.runtime.outputs.files import ResultFolder
from bigseg.runtime.plan import Plan
from bigseg.runtime.run import Run
from bigseg.runtime.session import Session, session_for
from bigseg.tracking.exports import LABELS, Challenge, Geff, Relabelling
from bigseg.tracking.movie import gather, require_distinct
from bigseg.tracking.numbering import number_tracks
from bigseg.tracking.parts import link_movie
from bigseg.tracking.tables import Tables, Writer
from bigseg.wording import option
from bigseg.workflows.tracking.time_lapses import LabelMovie, PointMovie

if TYPE_CHECKING:
    import pandas

GEFF, CHALLENGE, PAGE = "tracks.geff", "ctc", "report.html"


class Tracking(Options):
    geff: bool = False
    """Also write DIR/tracks.geff, the graph that other tracking tools read."""
    ctc: bool = False
    """Also write DIR/ctc, in the format of the Cell Tracking Challenge. It needs labels."""
    interval: str | None = None
    """The time from one time point to the next, such as "90 s" or "2 min"; overrides the file."""
    background: int | None = None
    """The background's id, besides 0. Default: 1 in files with the MARS convention."""

    def stated_interval(self) -> Interval | None:
        if self.interval is None:
            return None
        unit = self.interval.lstrip("0123456789. ")
        with suppress(ValueError):
            if interval := Interval.stated(self.interval.removesuffix(unit), unit):
                return interval
        raise BigsegError(f'Invalid interval {self.interval!r}: give a number and a unit, such as "90 s" or "2 min".')


@dataclass(frozen=True)
class Tracks:
    """A folder of results, and what it holds. It can stand for its path.

    Attributes
    ----------
    folder
        The folder's path.
    objects, tracks, links, divisions
        How many of each there are.
    gaps
        The links that pass over time points in which their object was missed.
    doubtful_links
        The links that are worth a look. The report lists them.
    false, splits, merges
        The faults that were found in the segmentation.

    Examples
    --------
    >>> tracks = bigseg.track("movie_labels.tif", "tracks")  # doctest: +SKIP
    >>> tracks.table().columns[:3].tolist()  # doctest: +SKIP
    ['time', 'track', 'parent']
    """

    folder: str
    objects: int
    tracks: int
    links: int
    divisions: int
    gaps: int
    doubtful_links: int
    false: int
    splits: int
    merges: int

    def __fspath__(self) -> str:
        return self.folder

    def table(self) -> "pandas.DataFrame":
        """Reads tracks.csv, which has a row per object and time."""
        return self._read("tracks.csv")

    def summary(self) -> "pandas.DataFrame":
        """Reads summary.csv, which has a row per track."""
        return self._read("summary.csv")

    def as_dict(self) -> dict[str, Any]:
        return {"written": [self.folder]} | {name: value for name, value in vars(self).items() if name != "folder"}

    def __str__(self) -> str:
        return (
            f"{self.objects:,} objects in {self.tracks:,} tracks, with {self.divisions:,} divisions.\n"
            f"Bridged {self.gaps:,} gaps, and found {self.false:,} false objects, {self.splits:,} splits and "
            f"{self.merges:,} merges.\n"
            f"{self.doubtful_links:,} of {self.links:,} links are doubtful: see {os.path.join(self.folder, PAGE)}."
        )

    def _read(self, name: str) -> "pandas.DataFrame":
        import pandas

        return pandas.read_csv(os.path.join(self.folder, name), engine="pyarrow")


def track_objects(
    objects: Any,
    out: Path,
    image: Any,
    overwrite: bool,
    tracking: Tracking,
    selection: Selection,
    execution: Execution,
    client: Any,
) -> Tracks | Plan:
    """The work of `bigseg.track`."""
    with session_for(execution, client) as session:
        source = _open(objects, image, selection, tracking, session)
        is_wanted = {GEFF: tracking.geff, CHALLENGE: tracking.ctc, LABELS: isinstance(source, LabelMovie)}
        names = [*Tables.NAMES, PAGE, *filter(is_wanted.get, is_wanted)]
        output = ResultFolder(out, names, overwrite, inputs=source.inputs)
        if not output.place.is_local:
            raise BigsegError(f"Cannot write {output.name}: tracks go to a folder on a file system.")
        parameters = tracking.model_dump() | source.parameters
        job = Job("track", parameters, source.images, source.shape, session, output)
        totals: dict[str, int] = {}
        build = partial(_build, job, source, tracking, totals)
        if execution.dry_run:
            return job.plan_writing(build)
        job.write(build)
    return Tracks(output.name, **totals)


def _open(
    objects: Any, image: Any, selection: Selection, tracking: Tracking, session: Session
) -> PointMovie | LabelMovie:
    interval = tracking.stated_interval()
    if is_table(objects):
        if image is not None or tracking.ctc or tracking.background is not None:
            options = f"{option('image')}, {option('ctc')} and {option('background')}"
            raise BigsegError(f"{options} need labels, and not a table of points.")
        return PointMovie(objects, "the points", selection, interval)
    [labels], picture = open_aligned({"the labels": objects}, image, selection)
    return LabelMovie(labels, picture and picture.single_channel(), tracking.background, interval, session)


def _build(
    job: Job, source: PointMovie | LabelMovie, tracking: Tracking, totals: dict[str, int], run: Run, workspace: Folder
) -> Folder:
    has_labels = isinstance(source, LabelMovie)
    movie = gather(run, source.pieces(run))
    if not len(movie.times):
        raise BadVoxels(f"There is nothing to track: {source.name} holds no objects.")
    if not has_labels:
        run.decide(partial(require_distinct, movie, source.name))
    time_points = np.array(source.labels.time_points) if isinstance(source, LabelMovie) else movie.times
    result = workspace / "result"
    folder, linked = pathlib.Path(result.path), link_movie(run, movie)
    relabelling = Relabelling(run) if has_labels else None

    def write_tables() -> Challenge | None:
        with storage_errors(f"write {result}"):
            folder.mkdir(parents=True, exist_ok=True)
            overview = Overview(folder / PAGE, os.path.basename(source.name.rstrip("/")), movie.times)
            challenge = Challenge(folder / CHALLENGE) if tracking.ctc else None
            graph = Geff(folder / GEFF, source.interval, source.is_in_um, LABELS if has_labels else None)
            tables = Tables(folder, time_points[-1], source.interval)
            writers: list[Writer | None] = [tables, overview, relabelling, challenge, graph if tracking.geff else None]
            for objects in number_tracks(linked, time_points):
                for writer in filter(None, writers):
                    writer.add(objects)
            for writer in filter(None, writers):
                writer.close()
        totals.update(overview.totals)
        return challenge

    challenge = run.decide(write_tables)
    if isinstance(source, LabelMovie) and relabelling:
        description = Description.like(replace(source.labels, interval=source.interval), is_labels=True)
        tracked = relabelling.volumes(source.volumes, "track", np.uint32)
        write_pyramid(run, result / LABELS, description, tracked, description.levels)
        numbered = {"labels": True, "numbered": True}
        run.decide(lambda: write_group(result / LABELS, job.operation, description, job.provenance | numbered))
        if challenge:
            challenge.write_masks(run, relabelling, source.volumes)
    return result
