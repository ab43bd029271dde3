"""From an image to the network's maps, on the *working grid*: cubic voxels in which objects have the network's size.

Each volume here is zero where the image is empty or masked, so that such space costs nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np

from bigseg.cost import Cost
from bigseg.geometry import Box, Grid, Spacing, Triple, ceil_div, times, triple
from bigseg.io.volume import Volume
from bigseg.kernels.backend.arrays import Array, namespace, to_host
from bigseg.kernels.backend.jit import Kernel, thread, threads
from bigseg.kernels.filters.light import to_levels, without_hot_pixels
from bigseg.kernels.filters.resample import Resampling
from bigseg.networks.compact.forward import Forward
from bigseg.networks.compact.inputs import BRIGHTEST, WHITE, Inputs
from bigseg.networks.compact.layers import INPUT_CHANNELS, MAP_CHANNELS, UNIT
from bigseg.networks.compact.model import Model, ModelFile
from bigseg.ops.blockwise import Computed
from bigseg.ops.stack import Stack
from bigseg.ops.staging import stored
from bigseg.runtime.gpu.devices import Device, upload
from bigseg.runtime.run import Run

THINNEST = 4  # working voxels along Z; a thinner stack is averaged, and goes to the 2D network
CERTAIN = 255  # a chance of 1 in the maps
# The working grid has about this share of the image's voxels, as far as objects then stay within a range around the
# network's own diameter. A finer grid is more exact, and a coarser one faster.
_GRID_SHARE = 0.4
_RANGES = {("cells", 3): (0.9, 1.45), ("cells", 2): (1, 1.3), ("nuclei", 3): (1, 1), ("nuclei", 2): (1.25, 1.25)}
_PIXEL_HALO = 0, 1, 1
_DARKNESS = np.array([-UNIT, 0], np.int8).view(np.uint16)[0]  # the inputs where there is no intensity
_BLANK = 16, 16, 16  # A cube of this size without any intensity holds no object.
_SUREST = 8 * UNIT  # Beyond this logit, a chance is rounded to 0 or 1.
_CHANCES = np.rint(CERTAIN / (1 + np.exp(-np.arange(-_SUREST, _SUREST + 1) / UNIT))).astype(np.uint8)
_NETWORK_HALO = 44  # working voxels
_RESAMPLING_SECONDS, _NETWORK_SECONDS = 5e-9, 180e-9  # on one core, per voxel of the image and of the working grid
_LARGEST_PASS = 2**24  # working voxels, unless a block is larger


@dataclass(frozen=True)
class Greys:
    """The grey values at which the intensity is 0 and 1. For dark objects, `dark` is the higher."""

    dark: float
    bright: float


@dataclass(frozen=True)
class WorkingGrid:
    shape: Triple
    dimensions: int  # of the network

    @staticmethod
    def of(image_shape: Triple, extent: Spacing, model: Model) -> "WorkingGrid":
        """`extent` is that of a typical object along each axis, in the image's voxels."""
        objects = np.divide(image_shape, extent)
        dimensions = 3 if image_shape[0] > 1 and objects[0] * model.networks[3].diameter >= THINNEST else 2
        affordable = (_GRID_SHARE * prod(extent[-dimensions:])) ** (1 / dimensions)
        diameter = np.clip(
            affordable, *np.multiply(_RANGES[model.kind, dimensions], model.networks[dimensions].diameter)
        )
        depth, height, width = np.maximum(np.rint(objects * diameter), 1)
        if dimensions == 3:
            depth = max(depth, THINNEST)
        return WorkingGrid(triple((depth if dimensions == 3 else 1, height, width)), dimensions)


def network_maps(run: Run, stack: Stack, greys: Greys, grid: WorkingGrid, model: ModelFile) -> Volume:
    """Computes the volume `Maps`, and keeps it in scratch."""
    intensity = GridIntensity(ImageIntensity(stack.image, stack.mask, greys, run.block, run.device), grid.shape)
    inputs = stored(run, "inputs", NetworkInputs(intensity))
    maps, boxes = Maps(inputs, model, grid.dimensions, run.block, run.device), passes(grid.shape, run.block)
    return stored(run, "network", maps, boxes, _chunk_of(boxes.pitch))


def extent_of(spacing: Spacing, diameter: float, elongation: float) -> Spacing:
    """The length of a typical object along each axis, in voxels."""
    return diameter * elongation / spacing[0], diameter / spacing[1], diameter / spacing[2]


class ImageIntensity(Computed):
    """The intensity of each voxel of the image, plus `WHITE`: noise below black must count until it is averaged."""

    halo, seconds_per_voxel = _PIXEL_HALO, _RESAMPLING_SECONDS

    def __init__(self, image: Volume, mask: Volume | None, greys: Greys, block: Triple, device: Device) -> None:
        super().__init__(image.shape, np.dtype(np.int32), block)
        self.image, self.mask, self.greys, self.device = image, mask, greys, device

    def block_maker(self, box: Box) -> Callable[[Box], Array]:
        return partial(self._scaled, self.image.held(box.grown(_PIXEL_HALO)))

    def is_dark(self, box: Box) -> bool:
        """True if the box is known, at little cost, to be black."""
        zero_is_dark = 0 <= self.greys.dark < self.greys.bright
        return bool(self.mask and self.mask.is_zero(box)) or (zero_is_dark and self.image.is_zero(box))

    def _scaled(self, image: Volume, box: Box) -> Array:
        padded = box.grown(_PIXEL_HALO)
        scale = WHITE / (self.greys.bright - self.greys.dark)
        scaled = to_levels(upload(image.read_padded(padded), self.device), self.greys.dark, scale, -WHITE, BRIGHTEST)
        if self.mask:
            inside = upload(self.mask.read_padded(padded), self.device)
            scaled = namespace(scaled).where(inside, scaled, np.int32(WHITE))
        return without_hot_pixels(scaled)


class GridIntensity(Computed):
    """The intensity on the working grid."""

    def __init__(self, source: ImageIntensity, shape: Triple) -> None:
        # A block covers about one block of the image.
        block = np.clip(np.multiply(source.block, shape) // source.shape, 1, np.multiply(source.block, 2))
        super().__init__(shape, np.dtype(np.int32), triple(block))
        self.source, self.resampling = source, Resampling.averaging(source.shape, shape)

    def block_maker(self, box: Box) -> Callable[[Box], Array]:
        return self._resampled

    def reading_cost(self, box: Box) -> Cost:
        """The image is read a block at a time, however much of it the box covers."""
        block = self.source.clip(Box.whole(self.source.block))
        return self.source.reading_cost(block).repeated(self.resampling.needs(box).size / block.size)

    def is_zero(self, box: Box) -> bool:
        return self.source.is_dark(self.resampling.needs(box))

    def _resampled(self, box: Box) -> Array:
        needed = self.resampling.needs(box)
        if self.source.is_dark(needed):
            return np.zeros(box.shape, np.int32)
        intensity = self.resampling(self.source.block_maker(needed)(needed), box)
        return namespace(intensity).maximum(intensity - np.int32(WHITE), 0)


class NetworkInputs(Computed):
    """Both input channels of the network, in 16 bits."""

    halo, bytes_per_voxel = (16, 16, 16), 36

    def __init__(self, intensity: GridIntensity) -> None:
        super().__init__(intensity.shape, np.dtype(np.uint16), intensity.source.block)
        self.intensity, self.inputs = intensity, Inputs(intensity.shape)

    def block_maker(self, box: Box) -> Callable[[Box], Array]:
        return partial(self._inputs, self.intensity.held(self.inputs.needs(box)))

    def is_zero(self, box: Box) -> bool:
        return self.intensity.is_zero(self.inputs.needs(box))

    def _inputs(self, intensity: Volume, box: Box) -> Array:
        channels = self.inputs(upload(intensity.read(self.inputs.needs(box)), self.intensity.source.device), box)
        return channels.view(np.uint16)[..., 0] ^ _DARKNESS


def input_channels(voxels: Array) -> Array:
    """From the voxels of `NetworkInputs`."""
    return (voxels ^ _DARKNESS).view(np.int8).reshape(*voxels.shape, INPUT_CHANNELS)


def chances(logits: Array) -> Array:
    """From the U-Net's logits, the maps up to `CERTAIN`, as the interleaved channels of one array."""
    xp = namespace(logits)
    maps = xp.empty(logits.shape[:-1], np.uint32)
    _look_up_chances(xp.ascontiguousarray(logits), xp.asarray(_CHANCES), maps, maps.size)
    return maps


@Kernel
def _look_up_chances(logits: Array, table: Array, maps: Array, count: int) -> None:
    for voxel in range(thread(), count, threads()):
        channels = np.int64(0)
        for number in range(MAP_CHANNELS):
            logit = min(max(logits[voxel * MAP_CHANNELS + number], -_SUREST), _SUREST)
            channels |= np.int64(table[logit + _SUREST]) << (8 * number)
        maps[voxel] = np.uint32(channels)


def passes(shape: Triple, block: Triple) -> Grid:
    """The boxes that the network takes at once. They are up to eight blocks, since its halo is wide."""
    doubled = np.array(block)
    for axis in np.argsort(block, kind="stable"):
        doubled[axis] *= 2 if 2 * doubled.prod() <= _LARGEST_PASS else 1
    even = ceil_div(shape, ceil_div(shape, np.maximum(doubled, _BLANK)))
    chunk = _chunk_of(even)
    return Grid(shape, times(ceil_div(even, chunk), chunk))


def memory_of_pass(shape: Triple, box: Triple) -> Cost:
    """What the network needs for one box of a working grid."""
    seen = int(prod(np.minimum(np.add(box, 2 * _NETWORK_HALO), shape)))
    return Cost(memory=16 * seen + 16 * prod(box), host_memory=4 * seen, largest_array=seen)


def _chunk_of(box: Triple) -> Triple:
    """The maps are stored in chunks, so that a block of the image need not decode a whole pass."""
    return triple(map(min, box, (16, 64, 64)))


class Maps(Computed):
    """The network's maps, a byte each, in 32 bits."""

    def __init__(self, inputs: Volume, model: ModelFile, dimensions: int, block: Triple, device: Device) -> None:
        super().__init__(inputs.shape, np.dtype(np.uint32), passes(inputs.shape, block).pitch)
        self.inputs, self.model, self.dimensions, self.device = inputs, model, dimensions, device

    def block_maker(self, box: Box) -> Callable[[Box], Array]:
        return self._maps

    def reading_cost(self, box: Box) -> Cost:
        return memory_of_pass(self.shape, self.block) + Cost(kernel_seconds=_NETWORK_SECONDS * box.size)

    def is_zero(self, box: Box) -> bool:
        return self.inputs.is_zero(self.clip(_whole_cubes(box)))

    def _maps(self, box: Box) -> np.ndarray:
        network, maps = self.model.opened().networks[self.dimensions], np.zeros(box.shape, np.uint32)
        cubes = _whole_cubes(box)
        inputs = self.inputs.held(Forward(network, self.shape, self.clip(cubes)).needs)
        has_signal = _highest_of_cubes(inputs.read_padded(cubes, fill=0))
        if len(occupied := np.argwhere(has_signal) * _BLANK + cubes.start):
            part = box & Box(triple(occupied.min(axis=0)), triple(occupied.max(axis=0) + _BLANK))
            forward = Forward(network, self.shape, part)
            logits = forward(input_channels(upload(inputs.read(forward.needs), self.device)))
            maps[part.within(box)] = to_host(chances(logits))
        for start in np.argwhere(has_signal == 0) * _BLANK + cubes.start:
            maps[(box & Box(triple(start), triple(start + _BLANK))).within(box)] = 0
        return maps


def _highest_of_cubes(voxels: np.ndarray) -> np.ndarray:
    for axis, side in enumerate(_BLANK):
        voxels = voxels.reshape(*voxels.shape[:axis], -1, side, *voxels.shape[axis + 1 :]).max(axis + 1)
    return voxels


def _whole_cubes(box: Box) -> Box:
    return Box(times(np.floor_divide(box.start, _BLANK), _BLANK), times(ceil_div(box.stop, _BLANK), _BLANK))
