"""Runs another program's model, for maps that `boundaries` or `watershed` can segment."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator

from bigseg.cost import Cost
from bigseg.errors import BigsegError
from bigseg.filters.base import Computing, Filter, Form
from bigseg.filters.models.bioimageio import describe_package
from bigseg.filters.models.description import ModelDescription, Sizes
from bigseg.filters.models.onnx import describe_onnx
from bigseg.filters.models.processing import Process, processed
from bigseg.geometry import Box, Triple, minus, plus, triple
from bigseg.io.volume import Volume
from bigseg.log import log
from bigseg.ops.normalising import Normalisation, Scaling, scaling_of
from bigseg.ops.stack import Stack
from bigseg.ops.statistics import Histogram, histogram_of
from bigseg.ops.tiled import TileFunction, tile_by_tile
from bigseg.options import Location, Margin, Window
from bigseg.runtime.gpu.devices import Device
from bigseg.runtime.run import Run
from bigseg.wording import option

_TILE, _FLAT_TILE = (64, 128, 128), (1, 512, 512)
_UNSTATED_HALO = 16
_TOLERATED_ZOOM = 1.5
# Guesses, for a U-Net of ordinary size.
_BYTES_PER_VOXEL, _SECONDS_PER_VOXEL = 600, 5e-6


def _names(value: Any) -> tuple[str, ...]:
    parts = value.split(",") if isinstance(value, str) else np.atleast_1d(value).tolist()
    return tuple(str(part).strip() for part in parts)


class Model(Filter):
    """Runs an ONNX or BioImage.IO model tile by tile, with its own preprocessing and halo.

    The result has a channel of 32-bit floats for each of the model's maps. A 2D model sees one slice at a time.

    Examples
    --------
    >>> walls = bigseg.filter("membranes.tif", bigseg.Model("unet.zip", maps="boundaries"))  # doctest: +SKIP
    >>> cells = bigseg.segment(walls, bigseg.Boundaries())  # doctest: +SKIP
    """

    name = "model"
    mixes_channels = True

    model: Location
    """A file NAME.onnx, or a BioImage.IO model's zip archive or folder. All workers must see it."""
    maps: Annotated[tuple[str, ...], BeforeValidator(_names)] = ()
    """Which of the model's output channels to keep, by name or by number from 0. Default: all."""
    tile: Window | None = None
    """In voxels, without the halo; it is fitted to the sizes that the model takes. Default: 64,128,128, or for a 2D
    model 512."""
    halo: Margin | None = None
    """In voxels: one number, or Z,Y,X. Default: the model's own or, if it states none, 16."""
    normalise: Normalisation = "none"
    """For a bare ONNX file, which states no preprocessing: none, standard (to mean 0 and deviation 1), or two
    percentiles that become 0 and 1, such as 1,99.8."""
    model_axes: Annotated[str, AfterValidator(str.lower)] | None = None
    """For a bare ONNX file: the order of its axes, with b for the batch. Default: bczyx, or bcyx."""
    trust: bool = False
    """Load TorchScript, or PyTorch weights with their source code, if the model has no ONNX. They can run any code."""

    _scaling: Scaling | None = None
    _histograms: tuple[Histogram, ...] = ()

    def __init__(self, model: Any = None, **options: Any) -> None:
        super().__init__(**({} if model is None else {"model": model}), **options)

    @cached_property
    def description(self) -> ModelDescription:
        path = Path(self.model).expanduser().absolute()
        if not path.exists():
            raise BigsegError(f"There is no model {self.model}. Give a file or a folder on this machine.")
        if path.suffix.lower() == ".onnx":
            return describe_onnx(path, self.model_axes)
        if path.is_file() and path.suffix.lower() not in (".zip", ".yaml", ".yml"):
            raise BigsegError(f"{self.model} is neither NAME.onnx nor a BioImage.IO model's zip archive or folder.")
        if self.normalise != "none" or self.model_axes:
            raise BigsegError(
                f"{self.model} states its own preprocessing and axes. "
                f"Leave out {option('normalise')} and {option('model_axes')}."
            )
        return describe_package(path, self.trust)

    def form(self, source: Form) -> Form:
        model = self.description
        if source.channels != (wanted := len(model.input.channel_names)):
            remedy = f" Choose one with {option('channel')}." if wanted == 1 else ""
            raise BigsegError(f"The model takes {wanted} channel(s), and the image has {source.channels}.{remedy}")
        self._layout(source.shape)
        names = tuple(model.map_names[number] for number in self._chosen())
        return replace(source, dtype=np.dtype(np.float32), channels=len(names), channel_names=names, is_labels=False)

    def fitted(self, run: Run, stack: Stack) -> "Model":
        model, fitted = self.description, self.model_copy()
        zooms = [own / made for own, made in zip(stack.voxel_size, model.voxel_size, strict=True) if own and made]
        if any(max(zoom, 1 / zoom) > _TOLERATED_ZOOM for zoom in zooms):
            log.warning(
                f"The model was made for voxels of {model.voxel_size} µm, and the image has {stack.voxel_size}. "
                "It may do better on a resampled image."
            )
        if any(step.needs_statistics for tensor in (model.input, *model.outputs) for step in tensor.steps):
            fitted._histograms = tuple(histogram_of(run, channel, None) for channel in stack.channels)
        fitted._scaling = scaling_of(run, stack.channels, self.normalise)
        return fitted

    def volumes(self, stack: Stack, computing: Computing) -> list[Volume]:
        model, chosen = self.description, self._chosen()
        tile, margin, span = self._layout(stack.image.shape)
        before, *after = (
            [step.made(self._histograms) for step in each.steps] for each in (model.input, *model.outputs)
        )
        before += [self._scaling] if self._scaling else []
        may_crop = model.cropped is not None or self.halo is not None
        predict = _Prediction(model, before, after, chosen, margin, span, may_crop, computing.device)
        memory, seconds = _BYTES_PER_VOXEL * prod(span), _SECONDS_PER_VOXEL * prod(span)
        if model.weights.can_use_gpu:
            cost = Cost(memory=memory, kernel_seconds=seconds)
        else:
            cost = Cost(host_memory=memory, host_seconds=seconds)
        function = TileFunction(predict, tile, margin, span, len(chosen), np.dtype(np.float32), cost)
        return tile_by_tile("model", stack.channels, function, computing.keep)

    def parameters(self) -> dict[str, Any]:
        return self.model_dump(exclude={"trust"}) | {"model": Path(self.model).name, "digest": self.description.digest}

    def _chosen(self) -> list[int]:
        names = self.description.map_names
        known = {str(number): number for number in range(len(names))} | {name: names.index(name) for name in names}
        for wanted in self.maps:
            if wanted not in known:
                raise BigsegError(f"The model has no map {wanted!r}. It has, counted from 0: {', '.join(names)}.")
        return [known[wanted] for wanted in self.maps] or list(range(len(names)))

    def _layout(self, shape: Triple) -> tuple[Triple, Triple, Triple]:
        """The tile, the margin before it, and the shape of the network's input."""
        model = self.description
        wanted = self.tile or (_TILE if "z" in model.input.axes else _FLAT_TILE)
        halo, axes = self.halo or model.halo, []
        for axis, sizes in enumerate(model.sizes):
            unstated = _UNSTATED_HALO if sizes.step else min(_UNSTATED_HALO, sizes.least // 4)
            margin = (halo[axis] if halo else unstated) + (model.cropped[axis] if model.cropped else 0)
            axes.append(_fitted_axis(shape[axis], wanted[axis], margin if sizes != Sizes(1) else 0, sizes))
        tile, margins, span = map(triple, zip(*axes, strict=True))
        return tile, margins, span


def _fitted_axis(length: int, wanted: int, margin: int, sizes: Sizes) -> tuple[int, int, int]:
    """Tiles are as even as can be, and start at multiples of the model's step, so that all pool the same voxels."""
    step = sizes.step or 1
    even = -(-length // -(-length // wanted))
    span = sizes.at_least((length if length <= wanted else -(-even // step) * step) + 2 * margin)
    if (room := span - 2 * margin) <= 0:
        raise BigsegError(f"A halo of {margin} leaves nothing of the {span} voxels that the model takes along an axis.")
    return length if length <= room else room // step * step, margin, span


@dataclass(frozen=True)
class _Prediction:
    """Takes one tile through the preprocessing, the network and the postprocessing."""

    model: ModelDescription
    before: list[Process]
    after: list[list[Process]]
    chosen: list[int]
    margin: Triple
    span: Triple
    may_crop: bool  # whether a smaller output is known to be the middle of the input, and not a coarser image
    device: Device

    def __call__(self, voxels: np.ndarray, seen: Box, core: Box) -> np.ndarray:
        start = minus(core.start, self.margin)
        whole = Box(start, plus(start, self.span))
        widths = [(0, 0), *zip(minus(seen.start, whole.start), minus(whole.stop, seen.stop), strict=True)]
        channels = processed(np.pad(voxels, widths, **dict(self.model.padding)), self.before)
        tensors = self.model.weights.network(self.device)(self.model.input.from_channels(channels))
        if len(tensors) != len(self.model.outputs):
            raise BigsegError(f"The model returns {len(tensors)} output(s), but describes {len(self.model.outputs)}.")
        maps = [
            processed(self._core_of(output.to_channels(tensor), whole, core), processes)
            for output, tensor, processes in zip(self.model.outputs, tensors, self.after, strict=True)
        ]
        result = np.concatenate(maps)[self.chosen].astype(np.float32, copy=False)
        if not np.isfinite(result).all():
            raise BigsegError(f"The model returns NaN or infinity for the tile {core}. Is its input normalised?")
        return result

    def _core_of(self, maps: np.ndarray, whole: Box, core: Box) -> np.ndarray:
        lost = np.subtract(whole.shape, maps.shape[1:])
        covered = whole.grown(triple(-lost // 2))
        if lost.any() and not (self.may_crop and (lost >= 0).all() and not (lost % 2).any() and covered & core == core):
            raise BigsegError(
                f"The model turns {whole.shape} voxels into {maps.shape[1:]}. If it leaves out a rim, give a "
                f"{option('halo')} at least as wide. A model that changes the voxels' size cannot be run."
            )
        return maps[:, *core.within(covered)]
