"""What a model file says of its network, besides the weights."""

from importlib.util import find_spec
from typing import Annotated, Literal

from pydantic import Field

from bigseg.errors import BigsegError
from bigseg.options import Options, Positive, VoxelSize

Width = Annotated[int, Field(ge=2, le=256)]
Depth = Annotated[int, Field(ge=2, le=6)]


class Card(Options):
    method: Literal["plantseg", "unet-ws", "cellpose", "maskrcnn"]
    architecture: str
    width: Width = 32
    levels: Depth = 4
    normalisation: Literal["z-score", "percentiles"] = "z-score"
    voxel_size: VoxelSize | None = None
    diameter: Positive | None = None  # of the cells that it learned from
    is_in_microns: bool = False  # or else both are in the voxels of an image of unknown scale


def require_torch(method: str) -> None:
    for package in ("torch", "torchvision")[: 1 + (method == "maskrcnn")]:
        if not find_spec(package):
            raise BigsegError(f'{method} needs {package}. Install bigseg\'s extra `torch`: pip install ".[torch]"')
