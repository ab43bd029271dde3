"""Runs a network in whole numbers on any box of a volume, with the result that it has on the whole volume.

Each layer is computed only as far as the box needs it, and is zero beyond the volume, as it was in training.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bigseg.geometry import Box, Triple, ceil_div, minus, plus, times, triple
from bigseg.kernels.backend.arrays import Array, namespace
from bigseg.kernels.filters.convolution import convolve, convolve_in_pairs
from bigseg.networks.compact.layers import INPUT, Layer
from bigseg.networks.compact.model import WholeNetwork


@dataclass(frozen=True)
class Forward:
    """The network on a volume of this shape, as far as it gives a `box` of its last layer."""

    network: WholeNetwork
    shape: Triple
    box: Box

    @property
    def needs(self) -> Box:
        """The box of the inputs on which the outputs depend."""
        return self._boxes[INPUT]

    def __call__(self, inputs: Array) -> Array:
        """Returns the logits as int16, in which `UNIT` stands for 1. `inputs` holds `needs`."""
        xp, layers, found = namespace(inputs), self.network.architecture.layers, {INPUT: (inputs, self.needs)}
        for number, layer in enumerate(layers):
            wanted, whole = self._boxes[layer.name], self.network.layers[layer.name]
            windows, voxels = self._reads_and_writes(layer, _in_pairs(wanted) if layer.is_paired else wanted)
            if layer.skip:
                result = _cut(*found[layer.skip], voxels)
            else:
                result = xp.zeros((*voxels.shape, layer.channels), np.int16 if layer == layers[-1] else np.uint8)
            window, stride, spread = self._geometry(layer)
            matrix, scales, biases = map(xp.asarray, (whole.matrix, whole.scales, whole.biases))
            arguments = _cut(*found[layer.source], windows), matrix, scales, biases, window
            if layer.is_paired:
                convolve_in_pairs(*arguments, result)
            else:
                convolve(*arguments, stride, spread, result)
            del arguments  # The copy of the source is as large as the next layer.
            still_needed = {name for later in layers[number + 1 :] for name in (later.source, later.skip)}
            found = {name: each for name, each in found.items() if name in still_needed}
            found[layer.name] = result[wanted.within(voxels)], wanted
        return found[layers[-1].name][0]

    @cached_property
    def _shapes(self) -> dict[str, Triple]:
        shapes = {INPUT: self.shape}
        for layer in self.network.architecture.layers:
            _, stride, spread = self._geometry(layer)
            shapes[layer.name] = (
                shapes[layer.skip] if layer.skip else times(ceil_div(shapes[layer.source], stride), spread)
            )
        return shapes

    @cached_property
    def _boxes(self) -> dict[str, Box]:
        """The part of each layer that the result needs."""
        layers = self.network.architecture.layers
        boxes = {layers[-1].name: self.box}
        for layer in reversed(layers):
            windows, _ = self._reads_and_writes(layer, boxes[layer.name])
            for name, box in ((layer.source, windows), (layer.skip, boxes[layer.name])):
                if name:
                    boxes[name] = _around(box, boxes.get(name, box)) & Box.whole(self._shapes[name])
        return boxes

    def _geometry(self, layer: Layer) -> list[Triple]:
        return [self.network.architecture.along_axes(each) for each in (layer.window, layer.stride, layer.spread)]

    def _reads_and_writes(self, layer: Layer, wanted: Box) -> tuple[Box, Box]:
        """The boxes of the source and of the layer that belong to the positions which give `wanted`."""
        window, stride, spread = self._geometry(layer)
        first, stop = triple(np.floor_divide(wanted.start, spread)), ceil_div(wanted.stop, spread)
        margin = self.network.architecture.along_axes(layer.margin, 0)
        last_window = minus(times(minus(stop, (1, 1, 1)), stride), margin)
        windows = Box(minus(times(first, stride), margin), plus(last_window, window))
        return windows, Box(times(first, spread), times(stop, spread))


def _in_pairs(box: Box) -> Box:
    """With a further row if their number is odd. Its values are never used, so what it reads need not be right."""
    return Box(box.start, plus(box.stop, (0, box.shape[1] % 2, 0)))


def _around(one: Box, other: Box) -> Box:
    return Box(triple(map(min, one.start, other.start)), triple(map(max, one.stop, other.stop)))


def _cut(values: Array, held: Box, box: Box) -> Array:
    """A copy of `box`, with zeros beyond what is held."""
    result, shared = namespace(values).zeros((*box.shape, values.shape[3]), values.dtype), box & held
    result[shared.within(box)] = values[shared.within(held)]
    return result
