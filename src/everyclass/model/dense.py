"""Stored networks and linear models: one stack of dense layers per fold."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import ClassVar

import numpy as np

from everyclass.goals.calibration import softmax
from everyclass.model.features import Features


@dataclass(frozen=True, eq=False)
class Dense:
    """Each layer is weights (folds, in, out) and biases (folds, 1, out), with ReLU between."""

    kind: ClassVar[str] = "dense"

    features: Features
    layers: list[tuple[np.ndarray, np.ndarray]]

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        # In float64, so that how BLAS splits a batch changes nothing that survives rounding.
        features = self.features(inputs).astype(float)
        n_folds = len(self.layers[0][0])
        return np.add.reduce([self._fold(features, fold) for fold in range(n_folds)]) / n_folds

    def _fold(self, hidden: np.ndarray, fold: int) -> np.ndarray:
        for depth, (weights, biases) in enumerate(self.layers):
            if depth:
                np.maximum(hidden, 0, out=hidden)
            hidden = hidden @ weights[fold]
            hidden += biases[fold]
        return softmax(hidden)

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {field.name: getattr(self.features, field.name) for field in fields(Features)}
        for depth, (weights, biases) in enumerate(self.layers):
            arrays |= {f"weights{depth}": weights, f"biases{depth}": biases}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Dense:
        features = Features(*(arrays[field.name] for field in fields(Features)))
        depths = range(sum(name.startswith("weights") for name in arrays))
        return cls(features, [(arrays[f"weights{d}"], arrays[f"biases{d}"]) for d in depths])
