"""Exact blockwise segmentation and scoring of cells and nuclei in 3D microscopy volumes of any size."""

from bigseg.api.demonstration import demo
from bigseg.api.evaluation import evaluate
from bigseg.api.images import convert, filter, info, open
from bigseg.api.segmentation import segment
from bigseg.api.simulation import simulate
from bigseg.errors import BigsegError
from bigseg.methods.filters import Gaussian, Median
from bigseg.methods.mars import Mars
from bigseg.methods.threshold import Threshold
from bigseg.metrics.scores import Scores
from bigseg.runtime.plan import Plan
from bigseg.simulations.tissue import Tissue
from bigseg.version import __version__

__all__ = [
    "BigsegError",
    "Gaussian",
    "Mars",
    "Median",
    "Plan",
    "Scores",
    "Threshold",
    "Tissue",
    "__version__",
    "convert",
    "demo",
    "evaluate",
    "filter",
    "info",
    "open",
    "segment",
    "simulate",
]
