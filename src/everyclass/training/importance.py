"""Why a class is predicted: the columns that it rests on, or its most typical rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from everyclass.data.dataset import Dataset, fingerprints
from everyclass.data.plan import Plan
from everyclass.goals.calibration import softmax
from everyclass.learners.base import Predictor, Trained
from everyclass.learners.linear import Dense
from everyclass.training.tuner import Tuner

_ROWS_PER_CLASS, _MOST_PREDICTIONS, _MOST_COLUMNS = 60, 6000, 300
_TYPICAL_ROWS = 5


def explanation(tuner: Tuner, plan: Plan, data: Dataset) -> dict[str, Any]:
    """The record's `importance` and `typical`, as far as they mean something for these columns."""
    found: dict[str, Any] = {}
    if not len(tuner.problem.rows.held) or not plan.columns:
        return found
    is_one_embedding = all(plan.embedded) and len(plan.columns) in (1, len(plan.embedded))
    if not is_one_embedding and len(plan.columns) <= _MOST_COLUMNS:
        found["importance"] = _importance(tuner, plan)
    if all(plan.embedded) or (any(plan.embedded) and not tuner.problem.rows.has_validation):
        found["typical"] = _typical(tuner, data)
    return found


def _importance(tuner: Tuner, plan: Plan) -> dict[str, dict[str, float]]:
    """Permutation importance: how far the probability of a class falls, on its held-out rows, when
    a column is taken from other rows. Classes count as equally common, as donors too.
    """
    rows, rng = tuner.problem.rows, np.random.default_rng(0)
    room = _MOST_PREDICTIONS // (len(plan.columns) + 1) // rows.n_classes
    by_class = [
        rng.permutation(rows.held[rows.labels[rows.held] == code]) for code in range(rows.n_classes)
    ]
    size = int(np.clip(room, 4, _ROWS_PER_CLASS))
    chosen = np.concatenate([np.resize(own, size) for own in by_class if len(own)])
    labels, plain = rows.labels[chosen], rows.inputs[chosen]
    variants, donors, start = (
        np.tile(plain, (len(plan.columns) + 1, 1, 1)),
        rng.permutation(plain),
        0,
    )
    for variant, column in zip(variants[1:], plan.columns, strict=True):
        own = slice(start, start := start + len(column.features))
        variant[:, own] = donors[:, own]
    blend = tuner.classifier.blend
    names = [member.name for member in tuner.classifier.members]
    learners = [learner for learner in tuner.learners if learner.member.name in names]
    sure = np.empty(variants.shape[:2])
    for fold in np.unique(rows.folds[chosen]):
        is_own = rows.folds[chosen] == fold
        inputs = variants[:, is_own].reshape(-1, plain.shape[1])
        supports = [
            t.member.recovery.support(_blind(t, fold).probabilities(inputs)) for t in learners
        ]
        shares = softmax(blend.scores(np.array(supports))).reshape(len(variants), is_own.sum(), -1)
        sure[:, is_own] = shares[:, np.arange(is_own.sum()), labels[is_own]]
    falls = sure[0] - sure[1:]
    return {
        name: {
            column.name: round(float(fall[labels == code].mean()), 4)
            if len(by_class[code])
            else 0.0
            for column, fall in zip(plan.columns, falls, strict=True)
        }
        for code, name in enumerate(plan.classes)
    }


def _blind(trained: Trained, fold: int) -> Predictor:
    """The part of a learner that never trained on this fold's rows."""
    whole = trained.member.predictor
    if fold >= 0 and trained.folds:
        return trained.folds[fold]
    if fold >= 0 and isinstance(whole, Dense) and len(whole.layers[0][0]) > 1:
        return replace(whole, layers=[(w[fold, None], b[fold, None]) for w, b in whole.layers])
    return whole


def _typical(tuner: Tuner, data: Dataset) -> dict[str, list[int]]:
    """The rows of `data`, from 1, that the model is surest of without having trained on them."""
    rows, labeled = tuner.problem.rows, np.flatnonzero(data.labels >= 0)
    known = dict(zip(fingerprints(data.identity[labeled[::-1]]), labeled[::-1], strict=True))
    places = np.array([known.get(one, -1) for one in fingerprints(rows.identity[rows.held])])
    scores, labels = tuner.cross_validated[0], rows.labels[rows.held]
    typical = {}
    for code, name in enumerate(tuner.problem.goal.classes):
        lead = scores[:, code] - np.delete(scores, code, axis=1).max(axis=1)
        own = np.flatnonzero((labels == code) & (places >= 0) & (lead > 0))
        surest = dict.fromkeys(places[own[np.argsort(-lead[own], kind="stable")]].tolist())
        numbers = np.arange(1, len(data) + 1) if data.numbers is None else data.numbers
        typical[name] = numbers[list(surest)[:_TYPICAL_ROWS]].tolist()
    return typical
