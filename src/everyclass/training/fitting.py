"""One fit from end to end: rows in, a classifier and its honest record out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from everyclass.data import Dataset, Plan
from everyclass.goals.goal import Goal
from everyclass.goals.intervals import OUT_OF_FOLD_WORTH
from everyclass.goals.mix import Mix
from everyclass.model.classifier import GOAL, Classifier
from everyclass.report.evaluation import Evaluation, Outcomes, evaluate
from everyclass.training import account
from everyclass.training.clock import Clock
from everyclass.training.finishing import Finisher
from everyclass.training.gathering import store_of
from everyclass.training.learners import Training
from everyclass.training.pool import LEAST_POOL, familiar, sample_pool
from everyclass.training.problem import Problem
from everyclass.training.rows import ALWAYS_HELD, N_FOLDS, NEVER_HELD, Rows, assign_folds, hold_out
from everyclass.training.settings import Settings
from everyclass.training.steadiness import count_changes

_FINISHING_COST = 1.0


def fit_classifier(
    plan: Plan,
    data: Dataset,
    validation: Dataset | None,
    goal: Goal,
    mix: Mix | None,
    settings: Settings,
    clock: Clock,
) -> tuple[Classifier, Evaluation]:
    """`mix` is None for the pool's own, which is then estimated."""
    rows, held_subgroups, pool = _arrange(plan, data, validation, goal, settings.seed)
    training = Training(Problem(rows, goal, mix), settings, clock, store_of(plan))
    clock.plan(training.cost + _FINISHING_COST)
    learners, problem = training.run(), training.problem
    clock.reserve = 0.0
    clock.begin("decision rule", _FINISHING_COST)
    uses_pool = settings.how.mask is not None or settings.how.blends
    is_network = learners[0].member.name == "network"
    fixed_gain = None if settings.tunes_rule or is_network else settings.how.gain
    finisher = Finisher(problem, learners, settings.tunes_rule, uses_pool, fixed_gain)
    classifier, pool_counts = finisher.classifier()
    decisions = finisher.held_out_decisions()
    clock.advance(0.5)

    judges = ~rows.steers if settings.steering == "paper" else slice(None)
    outcomes = Outcomes(
        rows.labels[rows.held][judges],
        subgroups=None if held_subgroups is None else held_subgroups[judges],
        decisions=decisions[GOAL][judges],
        **{name: made[judges] for name, made in decisions.items() if name != GOAL},
    )
    counted = pool_counts if problem.counts_coverage_on_pool else None
    worth = 1.0 if rows.has_validation else OUT_OF_FOLD_WORTH
    record = evaluate(goal, outcomes, plan.subgroups, problem.mix, counted, worth)
    is_compared = settings.method == "auto" and len(rows.pool)
    if is_compared and clock.has_time("the comparison with labels alone", clock.elapsed):
        on_labels = [learner for learner in learners if not learner.uses_pool]
        alone = replace(finisher, learners=on_labels or learners, pool_is_evidence=False)
        pool = replace(pool, comparison=account.compare(problem, decisions, alone))
    record["measured_on"] = "validation rows" if validation else "held-out rows"
    account.add_training(record, problem, settings, learners, classifier, pool, clock.cut_short)
    if validation is None:  # those that a lone network holds out are the user's labels too
        record["training"]["labels"] = dict(
            zip(plan.classes, np.bincount(rows.labels).tolist(), strict=True)
        )
    if len(rows.pool) and (learners[0].views or clock.left > 0):
        record["pool"]["under_augmentation"] = count_changes(problem, classifier, learners[0].views)
    clock.advance(1.0)
    return classifier, record


def _arrange(
    plan: Plan, data: Dataset, validation: Dataset | None, goal: Goal, seed: int
) -> tuple[Rows, np.ndarray | None, account.PoolUse]:
    """The rows to learn from, the held-out rows' subgroups, and what became of the pool."""
    labeled, unlabeled = np.flatnonzero(data.labels >= 0), np.flatnonzero(data.labels < 0)
    inputs, labels = data.inputs[labeled], data.labels[labeled]
    is_end_to_end = plan.network_column is not None
    if is_end_to_end:
        sample = pool = np.random.default_rng([seed, 3]).permutation(unlabeled)
    else:
        sample = sample_pool(unlabeled, len(labeled), len(plan.classes), seed)
        pool = sample[
            familiar(inputs, labels, data.inputs[sample], plan.categories, plan.on_one_scale)
        ]
    foreign = len(sample) - len(pool)
    pool = pool if len(pool) >= LEAST_POOL else pool[:0]
    use = account.PoolUse(len(unlabeled), len(sample), foreign, used=len(pool))
    if validation is None:
        parts = [(data, labeled), (data, pool)]
        folds = (hold_out if is_end_to_end else assign_folds)(labels, inputs, seed)
    else:
        held = np.flatnonzero(validation.labels >= 0)
        parts = [(data, labeled), (validation, held), (data, pool)]
        folds = np.repeat([NEVER_HELD, ALWAYS_HELD], [len(labeled), len(held)])
    subgroups = np.concatenate(
        [np.full(len(r), -1) if part.subgroups is None else part.subgroups[r] for part, r in parts]
    )
    rows = Rows(
        inputs=np.concatenate([part.inputs[chosen] for part, chosen in parts]),
        categories=plan.categories,
        labels=np.concatenate([part.labels[chosen] for part, chosen in parts[:-1]]),
        # A validation row of a subgroup that training lacks steers with the first one.
        subgroups=np.maximum(subgroups, 0) * (goal.n_subgroups > 1),
        folds=folds,
        n_folds=1 if is_end_to_end else N_FOLDS,
        n_classes=len(plan.classes),
        n_subgroups=goal.n_subgroups,
        on_one_scale=plan.on_one_scale,
        is_embedding=all(plan.embedded),
    )
    has_subgroups = (validation or data).subgroups is not None
    return rows, subgroups[rows.held] if has_subgroups else None, use
