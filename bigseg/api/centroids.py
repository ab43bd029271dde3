"""Detecting centroids, matching them, and the chimera assay."""

import os
from dataclasses import replace
from inspect import unwrap
from typing import Any, Literal

import numpy as np

from bigseg.api.inputs import MaskInput, mask_volumes, note_missing_voxel_size, stack_of
from bigseg.api.job import Job
from bigseg.api.measurement import Layering, measure_objects, measuring_job
from bigseg.api.results import Path
from bigseg.api.segmentation import segment
from bigseg.errors import BigsegError
from bigseg.io.image import Image
from bigseg.io.opening import open_image
from bigseg.io.points import POINT_SUFFIXES, Points, read_points
from bigseg.io.selection import Selection
from bigseg.io.tables import encode_table
from bigseg.kernels.table import Table
from bigseg.log import log
from bigseg.methods.base import Method
from bigseg.methods.derivatives_sum import DerivativesSum
from bigseg.methods.log_detector import LaplacianOfGaussian
from bigseg.metrics.centroids import Matches, sensitivity_by_region
from bigseg.ops.staging import staged
from bigseg.options import Options, Positive, VoxelSize, split_options
from bigseg.runtime.execution import Execution
from bigseg.runtime.files import ResultFile, ResultFolder
from bigseg.runtime.output import Output
from bigseg.runtime.plan import Plan
from bigseg.runtime.run import Run
from bigseg.runtime.session import Session, session_for


class Radius(Options):
    radius: Positive = 2.0
    """Centroids no further apart, in µm, may be a pair."""


class Matching(Radius):
    units: Literal["um", "voxel"] | None = None
    """Of tables whose column names do not say, as z_um and z_voxel do."""


class Assay(Radius):
    dense: int | str = 0
    """The channel in which all nuclei are stained."""
    sparse: int | str = 1
    """The channel in which a few are."""
    region: VoxelSize = (61, 35, 35)
    """Z,Y,X in µm of the regions in which density and sensitivity are counted."""


def detect(
    image: Any,
    out: Path | None = None,
    *,
    mask: Any = None,
    overwrite: bool = False,
    client: Any = None,
    **options: Any,
) -> Any:
    """Finds bright blobs with the Laplacian of Gaussian, and returns their centroids as a `pandas.DataFrame`.

    Its columns name their unit: z_um, y_um, x_um or, without a voxel size, z_voxel and so on. `out` ends in .csv or
    .parquet. `options` are those of `segment`, and diameter and threshold.
    """
    import pandas

    detector, selection, execution = split_options(options, LaplacianOfGaussian, Selection, Execution)
    source, inside = open_image(image, selection).single_channel(), MaskInput.open(mask, image, selection)
    file, first = (
        None if out is None else ResultFile(out, (".csv", ".parquet"), overwrite),
        stack_of(source, source.frames[0]),
    )
    note_missing_voxel_size(source)

    def work(run: Run) -> list[Table]:
        readable, masks = staged(run, source), mask_volumes(run, inside, len(source.frames))
        return [
            detector.detect(run, stack_of(readable, frame, mask))
            for frame, mask in zip(source.frames, masks, strict=True)
        ]

    with session_for(execution, client) as session:
        inputs = [source, *([inside.image] if inside else [])]
        job = Job(
            "detect", detector.model_dump(), inputs, source.shape, lambda tiling: detector.cost(tiling, first), session
        )
        if execution.dry_run:
            return job.plan()
        blobs = Table.concat(
            [each.having(time=np.full(len(each), time)) for time, each in enumerate(job.compute(work))]
        )
    positions, unit = blobs.position * first.spacing + source.origin, "um" if any(source.voxel_size) else "voxel"
    columns = {f"{axis}_{unit}": positions[:, number] for number, axis in enumerate("zyx")}
    table = pandas.DataFrame(
        ({"time": blobs.time} if "t" in source.axes else {}) | columns | {"response": blobs.response}
    )
    if file:
        file.write(encode_table(table, file.name))
        log.info(f"Wrote {len(table):,} centroid(s) to {file.name}.")
    return table


def match(truth: Any, prediction: Any, *, client: Any = None, **options: Any) -> Any:
    """Pairs centroids one to one, and returns `Matches`.

    Each side is a label volume, or a table: a file or a `pandas.DataFrame` with columns z, y and x. `options` are
    those of `segment`, and radius and units.
    """
    matching, selection, execution = split_options(options, Matching, Selection, Execution)
    named = {"the truth": truth, "the prediction": prediction}
    volumes = {
        name: open_image(side, selection, name).single_channel() for name, side in named.items() if not _is_table(side)
    }
    scaled = next((volume for volume in volumes.values() if any(volume.voxel_size)), None)
    if scaled:
        volumes = {
            name: each if any(each.voxel_size) else replace(each, voxel_size=scaled.voxel_size, origin=scaled.origin)
            for name, each in volumes.items()
        }
    tables = {name: read_points(side, name) for name, side in named.items() if name not in volumes}
    spacing = stack_of(scaled, scaled.frames[0]).spacing if scaled else selection.voxel_size
    tables = _in_common_units(tables, matching.units, spacing, has_volume=bool(volumes))
    with session_for(execution, client) as session:
        if execution.dry_run:
            if not volumes:
                raise BigsegError("Matching two tables needs no plan; leave out --dry-run.")
            return measuring_job(session, next(iter(volumes.values())), None).plan()
        points = tables | {name: centroids_of(session, volume) for name, volume in volumes.items()}
    return Matches.of(points["the truth"], points["the prediction"], matching.radius)


def chimera(
    image: Any, out: Path, method: Method | None = None, *, overwrite: bool = False, client: Any = None, **options: Any
) -> Any:
    """The chimera assay: how many nuclei of the sparse channel are found in the dense one, against local density.

    Returns a `pandas.DataFrame` with a row per region, and the mean and deviation of its sensitivity over time. The
    folder `out` gets that, both segmentations and a plot. `options` are those of `segment` and of `Assay`.
    """
    from bigseg.reports.plots import Plots

    assay, selection, execution = split_options(options, Assay, Selection, Execution)
    channels = {
        name: open_image(image, selection.model_copy(update={"channel": getattr(assay, name)}))
        for name in ("sparse", "dense")
    }
    folder, method = ResultFolder(out, ["regions.csv", "sensitivity.svg"], overwrite), method or DerivativesSum()
    with session_for(execution, client) as session:
        places = {name: f"{os.fspath(out)}/{name}.zarr" for name in channels}
        for place in places.values():
            Output(place, overwrite=True).require_replaceable()
        arguments = [(channel, method, places[name]) for name, channel in channels.items()]
        if execution.dry_run:
            return Plan.then(*(segment(*each, dry_run=True, client=session) for each in arguments))
        table = assay_of(session, [unwrap(segment)(*each, overwrite=True, client=session) for each in arguments], assay)
    (plots := Plots()).add_assay("assay", {method.name: table})
    folder.write([("regions.csv", encode_table(table, ".csv")), ("sensitivity.svg", plots["assay"].encode())])
    log.info(f"Mean sensitivity {table.sensitivity.mean():.3f} in {len(table):,} region(s); wrote {folder.name}.")
    return table


def assay_of(session: Session, sparse_and_dense: list[Image], assay: Assay) -> Any:
    labels = sparse_and_dense[0]
    spacing = np.array(stack_of(labels, labels.frames[0]).spacing)
    corner = labels.origin - spacing / 2
    sides = [centroids_of(session, each) for each in sparse_and_dense]
    sparse, dense = (replace(side, positions=side.positions - corner) for side in sides)
    return sensitivity_by_region(
        sparse, dense, assay.radius, spacing * labels.volume_shape, np.array(assay.region), len(labels.frames)
    )


def centroids_of(session: Session, labels: Image) -> Points:
    cells = measure_objects(session, labels, None, Layering(), None).cells
    times = cells.time.to_numpy() if "time" in cells else np.zeros(len(cells))
    return Points(
        labels.name, cells.filter(regex="^centroid_").to_numpy(), times, "um" if any(labels.voxel_size) else "voxel"
    )


def _is_table(side: Any) -> bool:
    return (
        os.fspath(side).lower().endswith(POINT_SUFFIXES)
        if isinstance(side, str | os.PathLike)
        else hasattr(side, "columns")
    )


def _in_common_units(tables: dict[str, Points], given: str | None, spacing: Any, has_volume: bool) -> dict[str, Points]:
    """µm where a voxel size is known or the tables are in µm; else whatever they are in, which is said."""
    tables = {name: replace(table, unit=table.unit or given) for name, table in tables.items()}
    units, silent = (
        {table.unit for table in tables.values()},
        [table.name for table in tables.values() if not table.unit],
    )
    if units == {None} and not has_volume:
        meaning = "voxels, since a voxel size is given" if spacing else "the unit of the radius"
        log.warning(f"The tables do not name their unit; it is taken to be {meaning}. --units says otherwise.")
        return {name: replace(table, positions=table.positions * (spacing or 1)) for name, table in tables.items()}
    if silent and (spacing or not has_volume):
        raise BigsegError(f"{silent[0]} does not say whether it is in voxels or µm. Give --units voxel or --units um.")
    if spacing:
        return {
            name: replace(table, positions=table.positions * (spacing if table.unit == "voxel" else 1))
            for name, table in tables.items()
        }
    if "um" in units and (has_volume or "voxel" in units):
        raise BigsegError("One side is in µm and the other in voxels of unknown size. Give --voxel-size Z,Y,X.")
    if "um" not in units:
        log.warning("No voxel size is known, so positions and the radius are taken to be in voxels.")
    return tables
