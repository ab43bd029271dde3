"""The command that writes files for other viewers."""

from typing import Annotated, Any

import typer

import bigseg
from bigseg.api.exporting import MorphoNet, Neuroglancer
from bigseg.cli.arguments import Directory, Json, Labels, Overwrite, Picture, show
from bigseg.cli.building import Group
from bigseg.cli.options import with_options
from bigseg.io.selection import Selection
from bigseg.options import Options
from bigseg.runtime.execution import Execution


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
        show(result, as_json, written=folder)


export = Group(_add_viewer, [MorphoNet, Neuroglancer])
