"""A study's tables and plots: Table 1 and Figures 5 to 9 of Kar et al."""

from typing import TYPE_CHECKING

from bigseg.io.tables import encode_table
from bigseg.study.file import CLEAN

if TYPE_CHECKING:
    import pandas

_FIGURES = {"vji": "VJI", "oversegmentation": "Over-segmentation, %", "undersegmentation": "Under-segmentation, %"}
_MEANS = _FIGURES | {"missing": "Missing, %", "seconds": "Seconds"}
_PLOTS = [f"{figure}{part}.svg" for part in ("", "_by_artefact") for figure in _FIGURES] + [
    "vji_by_layer.svg",
    "seconds.svg",
]
SUMMARY_FILES = ["scores.csv", "scores.parquet", "table1.csv", "artefacts.csv", *_PLOTS, "report.html"]


def summary_files(scores: "pandas.DataFrame", title: str) -> list[tuple[str, bytes]]:
    """`scores` has a row per stack, method, artefact and layer."""
    from bigseg.reports.page import render
    from bigseg.reports.plots import Plots

    whole = scores[scores.layer == "all"]
    clean, plots, titles = whole[whole.artefact == CLEAN], Plots(), {}
    table1, by_artefact = (_means(rows, keys) for rows, keys in ((clean, ["method"]), (whole, ["method", "artefact"])))
    layers = scores[(scores.layer != "all") & (scores.artefact == CLEAN) & (scores.truth_objects > 0)]
    wanted = [
        (f"{figure}.svg", f"{name} on the clean stacks", clean, figure, "artefact") for figure, name in _FIGURES.items()
    ]
    wanted += [("vji_by_layer.svg", "VJI by layer", layers, "vji", "layer")]
    wanted += [("seconds.svg", "Time to segment", clean.dropna(subset="seconds"), "seconds", "artefact")]
    if len(whole) > len(clean):
        wanted += [
            (f"{figure}_by_artefact.svg", f"{name} with artefacts", whole, figure, "artefact")
            for figure, name in _FIGURES.items()
        ]
    for file, caption, rows, figure, by in wanted:
        if len(rows):
            plots.add_boxes(caption, rows, figure, by, _MEANS[figure])
            titles[file] = caption

    shown = {
        "Means over the clean stacks": table1,
        "Means with each artefact": by_artefact,
        "Every run": whole[["stack", "method", "artefact", *_MEANS]],
    }
    tables = {
        caption: (
            [_MEANS.get(name, name.capitalize()) for name in table],
            table.astype(object).fillna("").to_numpy().tolist(),
        )
        for caption, table in shown.items()
    }
    headline = {f"{name.capitalize()}s": whole[name].nunique() for name in ("stack", "method")} | {"Runs": len(whole)}
    data = {"scores.csv": scores, "scores.parquet": scores, "table1.csv": table1, "artefacts.csv": by_artefact}
    return [
        *((name, encode_table(table, name)) for name, table in data.items()),
        *((file, plots[caption].encode()) for file, caption in titles.items()),
        ("report.html", render(plots, title=title, headline=headline, tables=tables).encode()),
    ]


def _means(rows: "pandas.DataFrame", keys: list[str]) -> "pandas.DataFrame":
    groups = rows.groupby(keys, sort=False)
    return groups[list(_MEANS)].mean().assign(stacks=groups.size()).reset_index()
