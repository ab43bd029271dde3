"""Model files: PyTorch archives of plain values and tensors, which are read without running any code in them.

bigseg's own hold `bigseg_model` (the format's version), `card`, `weights` and `losses`.
"""

import io
import pickle
import re
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from typing import Any

import numpy as np
import torch

from bigseg.errors import BigsegError
from bigseg.io.folder import Folder
from bigseg.io.locations import folder_at
from bigseg.networks import cellpose_unet
from bigseg.networks.base import Network
from bigseg.networks.boundary_unet import BoundaryUNet
from bigseg.networks.card import Card
from bigseg.networks.checkpoints import Configured, card_of_checkpoint, settings_beside, with_flat_kernels
from bigseg.networks.flow_unet import FlowUNet, PackagedCellpose
from bigseg.networks.three_class_unet import ThreeClassUNet

MODEL_FORMAT = 1
_PYTORCH_BYTES = 800 * 10**6
# pytorch-3dunet stores its best score as one.
_NUMPY_NUMBERS: list[Any] = [np.dtype, np.dtypes.Float64DType, np.dtypes.Float32DType, np.dtypes.Int64DType] + [
    (np.float64().__reduce__()[0], f"numpy.{module}.multiarray.scalar") for module in ("core", "_core")
]
_OTHER_FORMATS = {  # by how their files begin
    "an ONNX model": rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]",
    "a safetensors file": rb".{4}\0{4}\{",
    "an HDF5 model, as Keras and StarDist write them": rb"\x89HDF",
}
_OTHER_ARCHIVES = {  # by a file that they hold
    "a TorchScript program, which could run any code": "constants.pkl",
    "an exported PyTorch program, which could run any code": "archive_format",
    "a Keras model": "model.weights.h5",
}
_PACKAGED = Card(
    method="cellpose", architecture="package", normalisation="percentiles", voxel_size=(1, 1, 1), diameter=30
)


def build(card: Card) -> Network:
    """With random weights."""
    if card.method == "maskrcnn":
        from bigseg.networks.mask_rcnn import ARCHITECTURES, SliceMaskRcnn

        if card.architecture not in ARCHITECTURES:
            raise BigsegError(f"There is no backbone {card.architecture!r}. Choose from: {', '.join(ARCHITECTURES)}.")
        return SliceMaskRcnn(card)
    if card.architecture == cellpose_unet.ARCHITECTURE:
        return cellpose_unet.CellposeUNet(card)
    kinds: dict[str, Any] = {"plantseg": BoundaryUNet, "unet-ws": ThreeClassUNet, "cellpose": FlowUNet}
    return kinds[card.method](card)


def encode(contents: dict[str, Any]) -> bytes:
    torch.save({"bigseg_model": MODEL_FORMAT, **contents}, data := io.BytesIO())
    return data.getvalue()


def decode(data: bytes, name: object) -> dict[str, Any]:
    try:
        archive = zipfile.ZipFile(io.BytesIO(data)) if zipfile.is_zipfile(io.BytesIO(data)) else None
        _refuse_other_formats(
            data, {member.rpartition("/")[2] for member in archive.namelist()} if archive else set(), name
        )
        if archive and archive.testzip():
            raise BigsegError(f"The model {name} is corrupt: a checksum does not match.")
        with torch.serialization.safe_globals(_NUMPY_NUMBERS):
            contents = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        contents.keys()
    except BigsegError:
        raise
    except pickle.UnpicklingError:
        raise BigsegError(
            f"{name} is no model, or holds more than plain values and tensors, which is unsafe. "
            "Of a whole network, save the state_dict()."
        ) from None
    except Exception:  # PyTorch has no one type for a damaged file.
        raise BigsegError(f"{name} is no model, or is corrupt or cut short.") from None
    if contents.get("bigseg_model", MODEL_FORMAT) != MODEL_FORMAT:
        raise BigsegError(f"The model {name} is from a newer bigseg. Upgrade to read it.")
    return contents


def _refuse_other_formats(data: bytes, members: set[str], name: object) -> None:
    if members & {"rdf.yaml", "bioimageio.yaml"}:
        raise BigsegError(f"{name} is a package from bioimage.io. Unzip it, and give its file of PyTorch weights.")
    kinds = [kind for kind, member in _OTHER_ARCHIVES.items() if member in members]
    kinds += [kind for kind, start in _OTHER_FORMATS.items() if re.match(start, data, re.DOTALL)]
    if kinds:
        raise BigsegError(
            f"{name} is {kinds[0]}. This method takes PyTorch weights: give the checkpoint that it was made from, "
            "or run it with a function of your own, through `segment custom`."
        )


@dataclass(frozen=True)
class Model:
    """A file that has been checked. It is small enough to travel with each task."""

    place: Folder
    digest: str
    card: Card
    multiple: tuple[int, int, int]
    bytes_per_voxel: float
    resident_bytes: int

    @staticmethod
    def open(path: str, method: str) -> "Model":
        place = folder_at(path)
        configured = settings_beside(place) if method == "plantseg" else Configured()
        model = _checked(place, *place.parent.stamps([place.name]), configured)
        if model.card.method != method:
            raise BigsegError(f"{path} is a model for {model.card.method}, not for {method}.")
        return model

    def load(self, device: torch.device) -> Network:
        if sha256(data := _read(self.place)).hexdigest() != self.digest:
            raise BigsegError(f"The model {self.place} has changed during the run. Repeat the command.")
        return _network(self.card, _weights(decode(data, self.place)), self.place, data, device)


def _read(place: Folder) -> bytes:
    if (data := place.parent.read(place.name)) is None:
        raise BigsegError(f"There is no model file {place}. `bigseg train` makes one.")
    return data


@lru_cache(maxsize=8)
def _checked(place: Folder, stamp: Any, configured: Configured) -> Model:
    contents = decode(data := _read(place), place)
    try:
        weights = _weights(contents)
        card = _card(contents, weights, place, configured)
        network = _network(card, weights, place, data, torch.device("cpu"))
    except BigsegError:
        raise
    except (KeyError, AttributeError, TypeError, IndexError, ValueError, RuntimeError):
        raise BigsegError(f"{place} is not a model of bigseg, PlantSeg, pytorch-3dunet or Cellpose.") from None
    resident = _PYTORCH_BYTES + 3 * len(data)
    return Model(place, sha256(data).hexdigest(), card, network.multiple, network.bytes_per_voxel, resident)


def _weights(contents: dict[str, Any]) -> dict[str, torch.Tensor]:
    if "bigseg_model" in contents:
        return contents["weights"]
    weights = contents.get("model_state_dict", contents)
    return with_flat_kernels({name.removeprefix("module."): tensor for name, tensor in weights.items()})


def _card(contents: dict[str, Any], weights: dict[str, Any], place: Folder, configured: Configured) -> Card:
    if "bigseg_model" in contents:
        return Card(**contents["card"])
    if cellpose_unet.FIRST_LAYER in weights:
        return cellpose_unet.card_of_cellpose(weights, place.name)
    if "diam_mean" in weights:
        return _PACKAGED
    return card_of_checkpoint(weights, configured, "num_epochs" in contents, place)


def _network(card: Card, weights: dict[str, Any], place: Folder, data: bytes, device: torch.device) -> Network:
    if card == _PACKAGED:
        return PackagedCellpose(place, data, device)
    # Cellpose keeps diameters among its weights, and old files do not count their batches.
    weights = {name: tensor for name, tensor in weights.items() if _is_weight(name)}
    with torch.device("meta"):  # A file cannot make us allocate more than it holds.
        shapes = {name: tensor.shape for name, tensor in build(card).state_dict().items() if _is_weight(name)}
    if wrong := sorted({name for name, _ in shapes.items() ^ {n: t.shape for n, t in weights.items()}.items()}):
        order = f" with the layer order {card.layers.order}" if card.method == "plantseg" else ""
        raise BigsegError(f"{place} does not fit a {card.architecture} {card.method} network{order}, at {wrong[0]}.")
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise BigsegError(f"The model {place} has weights that are NaN or infinite.")
    with torch.random.fork_rng(devices=[]):
        (network := build(card)).load_state_dict(weights, strict=False)
    return network.to(device).eval()


def _is_weight(name: str) -> bool:
    return not name.endswith(("diam_mean", "diam_labels", "num_batches_tracked"))
