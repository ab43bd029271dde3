"""Commands that filter, mask and degrade images."""

from typing import Any

import typer

from bigseg.cli.arguments import Input, Json, Output, show, take
from bigseg.cli.building import Group
from bigseg.cli.filtering import Before, Then
from bigseg.cli.options import with_options
from bigseg.filters.base import Filter
from bigseg.filters.registry import FILTERS
from bigseg.io.selection import Selection
from bigseg.pipelines.degradation import degrade_image
from bigseg.pipelines.filtering import filter_image
from bigseg.pipelines.masking import Masking, mask_image
from bigseg.runtime.execution import Execution
from bigseg.runtime.outputs.image import Writing
from bigseg.simulations.artefacts import ARTEFACTS, Artefact


@with_options(Masking, Writing, Selection, Execution)
def mask(image: Input, output: Output, filters: Before = None, as_json: Json = False, **options: Any) -> None:
    result = mask_image(image, output, filters=filters or (), **options)
    record = getattr(result, "provenance", None) or {}
    show(result, as_json, findings=record.get("findings", []))


def _add_filter(group: typer.Typer, kind: type[Filter]) -> None:
    @group.command(kind.name, help=kind.__doc__)
    @with_options(kind, Writing, Selection, Execution)
    def filter(image: Input, output: Output, then: Then = None, as_json: Json = False, **options: Any) -> None:
        chain = [take(kind, options), *(then or ())]
        show(filter_image(image, chain, output, **options), as_json)


def _add_artefact(group: typer.Typer, kind: type[Artefact]) -> None:
    @group.command(kind.name, help=kind.__doc__)
    @with_options(kind, Writing, Selection, Execution)
    def degrade(image: Input, output: Output, as_json: Json = False, **options: Any) -> None:
        artefact = take(kind, options)
        show(degrade_image(image, artefact, output, **options), as_json)


filter = Group(_add_filter, catalogue=FILTERS)
degrade = Group(_add_artefact, ARTEFACTS)
