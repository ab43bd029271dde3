"""The command that shows a whole job on a simulated organ."""

from typing import Any

import bigseg
from bigseg.cli.arguments import Directory, Json, Overwrite, show
from bigseg.cli.options import with_options
from bigseg.runtime.execution import Execution


@with_options(Execution, without=("dry_run",))
def demo(
    folder: Directory = "bigseg-demo", overwrite: Overwrite = False, as_json: Json = False, **options: Any
) -> None:
    show(bigseg.demo(folder, overwrite=overwrite, **options), as_json)
