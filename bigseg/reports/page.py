"""HTML pages that stand alone: they load nothing, and their policy forbids them to."""

from base64 import b64encode
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from bigseg.metrics.scores import Scores
from bigseg.reports.excerpt import Shown, as_columns
from bigseg.reports.plots import VERDICT_COLOURS, Plots
from bigseg.version import __version__

if TYPE_CHECKING:
    import pandas

_LISTED_CELLS = 200
_SCORES = {
    "truth_objects": "Cells",
    "vji": "VJI",
    "correct": "Correct, %",
    "oversegmentation": "Over, %",
    "undersegmentation": "Under, %",
    "many_to_many": "Many-to-many, %",
    "missing": "Missing, %",
    "seg": "SEG",
    "aji": "AJI",
    "vi_split": "VI split",
    "vi_merge": "VI merge",
    "adapted_rand_error": "Rand error",
    "f1": "F1",
    "ap": "AP",
    "pq": "PQ",
}


def evaluation_page(shown: Shown, scores: Scores, cells: "pandas.DataFrame", profile: "pandas.DataFrame | None") -> str:
    plots = Plots()
    if len(cells):
        plots.add_scores(scores, cells, shown.unit)
    headline = {
        "Volume-averaged Jaccard": f"{scores.vji:.3f}",
        "Over-segmentation": f"{scores.oversegmentation:.1f} %",
        "Under-segmentation": f"{scores.undersegmentation:.1f} %",
        "Missing": f"{scores.missing:.1f} %",
        "Cells, true / found": f"{scores.truth_objects:,} / {scores.predicted_objects:,}",
    }
    rows = [[row["layer"], *(row[name] for name in _SCORES)] for row in scores.as_rows() if row["truth_objects"]]
    return _cells_page(
        shown,
        cells,
        profile,
        plots,
        title=f"{shown.names[1]} against {shown.names[0]}",
        headline=headline,
        tables={f"Scores by layer (F1, AP and PQ at IoU {scores.iou:g})": (["Layer", *_SCORES.values()], rows)},
        listing=("The truth's cells that were found worst", cells.nsmallest(_LISTED_CELLS, "jaccard")),
    )


def quality_page(shown: Shown, cells: "pandas.DataFrame", profile: "pandas.DataFrame | None") -> str:
    plots, typical = Plots(), cells.volume.median()
    if len(cells):
        plots.add_quality(cells, shown.unit)
    headline = {
        "Cells": f"{len(cells):,}",
        f"Median volume, {shown.unit}³": f"{typical:,.4g}" if len(cells) else "–",
        "Under a tenth of that": f"{(cells.volume < typical / 10).sum():,}",
        "Over five times that": f"{(cells.volume > typical * 5).sum():,}",
        "On the border": f"{cells.touches_border.sum():,}",
    }
    # The border explains a small cell, but not a large one.
    oddness = np.log(cells.volume / typical).where(lambda ratio: (ratio > 0) | ~cells.touches_border, 0).abs()
    listing = "The cells of the most unusual size", cells.loc[oddness.nlargest(_LISTED_CELLS).index]
    return _cells_page(
        shown, cells, profile, plots, title=shown.names[0], headline=headline, tables={}, listing=listing
    )


def render(plots: Plots, **parts: Any) -> str:
    """`parts` are title, headline and tables, each of which is a header and rows; and for cells, `viewer`."""
    pages = jinja2.Environment(loader=jinja2.PackageLoader("bigseg.reports", "assets"), autoescape=True)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    pages.filters["figure"] = lambda value: f"{value:.3f}" if isinstance(value, float) else value
    pages.globals["asset"] = lambda name: pages.loader.get_source(pages, name)[0]  # type: ignore[union-attr]
    pictures = {title: b64encode(svg.encode()).decode() for title, svg in plots.items()}
    return pages.get_template("page.html").render(plots=pictures, version=__version__, **parts)


def _cells_page(
    shown: Shown,
    cells: "pandas.DataFrame",
    profile: "pandas.DataFrame | None",
    plots: Plots,
    listing: tuple[str, "pandas.DataFrame"],
    **parts: Any,
) -> str:
    if len(cells):
        plots.add_shapes(cells, shown.unit)
    if profile is not None and len(profile):
        plots.add_walls(profile, shown.unit)
    viewer = shown.packed() | {"listed": as_columns(listing[1]), "verdicts": list(VERDICT_COLOURS.items())}
    return render(plots, viewer=viewer, listing=listing[0], unit=shown.unit, **parts)
