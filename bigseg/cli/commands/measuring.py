"""Commands that measure labels, and relate them to each other."""

from typing import Annotated, Any

import typer

import bigseg
from bigseg.cli.arguments import Json, Labels, Overwrite, Picture, show
from bigseg.cli.options import with_options
from bigseg.io.selection import Selection
from bigseg.pipelines.measuring import Measuring, measure_labels
from bigseg.pipelines.relating import Relating, relate_objects
from bigseg.pipelines.specimens import Intensities
from bigseg.runtime.execution import Execution

_Table = Annotated[str, typer.Argument(metavar="TABLE", help="A name that ends in .parquet or .csv.")]


@with_options(Intensities, Measuring, Selection, Execution)
def measure(
    labels: Labels,
    table: _Table,
    image: Annotated[
        list[str] | None, typer.Option(metavar="INPUT", help="An image to measure intensities in. May be repeated.")
    ] = None,
    nuclei: Annotated[
        str | None, typer.Option(metavar="LABELS", help="Also measure each cell inside and outside these nuclei.")
    ] = None,
    contacts: Annotated[str | None, typer.Option(metavar="TABLE", help="Also list the cells that touch.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    result = measure_labels(
        labels, table, image=image, nuclei=nuclei, contacts=contacts, overwrite=overwrite, **options
    )
    show(result, as_json, written=table, also=contacts)


@with_options(Relating, Selection, Execution)
def relate(
    parents: Annotated[str, typer.Argument(metavar="PARENTS", help="Labels, such as cells.")],
    children: Annotated[str, typer.Argument(metavar="CHILDREN", help="Labels, or a table of points.")],
    table: _Table,
    counts: Annotated[str | None, typer.Option(metavar="TABLE", help="Also count each parent's children.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    result = relate_objects(parents, children, table, counts=counts, overwrite=overwrite, **options)
    show(result, as_json, written=table, also=counts)


@with_options(Measuring, Selection, Execution)
def report(
    labels: Labels,
    page: Annotated[str, typer.Argument(metavar="REPORT.html")],
    image: Picture = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    show(bigseg.report(labels, page, image=image, overwrite=overwrite, **options), as_json, written=page)
