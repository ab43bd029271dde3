"""Small classifiers whose sums are exact, so that a row's result does not depend on the rows beside it. On the host."""

from dataclasses import dataclass
from itertools import product

import numpy as np

UNIT = 1024  # stands for 1, in features, weights and activations
_ROWS_AT_ONCE = 1024

Layers = list[list[list[int]]]  # each has a row of weights per input, and a last row of biases


@dataclass(frozen=True)
class Committee:
    """The mean opinion of a few perceptrons, which varies less with the luck of training than one's does."""

    members: list[Layers]

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """A probability for each row."""
        members, logits = [[np.array(layer, float) for layer in each] for each in self.members], np.zeros(len(features))
        for start, layers in product(range(0, len(features), _ROWS_AT_ONCE), members):
            values = np.rint(features[start : start + _ROWS_AT_ONCE] * UNIT)
            for number, layer in enumerate(layers):
                values = np.floor((np.maximum(values, 0) if number else values) @ (layer[:-1] / UNIT)) + layer[-1]
            logits[start : start + _ROWS_AT_ONCE] += values[:, 0]
        return 1 / (1 + np.exp(-np.clip(logits / (UNIT * len(members)), -30, 30)))
