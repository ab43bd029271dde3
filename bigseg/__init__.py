"""Exact blockwise segmentation and scoring of cells and nuclei in 3D microscopy volumes of any size."""

from bigseg.api.benchmarking import benchmark
from bigseg.api.centroids import chimera, detect, match
from bigseg.api.degradation import degrade
from bigseg.api.demonstration import demo
from bigseg.api.evaluation import evaluate
from bigseg.api.exporting import export
from bigseg.api.images import convert, filter, info, open
from bigseg.api.measurement import measure
from bigseg.api.reporting import report
from bigseg.api.segmentation import segment
from bigseg.api.simulation import simulate
from bigseg.api.training import train
from bigseg.api.tuning import tune
from bigseg.errors import BigsegError
from bigseg.methods.boundaries import Boundaries
from bigseg.methods.cellpose import Cellpose
from bigseg.methods.cells import Cells
from bigseg.methods.custom import Custom
from bigseg.methods.derivatives_sum import DerivativesSum
from bigseg.methods.filters import Deconvolution, Diffusion, Gaussian, Median
from bigseg.methods.mars import Mars
from bigseg.methods.mask_rcnn import MaskRcnn
from bigseg.methods.nuclei import Nuclei
from bigseg.methods.plantseg import PlantSeg
from bigseg.methods.threshold import Threshold
from bigseg.methods.unet_watershed import UNetWatershed
from bigseg.metrics.centroids import Matches
from bigseg.metrics.scores import Scores
from bigseg.runtime.plan import Plan
from bigseg.simulations.artefacts import Blur, Noise, Overexposure, Underexposure
from bigseg.simulations.nuclei import Chimera, NuclearStain
from bigseg.simulations.tissue import Tissue
from bigseg.study.tuning import Tuning
from bigseg.version import __version__

__all__ = [
    "BigsegError",
    "Blur",
    "Boundaries",
    "Cellpose",
    "Cells",
    "Chimera",
    "Custom",
    "Deconvolution",
    "DerivativesSum",
    "Diffusion",
    "Gaussian",
    "Mars",
    "MaskRcnn",
    "Matches",
    "Median",
    "Noise",
    "NuclearStain",
    "Nuclei",
    "Overexposure",
    "Plan",
    "PlantSeg",
    "Scores",
    "Threshold",
    "Tissue",
    "Tuning",
    "UNetWatershed",
    "Underexposure",
    "__version__",
    "benchmark",
    "chimera",
    "convert",
    "degrade",
    "demo",
    "detect",
    "evaluate",
    "export",
    "filter",
    "info",
    "match",
    "measure",
    "open",
    "report",
    "segment",
    "simulate",
    "train",
    "tune",
]
