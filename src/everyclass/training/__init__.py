"""One fit from end to end: rows in, a classifier and its record out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from everyclass.data.dataset import Dataset
from everyclass.data.folds import ALWAYS_HELD, N_FOLDS, NEVER_HELD, Rows, assign_folds, hold_out
from everyclass.data.plan import Plan
from everyclass.goals.confusion import ratio
from everyclass.goals.goal import Goal
from everyclass.goals.intervals import OUT_OF_FOLD_WORTH
from everyclass.goals.prior import Mix
from everyclass.model.classifier import Classifier
from everyclass.progress import Clock
from everyclass.report.record import Evaluation
from everyclass.settings import Settings
from everyclass.training.ensemble import Ensemble
from everyclass.training.record import (
    PoolUse,
    add_diagnosis,
    against_labels_alone,
    by_class,
    count_changes,
    record_of,
)
from everyclass.training.tuner import Problem, Tuner

_TUNING_COST = 1.0
_LEAST_SAMPLE, _MOST_SAMPLE = 20_000, 100_000
_MOST_CELLS = 10_000_000
_MOST_NEIGHBOURS = 3000
# Of rows like the labeled ones about 5% count as far, and more when rare classes grow common.
_SOME_FOREIGN, _ALL_FOREIGN = 0.4, 0.8
LEAST_POOL = 20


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
    rows, pool = _folded(plan, data, validation, goal, settings)
    ensemble = Ensemble(Problem(rows, goal, mix), settings, clock, plan.store)
    clock.plan(ensemble.cost + _TUNING_COST)
    learners, problem = ensemble.run(), ensemble.problem
    clock.reserve = 0.0
    clock.begin("decision rule", _TUNING_COST)
    uses_pool = settings.how.mask is not None or settings.how.blends
    is_network = learners[0].member.name == "network"
    fixed_gain = None if settings.tunes_rule or is_network else settings.how.gain
    tuner = Tuner(problem, learners, settings.tunes_rule, uses_pool, fixed_gain)
    worth = 1.0 if rows.has_validation else OUT_OF_FOLD_WORTH
    result = record_of(tuner, plan, settings, pool, worth)
    clock.advance(0.5)
    is_compared = settings.method == "auto" and len(rows.pool)
    if is_compared and clock.has_time("the comparison with labels alone", clock.elapsed):
        result["pool"] |= against_labels_alone(tuner)
    if validation is not None:
        result["measured_on"] = "validation rows"
        result["training"]["labels"] = by_class(plan.classes, rows.class_sizes)
    add_diagnosis(result, tuner, pool, clock.cut_short)
    if len(rows.pool) and (learners[0].views or clock.left > 0):
        result["pool"]["under_augmentation"] = count_changes(
            problem, tuner.classifier, learners[0].views
        )
    clock.advance(1.0)
    return tuner.classifier, result


def _folded(
    plan: Plan, data: Dataset, validation: Dataset | None, goal: Goal, settings: Settings
) -> tuple[Rows, PoolUse]:
    """The rows to learn from, and what became of the pool."""
    labeled, unlabeled, seed = (
        data.take(data.labels >= 0),
        np.flatnonzero(data.labels < 0),
        settings.seed,
    )
    if plan.store is not None:
        sample = pool = np.random.default_rng([seed, 3]).permutation(unlabeled)
    else:
        sample = sample_pool(unlabeled, len(labeled), len(plan.classes), seed)
        known = labeled.inputs, labeled.labels
        pool = sample[familiar(*known, data.inputs[sample], plan.categories, plan.on_one_scale)]
    foreign = len(sample) - len(pool)
    pool = pool if len(pool) >= LEAST_POOL else pool[:0]
    if validation is None:
        parts = [labeled]
        folds = (assign_folds if plan.store is None else hold_out)(
            labeled.labels, labeled.identity, seed
        )
    else:
        parts = [labeled, validation.take(validation.labels >= 0)]
        folds = np.repeat([NEVER_HELD, ALWAYS_HELD], [len(part) for part in parts])
    rows = arrange(plan, Dataset.joined([*parts, data.take(pool)]), folds, goal)
    rows = replace(rows, n_folds=N_FOLDS if plan.store is None else 1)
    if settings.steering == "paper":
        rows = replace(rows, measures=np.isin(np.arange(len(folds)), rows.held[~rows.steers]))
    return rows, PoolUse(len(unlabeled), len(sample), foreign, used=len(pool))


def arrange(plan: Plan, data: Dataset, folds: np.ndarray, goal: Goal) -> Rows:
    """`data` has the labeled rows first, each with its fold."""
    subgroups = np.zeros(len(data), np.int64) if data.subgroups is None else data.subgroups
    return Rows(
        inputs=data.inputs,
        categories=plan.categories,
        labels=data.labels[: len(folds)],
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
    )


def sample_pool(pool: np.ndarray, n_labeled: int, n_classes: int, seed: int) -> np.ndarray:
    """Past this many rows a larger pool costs time and memory and changes little."""
    most = min(np.clip(5 * n_labeled, _LEAST_SAMPLE, _MOST_SAMPLE), _MOST_CELLS // n_classes)
    return np.random.default_rng([seed, 3]).permutation(pool)[:most]


def familiar(
    labeled: np.ndarray,
    labels: np.ndarray,
    pool: np.ndarray,
    categories: tuple[int, ...],
    on_one_scale: tuple[int, ...] = (),
) -> np.ndarray:
    """Which pool rows to keep. A row is far if it is further from every labeled row than 95% of
    labeled rows are from each other. Far rows only go when there are too many to be chance.
    """
    from sklearn.neighbors import NearestNeighbors

    everything = np.ones(len(pool), dtype=bool)
    if len(pool) < LEAST_POOL or len(labeled) < LEAST_POOL or not categories:
        return everything
    rank = np.empty(len(labels))
    order = np.argsort(labels, kind="stable")
    rank[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    chosen = np.argsort(rank, kind="stable")[:_MOST_NEIGHBOURS]  # the rare classes stay whole
    known, labels = (
        _comparable(labeled[chosen], labeled[chosen], categories, on_one_scale),
        labels[chosen],
    )
    known, distinct = np.unique(known, axis=0, return_index=True)
    if len(known) < LEAST_POOL:
        return everything
    labels, search = labels[distinct], NearestNeighbors(n_neighbors=1, algorithm="brute").fit(known)
    gaps = search.kneighbors()[0][:, 0]
    reach = np.full(labels.max() + 1, np.quantile(gaps, 0.95))
    for code in np.unique(labels):
        reach[code] = max(reach[code], np.quantile(gaps[labels == code], 0.95, method="lower"))
    distances, nearest = search.kneighbors(
        _comparable(pool, labeled[chosen], categories, on_one_scale)
    )
    is_far = distances[:, 0] > reach[labels[nearest[:, 0]]] * 1.001
    if is_far.mean() < _SOME_FOREIGN:
        return everything
    return ~is_far & (is_far.mean() < _ALL_FOREIGN)


def _comparable(
    inputs: np.ndarray, like: np.ndarray, categories: tuple[int, ...], on_one_scale: tuple[int, ...]
) -> np.ndarray:
    """Numbers standardised as in `like`; a category as the log of its rank by frequency."""
    inputs, like = (
        np.where(np.array(categories) > 0, np.log1p(np.abs(part)), part.astype(float))
        for part in (inputs, like)
    )
    present = (~np.isnan(like)).sum(axis=0)
    centre = ratio(np.nansum(like, axis=0), present)
    spread = np.sqrt(ratio(np.nansum((like - centre) ** 2, axis=0), present))
    if alike := list(on_one_scale):
        spread[alike] = np.sqrt(np.mean(spread[alike] ** 2))
    return np.nan_to_num(ratio(inputs - centre, spread)).clip(-1e3, 1e3).astype(np.float32)
