"""Judge a requirement by its interval, and say what would settle an open case."""

from __future__ import annotations

from bisect import bisect_left
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

from everyclass.goals.intervals import TAIL, Intervals, binomial
from everyclass.goals.requirements import Requirement

MET, NOT_MET, CANNOT_TELL = "met", "not met", "cannot tell"
_MOST_LABELS = 100_000
FEW_ROWS = 10
# The labels that `to_settle` names give a verdict this often, over all that the truth may be.
_CHANCE_TO_SETTLE = 0.85
_MORE = np.unique(np.ceil(np.geomspace(1, _MOST_LABELS, 150)))
_QUANTILES = (np.arange(100) + 0.5) / 100


def judge(
    requirement: Requirement, intervals: Intervals, classes: tuple[str, ...]
) -> dict[str, Any]:
    confusion, members = intervals.confusion, requirement.members
    entry: dict[str, Any] = {"rule": requirement.rule, "n": rows_behind(requirement, intervals)}
    entry |= verdict(requirement, intervals)
    if entry["verdict"] != CANNOT_TELL:
        return entry
    missing = _unmeasured(requirement, intervals)
    if entry["value"] is None:
        code, labels = members[0], rows_for_flawless(requirement, intervals.worth[members[0]])
        if _is_absent(requirement, intervals):
            entry["reason"] = (
                f"No row is of {requirement.subject!r}, and none is predicted as it. "
                "Measure on rows that include it."
            )
    elif len(missing):
        code, labels = missing[0], FEW_ROWS
        entry["reason"] = (
            f"No row measures {classes[code]!r}, on which the figure depends. Label more of it."
        )
    elif requirement.measure == "recall" and len(members) == 1:
        code, rows = members[0], confusion.rows[members[0]]
        labels = _more_of_one_class(requirement.bound, entry["value"], rows, intervals.worth[code])
    else:
        is_on_pool = requirement.measure == "coverage" and intervals.coverage_rows
        rows = intervals.coverage_rows if is_on_pool else confusion.matrix.sum()
        labels = _more_of_all_classes(requirement, entry["value"], entry["interval"], rows)
        return entry | {"to_settle": {"class": None, "labels": labels}}
    return entry | {"to_settle": {"class": classes[code], "labels": labels}}


def verdict(requirement: Requirement, intervals: Intervals, tail: float = TAIL) -> dict[str, Any]:
    """With the value and the interval that it rests on, each end of which fails in `tail`."""
    confusion, members = intervals.confusion, requirement.members
    value = requirement.value(confusion)
    if np.isnan(value) or _is_absent(requirement, intervals):
        return {"value": None, "interval": None, "verdict": CANNOT_TELL}
    if requirement.measure in ("precision", "accuracy") and not confusion.coverage[members].any():
        # Never predicted: there is no precision, so a floor on it cannot stand.
        found = NOT_MET if requirement.is_floor else CANNOT_TELL
        return {"value": 0.0, "interval": [0.0, 1.0], "verdict": found}
    low, high = intervals.mean(requirement.measure, members, tail)
    worst, best = (low, high) if requirement.is_floor else (high, low)
    found = CANNOT_TELL
    if not len(_unmeasured(requirement, intervals)):
        if requirement.sign * (worst - requirement.bound) >= 0:
            found = MET
        elif requirement.sign * (best - requirement.bound) < 0:
            found = NOT_MET
    return {"value": value, "interval": [low, high], "verdict": found}


def _is_absent(requirement: Requirement, intervals: Intervals) -> bool:
    """No row has the class or gets it, so these rows say nothing about it."""
    confusion, members = intervals.confusion, requirement.members
    is_there = confusion.measured[members].any() or confusion.coverage[members].any()
    return not (is_there or (requirement.measure == "coverage" and intervals.pool_rows))


def _unmeasured(requirement: Requirement, intervals: Intervals) -> np.ndarray:
    """The classes without rows that the metric depends on."""
    confusion = intervals.confusion
    missing = np.flatnonzero(~confusion.measured)
    expected = missing[confusion.mix[missing] > 0]
    if requirement.measure == "recall":
        return np.intersect1d(missing, requirement.members)
    if requirement.measure == "coverage":
        return missing[:0] if intervals.coverage_rows else missing
    if requirement.measure == "precision":
        unjudged = requirement.members[~confusion.has_precision[requirement.members]]
        return np.union1d(expected, unjudged)
    # An overall figure stands if it would keep its bound with all of their rows against it.
    low, high = intervals.mean(requirement.measure, requirement.members)
    share = confusion.mix[expected].sum()
    if requirement.measure == "accuracy":
        share /= share + (1 - share) * confusion.answered
    ends = np.array([low, high]) * (1 - share) + [0, share]
    is_open = ends[0] < requirement.bound <= low or high <= requirement.bound < ends[1]
    return expected if is_open else missing[:0]


def rows_behind(requirement: Requirement, intervals: Intervals) -> int:
    if requirement.measure == "recall":
        return round(intervals.confusion.rows[requirement.members].sum())
    if requirement.measure in ("precision", "accuracy"):
        return round(intervals.confusion.matrix[:, requirement.members].sum())
    counted = intervals.coverage_rows if requirement.measure == "coverage" else 0
    return counted or round(intervals.confusion.matrix.sum())


def rows_for_flawless(requirement: Requirement, worth: float, tail: float = TAIL) -> int | None:
    """The fewest rows that could prove the bound: all of them on the right side of it."""
    share = requirement.bound if requirement.is_floor else 1 - requirement.bound
    return int(np.ceil(np.log(tail) / np.log(share) / worth)) if 0 < share < 1 else None


@lru_cache
def _more_of_one_class(bound: float, value: float, rows: float, worth: float) -> int | None:
    """For one recall. Under Jeffreys's prior the new rows' hits are beta-binomial, which a beta
    distribution of the same mean and variance stands in for.
    """
    hits, size = value * rows * worth, rows * worth
    mean = (hits + 0.5) / (size + 1)

    def is_enough(more: float) -> bool:
        weight = max(more * worth * (size + 2) / (size + 1 + more * worth) - 1, 0.05)
        new = np.round(more * betaincinv(mean * weight, (1 - mean) * weight, _QUANTILES))
        low, high = binomial(hits + new * worth, np.array(size + more * worth))
        return bool(np.mean((low >= bound) | (high < bound)) >= _CHANCE_TO_SETTLE)

    place = 0 if is_enough(1) else bisect_left(_MORE.tolist(), True, key=is_enough)
    return int(_MORE[place]) if place < len(_MORE) else None


def _more_of_all_classes(
    requirement: Requirement, value: float, interval: list[float], rows: float
) -> int | None:
    """The interval narrows with the square root of the rows, while the new ones move its centre."""
    z, bound = -ndtri(TAIL), requirement.bound
    below, above = np.maximum([value - interval[0], interval[1] - value], 1e-9)
    left = np.sqrt(rows / (rows + _MORE))
    moves = (below + above) / 2 / z * np.sqrt(1 - left**2)
    chances = ndtr((value - below * left - bound) / moves)
    chances += ndtr((bound - value - above * left) / moves)
    enough = _MORE[chances >= _CHANCE_TO_SETTLE]
    return int(enough[0]) if len(enough) and 0 < bound < 1 else None
