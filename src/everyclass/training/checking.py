"""Run the checks of the data on a fit's rows and out-of-fold scores, and heed what they find."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from everyclass.data.checks import MOST_ROWS, Finding, Sample, Scores, check, unseen_classes
from everyclass.data.dataset import Dataset
from everyclass.data.folds import ALWAYS_HELD, NEVER_HELD, Rows
from everyclass.data.plan import Plan
from everyclass.learners.base import Trained
from everyclass.report.record import Evaluation
from everyclass.report.withholding import told, withhold
from everyclass.training.tuner import Tuner

# In standard deviations: what scores may differ by if they were not made in the very same way.
_SLACK = 0.2


@dataclass(frozen=True, eq=False)
class Given:
    """The labeled rows as `Rows` has them, and the start of the pool before any of it was left out.

    `found` is what the checks have corrected already.
    """

    labeled: Dataset
    pool: Dataset
    has_foreign: bool
    found: list[Finding]


def add_checks(record: Evaluation, plan: Plan, given: Given, tuner: Tuner) -> None:
    rows, labeled, pool = tuner.problem.rows, given.labeled, given.pool
    is_measured = np.ones(len(labeled), dtype=bool) if labeled.chosen is None else ~labeled.chosen
    unseen = unseen_classes(labeled.labels, is_measured, len(pool))
    taught = None
    if rows.has_validation or rows.forward:
        is_measured &= rows.folds != NEVER_HELD
    if rows.has_validation:
        taught = labeled.take(rows.folds != ALWAYS_HELD)
    if plan.store is not None:  # a network scores only the start of the pool
        pool = pool.take(slice(len(rows.pool)))
    sample = Sample(plan, labeled.take(is_measured), pool, taught)
    found = check(sample, _scores(tuner, is_measured, pool, given.has_foreign))
    record["checks"] = given.found + found + unseen
    record["warnings"] += map(told, record["checks"])
    withhold(record)


def _scores(
    tuner: Tuner, is_measured: np.ndarray, pool: Dataset, has_foreign: bool
) -> Scores | None:
    """Of the learners that never saw the pool, if there are any."""
    rows, rng = tuner.problem.rows, np.random.default_rng(0)
    if not len(rows.held) or not (has_foreign or len(rows.pool)):
        return None
    learners = [one for one in tuner.learners if not one.uses_pool] or tuner.learners
    if has_foreign:
        outputs = [one.member.predictor.probabilities(pool.inputs) for one in learners]
    else:
        outputs = [_like_held(one, rows) for one in learners]
    on_pool = np.mean(
        [one.member.recovery.support(own) for one, own in zip(learners, outputs, strict=True)], 0
    )
    # A row that is never held out has no score, and so is made to look like the pool.
    scores = on_pool[rng.integers(len(on_pool), size=len(rows.labels))]
    scores[rows.held] = np.mean([one.held_support for one in learners], axis=0)
    # The fold that scores a row of a tiny class lacks much of that class.
    is_tiny = rows.class_sizes[rows.labels] < rows.n_folds
    slack = np.mean((is_tiny | (rows.folds == NEVER_HELD))[is_measured])
    if not rows.has_validation and rows.asks_all_folds.any():
        slack = 10.0  # ties, which the folds break each in its own way
    is_unlike = has_foreign or learners[0].uses_pool
    return Scores(scores[is_measured], on_pool, float(slack) + _SLACK * is_unlike)


def _like_held(learner: Trained, rows: Rows) -> np.ndarray:
    """Outputs on the pool from one fold a row, where held-out rows got theirs so."""
    positions = np.arange(min(len(rows.pool), MOST_ROWS))
    if rows.has_validation or len(learner.pool) == 1:
        return learner.pool_outputs[positions]
    folds = np.random.default_rng(0).choice(rows.folds[rows.held], len(positions))
    return learner.pool[positions % rows.n_folds if learner.uses_pool else folds, positions]
