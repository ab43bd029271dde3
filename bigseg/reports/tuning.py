"""The pages of `tune`."""

from base64 import b64encode
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from bigseg.reports.excerpt import display_range
from bigseg.reports.page import render
from bigseg.reports.plots import Plots

if TYPE_CHECKING:
    import pandas

_LISTED_TRIALS = 30
_OUTLINE = 255, 170, 0


def scores_page(title: str, tuning: Any, options: list[str]) -> str:
    trials, metric, plots = tuning.trials, tuning.metric, Plots()
    best = trials.loc[trials[metric].idxmax()]
    if len(trials) > 100:
        _add_curves(plots, f"{metric.upper()} of every setting", trials, options, metric)
    for name in options:
        others = [other for other in options if other != name]
        line = trials[(trials[others] == best[others]).all(axis=1)].sort_values(name)
        with plots.new(f"{metric.upper()} against {name}, with the rest at its best", name, metric.upper()) as axes:
            axes.plot(line[name], line[metric], marker=".", color="#33507a")
            axes.plot([best[name]], [best[metric]], "o", color="#e08a2e")
            _fit_scale(axes, line[name])
    headline = {metric.upper(): f"{tuning.score:.3f}", **{name: f"{best[name]}" for name in options}}
    tables = {"The best settings": (list(trials), trials.nlargest(_LISTED_TRIALS, metric).astype(object).values)}
    return render(plots, title=title, headline=headline, tables=tables, command=tuning.command, roi=tuning.roi)


def contact_sheet(
    title: str, tuning: Any, trials: "pandas.DataFrame", shown: dict[str, list[Any]], plane: np.ndarray, command: str
) -> str:
    """`shown` has the values of the option that changes from row to row, if any, and then that of the columns."""
    plots, options = Plots(), list(shown)
    _add_curves(plots, "Objects found", trials, options, "objects")
    black, white = display_range(plane)
    grey = (255 * np.clip((plane.astype(float) - black) / (white - black or 1), 0, 1) ** 0.7).astype(np.uint8)
    sheet = [
        (
            " ".join(f"--{name.replace('_', '-')} {trial[name]}" for name in options),
            trial.objects,
            _overlay(grey, trial.slice),
        )
        for _, trial in trials[trials[options].isin(shown).all(axis=1)].iterrows()
    ]
    parts = {"sheet": sheet, "columns": len(shown[options[-1]]), "command": command, "roi": tuning.roi}
    return render(plots, title=title, headline={}, tables={}, **parts)


def _add_curves(plots: Plots, title: str, trials: "pandas.DataFrame", options: list[str], figure: str) -> None:
    from matplotlib import colormaps

    *grouping, along = options
    curves = list(trials.groupby(grouping[0])) if grouping else [("", trials)]
    with plots.new(title, along, figure, width=6) as axes:
        for (value, curve), shade in zip(curves, cycle(np.linspace(0, 0.9, len(curves)))):
            axes.plot(curve[along], curve[figure], marker=".", color=colormaps["viridis"](shade), label=value)
        _fit_scale(axes, trials[along])
        if figure == "objects":
            axes.set_yscale("symlog", linthresh=1)
            axes.set_ylim(bottom=0)
            axes.yaxis.set_major_formatter("{x:,.0f}")
        if grouping:
            axes.legend(title=grouping[0], loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8)


def _fit_scale(axes: Any, values: "pandas.Series") -> None:
    if values.dtype.kind == "f" and 0 < 30 * values.min() < values.max():
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")


def _overlay(grey: np.ndarray, labels: np.ndarray) -> str:
    """Outlines, and a blue tint on the background."""
    from imagecodecs import png_encode

    picture, padded = np.stack([grey] * 3, axis=-1), np.pad(labels, ((0, 1), (0, 1)), "edge")
    picture[labels == 0, 2] = np.maximum(grey[labels == 0], 70)
    picture[(labels != padded[1:, :-1]) | (labels != padded[:-1, 1:])] = _OUTLINE
    return b64encode(png_encode(picture)).decode()
