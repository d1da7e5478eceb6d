"""What other bounds would give, and what accuracy goes with each share of rows answered."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from everyclass.goals.goal import Goal
from everyclass.goals.metrics import Accuracy, Answered
from everyclass.goals.requirements import Requirement
from everyclass.model.classifier import GOAL
from everyclass.report.record import estimate
from everyclass.report.verdicts import verdict
from everyclass.training.decider import Decider, Scores, tuning_part

_MANY_CLASSES = 30  # past which a point takes seconds, so that five must do
_MOST_MOVED_ALONE = 4
# Each point takes a tuning for every part, so those see a sample of the rows.
_POOL_ROWS, _ROWS_PER_CLASS = 2000, 2000


def trade_off(decider: Decider) -> list[dict[str, Any]]:
    """Each point is cross-validated as the goal's own figures are, with the other bounds in place.

    Of many requirements, those that differ only in their class move together.
    """
    goal, rows = decider.goal, decider.rows
    if not goal.requirements or not len(rows.held):
        return []
    labels, rng = rows.labels[rows.held], np.random.default_rng(0)
    is_drawn = rng.random(len(labels)) * np.bincount(labels)[labels] < _ROWS_PER_CLASS
    whole = decider.evidence(_thinned(decider.whole), is_drawn)
    blind = {
        number: decider.evidence(_thinned(scores), tuning_part(rows, number) & is_drawn)
        for number, scores in decider.blind.items()
    }
    points = []
    for family in _families(goal.requirements):
        ends = [decider.tune(_moved(goal, family, end), whole).confusion for end in (0.0, 1.0)]
        values = np.array([[one.value(end) for one in family] for end in ends])
        for bound in _bounds(values, family[0], 5 if rows.n_classes > _MANY_CLASSES else 6):
            other = _moved(goal, family, bound)
            decisions = decider.decisions[GOAL].copy()
            for number, evidence in blind.items() if bound != family[0].bound else ():
                own = rows.parts == number
                decisions[own] = decider.decide(decider.tune(other, evidence).gain, own)
            is_counted = family[0].measure == "coverage"
            gain = decider.tune(other, whole).gain if is_counted else None
            intervals, metric = decider.measure(decisions, gain)
            if (objective := estimate(metric, intervals))["value"] is None:
                continue
            for one in family:
                own_figure = verdict(replace(one, bound=bound), intervals)
                points.append(
                    {
                        "rule": one.rule,
                        "bound": bound,
                        "objective": objective["value"],
                        "interval": objective["interval"],
                        "value": own_figure["value"],
                        "value_interval": own_figure["interval"],
                        "moves_with": len(family) - 1,
                    }
                )
    order = {one.rule: place for place, one in enumerate(goal.requirements)}
    return sorted(points, key=lambda point: order[point["rule"]])


def _thinned(scores: Scores) -> Scores:
    pools = (pool.take(slice(_POOL_ROWS)) for pool in (scores.pool, scores.unseen_pool))
    return Scores(scores.held, *pools)


def _families(requirements: Sequence[Requirement]) -> list[list[Requirement]]:
    if len(requirements) <= _MOST_MOVED_ALONE:
        return [[one] for one in requirements]
    families: dict[tuple[str, bool, float], list[Requirement]] = {}
    for one in requirements:
        families.setdefault((one.measure, one.is_floor, one.bound), []).append(one)
    return list(families.values())


def _moved(goal: Goal, family: Sequence[Requirement], bound: float) -> Goal:
    moved = (replace(one, bound=bound) if one in family else one for one in goal.requirements)
    return replace(goal, requirements=tuple(moved))


def _bounds(values: np.ndarray, stated: Requirement, count: int) -> list[float]:
    """Round numbers from where the bound starts to bind to the tightest that can be kept.
    `values` are the figures under a bound of 0 and of 1, for each requirement that moves.
    """
    known = values[:, ~np.isnan(values).any(axis=0)]
    ends = np.clip(np.median(known, axis=1) if known.size else [0.5, 0.95], 0.001, 0.99)
    low, high = min(*ends, stated.bound), max(ends)
    least_span = 0.1 * min(high, 1.0) if stated.measure == "coverage" else 0.05
    low = max(min(low, high - least_span), 0.0)
    high = max(high, low + least_span)
    digits = max(2, int(np.ceil(-np.log10((high - low) / count))))
    bounds = np.linspace(low, high, count).round(digits)
    if np.abs(bounds - stated.bound).min() < (high - low) / count / 2:
        bounds[np.abs(bounds - stated.bound).argmin()] = stated.bound
    return sorted({*bounds.tolist(), stated.bound})


def accuracy_by_share_answered(decider: Decider) -> list[dict[str, Any]]:
    """If the rows with the likeliest class least sure went unanswered, and no other bound held."""
    probabilities = decider.scores.probabilities(decider.mix.shares)
    top, points = probabilities.max(axis=1, initial=0), []
    for least in np.unique(np.quantile(top, np.arange(10) / 10))[::-1] if len(top) else ():
        decisions = np.where(top >= least, probabilities.argmax(axis=1), len(decider.mix.shares))
        intervals, _ = decider.measure(decisions, None)
        if (accuracy := estimate(Accuracy(), intervals))["value"] is not None:
            answered = float(Answered().value(intervals.confusion))
            points.append(
                {
                    "answered": answered,
                    "accuracy": accuracy["value"],
                    "interval": accuracy["interval"],
                }
            )
    return points
