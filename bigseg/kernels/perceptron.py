"""A small classifier in whole numbers, so that a row's result does not depend on the rows beside it. On the host."""

from dataclasses import dataclass

import numpy as np

UNIT = 1024  # stands for 1, in features, weights and activations
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Perceptron:
    layers: list[list[list[int]]]  # each a row of weights per input, and a last row of biases

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """A probability for each row."""
        layers, logits = [np.array(layer, float) for layer in self.layers], np.empty(len(features))
        for start in range(0, len(features), _ROWS_AT_ONCE):
            values = np.rint(features[start : start + _ROWS_AT_ONCE] * UNIT)
            for number, layer in enumerate(layers):
                values = np.floor((np.maximum(values, 0) if number else values) @ layer[:-1] / UNIT) + layer[-1]
            logits[start : start + _ROWS_AT_ONCE] = values[:, 0]
        return 1 / (1 + np.exp(-np.clip(logits / UNIT, -30, 30)))
