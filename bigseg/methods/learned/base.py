"""What the pipelines with a network share: the model, the scale, the normalisation and the patches."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import PrivateAttr

from bigseg.errors import BigsegError
from bigseg.geometry import Spacing, Triple, three
from bigseg.io.volume import Volume
from bigseg.log import log
from bigseg.methods.base import Method
from bigseg.networks.card import Card, require_torch
from bigseg.ops.numbering import Labels
from bigseg.ops.stack import Stack
from bigseg.ops.staging import stored
from bigseg.ops.statistics import Histogram, histogram_of
from bigseg.options import Location, Margin, Positive, VoxelSize, Window
from bigseg.runtime.run import Run
from bigseg.wording import option

if TYPE_CHECKING:
    from bigseg.networks.files import Model
    from bigseg.networks.inference import Layout

_MOST_ZOOM = 16
_NEGLIGIBLE_ZOOM = 0.02


@dataclass(frozen=True)
class Recipe:
    """How Kar et al. trained the network."""

    architectures: tuple[str, ...]  # the first is theirs
    width: int
    levels: int
    targets: Callable[[np.ndarray, Spacing, float], np.ndarray]
    patch: Triple
    batch: int
    optimiser: str
    learning_rate: float
    weight_decay: float
    normalisation: str = "z-score"
    is_elastic: bool = False
    needs_context: bool = False  # whether the targets depend on the parts of cells beyond the patch
    pixels_per_cell: int | None = None  # where the network sees all planes alike, at a fixed size of cell


class Learned(Method):
    recipe: ClassVar[Recipe]
    output_type: ClassVar[type] = np.uint32

    model: Location
    """A file from `bigseg train`."""
    diameter: Positive | None = None
    """The width of a typical cell, in µm. The image is then scaled so that cells have the size that the model knows."""
    model_voxel_size: VoxelSize | None = None
    """Z,Y,X in µm, to which the image is resampled for the network. Default: what the model file says."""
    tile: Window = (64, 128, 128)
    """The patch that is predicted at a time, in the model's voxels. Unlike the block, it may change the labels."""
    halo: Margin = (8, 16, 16)
    """The model's voxels that the network sees around a patch."""

    _values: Histogram | None = PrivateAttr(None)  # by which every image is normalised, once the method is settled

    @abstractmethod
    def encode(self, channels: np.ndarray, stack: Stack) -> np.ndarray:
        """From the network's outputs to one `output_type` per voxel. An empty region is 0."""

    @abstractmethod
    def cells(self, run: Run, stack: Stack, outputs: Volume, values: Histogram) -> Labels:
        """The pipeline's second half. `values` are the image's."""

    def settled(self, run: Run, stacks: Sequence[Stack]) -> Method:
        """All images are then normalised as the stack of median brightness is."""
        if self._values:
            return self
        histograms = run.each(lambda stack: histogram_of(run, stack.image, stack.mask), stacks)
        method = self.model_copy()
        method._values = sorted(histograms, key=Histogram.mean_and_deviation)[len(histograms) // 2]
        return method

    def segment(self, run: Run, stack: Stack) -> Labels:
        values = histogram_of(run, stack.image, stack.mask)
        return self.cells(run, stack, self.outputs(run, stack, self._values or values), values)

    def outputs(self, run: Run, stack: Stack, values: Histogram) -> Volume:
        from bigseg.networks.inference import Predicted

        model, dtype = self.opened(), np.dtype(self.output_type)
        layout, (offset, spread) = self._layout(model, stack), normalisation(model.card, values)
        if not self._model_voxel(model.card, stack):
            log.warning(
                "The scale of the model or the image is unknown, so it is not resampled. "
                f"{option('diameter')} would do it."
            )
        encode = partial(self.encode, stack=stack)
        predicted = Predicted(stack.image, stack.mask, offset, spread, model, layout, encode, dtype, run.device)
        return stored(run, "predict", predicted, layout.cores)

    def parameters(self) -> dict[str, Any]:
        model = self.opened()
        layers = model.card.layers.model_dump(exclude_defaults=True)
        parameters = self.model_dump() | {"model_sha256": model.digest}
        if layers:
            parameters["model_layers"] = layers
        if self._values:
            parameters["normalisation"] = list(normalisation(model.card, self._values))
        return parameters

    def opened(self) -> "Model":
        require_torch(self.name)
        from bigseg.networks.files import Model

        return Model.open(self.model, self.name)

    def zoom(self, card: Card, stack: Stack) -> Spacing:
        """The model's voxels per voxel of the image."""
        unscaled = (stack.finest,) * 3 if self.recipe.pixels_per_cell else stack.spacing
        zoom = np.divide(stack.spacing, self._model_voxel(card, stack) or unscaled)
        zoom[(np.abs(zoom - 1) < _NEGLIGIBLE_ZOOM) | np.equal(stack.image.shape, 1)] = 1
        if card.layers.is_flat or (self.recipe.patch[0] == 1 and not self.recipe.pixels_per_cell):
            zoom[0] = 1
        if not 1 / _MOST_ZOOM <= zoom.min() <= zoom.max() <= _MOST_ZOOM:
            raise BigsegError(
                f"The image would be resampled by {' × '.join(f'{each:.3g}' for each in zoom)}; the limit "
                f"is {_MOST_ZOOM} either way. Check the voxel size and {option('diameter')}."
            )
        return three(zoom.tolist())

    def _model_voxel(self, card: Card, stack: Stack) -> Spacing | None:
        if self.diameter and (self.model_voxel_size or not (card.diameter and card.voxel_size)):
            raise BigsegError(
                f"{option('diameter')} needs a model that knows its cells' size, and no {option('model_voxel_size')}."
            )
        if self.diameter and card.diameter and card.voxel_size:
            return three(size * self.diameter / card.diameter for size in card.voxel_size)
        return self.model_voxel_size or (card.voxel_size if card.is_in_microns == any(stack.voxel_size) else None)

    def _layout(self, model: "Model", stack: Stack) -> "Layout":
        from bigseg.networks.inference import Layout

        # A network of slices takes a single one as it is.
        is_slice = self.recipe.patch[0] == 1 == stack.image.shape[0]
        multiple = (1, *model.multiple[1:]) if is_slice else model.multiple
        halo = (0, *self.halo[1:]) if model.card.layers.is_flat else self.halo
        return Layout.of(stack.image.shape, self.zoom(model.card, stack), self.tile, halo, multiple)


def normalisation(card: Card, values: Histogram) -> tuple[float, float]:
    """What is subtracted from the image, and what it is then divided by."""
    offset, spread = values.mean_and_deviation()
    if card.normalisation == "percentiles" and values.quantile(0.99) > values.quantile(0.01):
        offset, spread = values.quantile(0.01), values.quantile(0.99) - values.quantile(0.01)
    return offset, spread or 1.0


def to_bytes(probabilities: np.ndarray) -> np.ndarray:
    return (probabilities * np.float32(255) + np.float32(0.5)).astype(np.uint8)
