"""One fit from end to end: rows in, a classifier and its record out."""

from __future__ import annotations

import numpy as np

from everyclass.data.dataset import Dataset, labeled_fingerprints
from everyclass.data.descriptions import with_descriptions
from everyclass.data.plan import Plan
from everyclass.goals.goal import Goal
from everyclass.goals.prior import Mix
from everyclass.model import Fitted
from everyclass.model.parts import Groups
from everyclass.progress import Clock
from everyclass.settings import Settings
from everyclass.training.checking import add_checks, summaries
from everyclass.training.ensemble import Ensemble
from everyclass.training.folding import folded
from everyclass.training.importance import explanation
from everyclass.training.record import (
    add_diagnosis,
    against_labels_alone,
    by_class,
    count_changes,
    record_of,
)
from everyclass.training.start import learnt_before
from everyclass.training.trade_off import trade_off
from everyclass.training.tuner import Problem, Tuner

_TUNING_COST = 1.0


def train(
    plan: Plan,
    data: Dataset,
    validation: Dataset | None,
    goal: Goal,
    mix: Mix | None,
    settings: Settings,
    clock: Clock,
) -> Fitted:
    """`mix` is None for the pool's own, which is then estimated."""
    rows, pool, given = folded(plan, data, validation, goal, settings)
    described = with_descriptions(rows, plan)
    ensemble = Ensemble(Problem(rows, goal, mix), settings, clock, plan.store, described)
    clock.plan(ensemble.cost + _TUNING_COST)
    learners, problem = ensemble.run(), ensemble.problem
    clock.reserve = 0.0
    clock.begin("decision rule", _TUNING_COST)
    uses_pool = (settings.how.mask is not None or settings.how.blends) and rows.weights is None
    is_network = learners[0].member.name == "network"
    fixed_gain = None if settings.tunes_rule or is_network else settings.how.gain
    tuner = Tuner(problem, learners, settings.tunes_rule, uses_pool, fixed_gain)
    result = record_of(tuner, plan, settings, pool)
    if not goal.requirements or clock.has_time("the trade-off", clock.elapsed / 2):
        result["trade_off"] = trade_off(tuner.decider)
    clock.advance(0.5)
    is_compared = settings.method == "auto" and len(rows.pool)
    if is_compared and clock.has_time("the comparison with labels alone", clock.elapsed):
        result["pool"] |= against_labels_alone(tuner)
    if validation is not None:
        result["measured_on"] = "validation rows"
        result["training"]["labels"] = by_class(plan.classes, rows.class_sizes)
    if rows.forward:
        result["measured_on"] = "later rows"
    given.found.extend(learnt_before(settings, rows, plan.classes))
    add_checks(result, plan, given, tuner)
    add_diagnosis(result, tuner, pool, clock.cut_short)
    if len(rows.pool) and (learners[0].views or clock.left > 0):
        result["pool"]["under_augmentation"] = count_changes(
            problem, tuner.classifier, learners[0].views
        )
    if clock.left > 0:
        result |= explanation(tuner, plan, data)
    clock.advance(1.0)
    held = tuner.held_out()
    kept = summaries(plan, problem.rows, held, tuner.classifier.mix)
    plan = plan.reading_with(tuner.classifier.encoder)
    fitted = Fitted(plan, goal, tuner.classifier, result, labeled_fingerprints(data))
    if data.groups is not None:
        kept.append(Groups(np.unique(data.groups[data.labels >= 0])))
    return fitted.keeping(held, *kept)
