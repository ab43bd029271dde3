"""Small classifiers whose sums are exact, so that a row's result does not depend on the rows beside it. On the host."""

from dataclasses import dataclass
from itertools import product

import numpy as np

UNIT = 1024  # stands for 1, in features, weights and activations
_ROWS_AT_ONCE = 400  # For more, BLAS would start threads of its own, beside the tasks'.

Layers = list[list[list[int]]]  # each has a row of weights per input, and a last row of biases


@dataclass(frozen=True)
class Committee:
    """The mean opinion of a few perceptrons, which varies less with the luck of training than one's does."""

    members: list[Layers]

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """A probability for each row."""
        members = [
            [(np.array(layer[:-1]) / UNIT, np.array(layer[-1], float)) for layer in each] for each in self.members
        ]
        logits, features = np.zeros(len(features)), np.rint(features * UNIT)
        for start, layers in product(range(0, len(features), _ROWS_AT_ONCE), members):
            values = features[start : start + _ROWS_AT_ONCE]
            for number, (weights, biases) in enumerate(layers):
                values = np.floor((np.maximum(values, 0) if number else values) @ weights) + biases
            logits[start : start + _ROWS_AT_ONCE] += values[:, 0]
        return 1 / (1 + np.exp(-np.clip(logits / (UNIT * len(members)), -30, 30)))
