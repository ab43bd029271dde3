"""Tables as layers: tracks with their lineage, or else points."""

import os
from typing import Any

import numpy as np

from bigseg.errors import BigsegError
from bigseg.io.lineages import track_columns
from bigseg.io.points import read_points
from bigseg.viewer.shown import Shown

TRACKS_TABLE = "tracks.csv"  # in a result of `track`
_POINT_VOXELS = 6  # the diameter of a point


def table_layer(path: str, base: Shown | None) -> tuple[Any, dict[str, Any], str]:
    """Positions are in µm, unless the table says that they count the voxels of the `base`."""
    points, name = read_points(path, path), os.path.basename(path).partition(".")[0]
    if base:
        points = points.scaled(base.placed.steps, base.placed.origin)
    unit = base.geometry()["units"][-1] if base else "pixel" if points.unit == "voxel" else "um"
    rows = np.column_stack([points.times, points.positions]) if points.has_times else points.positions
    axes = slice(-rows.shape[1], None)
    keywords = {"name": name, "axis_labels": tuple("tzyx")[axes], "units": ("pixel", unit, unit, unit)[axes]}
    try:
        tracks, parents = track_columns(points)
    except BigsegError:
        size = _POINT_VOXELS * abs(base.placed.steps[2] if base else 1)
        return rows, keywords | {"size": size, "out_of_slice_display": True}, "points"
    if not points.has_times or not len(points):
        raise BigsegError(f"{path} needs a column called time, and at least one row.")

    is_daughter = (parents > 0) & np.isin(parents, tracks)
    pairs = zip(tracks[is_daughter].tolist(), parents[is_daughter].tolist(), strict=True)
    return np.column_stack([tracks, rows]), keywords | {"graph": {track: [parent] for track, parent in pairs}}, "tracks"
