"""A model as one ONNX file, which is tried against the model before it is written."""

from __future__ import annotations

import json
import logging
from importlib.metadata import version

import numpy as np
import onnx
from google.protobuf.message import EncodeError

from everyclass.encoders.onnx_session import open_session
from everyclass.errors import InputError
from everyclass.files import check_output, check_suffix, replacing_file
from everyclass.model.classifier import Classifier
from everyclass.model.dense import Dense
from everyclass.model.folder import Location
from everyclass.model.graph import Graph
from everyclass.model.graph_classifier import add_classifier
from everyclass.model.graph_inputs import Inputs
from everyclass.model.graph_pixels import Pixels
from everyclass.model.trees import Forest

log = logging.getLogger("everyclass")
_TRIAL_ROWS, _TRIAL_IMAGES, _TOLERANCE = 200, 4, 1e-4


def write_onnx(
    path: Location, classifier: Classifier, inputs: Inputs | Pixels, objective: str
) -> None:
    check_output(path, ())
    check_suffix(path, ".onnx")
    if not inputs.plan.columns:
        raise InputError(
            "The model reads no column and gives every row the same answer, so there is nothing "
            "to export. Fit it on columns that vary."
        )
    model = _build(classifier, inputs, objective)
    try:
        content = model.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise InputError(
            "The model is larger than the 2 GB that an ONNX file can hold. "
            "Fit it with --learner network or --learner linear."
        ) from error
    _try_out(content, classifier, inputs)
    with replacing_file(path) as temporary:
        temporary.write_bytes(content)
    for sentence in inputs.left_outside():
        log.warning(sentence)


def _build(classifier: Classifier, inputs: Inputs | Pixels, objective: str) -> onnx.ModelProto:
    graph, classes = Graph(), inputs.plan.classes
    codes, probabilities = add_classifier(graph, classifier, *inputs.add_to(graph))
    graph.output("prediction", graph("Gather", np.array(classes, dtype=object), codes), object)
    graph.output("probabilities", probabilities, np.float32, len(classes))
    graph.model.producer_name, graph.model.producer_version = "everyclass", version("everyclass")
    graph.model.doc_string = " ".join([f"A classifier for {objective}.", *inputs.left_outside()])
    metadata = {"classes": classes, **inputs.describe()}
    onnx.helper.set_model_props(graph.model, {k: json.dumps(v) for k, v in metadata.items()})
    return graph.model


def _try_out(content: bytes, classifier: Classifier, inputs: Inputs | Pixels) -> None:
    """The graph repeats the model's arithmetic, and a file that strays from it must not ship."""
    if isinstance(inputs, Pixels):
        (feed, matrix), subgroups = inputs.trial(_TRIAL_IMAGES), None
    else:
        matrix, subgroups = _trial_rows(classifier, inputs)
        feed = inputs.feed(matrix, subgroups)
    names, probabilities = open_session(content).run(None, feed)
    codes, expected = classifier.predict(matrix, subgroups)
    agree = np.abs(probabilities - expected).max(axis=1) <= _TOLERANCE
    agree &= names == np.array(inputs.plan.classes, dtype=object)[codes]
    # A row on a split or a tie may fall either way.
    if agree.mean() < 0.98:
        raise InputError(
            f"This model cannot be exported: in ONNX, {(~agree).sum()} of {len(agree)} trial rows "
            "get other answers than from the model. Use `everyclass predict`, or another --learner."
        )


def _trial_rows(classifier: Classifier, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """Rows around the values that the learners know, with gaps and an unknown subgroup."""
    rng, plan = np.random.default_rng(0), inputs.plan
    matrix = rng.standard_normal((_TRIAL_ROWS, len(plan.categories)))
    for predictor in (member.predictor for member in classifier.members):
        if isinstance(predictor, Dense):
            own = predictor.features
            noise = rng.standard_normal((_TRIAL_ROWS, len(own.scaled_columns)))
            matrix[:, own.scaled_columns] = own.centres + own.spreads * noise
        elif isinstance(predictor, Forest):
            nodes = predictor.nodes
            splits = np.flatnonzero(np.isin(nodes.features, range(len(predictor.inputs.columns))))
            splits = rng.permutation(splits)[: 5 * matrix.size]
            columns = predictor.inputs.columns[nodes.features[splits]]
            matrix[rng.integers(_TRIAL_ROWS, size=len(splits)), columns] = nodes.thresholds[splits]
    for position, levels in zip(inputs.categorical, inputs.levels, strict=True):
        matrix[:, position] = rng.integers(len(levels), size=_TRIAL_ROWS)
    matrix[rng.random(matrix.shape) < 0.05] = np.nan
    return matrix.astype(np.float32), rng.integers(-1, len(plan.subgroups), size=_TRIAL_ROWS)
