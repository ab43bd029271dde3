"""The command's first level. It loads a subcommand only to run it, so that `--help` is instant."""

import codecs
import gc
import io
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import bigseg
from bigseg.cli.building import Quiet, build, quieten
from bigseg.errors import BigsegError
from bigseg.runtime.allocator import keep_freed_memory
from bigseg.wording import ON_COMMAND_LINE

# Each command's module in `cli.commands`, and its line of help.
COMMANDS = {
    "demo": ("demonstrating", "Simulate a small organ, segment it, score the result and write a report."),
    "doctor": ("diagnosing", "Say what is installed, what a job may use here, and whether the GPU works."),
    "segment": ("segmenting", "Label the cells or nuclei of an image."),
    "tune": ("tuning", "Find a method's best options: by score with a truth, or else by eye."),
    "train": ("training", "Train the network of a learned method."),
    "edit": ("editing", "Clean up labels: make edits, drop objects, grow them, fill their holes or renumber them."),
    "evaluate": ("scoring", "Score a segmentation against the truth."),
    "measure": ("measuring", "Measure each object's size, shape, neighbours, layer and intensities."),
    "relate": ("measuring", "Find the parent of each child, such as the cell of each nucleus or spot."),
    "report": ("measuring", "Report on a segmentation that has no truth. With one, use evaluate --out."),
    "detect": ("points", "Find the centroids of bright blobs, with the Laplacian of Gaussian."),
    "match": ("points", "Pair centroids one to one. Each side is labels, or a table of centroids."),
    "chimera": ("points", "Score the segmentation of a dense channel against that of a sparse one."),
    "track": ("tracking", "Follow cells through time, from labels or points, and find their divisions."),
    "evaluate-tracks": ("tracking", "Score tracks against the true lineage."),
    "benchmark": (
        "studies",
        "Run and score a study's stacks × methods × artefacts, except the runs that are done.",
    ),
    "view": ("viewing", "Look at an image and its labels in napari, try methods, and correct the labels."),
    "info": ("images", "Describe an image: axes, shape, type and voxel size."),
    "convert": ("images", "Copy an image to OME-Zarr or TIFF."),
    "filter": (
        "filtering",
        "Prepare an image: remove haze or stripes, even out its light, resample, deskew or smooth it.",
    ),
    "mask": ("filtering", "Find the specimen, without holes."),
    "degrade": ("filtering", "Add one of Kar et al.'s artefacts to an image."),
    "simulate": ("simulating", "Write DIR/image.zarr and its labels, DIR/truth.zarr."),
    "export": ("exporting", "Write files for a viewer."),
    "clean": ("cleaning", "List and remove unfinished work and caches."),
}
_ASCII_SIGNS = str.maketrans({"×": "x", "µ": "u", "²": "2", "³": "3", "σ": "sigma", "±": "+-"})


class _Commands(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands: Any = dict.fromkeys(COMMANDS)  # The names are enough to list them, and to suggest one.

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        return build(cmd_name, *COMMANDS[cmd_name]) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, text) for name, (_, text) in COMMANDS.items()])


_SETTINGS: dict[str, Any] = {"no_args_is_help": True, "add_completion": False, "rich_markup_mode": None}
app = typer.Typer(
    cls=_Commands, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}, **_SETTINGS
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"bigseg {bigseg.__version__}")
        raise typer.Exit


@app.callback(help=bigseg.__doc__)
def _bigseg(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
    quiet: Quiet = False,
) -> None:
    quieten(quiet)


def _spelled_in_ascii(error: Any) -> tuple[str, int]:
    text = error.object[error.start : error.end].translate(_ASCII_SIGNS)
    return text.encode("ascii", "backslashreplace").decode(), error.end


def main() -> None:
    # Searching the libraries' objects for garbage, as they load and at the exit, takes a fifth of a short run.
    gc.set_threshold(50_000)
    keep_freed_memory()
    codecs.register_error("spell", _spelled_in_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="spell")
    os.environ[ON_COMMAND_LINE] = "1"
    try:
        app(prog_name="bigseg")
    except (BigsegError, OSError) as error:
        sys.exit(f"Error: {error}")
    finally:
        del os.environ[ON_COMMAND_LINE]
        gc.freeze()
