"""The command that searches a method's options."""

import os
from itertools import chain, count
from typing import Annotated, Any

import typer

import bigseg
from bigseg.cli.arguments import Input, Json, Overwrite, show, take
from bigseg.cli.building import Group
from bigseg.cli.options import with_options
from bigseg.io.selection import Selection
from bigseg.methods.base import Method
from bigseg.methods.registry import SELF_CONTAINED
from bigseg.runtime.execution import Execution
from bigseg.workflows.many_files.listing import File
from bigseg.workflows.tuning.region import Searching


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
        # The files of --each would all find the same name free.
        is_one_of_many = "client" in options
        out = out or _free_name(f"tune-{kind.name}-{File(image).name}" if is_one_of_many else f"tune-{kind.name}")
        show(bigseg.tune(image, method, truth, out, overwrite=overwrite, **options), as_json)


def _free_name(stem: str) -> str:
    names = chain([f"{stem}.html"], (f"{stem}-{number}.html" for number in count(2)))
    return next(name for name in names if not os.path.lexists(name))


tune = Group(_add_tuning, catalogue=SELF_CONTAINED)
