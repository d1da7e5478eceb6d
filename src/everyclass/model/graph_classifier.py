"""A classifier's arithmetic in ONNX operators, step for step and in the same precision.

`inputs` is the float32 matrix that the readers make, or an image network's scores.
"""

from __future__ import annotations

import numpy as np

from everyclass.errors import InputError
from everyclass.goals.calibration import Recovery
from everyclass.model.classifier import GOAL, Classifier, Member
from everyclass.model.dense import Dense
from everyclass.model.features import HARD_CLIP, SOFT_CLIP, Features
from everyclass.model.graph import Graph
from everyclass.model.network import Network
from everyclass.model.trees import REACH, Boosted, Forest, TreeInputs


def add_classifier(
    graph: Graph, classifier: Classifier, inputs: str, subgroups: str | None
) -> tuple[str, str]:
    """Class codes and float32 probabilities, as `Classifier.predict` gives them."""
    outputs = [_outputs(graph, member, inputs) for member in classifier.members]
    n_classes = len(classifier.mix)
    scores: str | np.ndarray = classifier.blend.bias + np.log(classifier.mix)
    for member, own, weight in zip(
        classifier.members, outputs, classifier.blend.weights, strict=True
    ):
        support = _support(graph, member.recovery, own, n_classes)
        scores = graph("Add", graph("Mul", support, float(weight)), scores)
    probabilities = graph.cast(graph("Softmax", scores), np.float32)
    if GOAL not in classifier.rules:
        return graph.argmax(outputs[0]), probabilities
    gains = _gains(graph, graph.cast(probabilities, float), classifier.rules[GOAL], subgroups)
    return graph.argmax(gains), probabilities


def _gains(graph: Graph, probabilities: str, gain: np.ndarray, subgroups: str | None) -> str:
    if subgroups is None:
        return graph("MatMul", probabilities, gain.mean(axis=0))
    # An unknown subgroup has the code -1, which picks the last rule: the mean of the others.
    gain = np.concatenate([gain, gain.mean(axis=0, keepdims=True)])
    diagonals = gain.diagonal(axis1=1, axis2=2)
    if np.count_nonzero(gain) == np.count_nonzero(diagonals):
        return graph("Mul", probabilities, graph("Gather", diagonals, subgroups))
    rows = graph("Unsqueeze", probabilities, [1])
    return graph("Squeeze", graph("MatMul", rows, graph("Gather", gain, subgroups)), [1])


def _support(graph: Graph, recovery: Recovery, outputs: str, n_classes: int) -> str:
    undone = graph("Mul" if recovery.undo.ndim == 1 else "MatMul", outputs, _double(recovery.undo))
    shares = graph.normalised(graph("Max", undone, 1e-30))
    return graph("Log", graph("Add", shares, recovery.floor / n_classes))


def _outputs(graph: Graph, member: Member, inputs: str) -> str:
    if isinstance(member.predictor, Dense):
        return _dense(graph, member.predictor, inputs)
    if isinstance(member.predictor, Network):
        return graph("Softmax", graph.cast(inputs, float))
    if isinstance(member.predictor, Forest):
        return _trees(graph, member.predictor, inputs)
    raise InputError(
        f"The learner {member.name!r} is Python code, which an ONNX file cannot hold. "
        "Fit with one of the built-in learners."
    )


def _dense(graph: Graph, dense: Dense, inputs: str) -> str:
    hidden = _features(graph, dense.features, graph.cast(inputs, float))
    for depth, (weights, biases) in enumerate(dense.layers):
        hidden = graph("Max", hidden, 0.0) if depth else hidden
        # Stored as they are and widened on loading, which halves the file.
        product = graph("MatMul", hidden, graph.cast(weights, float))
        hidden = graph("Add", product, _double(biases))
    return graph("ReduceMean", graph("Softmax", hidden), axes=[0], keepdims=0)


def _features(graph: Graph, features: Features, inputs: str) -> str:
    def rescaled(columns: np.ndarray, starts: np.ndarray, widths: np.ndarray) -> tuple[str, str]:
        values = graph.columns(inputs, columns)
        return _rescaled(graph, values, starts, widths), graph("IsNaN", values)

    parts = []
    if len(features.scaled_columns):
        scaled, gaps = rescaled(features.scaled_columns, features.centres, features.spreads)
        scaled = graph("Clip", scaled, -HARD_CLIP, HARD_CLIP)
        square = graph("Div", graph("Mul", scaled, scaled), SOFT_CLIP**2)
        clipped = graph("Div", scaled, graph("Sqrt", graph("Add", square, 1.0)))
        parts.append(graph("Where", gaps, np.float32(0), graph.cast(clipped, np.float32)))
    if len(features.ramp_columns):
        ramps, gaps = rescaled(features.ramp_columns, features.ramp_starts, features.ramp_widths)
        ramps = graph("Sub", graph("Clip", ramps, 0.0, 1.0), 0.5)
        parts.append(graph("Where", gaps, np.float32(0), graph.cast(ramps, np.float32)))
    if len(features.level_columns):
        codes = graph.columns(inputs, features.level_columns)
        parts.append(graph.cast(graph("Equal", codes, _double(features.levels)), np.float32))
    if len(features.missing_columns):
        gaps = graph("IsNaN", graph.columns(inputs, features.missing_columns))
        parts.append(graph.cast(gaps, np.float32))
    return graph.cast(graph("Concat", *parts, axis=1), float)


def _trees(graph: Graph, trees: Forest, inputs: str) -> str:
    groups, n_classes = trees.shape
    features = _tree_inputs(graph, trees.inputs, inputs)
    node = trees.nodes.onnx_node(features, graph.fresh_name("votes"), groups * n_classes)
    votes = graph.cast(graph.add(node), float)
    if not isinstance(trees, Boosted):
        return graph.normalised(votes)
    by_fold = graph("Softmax", graph("Reshape", votes, [-1, groups, n_classes]))
    return graph("ReduceMean", by_fold, axes=[1], keepdims=0)


def _tree_inputs(graph: Graph, wanted: TreeInputs, inputs: str) -> str:
    values = graph.columns(inputs, wanted.columns)
    numbers = graph("Where", graph("IsNaN", values), wanted.fills.astype(np.float32), values)
    is_level = graph("Equal", values, wanted.levels.astype(np.float32))
    values = graph("Where", wanted.levels < 0, numbers, graph.cast(is_level, np.float32))
    if not wanted.axes.size:
        return values
    standard = _rescaled(graph, graph.cast(values, float), wanted.centres, wanted.spreads)
    projections = graph("MatMul", graph("Clip", standard, -REACH, REACH), _double(wanted.axes))
    return graph("Concat", values, graph.cast(projections, np.float32), axis=1)


def _rescaled(graph: Graph, values: str, starts: np.ndarray, widths: np.ndarray) -> str:
    return graph("Div", graph("Sub", values, _double(starts)), _double(widths))


def _double(values: np.ndarray) -> np.ndarray:
    return values.astype(float)
