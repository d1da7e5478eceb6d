"""Gradient boosting, by LightGBM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from everyclass.data.folds import Rows
from everyclass.errors import InputError, first_sentence
from everyclass.goals.calibration import softmax
from everyclass.io.onnx import Graph
from everyclass.learners.base import Learner, TrainingSet
from everyclass.learners.kernel import KERNEL
from everyclass.learners.rounding import coarsened
from everyclass.learners.trees import LEAF, Forest, Nodes, TreeInputs, tree_nodes
from everyclass.placement import apart_from_torch, openmp_clashes


def _lightgbm() -> Any:
    """Its wheels leave the OpenMP runtime to the system, and a new Mac or a slim image has none."""
    try:
        import lightgbm
    except OSError as error:
        raise InputError(
            f"LightGBM cannot be loaded: {first_sentence(error)}. It needs the OpenMP runtime: run "
            "`brew install libomp` on macOS or `apt install libgomp1` on Debian and Ubuntu, or "
            "install the Visual C++ Redistributable on Windows. --learner forest needs none."
        ) from error
    return lightgbm


class Boosted(Forest):
    """Each fold's trees add up to K scores of its own; the folds' softmaxes are averaged."""

    kind: ClassVar[str] = "boosted"

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        return softmax(self._votes(inputs)).mean(axis=1)

    def add_to(self, graph: Graph, inputs: str) -> str:
        votes = graph("Reshape", self._add_votes(graph, inputs), [-1, *self.shape])
        return graph("ReduceMean", graph("Softmax", votes), axes=[1], keepdims=0)


class BoostingRefit:
    """LightGBM with small trees; `is_random` draws thresholds at random, which smooths them."""

    is_balanced, floor = True, 1e-3

    def __init__(self, rows: Rows, is_random: bool) -> None:
        self.rows, self.is_random = rows, is_random
        self.inputs = TreeInputs.fit(coarsened(rows.inputs, rows), rows.categories)

    def fit(self, train: TrainingSet) -> Boosted:
        n_rows, n_classes = len(train.labels), len(train.class_sizes)
        task = {"objective": "multiclass", "num_class": n_classes}
        parameters = {
            **({"objective": "binary"} if n_classes == 2 else task),
            "learning_rate": 0.15,
            "num_leaves": int(np.clip(n_rows / 250, 8, 48)),
            "min_data_in_leaf": max(3, n_rows // 1000),
            "min_sum_hessian_in_leaf": 0.01,
            "lambda_l2": 1.0,
            "max_delta_step": 8.0,
            "feature_fraction": 1.0 if self.is_random else 0.6,
            "extra_trees": self.is_random,
            "max_bin": 127,
            "min_data_in_bin": 1,
            "use_missing": False,
            "feature_pre_filter": False,
            "seed": train.seed,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": 0 if n_rows > 5000 else 1,
            "verbosity": -1,
        }
        features = self.inputs(coarsened(train.inputs, self.rows))
        rows = features, train.labels, train.balanced_weights
        is_late = bool if openmp_clashes() else train.is_late  # no clock in another process
        nodes = apart_from_torch(_grown, parameters, *rows, n_classes, is_late)
        return Boosted(self.inputs, nodes, (1, n_classes))

    def merge(self, folds: Sequence[Boosted]) -> Boosted:
        n_classes = folds[0].shape[1]
        nodes = [
            replace(fold.nodes, vote_outputs=fold.nodes.vote_outputs + number * n_classes)
            for number, fold in enumerate(folds)
        ]
        return Boosted(self.inputs, Nodes.join(nodes), (len(folds), n_classes))


def _grown(
    parameters: dict[str, Any],
    inputs: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    n_classes: int,
    is_late: Callable[[], bool],
) -> Nodes:
    lightgbm = _lightgbm()
    data = lightgbm.Dataset(inputs, labels, weight=weights, params=parameters)
    booster = lightgbm.Booster(parameters, data)
    for _ in range(50 if len(labels) < 5000 else 100):
        if booster.update() or is_late():
            break
    return from_lightgbm(booster, n_classes)


def from_lightgbm(booster: Any, n_classes: int) -> Nodes:
    """A binary model has one score, which goes to the second class."""
    trees = booster.dump_model()["tree_info"]
    return Nodes.join(
        [
            _flattened(tree["tree_structure"], 1 if n_classes == 2 else number % n_classes)
            for number, tree in enumerate(trees)
        ]
    )


def _flattened(root: dict[str, Any], output: int) -> Nodes:
    queue, flat = [root], []
    for node in queue:
        if "leaf_value" in node:
            flat.append((LEAF, 0.0, LEAF, LEAF, node["leaf_value"]))
        else:
            flat.append((node["split_feature"], node["threshold"], len(queue), len(queue) + 1, 0.0))
            queue += [node["left_child"], node["right_child"]]
    features, thresholds, left, right, values = np.array(flat).T
    return tree_nodes(features, thresholds, (left, right), values[:, None], output)


def _learner(name: str, is_random: bool) -> Learner:
    def suits(rows: Rows) -> bool:
        if is_random and KERNEL.suits(rows):  # which is as smooth, and quicker
            return False
        return not rows.is_embedding and rows.n_classes <= 30  # it grows a tree per class and round

    return Learner(
        name, "boosting", 1.0, Boosted, lambda rows, _: BoostingRefit(rows, is_random), suits
    )


RANDOMISED, PLAIN = _learner("randomised boosting", True), _learner("boosting", False)
