"""Commands that describe and copy images."""

import json
from typing import Annotated, Any

import typer

from bigseg.cli.arguments import Input, Json, Output, say, show
from bigseg.cli.options import with_options
from bigseg.io.readers.scenes import listed
from bigseg.io.selection import Selection
from bigseg.pipelines.images import convert_image, describe_image
from bigseg.runtime.execution import Execution
from bigseg.runtime.outputs.image import Writing


@with_options(Selection)
def info(image: Input, as_json: Json = False, **options: Any) -> None:
    facts = describe_image(image, Selection(**options))
    sizes = " × ".join(f"{size:g}" if size else "unknown" for size in facts["voxel_size"] or ())
    made, times, scenes = facts["bigseg"], facts["times"], facts["scenes"]
    rows = {
        "Axes": facts["axes"].upper(),
        "Shape": " × ".join(map(str, facts["shape"])),
        "Type": facts["dtype"],
        "Voxel size": f"{sizes} µm (Z, Y, X)" if sizes else "unknown",
        "Origin": facts["origin"] and ", ".join(f"{position:g}" for position in facts["origin"]) + " (Z, Y, X)",
        "Descending": ", ".join(axis for axis, sign in zip("ZYX", facts["direction"], strict=True) if sign < 0),
        "Times": times and f"{len(times)}, numbered from {times[0]} to {times[-1]}",
        "Interval": facts["interval_s"] and f"{facts['interval_s']:g} s",
        "Channels": ", ".join(facts["channels"] or ()),
        "Scenes": scenes and f"{len(scenes)}; this is --scene {facts['scene']}. {listed(scenes)}",
        "Made by": made and f"bigseg {made['version']} {made['operation']} {json.dumps(made['parameters'])}",
    }
    say(facts, "\n".join(f"{name:<12}{text}" for name, text in rows.items() if text), as_json)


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
    show(convert_image(image, output, labels=labels, **options), as_json)
