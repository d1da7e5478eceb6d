"""Copy trees out of scikit-learn and LightGBM into the stored arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from everyclass.model.trees import LEAF, QUANTUM, Nodes


def _nodes(
    features: np.ndarray,
    thresholds: np.ndarray,
    children: tuple[np.ndarray, np.ndarray],
    votes: np.ndarray,
    first_output: int = 0,
) -> Nodes:
    """One tree. `votes` is (nodes, outputs), and only counts at the leaves."""
    votes = np.round(votes / QUANTUM) * QUANTUM
    is_leaf = features == LEAF
    cast = is_leaf[:, None] & (votes != 0)
    cast[is_leaf & ~cast.any(axis=1), 0] = True  # the runtime wants a vote at every leaf
    # Rounded down, so that every float32 goes the way that it went in training.
    rounded = np.clip(thresholds, -3e38, 3e38).astype(np.float32)
    rounded = np.where(rounded > thresholds, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    return Nodes(
        np.array([len(features)], dtype=np.int32),
        features.astype(np.int32),
        rounded,
        children[0].astype(np.int32),
        children[1].astype(np.int32),
        cast.sum(axis=1, dtype=np.int32),
        np.nonzero(cast)[1].astype(np.int32) + first_output,
        votes[cast].astype(np.float32),
    )


def from_sklearn(tree: Any, class_weights: np.ndarray) -> Nodes:
    """Leaves vote with their class shares, with the weights that guided the splits taken out."""
    votes = tree.value[:, 0] / class_weights
    features = np.where(tree.children_left < 0, LEAF, tree.feature)
    children = tree.children_left, tree.children_right
    return _nodes(features, tree.threshold, children, votes / votes.sum(axis=1, keepdims=True))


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
    return _nodes(features, thresholds, (left, right), values[:, None], output)
