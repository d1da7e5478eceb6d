"""Another model's scores as a learner. Nothing is trained: they only become probabilities."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from everyclass.goals.calibration import Recovery, fit_blend, normalised, softmax
from everyclass.io.onnx import Graph
from everyclass.learners.base import Predictor, Trained

_LEAST_PROBABILITY = 2.0**-24
# How little a probability of 0 is to be believed: a forest says it easily, a linear model never.
_FLOORS = (1e-6, 1e-3, 0.05)
_LOGIT_SPREAD = 2.0


@dataclass(frozen=True, eq=False)
class GivenScores(Predictor):
    """`weights` take each column to its class's logit. Raw scores count from their `centres`, and
    probabilities, which have none, by their logarithm. A lone column is for one of two classes.
    """

    kind: ClassVar[str] = "given scores"

    weights: np.ndarray
    centres: np.ndarray | None = None

    @classmethod
    def of(cls, scores: np.ndarray, classes: list[int], n_classes: int) -> GivenScores:
        """`classes` says whose score each column is."""
        weights = np.eye(n_classes)[classes]
        if are_probabilities(scores):
            return cls(weights)
        both = np.column_stack([0 * scores, scores]) if len(classes) == 1 else scores
        return cls(weights * logit_scale(both.astype(float)), scores.mean(axis=0, dtype=float))

    @property
    def _missing(self) -> np.ndarray:
        """What an empty cell counts as."""
        if self.centres is not None:
            return self.centres
        return np.full(len(self.weights), 0.5 if len(self.weights) == 1 else 0.0)

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        scores = np.where(np.isnan(inputs), self._missing, inputs.astype(float))
        if self.centres is not None:
            return softmax((scores - self.centres) @ self.weights)
        scores = scores.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        odds = scores / (1 - scores) if len(self.weights) == 1 else scores
        return softmax(np.log(odds) @ self.weights)

    def add_to(self, graph: Graph, inputs: str) -> str:
        scores = graph("Where", graph("IsNaN", inputs), self._missing, graph.cast(inputs, float))
        if self.centres is not None:
            return graph(
                "Softmax", graph("MatMul", graph("Sub", scores, self.centres), self.weights)
            )
        odds = graph("Min", graph("Max", scores, _LEAST_PROBABILITY), 1 - _LEAST_PROBABILITY)
        if len(self.weights) == 1:
            odds = graph("Div", odds, graph("Sub", 1.0, odds))
        return graph("Softmax", graph("MatMul", graph("Log", odds), self.weights))

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in vars(self).items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> GivenScores:
        return cls(arrays["weights"], arrays.get("centres"))


@dataclass(frozen=True, eq=False, kw_only=True)
class Uncalibrated(Trained):
    """Nobody tells us how these probabilities lean, so the held-out rows have to."""

    labels: np.ndarray
    sizes: np.ndarray

    def calibrated(self, rows: np.ndarray | slice) -> Trained:
        outputs, labels = self.held[rows], self.labels[rows]
        undo = _balancing(outputs, labels)

        def loss(recovery: Recovery) -> float:
            return fit_blend(recovery.support(outputs)[None], labels, self.sizes).loss

        recovery = min((Recovery(undo, floor) for floor in _FLOORS), key=loss)
        return replace(self, member=replace(self.member, recovery=recovery))


def are_probabilities(scores: np.ndarray) -> bool:
    """Between 0 and 1, give or take rounding."""
    return bool(np.nanmin(scores) >= 0 and np.nanmax(scores) <= 1.0001)


def logit_scale(scores: np.ndarray) -> float:
    """The factor that gives scores in any unit the spread of logits, for calibration to start from.

    Of one column per class, only the differences within a row count.
    """
    gaps = scores - scores.mean(axis=1, keepdims=True)
    spread = float(np.sqrt(2 * gaps.var(axis=0).mean() * scores.shape[1] / (scores.shape[1] - 1)))
    return _LOGIT_SPREAD / (spread or 1.0)


def _balancing(outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Undoes the class mix that the model was trained under, which nobody tells us: the factors
    under which equally common classes get equal probability on average.
    """
    sizes = np.bincount(labels, minlength=outputs.shape[1])
    seen, weights = sizes > 0, normalised(1 / sizes[labels])
    outputs, undo = outputs[:, seen] + 1e-12, np.ones(len(sizes))
    for _ in range(20):
        undo[seen] /= weights @ normalised(outputs * undo[seen])
        undo[seen] = np.maximum(undo[seen] / undo[seen].max(), 1e-9)
    return undo
