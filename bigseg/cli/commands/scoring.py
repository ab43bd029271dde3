"""The command that scores labels against the truth."""

from typing import Annotated, Any

import typer

import bigseg
from bigseg.cli.arguments import Json, Mask, Overwrite, Picture, show
from bigseg.cli.options import with_options
from bigseg.io.selection import Selection
from bigseg.pipelines.evaluating import Scoring
from bigseg.runtime.execution import Execution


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
    show(bigseg.evaluate(truth, prediction, out, image=image, mask=mask, overwrite=overwrite, **options), as_json)
