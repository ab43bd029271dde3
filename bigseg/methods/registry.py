"""A method that is listed here becomes a subcommand of `segment`, with its fields as options."""

from collections.abc import Sequence
from typing import Any

from bigseg.catalogue import Catalogue
from bigseg.errors import BigsegError
from bigseg.methods.base import Method

METHODS = Catalogue(
    Method,
    "bigseg.methods",
    {
        "cells": "bigseg.methods.automatic.cells:Cells",
        "nuclei": "bigseg.methods.automatic.nuclei:Nuclei",
        "mars": "bigseg.methods.mars:Mars",
        "derivatives-sum": "bigseg.methods.derivatives_sum.method:DerivativesSum",
        "threshold": "bigseg.methods.threshold:Threshold",
        "boundaries": "bigseg.methods.boundaries:Boundaries",
        "plantseg": "bigseg.methods.learned.plantseg:PlantSeg",
        "unet-ws": "bigseg.methods.learned.unet_watershed:UNetWatershed",
        "cellpose": "bigseg.methods.learned.cellpose:Cellpose",
        "maskrcnn": "bigseg.methods.learned.mask_rcnn:MaskRcnn",
        "watershed": "bigseg.methods.watershed:Watershed",
        "custom": "bigseg.methods.custom:Custom",
    },
)
# These need neither seeds nor a function of the user's, and so can be tuned and compared in a study.
SELF_CONTAINED = METHODS.without("watershed", "custom")

AUTOMATIC = ("cells", "nuclei")
TRAINABLE = (*AUTOMATIC, "plantseg", "unet-ws", "cellpose", "maskrcnn")


def method_named(method: Any, names: Sequence[str]) -> Any:
    """The class of a method that must be among the `names`. It is given by its name, or as the class itself."""
    name: Any = getattr(method, "name", None) if isinstance(method, type) else method
    if name not in names:
        raise BigsegError(f"Choose one of the methods {', '.join(names)}, not {method!r}.")
    return METHODS.find(name)
