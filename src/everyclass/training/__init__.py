"""One fit from end to end: rows in, a classifier and its record out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from everyclass.data.checks import MOST_ROWS, Sample, dependence, picked, with_cases
from everyclass.data.dataset import Dataset, labeled_fingerprints
from everyclass.data.descriptions import with_descriptions
from everyclass.data.folds import (
    ALWAYS_HELD,
    N_FOLDS,
    NEVER_HELD,
    Rows,
    assign_folds,
    group_folds,
    hold_out,
    time_folds,
)
from everyclass.data.plan import Plan
from everyclass.data.sampling import NO_GROUP, cases
from everyclass.errors import InputError
from everyclass.goals.goal import Goal
from everyclass.goals.prior import Mix
from everyclass.model import Fitted
from everyclass.model.parts import Groups
from everyclass.progress import Clock
from everyclass.settings import Settings
from everyclass.training.checking import Given, add_checks, summaries
from everyclass.training.ensemble import Ensemble
from everyclass.training.importance import explanation
from everyclass.training.pool import LEAST_POOL, familiar, sample_pool
from everyclass.training.record import (
    PoolUse,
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
    rows, pool, given = _folded(plan, data, validation, goal, settings)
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


def _folded(
    plan: Plan, data: Dataset, validation: Dataset | None, goal: Goal, settings: Settings
) -> tuple[Rows, PoolUse, Given]:
    """The rows to learn from, what became of the pool, and the rows to check."""
    labeled, unlabeled, seed = (
        data.take(data.labels >= 0),
        np.flatnonzero(data.labels < 0),
        settings.seed,
    )
    if plan.store is not None:
        sample = pool = np.random.default_rng([seed, 3]).permutation(unlabeled)
    else:
        sample = sample_pool(unlabeled, len(labeled), len(plan.classes), seed)
        # The rows of a class that is only described are meant to be unlike the labeled ones.
        lacks_labels = len(np.unique(labeled.labels)) < len(plan.classes)
        pool = sample if lacks_labels else sample[familiar(plan, labeled, data.inputs[sample])]
    start = data.take(sample[:MOST_ROWS])
    if len(pool) < len(sample) and dependence(Sample(plan, labeled, start)):
        pool = sample  # beside a row's near copy, every new row looks far
    foreign = len(sample) - len(pool)
    pool = pool if len(pool) >= LEAST_POOL else pool[:0]
    if validation is None:
        as_cases, found = with_cases(labeled, start)
        if found and settings.resume and _splits_copies(settings):
            found[0]["leak"] = dict.fromkeys(plan.classes, 1.0)
        else:
            labeled = as_cases
        parts = [as_cases]
        folds = (_folds if plan.store is None else _lone_fold)(labeled, seed)
    else:
        held, found = with_cases(validation.take(validation.labels >= 0), start)
        found += picked(validation, "validation data")
        parts = [labeled, held]
        folds = np.repeat([NEVER_HELD, ALWAYS_HELD], [len(part) for part in parts])
    rows = arrange(plan, whole := Dataset.joined([*parts, data.take(pool)]), folds, goal)
    given = Given(whole.take(slice(len(folds))), start, foreign > 0, found)
    if plan.store is not None:
        rows = replace(rows, n_folds=1, held_may_train=validation is None)
    elif labeled.times is not None and validation is None:
        # No rule can be tuned for the first period, so it only tunes those of the later ones.
        measures = folds > 0 if folds.max() > 0 else None
        rows = replace(rows, forward=True, n_folds=int(folds.max()) + 2, measures=measures)
    if settings.steering == "paper" or settings.how.mixes:
        rows = replace(rows, measures=np.isin(np.arange(len(folds)), rows.held[~rows.steers]))
    return rows, PoolUse(len(unlabeled) + data.unread, len(sample), foreign, len(pool)), given


def _splits_copies(settings: Settings) -> bool:
    """The folds of format 1 may, and a run that began with them cannot change them."""
    from everyclass.training.gradient.checkpoints import resumes_format_1

    return resumes_format_1(settings)


def arrange(plan: Plan, data: Dataset, folds: np.ndarray, goal: Goal) -> Rows:
    """`data` has the labeled rows first, each with its fold."""
    subgroups = np.zeros(len(data), np.int64) if data.subgroups is None else data.subgroups
    labeled = data.take(slice(len(folds)))
    return Rows(
        inputs=data.inputs,
        categories=plan.categories,
        labels=labeled.labels,
        # A validation row of a subgroup that training lacks is tuned with the first one.
        subgroups=np.maximum(subgroups, 0) * (goal.n_subgroups > 1),
        folds=folds,
        n_folds=N_FOLDS,
        n_classes=len(plan.classes),
        n_subgroups=goal.n_subgroups,
        on_one_scale=plan.on_one_scale,
        is_embedding=all(plan.embedded),
        keys=data.keys,
        shown_subgroups=data.subgroups,
        groups=None if labeled.groups is None else cases(labeled.groups),
        weights=None if labeled.weights is None else labeled.weights / labeled.weights.mean(),
        chosen=labeled.chosen,
        first_labels=labeled.first_labels,
    )


def _folds(data: Dataset, seed: int) -> np.ndarray:
    """For labeled rows, as they were sampled. Chosen ones train in every fold."""
    is_random = np.ones(len(data), dtype=bool) if data.chosen is None else ~data.chosen
    folds, random = np.full(len(data), NEVER_HELD), data.take(is_random)
    case = None if random.groups is None else cases(random.groups)
    if not len(random):
        return folds
    if random.times is not None:
        if np.ptp(random.times) == 0:
            raise InputError(
                "All labeled rows have the same time. Give --split-by-time another column."
            )
        folds[is_random] = time_folds(random.labels, random.times, case)
    elif case is not None:
        if not case.any():
            raise InputError("All labeled rows are in one group. Label others, or drop --group.")
        folds[is_random] = group_folds(random.labels, case, N_FOLDS, seed)
    else:
        folds[is_random] = assign_folds(random.labels, random.identity, seed)
    if data.groups is not None:  # a chosen row would give the rest of its case away
        taught = data.groups[~is_random & (data.groups != NO_GROUP)]
        folds[np.isin(data.groups, taught)] = NEVER_HELD
    return folds


def _lone_fold(data: Dataset, seed: int) -> np.ndarray:
    """Like `_folds`, for a network too costly to train once per fold."""
    folds = _folds(data, seed)
    if data.times is not None:
        return np.where(folds >= max(folds.max() - 1, 0), ALWAYS_HELD, NEVER_HELD)
    if data.groups is not None:
        return np.where(folds == folds[folds >= 0].min(initial=N_FOLDS), ALWAYS_HELD, NEVER_HELD)
    is_random = np.ones(len(data), dtype=bool) if data.chosen is None else ~data.chosen
    if is_random.any():
        folds[is_random] = hold_out(data.labels[is_random], data.identity[is_random], seed)
    return folds
