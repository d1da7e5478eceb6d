"""The rule that ships: as tuned, or with the margin that the verdict `met` needs.

The margin is found by Learn-then-Test with a fixed sequence. Rules are put in order from the safest
to the best by the model's own probabilities, and then tested in that order on the labels. A rule
that truly breaks a bound ships only if the first such rule passes, so many tests risk no more than
one.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import expit, logit

from everyclass.goals.calibration import normalised
from everyclass.goals.confusion import Confusion
from everyclass.goals.decision import Evidence, Tuned
from everyclass.goals.requirements import Requirement
from everyclass.model.classifier import GOAL
from everyclass.report.record import estimate
from everyclass.report.verdicts import MET, rows_for_flawless, verdict
from everyclass.training.decider import Decider, Named

# How far inside their bounds the rules aim, in standard errors. The last ones aim outside, for
# probabilities that are too modest.
_MARGINS = (16, 11, 8, 6, 4.5, 3.5, 2.5, 1.5, 0, -2, -5)
_STEPS_BETWEEN = 4


@dataclass(frozen=True, eq=False)
class Choice:
    """The rules that ship, and each held-out row's class under each. `binds` marks the
    requirements on which the goal's rule sits, and `assurance` is for the record.
    """

    rules: Named
    decisions: Named
    binds: np.ndarray | None = None
    assurance: dict[str, Any] | None = None


def choose(decider: Decider) -> Choice:
    plain = Choice(decider.rules, decider.decisions, decider.tuned.binds)
    if not decider.goal.assure:
        return plain

    def passes(decisions: np.ndarray, gain: np.ndarray) -> bool:
        intervals, _ = decider.measure(decisions, gain)
        return all(verdict(one, intervals)["verdict"] == MET for one in decider.goal.requirements)

    def objective(choice: Choice) -> dict[str, Any]:
        intervals, metric = decider.measure(choice.decisions[GOAL], None)
        return estimate(metric, intervals)

    choice, is_reached = plain, passes(plain.decisions[GOAL], plain.rules[GOAL])
    for gain in () if is_reached or not len(decider.rows.held) else _safest_first(decider):
        if not passes(decisions := decider.decide(gain), gain):
            break
        choice = Choice(plain.rules | {GOAL: gain}, plain.decisions | {GOAL: decisions})
        is_reached = True
    before, after = objective(plain), objective(choice)
    cost = None
    if None not in (before["value"], after["value"]) and decider.goal.metric is not None:
        cost = decider.goal.metric.sign * (before["value"] - after["value"])
    return replace(choice, assurance={"reached": is_reached, "without": before, "cost": cost})


def labels_to_assure(decider: Decider, requirement: Requirement) -> int | None:
    """For a recall floor that has too few rows for any margin: enough to allow a miss or two."""
    rows, members = decider.rows, requirement.members
    if requirement.measure != "recall" or len(members) > 1:
        return None
    is_own = rows.labels[rows.held] == members[0]
    have, weights = is_own.sum(), rows.evidence(rows.held[is_own])
    worth = decider.worth * (1.0 if weights is None else weights.mean())
    needed = rows_for_flawless(requirement, worth) or 0
    return int(2 * needed - have) if have < 1.5 * needed else None


def _safest_first(decider: Decider) -> Iterator[np.ndarray]:
    """From the rule that is likeliest to pass. A safer one has too few rows behind it."""
    rows, goal, held = decider.rows, decider.goal, decider.scores
    sizes = np.bincount(rows.labels[rows.held], rows.evidence(rows.held), rows.n_classes)
    pool, pool_mix = decider.evidence_pool(decider.whole), decider.pool_shares
    if pool is None:
        pool, pool_mix = (
            held,
            normalised(np.bincount(rows.labels[rows.held], None, len(sizes)) + 0.5),
        )
    believed = Evidence(
        held.take(slice(0)),
        rows.labels[:0],
        decider.mix.shares,
        rows.n_subgroups,
        pool,
        pool_mix,
        exact=True,
    )

    def error(one: Requirement, confusion: Confusion) -> float:
        """Of the logit of its figure, near the bound."""
        behind = sizes.sum() * decider.worth
        if one.measure == "recall":
            behind = sizes[one.members].sum() * decider.worth
        elif one.measure in ("precision", "accuracy"):
            behind = (sizes @ confusion.rates)[one.members].sum() * decider.worth
        elif one.measure == "coverage" and decider.mix is decider.pool_mix:
            behind = len(decider.whole.pool.scores) * rows.independence
        return float(max(behind * one.bound * (1 - one.bound), 1.0) ** -0.5)

    usual = decider.tune(goal, believed).confusion

    def aiming(margin: float) -> Tuned:
        moved = (
            replace(one, bound=expit(logit(one.bound) + one.sign * margin * error(one, usual)))
            for one in goal.requirements
        )
        return decider.tune(replace(goal, requirements=tuple(moved)), believed)

    def safety(rule: Tuned) -> float:
        """The least slack in standard errors."""
        return min(
            one.slack(rule.confusion)
            / error(one, rule.confusion)
            / (one.bound * (1 - one.bound) or 1)
            for one in goal.requirements
        )

    rules = [aiming(margin) for margin in _MARGINS]
    gains = [
        rule.gain / np.ptp(rule.gain) for rule in rules[int(np.argmax([*map(safety, rules)])) :]
    ]
    for safer, better in pairwise(gains):
        for share in np.arange(_STEPS_BETWEEN) / _STEPS_BETWEEN:
            yield (1 - share) * safer + share * better
    yield gains[-1]
