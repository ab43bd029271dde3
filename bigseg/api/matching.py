import os
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from bigseg.api.inputs import stack_of
from bigseg.api.labels import with_shared_scale
from bigseg.api.measurement import Layering, measure_objects, measuring_job
from bigseg.errors import BigsegError
from bigseg.io.image import Image
from bigseg.io.opening import open_image
from bigseg.io.points import POINT_SUFFIXES, Points, read_points
from bigseg.io.selection import Selection
from bigseg.log import log
from bigseg.metrics.centroids import Matches
from bigseg.options import Options, Positive, split_options
from bigseg.runtime.execution import Execution
from bigseg.runtime.session import Session, session_for


class Radius(Options):
    radius: Positive = 2.0
    """Centroids no further apart, in µm, may be a pair."""


class Matching(Radius):
    units: Literal["um", "voxel"] | None = None
    """Of tables whose column names do not say, as z_um and z_voxel do."""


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
        volumes = dict(zip(volumes, with_shared_scale(list(volumes.values())), strict=True))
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
