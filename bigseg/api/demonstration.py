from inspect import unwrap
from typing import Any

from bigseg.api.evaluation import evaluate
from bigseg.api.results import Path
from bigseg.api.segmentation import segment
from bigseg.api.simulation import simulate
from bigseg.methods.mars import Mars
from bigseg.metrics.scores import Scores
from bigseg.runtime.output import Output
from bigseg.simulations.tissue import Tissue


def demo(folder: Path = "bigseg-demo", *, overwrite: bool = False, **options: Any) -> Scores:
    """Simulates a small organ, segments it and scores the result, all in `folder`. It replaces only an earlier demo."""
    tissue, method = Tissue(), Mars(h=4, sigma=0.5)
    image, truth, cells = (f"{folder}/{name}.zarr" for name in ("image", "truth", "cells"))
    for place, maker in ((image, tissue), (truth, tissue), (cells, method)):
        output = Output(place, overwrite)
        output.overwrite |= (output.provenance() or {}).get("parameters") == maker.model_dump(mode="json")
        output.require_replaceable()
    unwrap(simulate)(tissue, folder, overwrite=True, **options)
    unwrap(segment)(image, method, cells, overwrite=True, **options)
    return evaluate(truth, cells, **options)
