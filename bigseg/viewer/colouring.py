"""Shows each object with its value of a measurement.

The result is an image that is painted as it is read. A colour for each label would take minutes for a million objects.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas

from bigseg.errors import BigsegError
from bigseg.geometry import Box
from bigseg.io.parquet import DataFrame, in_memory
from bigseg.viewer.pyramids import Level
from bigseg.viewer.reader import LayerData
from bigseg.viewer.shown import Shown

_QUANTILES = 0.01, 0.99
# Okabe and Ito's colours, which stay apart for the colour-blind.
_KINDS = {
    "bluish green": "#009e73",
    "orange": "#e69f00",
    "sky blue": "#56b4e9",
    "purple": "#cc79a7",
    "vermilion": "#d55e00",
    "yellow": "#f0e442",
    "blue": "#0072b2",
    "white": "#ffffff",
}


def coloured(labels: Shown, objects: DataFrame, column: str) -> tuple[LayerData, str]:
    """The layer, and a sentence that explains its colours. Objects without a value are transparent."""
    table = in_memory(objects[["time", "label", column]])
    values = table[column]
    if not values.notna().any():
        raise BigsegError(f"No object has a value of {column}.")
    is_number = values.dtype.kind in "iuf"
    numbers, style, legend = _gradient(values) if is_number else _kinds(values)
    lookup = {
        time: rows.sort_values("label")
        for time, rows in table[["time", "label"]].assign(value=numbers.astype(np.float32)).groupby("time")
    }
    keywords = {"name": column, "rgb": False, "opacity": 0.75, "projection_mode": "none"} | labels.geometry() | style
    return (labels.arrays(partial(_paint, lookup), np.float32), keywords, "image"), legend


def _gradient(values: pandas.Series) -> tuple[np.ndarray, dict[str, Any], str]:
    numbers = values.to_numpy(float, na_value=np.nan)
    low, high = np.quantile(np.nan_to_num(numbers[~np.isnan(numbers)]), _QUANTILES).tolist()
    style = {"colormap": "viridis", "contrast_limits": (low, high if high > low else low + max(1, abs(low)))}
    return numbers, style, f"{values.name} runs from {low:.4g} (purple) to {high:.4g} (yellow)."


def _kinds(values: pandas.Series) -> tuple[np.ndarray, dict[str, Any], str]:
    from napari.utils import Colormap

    kinds = pandas.Categorical(values).remove_unused_categories()
    count = len(kinds.categories)
    if count > len(_KINDS):
        raise BigsegError(f"{values.name} is text with {count:,} different values; the limit is {len(_KINDS)}.")
    colours = list(_KINDS.values())
    colormap = Colormap(
        colours, name="bigseg kinds", interpolation="zero", controls=np.linspace(0, 1, len(colours) + 1)
    )
    legend = "; ".join(f"{kind}: {colour}" for kind, colour in zip(kinds.categories, _KINDS, strict=False))
    style = {"colormap": colormap, "contrast_limits": (-0.5, len(colours) - 0.5)}
    return np.where(kinds.codes < 0, np.nan, kinds.codes), style, f"{legend}."


def _paint(lookup: dict[Any, pandas.DataFrame], level: Level, frame: int, box: Box) -> np.ndarray:
    rows = lookup.get(level.image.time_points[frame])
    if rows is None:
        return np.full(box.shape, np.nan, np.float32)
    ids, known = level.read(frame, box), rows["label"].to_numpy()
    found = np.minimum(np.searchsorted(known, ids), len(known) - 1)
    return np.where((known[found] == ids) & (ids != 0), rows["value"].to_numpy()[found], np.float32(np.nan))
