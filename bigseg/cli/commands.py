import json
from collections.abc import Callable, Sequence
from functools import partial
from inspect import unwrap
from itertools import zip_longest
from typing import Annotated, Any

import typer

import bigseg
from bigseg.api.assay import Assay
from bigseg.api.evaluation import Scoring
from bigseg.api.exporting import MorphoNet, Neuroglancer
from bigseg.api.matching import Matching
from bigseg.api.measurement import Measuring
from bigseg.api.trainer import Training
from bigseg.api.tuning import Searching, free_name
from bigseg.cli.options import TakingPairs, take, with_options
from bigseg.io.selection import Selection
from bigseg.log import log
from bigseg.methods.base import Filter, Method
from bigseg.methods.log_detector import LaplacianOfGaussian
from bigseg.methods.registry import FILTERS, LEARNED, METHODS
from bigseg.options import Options
from bigseg.runtime.execution import Execution
from bigseg.runtime.output import Writing
from bigseg.simulations.artefacts import ARTEFACTS, Artefact
from bigseg.simulations.base import Simulation

Input = Annotated[str, typer.Argument(metavar="INPUT", help="A file, a folder, a glob of slices, or a Zarr URL.")]
Output = Annotated[str, typer.Argument(metavar="OUTPUT", help="NAME.zarr, NAME.tif, or IMAGE.zarr/labels/NAME.")]
Labels = Annotated[str, typer.Argument(metavar="LABELS")]
Picture = Annotated[str | None, typer.Option(metavar="INPUT", help="The image that the labels belong to.")]
Directory = Annotated[str, typer.Argument(metavar="DIR")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace a result of bigseg's, once the new one is whole.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Mask = Annotated[str | None, typer.Option(help="A volume over the same space, at any resolution; 0 is left out.")]


def _show(result: Any, as_json: bool, written: str | None = None) -> None:
    if isinstance(result, bigseg.Plan | bigseg.Scores | bigseg.Matches | bigseg.Tuning):
        print(json.dumps(result.as_dict()) if as_json else result)
        return
    names = [written] if written else [image.name for image in (result if isinstance(result, tuple) else [result])]
    if not written:
        log.info(f"Wrote {' and '.join(names)}.")
    if as_json:
        print(json.dumps({"written": names}))


@with_options(Execution, without=("dry_run",))
def demo(
    folder: Directory = "bigseg-demo", overwrite: Overwrite = False, as_json: Json = False, **options: Any
) -> None:
    _show(bigseg.demo(folder, overwrite=overwrite, **options), as_json)


@with_options(Selection)
def info(image: Input, as_json: Json = False, **options: Any) -> None:
    facts = bigseg.info(image, **options)
    sizes = " × ".join(f"{size:g}" if size else "unknown" for size in facts["voxel_size"] or ())
    made = facts["bigseg"]
    rows = {
        "Axes": facts["axes"].upper(),
        "Shape": " × ".join(map(str, facts["shape"])),
        "Type": facts["dtype"],
        "Voxel size": f"{sizes} µm (Z, Y, X)" if sizes else "unknown",
        "Channels": ", ".join(facts["channels"] or ()),
        "Made by": made and f"bigseg {made['version']} {made['operation']} {json.dumps(made['parameters'])}",
    }
    print(json.dumps(facts) if as_json else "\n".join(f"{name:<12}{text}" for name, text in rows.items() if text))


@with_options(Writing, Selection, Execution)
def convert(
    image: Input,
    output: Output,
    labels: Annotated[
        bool, typer.Option("--labels", help="The values are ids: do not average them in the pyramid.")
    ] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    _show(unwrap(bigseg.convert)(image, output, labels=labels, **options), as_json)


@with_options(Scoring, Selection, Execution)
def evaluate(
    truth: Annotated[str, typer.Argument(metavar="TRUTH")],
    prediction: Annotated[str, typer.Argument(metavar="PREDICTION")],
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Write tables, the error map and a report.")] = None,
    image: Picture = None,
    mask: Mask = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    _show(bigseg.evaluate(truth, prediction, out, image=image, mask=mask, overwrite=overwrite, **options), as_json)


@with_options(Measuring, Selection, Execution)
def measure(
    labels: Labels,
    table: Annotated[str, typer.Argument(metavar="TABLE", help="A name that ends in .parquet or .csv.")],
    image: Picture = None,
    contacts: Annotated[str | None, typer.Option(metavar="TABLE", help="Also list the cells that touch.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    result = bigseg.measure(labels, table, image=image, contacts=contacts, overwrite=overwrite, **options)
    _show(result, as_json, written=table)


@with_options(Measuring, Selection, Execution)
def report(
    labels: Labels,
    page: Annotated[str, typer.Argument(metavar="REPORT.html")],
    image: Picture = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    _show(bigseg.report(labels, page, image=image, overwrite=overwrite, **options), as_json, written=page)


@with_options(Execution)
def benchmark(
    study: Annotated[str, typer.Argument(metavar="STUDY.toml")],
    folder: Directory,
    as_json: Json = False,
    **options: Any,
) -> None:
    _show(bigseg.benchmark(study, folder, **options), as_json, written=folder)


@with_options(LaplacianOfGaussian, Selection, Execution)
def detect(
    image: Input,
    points: Annotated[str, typer.Argument(metavar="POINTS.csv")],
    mask: Mask = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    _show(bigseg.detect(image, points, mask=mask, overwrite=overwrite, **options), as_json, written=points)


@with_options(Matching, Selection, Execution)
def match(
    truth: Annotated[str, typer.Argument(metavar="TRUTH")],
    prediction: Annotated[str, typer.Argument(metavar="PREDICTION")],
    as_json: Json = False,
    **options: Any,
) -> None:
    _show(bigseg.match(truth, prediction, **options), as_json)


@with_options(Assay, bigseg.DerivativesSum, Selection, Execution, without=("channel",))
def chimera(
    image: Input, folder: Directory, overwrite: Overwrite = False, as_json: Json = False, **options: Any
) -> None:
    method = take(bigseg.DerivativesSum, options)
    _show(bigseg.chimera(image, folder, method, overwrite=overwrite, **options), as_json, written=folder)


@with_options(Training, Selection, Execution)
def train(
    method: Annotated[str, typer.Argument(metavar="|".join(kind.name for kind in LEARNED))],
    model: Annotated[str, typer.Argument(metavar="MODEL", help="The file to write, such as model.pt.")],
    pair: Annotated[list[str] | None, typer.Option(metavar="IMAGE LABELS", help="One or more, to learn from.")] = None,
    validate: Annotated[
        list[str] | None, typer.Option(metavar="IMAGE LABELS", help="Default: an end of each pair.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    pairs, held_out = (list(zip_longest(names[::2], names[1::2])) for names in (pair or [], validate or []))
    _show(bigseg.train(method, model, pairs, validation=held_out, overwrite=overwrite, **options), as_json, model)


def _add_viewer(group: typer.Typer, kind: type[Options]) -> None:
    viewer: Any = kind.__name__.lower()

    @group.command(viewer, help=kind.__doc__)
    @with_options(kind, Selection, Execution)
    def export(
        labels: Labels,
        folder: Directory,
        image: Picture = None,
        truth: Annotated[str | None, typer.Option(metavar="LABELS", help="The true labels.")] = None,
        overwrite: Overwrite = False,
        as_json: Json = False,
        **options: Any,
    ) -> None:
        result = bigseg.export(viewer, labels, folder, image=image, truth=truth, overwrite=overwrite, **options)
        _show(result, as_json, written=folder)


def _add_method(group: typer.Typer, kind: type[Method]) -> None:
    @group.command(kind.name, help=kind.__doc__)
    @with_options(kind, Writing, Selection, Execution)
    def segment(
        image: Input,
        output: Output,
        mask: Mask = None,
        as_json: Json = False,
        **options: Any,
    ) -> None:
        method = take(kind, options)
        _show(unwrap(bigseg.segment)(image, method, output, mask=mask, **options), as_json)


def _add_tuning(group: typer.Typer, kind: type[Method]) -> None:
    @group.command(kind.name, help=f"Search the options of `segment {kind.name}` that are not given here.")
    @with_options(Searching, kind, Selection, Execution)
    def tune(
        image: Input,
        truth: Annotated[
            str | None, typer.Option(metavar="LABELS", help="The true labels of some or all cells.")
        ] = None,
        out: Annotated[str | None, typer.Option(metavar="PAGE.html", help=f"Default: tune-{kind.name}.html.")] = None,
        overwrite: Overwrite = False,
        as_json: Json = False,
        **options: Any,
    ) -> None:
        method = take(kind, options)
        _show(bigseg.tune(image, method, truth, out or free_name(method), overwrite=overwrite, **options), as_json)


def _add_filter(function: Callable[..., Any], group: typer.Typer, kind: type[Filter | Artefact]) -> None:
    @group.command(kind.name, help=kind.__doc__)
    @with_options(kind, Writing, Selection, Execution)
    def filter(image: Input, output: Output, as_json: Json = False, **options: Any) -> None:
        method = take(kind, options)
        _show(unwrap(function)(image, method, output, **options), as_json)


def _add_simulation(group: typer.Typer, kind: type[Simulation]) -> None:
    @group.command(kind.name, help=kind.__doc__)
    @with_options(kind, Writing, Execution)
    def simulate(folder: Directory, as_json: Json = False, **options: Any) -> None:
        simulation = take(kind, options)
        _show(unwrap(bigseg.simulate)(simulation, folder, **options), as_json)


_GROUPS: dict[str, tuple[Callable[..., None], Sequence[type]]] = {
    "segment": (_add_method, METHODS),
    "tune": (_add_tuning, METHODS),
    "filter": (partial(_add_filter, bigseg.filter), FILTERS),
    "degrade": (partial(_add_filter, bigseg.degrade), ARTEFACTS),
    "export": (_add_viewer, [MorphoNet, Neuroglancer]),
    "simulate": (_add_simulation, [bigseg.Tissue, bigseg.NuclearStain, bigseg.Chimera]),
}


def build(name: str, text: str) -> Any:
    """One command, or one group of them."""
    app = typer.Typer(
        name=name, help=text, add_completion=False, rich_markup_mode=None, no_args_is_help=name in _GROUPS
    )
    if name in _GROUPS:
        add, kinds = _GROUPS[name]
        for kind in kinds:
            add(app, kind)
    else:
        app.command(name, help=text, cls=TakingPairs)(globals()[name])
    return typer.main.get_command(app)
