"""The layers of the networks, as tables that both the whole-number code and PyTorch follow."""

from dataclasses import dataclass
from math import prod

import numpy as np

from bigseg.geometry import Triple

INPUT = "input"
INPUT_CHANNELS = 2
UNIT = 40  # The whole number that stands for an activation of 1.
CEILING = 255  # The highest activation.


@dataclass(frozen=True)
class Layer:
    """A convolution of `source`, with zeros beyond the volume. It then adds the layer `skip`, and clips.

    A network's last layer gives logits, and is not clipped.
    """

    name: str
    source: str
    channels: int
    window: int = 3
    stride: int = 1
    spread: int = 1  # Each position gives this many voxels along each axis.
    skip: str | None = None

    @property
    def margin(self) -> int:
        """How far the window starts before its position."""
        return (self.window - self.stride) // 2

    @property
    def is_paired(self) -> bool:
        """Whether its rows can be computed in pairs, which takes fewer products."""
        return (self.window, self.stride, self.spread) == (3, 1, 1) and self.source != INPUT


@dataclass(frozen=True)
class Architecture:
    """In two dimensions, nothing happens along Z."""

    layers: tuple[Layer, ...]
    dimensions: int

    def along_axes(self, value: int, otherwise: int = 1) -> Triple:
        """`value` along the axes on which the network works."""
        return value if self.dimensions == 3 else otherwise, value, value

    def matrix_shape(self, layer: Layer) -> tuple[int, int]:
        """A layer's weights have a row per output (Z, Y, X, channel), and a column per input in the same order."""
        channels = {INPUT: INPUT_CHANNELS} | {each.name: each.channels for each in self.layers}
        outputs = prod(self.along_axes(layer.spread)) * layer.channels
        return outputs, prod(self.along_axes(layer.window)) * channels[layer.source]


# The U-Net gives three maps: the chance of an object and of an outline, and how deep in its object a voxel lies.
INSIDE, WALL, DEPTH = range(MAP_CHANNELS := 3)

# Its finest features lie on every second voxel, which makes it eight times as cheap.
U_NET = (
    Layer("fine", INPUT, 32, window=4, stride=2),
    Layer("middle", "fine", 64, window=2, stride=2),
    Layer("middle_1", "middle", 64, skip="middle"),
    Layer("coarse", "middle_1", 96, window=2, stride=2),
    Layer("coarse_1", "coarse", 96, skip="coarse"),
    Layer("coarse_2", "coarse_1", 96, skip="coarse_1"),
    Layer("coarse_3", "coarse_2", 96, skip="coarse_2"),
    Layer("middle_2", "coarse_3", 64, window=1, spread=2, skip="middle_1"),
    Layer("middle_3", "middle_2", 64, skip="middle_2"),
    Layer("fine_1", "middle_3", 32, window=1, spread=2, skip="fine"),
    Layer("fine_2", "fine_1", 32, skip="fine_1"),
    Layer("maps", "fine_2", MAP_CHANNELS, window=1, spread=2),
)

# The survey says of each region of a slice what it shows, and then how large the objects are.
SIGHTS = "nothing", "cells", "nuclei", "dark nuclei"
SIZES = np.linspace(-2, 2, 9)  # in octaves above the survey's own diameter; the outer ones include all beyond
CANVAS, REGION = 96, 16  # The sides of what it sees, and of a region, in pixels.
SURVEY = (
    Layer("fine", INPUT, 32, window=4, stride=2),
    Layer("middle", "fine", 48, window=4, stride=2),
    Layer("middle_1", "middle", 48, skip="middle"),
    Layer("coarse", "middle_1", 96, window=2, stride=2),
    Layer("coarse_1", "coarse", 96, skip="coarse"),
    Layer("region", "coarse_1", 128, window=2, stride=2),
    Layer("region_1", "region", 128, skip="region"),
    Layer("region_2", "region_1", 128, skip="region_1"),
    Layer("region_3", "region_2", 128, window=1, skip="region_2"),
    Layer("opinion", "region_3", len(SIGHTS) + len(SIZES), window=1),
)

# The networks of each kind of model, by their number of dimensions.
ARCHITECTURES = {
    "cells": {3: Architecture(U_NET, 3), 2: Architecture(U_NET, 2)},
    "nuclei": {3: Architecture(U_NET, 3), 2: Architecture(U_NET, 2)},
    "survey": {2: Architecture(SURVEY, 2)},
}
