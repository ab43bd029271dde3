"""The command that labels an image."""

from functools import partial
from typing import Annotated, Any

import typer

from bigseg.cli.arguments import Input, Json, Mask, Output, show, take
from bigseg.cli.building import Group
from bigseg.cli.filtering import Before
from bigseg.cli.options import with_options
from bigseg.errors import BigsegError
from bigseg.io.selection import Selection
from bigseg.methods.base import Method
from bigseg.methods.registry import METHODS
from bigseg.pipelines.seeds import Seeding
from bigseg.pipelines.segmentation import segment_image
from bigseg.runtime.execution import Execution
from bigseg.runtime.outputs.image import Writing

_SETTLE = "With --each: choose the settings that are not given once, from all files, so that their results compare."
Settle = Annotated[bool, typer.Option("--settle", help=_SETTLE)]


def _add_method(group: typer.Typer, kind: type[Method]) -> None:
    seeding = [Seeding] if "seeds" in kind.inputs else []

    @group.command(kind.name, help=kind.__doc__)
    @with_options(*seeding, kind, Writing, Selection, Execution, prepare=partial(_settle, kind))
    def segment(
        image: Input,
        output: Output,
        mask: Mask = None,
        filters: Before = None,
        settle: Settle = False,
        as_json: Json = False,
        **options: Any,
    ) -> None:
        method = take(kind, options)
        if settle and not (method := options.pop("settled", None)):
            raise BigsegError("--settle goes with --each.")
        result = segment_image(image, method, output, mask=mask, filters=filters or (), **options)
        record = getattr(result, "provenance", None) or {}
        show(result, as_json, objects=sum(record.get("objects", [])), findings=record.get("findings", []))


def _settle(kind: type[Method], calls: Any, session: Any) -> dict[str, Any]:
    from bigseg.workflows.many_files.settling import settled_for_all

    if not calls[0].arguments["settle"]:
        return {}
    methods = [take(kind, dict(call.arguments)) for call in calls]
    return {"settled": settled_for_all(methods, calls, session)}


segment = Group(_add_method, catalogue=METHODS)
