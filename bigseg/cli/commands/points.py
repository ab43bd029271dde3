"""Commands that find, pair and count centroids."""

from typing import Annotated, Any

import typer

import bigseg
from bigseg.cli.arguments import Directory, Input, Json, Mask, Overwrite, show, take
from bigseg.cli.options import with_options
from bigseg.io.selection import Selection
from bigseg.methods.log_detector import LaplacianOfGaussian
from bigseg.pipelines.assay import Assay
from bigseg.pipelines.matching import Matching
from bigseg.runtime.execution import Execution


@with_options(LaplacianOfGaussian, Selection, Execution)
def detect(
    image: Input,
    points: Annotated[str, typer.Argument(metavar="POINTS.csv")],
    mask: Mask = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    show(bigseg.detect(image, points, mask=mask, overwrite=overwrite, **options), as_json, written=points)


@with_options(Matching, Selection, Execution)
def match(
    truth: Annotated[str, typer.Argument(metavar="TRUTH")],
    prediction: Annotated[str, typer.Argument(metavar="PREDICTION")],
    as_json: Json = False,
    **options: Any,
) -> None:
    show(bigseg.match(truth, prediction, **options), as_json)


@with_options(Assay, bigseg.DerivativesSum, Selection, Execution, without=("channel",))
def chimera(
    image: Input, folder: Directory, overwrite: Overwrite = False, as_json: Json = False, **options: Any
) -> None:
    method = take(bigseg.DerivativesSum, options)
    show(bigseg.chimera(image, folder, method, overwrite=overwrite, **options), as_json, written=folder)
