"""The command that trains a network."""

from itertools import zip_longest
from typing import Annotated, Any

import typer

import bigseg
from bigseg.cli.arguments import Json, Overwrite, show
from bigseg.cli.options import with_options
from bigseg.io.selection import Selection
from bigseg.methods.registry import TRAINABLE
from bigseg.runtime.execution import Execution
from bigseg.workflows.training.trainer import Training


@with_options(Training, Selection, Execution, each=False)
def train(
    method: Annotated[str, typer.Argument(metavar="|".join(TRAINABLE))],
    model: Annotated[str, typer.Argument(metavar="MODEL", help="The file to write, such as model.npz or model.pt.")],
    pair: Annotated[list[str] | None, typer.Option(metavar="IMAGE LABELS", help="One or more, to learn from.")] = None,
    validate: Annotated[
        list[str] | None, typer.Option(metavar="IMAGE LABELS", help="Default: an end of each pair.")
    ] = None,
    invert: Annotated[bool, typer.Option("--invert", help="For cells and nuclei: the stain is dark.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    options |= {"invert": True} if invert else {}
    pairs, held_out = (list(zip_longest(names[::2], names[1::2])) for names in (pair or [], validate or []))
    show(bigseg.train(method, model, pairs, validation=held_out, overwrite=overwrite, **options), as_json, model)
