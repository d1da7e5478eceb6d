"""A model that carries its encoders as ONNX, and so needs no torch and no download."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from everyclass.data.columns import Column
from everyclass.goals.decision import decide
from everyclass.io.files import last_name
from everyclass.learners.end_to_end import EndToEnd
from everyclass.modalities import modality_of
from everyclass.modalities.base import PretrainedColumn
from everyclass.modalities.hub import running
from everyclass.modalities.text import TEXT
from everyclass.modalities.text.carried import OnnxText
from everyclass.model.classifier import GOAL, ORDINARY
from everyclass.model.eight_bits import in_eight_bits
from everyclass.model.explanation import inputs_of
from everyclass.model.fitted import Fitted
from everyclass.model.out_of_fold import OutOfFold

log = logging.getLogger("everyclass")
_REMEDY = "use the model as it is, or fit it with another --encoder"
_MOST_CHANGED = 0.01 / 1.5  # of the answers. On real texts, up to 1.5 times the estimate changed
_MAGNIFIED = 4  # so that the estimate rests on more rows than the few at the very edge
_TRIALS = [
    "Why was my card declined twice today?",
    "The film drags, though its ending moved me.",
    "play some jazz",
    "Lake Baikal, in Siberia, holds a fifth of the world's fresh surface water.",
    "Error 502 after the update: please refund order #4471.",
    "Who wrote this, and when can I talk to them?",
]


def made_standalone(fitted: Fitted) -> Fitted:
    """A network that reads texts computes in eight bits, if that changes few enough answers."""
    exact, oof = in_onnx(fitted), fitted.part(OutOfFold)
    if oof is None or TEXT not in map(modality_of, fitted.plan.columns):
        return exact

    quickened = cache(in_eight_bits)  # columns may share a network

    def quick(network: Any) -> Any:
        return quickened(network) if isinstance(network, OnnxText) else network

    rounded = _reading_with(exact, lambda column: quick(column.carried), quick)
    if (changed := _share_changed(exact, rounded, oof)) <= _MOST_CHANGED:
        return rounded
    log.info(f"Its network keeps 16 bits: eight would change about {changed:.1%} of the answers.")
    return exact


def in_onnx(fitted: Fitted) -> Fitted:
    """With its arithmetic still in float32. Columns that are read alike share an encoder."""

    @cache
    def of_reading(column: PretrainedColumn) -> Any:
        with running(f"{column.encoder} in ONNX", _REMEDY):
            return column.loaded().to_carry(column.framing)

    def of_network(network: Any) -> Any:
        with running("the model's network in ONNX", _REMEDY):
            return network.standalone()

    return _reading_with(
        fitted, lambda column: column.carried or of_reading(replace(column, name="")), of_network
    )


def _reading_with(
    fitted: Fitted, frozen: Callable[[PretrainedColumn], Any], trained: Callable[[Any], Any]
) -> Fitted:
    """With the encoder that `frozen` gives each column, and what `trained` makes of its network."""

    def carrying(column: Column) -> Column:
        if isinstance(column, PretrainedColumn):
            name = last_name(column.encoder)
            return replace(column, encoder=name, carried=frozen(column), memory=None)
        return column

    plan, classifier = fitted.plan, fitted.classifier
    if encoder := classifier.encoder:
        encoder = replace(encoder, network=trained(encoder.network))
        first, *others = classifier.members
        members = replace(first, predictor=EndToEnd(encoder)), *others
        plan, classifier = plan.reading_with(encoder), replace(classifier, members=members)
    plan = replace(plan, columns=tuple(map(carrying, plan.columns)))
    if (novelty := classifier.novelty) and novelty.blank is not None:  # rounding moves it
        classifier = replace(classifier, novelty=novelty.knowing(inputs_of(plan, [""])))
    return replace(fitted, plan=plan, classifier=classifier)


def _share_changed(exact: Fitted, rounded: Fitted, oof: OutOfFold) -> float:
    """A model keeps no text, so its held-out rows' probabilities are moved as the trials' are."""
    before, after = (
        one.classifier.predict(inputs_of(one.plan, _TRIALS))[1] + 1e-30 for one in (exact, rounded)
    )
    rules, factors = exact.classifier.rules, (after / before) ** _MAGNIFIED

    def answers(factor: np.ndarray | float) -> np.ndarray:
        moved = oof.probabilities * factor
        moved /= moved.sum(axis=1, keepdims=True)
        return decide(moved, rules.get(GOAL, rules[ORDINARY]), oof.subgroups)

    unmoved = answers(1.0)
    changed = [answers(factor) != unmoved for factor in np.vstack([factors, 1 / factors])]
    return float(np.mean(changed)) / _MAGNIFIED
