import json
from inspect import unwrap
from typing import Annotated, Any

import typer

import bigseg
from bigseg.api.evaluation import Scoring
from bigseg.cli.options import take, with_options
from bigseg.io.image import Image
from bigseg.io.selection import Selection
from bigseg.log import log
from bigseg.methods.base import Filter, Method
from bigseg.methods.registry import FILTERS, METHODS
from bigseg.runtime.execution import Execution
from bigseg.simulations.base import Simulation
from bigseg.simulations.tissue import Tissue

Input = Annotated[str, typer.Argument(metavar="INPUT", help="A file, a Zarr folder or a Zarr URL.")]
Output = Annotated[str, typer.Argument(metavar="OUTPUT", help="A name that ends in .zarr or .tif.")]
Directory = Annotated[str, typer.Argument(metavar="DIR")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace a result of bigseg's, once the new one is whole.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Mask = Annotated[str | None, typer.Option(help="A volume over the same space, at any resolution; 0 is left out.")]

_SETTINGS: dict[str, Any] = {"no_args_is_help": True, "add_completion": False, "rich_markup_mode": None}
app = typer.Typer(pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}, **_SETTINGS)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"bigseg {bigseg.__version__}")
        raise typer.Exit


@app.callback(help=bigseg.__doc__)
def _bigseg(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only results, warnings and errors.")] = False,
) -> None:
    if quiet:
        log.setLevel("WARNING")


def _show(result: Any, as_json: bool) -> None:
    if isinstance(result, Image | tuple):
        written = [image.name for image in (result if isinstance(result, tuple) else [result])]
        log.info(f"Wrote {' and '.join(written)}.")
        if as_json:
            print(json.dumps({"written": written}))
    else:
        print(json.dumps(result.as_dict()) if as_json else result)


def _group(name: str, text: str) -> typer.Typer:
    app.add_typer(group := typer.Typer(help=text, **_SETTINGS), name=name)
    return group


@app.command()
@with_options(Execution, without=("dry_run",))
def demo(
    folder: Directory = "bigseg-demo", overwrite: Overwrite = False, as_json: Json = False, **options: Any
) -> None:
    """Simulate a small organ, segment it and score the result."""
    _show(bigseg.demo(folder, overwrite=overwrite, **options), as_json)


@app.command()
@with_options(Selection)
def info(image: Input, as_json: Json = False, **options: Any) -> None:
    """Describe an image: axes, shape, type and voxel size."""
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


@app.command()
@with_options(Selection, Execution)
def convert(
    image: Input,
    output: Output,
    labels: Annotated[
        bool, typer.Option("--labels", help="The values are ids: do not average them in the pyramid.")
    ] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Copy an image to OME-Zarr or TIFF."""
    _show(unwrap(bigseg.convert)(image, output, labels=labels, overwrite=overwrite, **options), as_json)


@app.command()
@with_options(Scoring, Selection, Execution)
def evaluate(
    truth: Annotated[str, typer.Argument(metavar="TRUTH")],
    prediction: Annotated[str, typer.Argument(metavar="PREDICTION")],
    mask: Mask = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score a segmentation against the truth."""
    _show(bigseg.evaluate(truth, prediction, mask=mask, **options), as_json)


def _add_method(group: typer.Typer, kind: type[Method]) -> None:
    @group.command(kind.name, help=kind.__doc__)
    @with_options(kind, Selection, Execution)
    def segment(
        image: Input,
        output: Output,
        mask: Mask = None,
        overwrite: Overwrite = False,
        as_json: Json = False,
        **options: Any,
    ) -> None:
        method = take(kind, options)
        _show(unwrap(bigseg.segment)(image, method, output, mask=mask, overwrite=overwrite, **options), as_json)


def _add_filter(group: typer.Typer, kind: type[Filter]) -> None:
    @group.command(kind.name, help=kind.__doc__)
    @with_options(kind, Selection, Execution)
    def filter(
        image: Input, output: Output, overwrite: Overwrite = False, as_json: Json = False, **options: Any
    ) -> None:
        method = take(kind, options)
        _show(unwrap(bigseg.filter)(image, method, output, overwrite=overwrite, **options), as_json)


def _add_simulation(group: typer.Typer, kind: type[Simulation]) -> None:
    @group.command(kind.name, help=kind.__doc__)
    @with_options(kind, Execution)
    def simulate(folder: Directory, overwrite: Overwrite = False, as_json: Json = False, **options: Any) -> None:
        simulation = take(kind, options)
        _show(unwrap(bigseg.simulate)(simulation, folder, overwrite=overwrite, **options), as_json)


for name, text, add, kinds in (
    ("segment", "Label the cells or nuclei of an image.", _add_method, METHODS),
    ("filter", "Smooth or denoise an image.", _add_filter, FILTERS),
    ("simulate", "Write DIR/image.zarr and its labels, DIR/truth.zarr.", _add_simulation, [Tissue]),
):
    group = _group(name, text)
    for kind in kinds:
        add(group, kind)  # type: ignore[arg-type]
