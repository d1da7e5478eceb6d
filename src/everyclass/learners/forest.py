"""Extremely randomised trees, and a balanced random forest."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from everyclass.data.folds import Rows
from everyclass.learners.base import Learner, Lesson
from everyclass.learners.trees import LEAF, Forest, Nodes, TreeInputs, tree_nodes

_TREES_PER_FIT = 300
_TREES_AT_A_TIME = 20


class ForestRefit:
    """Extremely randomised trees on all rows, or a random forest on small balanced samples.

    Both choose splits as if classes were equally common, so a rare class gets room around its rows.
    """

    floor = 0.1  # a few dozen trees say "never" far too easily

    def __init__(self, rows: Rows, is_balanced: bool, n_axes: int = 0) -> None:
        self.inputs = TreeInputs.fit(rows.inputs, rows.categories, n_axes)
        self.is_balanced, self.n_trees = (
            is_balanced,
            _TREES_PER_FIT // (2 if rows.forward else rows.n_folds),
        )

    def _estimator(self, lesson: Lesson) -> Any:
        from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

        n_classes, width = len(lesson.class_sizes), self.inputs.width
        common = {
            "random_state": lesson.seed,
            "warm_start": True,
            # Threads only pay once a tree takes longer than handing it over.
            "n_jobs": -1 if len(lesson.labels) * width > 100_000 else 1,
            "max_leaf_nodes": 1000 if len(lesson.labels) > 4000 else None,
        }
        if self.is_balanced:
            sample = max(150, 25 * n_classes, len(lesson.labels) // 8)
            return RandomForestClassifier(max_samples=sample, **common)
        # Projections repeat what the columns say, so fewer candidates per split do.
        share = 0.3 if self.inputs.axes.size else 0.6
        tried = max(1, round(share * min(width, 7 * width**0.5)))
        return ExtraTreesClassifier(criterion="entropy", max_features=tried, **common)

    def fit(self, lesson: Lesson) -> Forest:
        from sklearn import config_context

        estimator, features = self._estimator(lesson), self.inputs(lesson.inputs)
        sizes = lesson.class_sizes
        class_weights = np.ones(len(sizes)) if self.is_balanced else 1 / sizes
        for n_trees in range(_TREES_AT_A_TIME, self.n_trees + 1, _TREES_AT_A_TIME):
            # Checking each tree's parameters takes longer than growing it.
            with (
                warnings.catch_warnings(action="ignore"),
                config_context(skip_parameter_validation=True),
            ):
                estimator.set_params(n_estimators=n_trees)
                estimator.fit(features, lesson.labels, lesson.balanced_weights)
            if lesson.is_late():
                break
        trees = [from_sklearn(t.tree_, class_weights) for t in estimator.estimators_]
        return Forest(self.inputs, Nodes.join(trees), (1, len(sizes)))

    def merge(self, folds: Sequence[Forest]) -> Forest:
        return replace(folds[0], nodes=Nodes.join([fold.nodes for fold in folds]))


def from_sklearn(tree: Any, class_weights: np.ndarray) -> Nodes:
    """Leaves vote with their class shares, with the weights that guided the splits taken out."""
    votes = tree.value[:, 0] / class_weights
    features = np.where(tree.children_left < 0, LEAF, tree.feature)
    children = tree.children_left, tree.children_right
    return tree_nodes(features, tree.threshold, children, votes / votes.sum(axis=1, keepdims=True))


def _suits(rows: Rows) -> bool:
    """No single dimension of an embedding means much, and each node holds every class."""
    return not rows.is_embedding and rows.n_classes <= 200


EXTRA_TREES = Learner(
    "extra trees",
    "forest",
    1.2,
    Forest,
    lambda rows, _: ForestRefit(rows, is_balanced=False),
    _suits,
    gains_from_pool=lambda rows: True,
    for_pool=lambda rows, _: ForestRefit(rows, is_balanced=False, n_axes=16),
)
BALANCED = Learner(
    "balanced forest", "forest", 1.0, Forest, lambda rows, _: ForestRefit(rows, True), _suits
)
