"""Kernel ridge regression on the classes, under a distance that it learns.

The kernel is the energy kernel, minus the Euclidean distance, which has no width to choose. A
first fit shows how much each feature matters, as in the recursive feature machine of Radhakrishnan
and others (2024). The second is Nyström's approximation, so that the model keeps no training row.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from everyclass.data.folds import Rows
from everyclass.goals.calibration import normalised, softmax
from everyclass.io.onnx import Graph
from everyclass.learners.base import Learner, Lesson, Predictor
from everyclass.learners.linear import Features, rough_width, standardised

_MOST_CENTRES, _ROWS_PER_CENTRE, _MOST_NEIGHBOURS = 400, 3, 2000
_PENALTIES = np.array([0.01, 0.03, 0.1, 0.3, 1.0])
_SHARPNESS = 7.0  # from least-squares scores, which lie near 0 and 1, to logits
_ROUNDED_TIP = 1e-4  # or the root would magnify the last bits of a distance near 0
_ROWS_IN_CACHE = 256


def _distances(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    squares = rows @ (-2 * centres.T)
    squares += (rows**2).sum(axis=1, keepdims=True) + _ROUNDED_TIP
    squares += (centres**2).sum(axis=1)
    return np.sqrt(squares, out=squares)


@dataclass(frozen=True, eq=False)
class Kernel(Predictor):
    """A fold's scores are distances(features · scales, centres) @ weights + biases."""

    kind: ClassVar[str] = "kernel"
    by_fold: ClassVar[tuple[str, ...]] = ("scales", "landmarks", "weights", "biases")

    features: Features
    scales: np.ndarray  # (folds, 1, features)
    landmarks: np.ndarray  # (folds, centres, features)
    weights: np.ndarray  # (folds, centres, classes)
    biases: np.ndarray  # (folds, 1, classes)

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        features = self.features(inputs).astype(float)
        scores = np.empty((len(self.weights), len(inputs), self.weights.shape[2]))
        for fold, own in enumerate(scores):
            centres, weights = self.landmarks[fold].astype(float), self.weights[fold].astype(float)
            for start in range(0, len(inputs), _ROWS_IN_CACHE):
                block = slice(start, start + _ROWS_IN_CACHE)
                own[block] = _distances(features[block] * self.scales[fold], centres) @ weights
        return softmax(scores + self.biases).mean(axis=0)

    def add_to(self, graph: Graph, inputs: str) -> str:
        features = self.features.add_to(graph, graph.cast(inputs, float))
        rows = graph("Mul", features, self.scales.astype(float))
        lengths = graph("ReduceSum", graph("Mul", rows, rows), [-1])
        squares = graph("MatMul", rows, graph.cast(-2 * self.landmarks.transpose(0, 2, 1), float))
        own = (self.landmarks.astype(float) ** 2).sum(axis=2)[:, None] + _ROUNDED_TIP
        distances = graph("Sqrt", graph("Add", graph("Add", squares, lengths), own))
        scores = graph("MatMul", distances, graph.cast(self.weights, float))
        scores = graph("Add", scores, self.biases.astype(float))
        return graph("ReduceMean", graph("Softmax", scores), axes=[0], keepdims=0)

    def plant(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        self.features.plant(rows, rng)

    def arrays(self) -> dict[str, np.ndarray]:
        return vars(self.features) | {name: getattr(self, name) for name in self.by_fold}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Kernel:
        return cls(Features.from_arrays(arrays), *(arrays[name] for name in cls.by_fold))


class KernelRefit:
    is_balanced, floor = True, 1e-3

    def __init__(self, rows: Rows) -> None:
        self.features, self.units = standardised(rows)
        self._pool = self.features(rows.inputs[rows.pool[:_MOST_NEIGHBOURS]])

    def fit(self, lesson: Lesson) -> Kernel:
        rng, features = np.random.default_rng(lesson.seed), self.features(lesson.inputs)
        targets = np.eye(len(lesson.class_sizes))[lesson.labels]
        weights = np.sqrt(lesson.weights * lesson.balanced_weights)
        weights *= lesson.weights.sum() / weights.sum()
        mix = normalised(weights @ targets)
        targets -= mix
        # A draw by weight without replacement, which keeps the rare classes whole.
        drawn = np.argsort(rng.exponential(size=len(weights)) / lesson.balanced_weights)
        drawn = drawn[: _MOST_CENTRES // (4 if lesson.is_late() else 1)]
        scales = _to_unit_spread(features, self.units)
        penalty, relevance = _first_fit(features[drawn] * scales, targets[drawn], weights[drawn])
        scales = _to_unit_spread(features, scales * relevance)
        others = np.concatenate([features[:: len(features) // _MOST_NEIGHBOURS + 1], self._pool])
        centres = _local_means(features[drawn] * scales, others * scales)
        slopes, biases = _nystroem(features * scales, centres, targets, weights, penalty)
        biases = _SHARPNESS * (biases + mix) - 0.3 * np.log(mix)
        parts = scales[None], centres, _SHARPNESS * slopes, biases[None]
        return Kernel(self.features, *(part[None].astype(np.float32) for part in parts))

    def merge(self, folds: Sequence[Kernel]) -> Kernel:
        def stacked(name: str) -> np.ndarray:
            parts = [getattr(fold, name)[0] for fold in folds]
            most = max(map(len, parts))
            return np.array([np.pad(part, ((0, most - len(part)), (0, 0))) for part in parts])

        return Kernel(self.features, *map(stacked, Kernel.by_fold))


def _to_unit_spread(features: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """So that two rows lie about 1 apart."""
    return scales / (np.sqrt(2 * features.var(axis=0, dtype=float) @ scales**2) or 1.0)


def _first_fit(
    rows: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """The penalty with the least leave-one-out error, and that fit's slope along each feature."""
    distances, roots, shares = (
        _distances(rows, rows),
        np.sqrt(weights)[:, None],
        normalised(weights),
    )
    gram = (means := shares @ distances) + means[:, None] - distances - shares @ means
    values, vectors = np.linalg.eigh((gram * roots * roots.T).astype(np.float32))
    values, along = np.maximum(values, 0), vectors.T @ (roots * (targets - shares @ targets))

    def residuals(penalty: float) -> np.ndarray:
        return vectors @ (along * (penalty / (values + penalty))[:, None])

    def error(penalty: float) -> float:
        own = 1 - vectors**2 @ (values / (values + penalty)) - shares
        return float(((residuals(penalty) / np.maximum(own, 1e-6)[:, None]) ** 2).sum())

    penalty = min(_PENALTIES, key=error)
    duals, pulls = residuals(penalty) * roots, 1 / distances
    slopes = np.zeros(rows.shape[1])
    for own in duals.T:
        slopes += shares @ (pulls @ (own[:, None] * rows) - (pulls @ own)[:, None] * rows) ** 2
    return penalty, np.sqrt(slopes / (slopes.max() or 1.0)) + 1e-3


def _local_means(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each row, the mean of the few distinct rows that are nearest to it."""
    others = np.concatenate([rows, others])
    lens = np.random.default_rng(0).standard_normal(others.shape[1])
    others = others[np.unique((others * lens).sum(axis=1), return_index=True)[1]]
    count = min(_ROWS_PER_CENTRE, len(others))
    nearest = np.argpartition(_distances(rows, others), count - 1, axis=1)[:, :count]
    return others[np.unique(np.sort(nearest, axis=1), axis=0)].mean(axis=1)


def _nystroem(
    rows: np.ndarray, centres: np.ndarray, targets: np.ndarray, weights: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Ridge regression on the distances to the centres. Its slopes add up to 0 in each class, as
    the kernel is only positive definite for such slopes.
    """
    from scipy.linalg import solve

    distances = _distances(rows, centres)
    means = normalised(weights) @ distances
    distances -= means
    distances -= distances.mean(axis=1, keepdims=True)
    distances *= (roots := np.sqrt(weights)[:, None])
    among = _distances(centres, centres)
    gram = among.mean(axis=0) + among.mean(axis=1, keepdims=True) - among - among.mean()
    normal = distances.T @ distances + penalty * gram + 1e-6 * np.eye(len(centres))
    slopes = solve(normal, distances.T @ (roots * targets), assume_a="pos")
    return slopes, -means @ slopes


def _suits(rows: Rows) -> bool:
    """On embeddings it adds little to the linear learners, and many labels need more centres."""
    is_small = len(rows.labels) <= 5000 and rows.n_classes <= 200 and rough_width(rows) <= 1000
    return is_small and not rows.is_embedding


KERNEL = Learner("kernel", "kernel", 0.4, Kernel, lambda rows, _: KernelRefit(rows), _suits)
