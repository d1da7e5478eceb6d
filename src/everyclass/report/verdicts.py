"""Judge a requirement by its interval, and say what would settle an open case."""

from __future__ import annotations

from typing import Any

import numpy as np

from everyclass.goals.intervals import TAIL, Intervals, binomial
from everyclass.goals.requirements import Requirement

MET, NOT_MET, CANNOT_TELL = "met", "not met", "cannot tell"
_MOST_LABELS = 100_000
FEW_ROWS = 10


def judge(
    requirement: Requirement, intervals: Intervals, classes: tuple[str, ...]
) -> dict[str, Any]:
    confusion, members = intervals.confusion, requirement.members
    value = requirement.value(confusion)
    entry: dict[str, Any] = {"rule": requirement.rule, "n": rows_behind(requirement, intervals)}
    if np.isnan(value):
        fewest = _rows_for_flawless(requirement, intervals.worth[members[0]])
        wanted = {"class": classes[members[0]], "labels": fewest}
        return entry | {
            "value": None,
            "interval": None,
            "verdict": CANNOT_TELL,
            "to_settle": wanted,
        }
    low, high = intervals.mean(requirement.measure, members)
    entry |= {"value": value, "interval": [low, high]}
    worst, best = (low, high) if requirement.is_floor else (high, low)
    if requirement.measure == "precision" and not confusion.coverage[members].any():
        # Never predicted: there is no precision, so a floor on it cannot stand.
        verdict = NOT_MET if requirement.is_floor else CANNOT_TELL
        return entry | {"value": 0.0, "interval": [0.0, 1.0], "verdict": verdict}
    if len(unknown := _unmeasured(requirement, intervals)):
        wanted = {"class": classes[unknown[0]], "labels": FEW_ROWS}
        return entry | {"verdict": CANNOT_TELL, "to_settle": wanted}
    if requirement.sign * (worst - requirement.bound) >= 0:
        return entry | {"verdict": MET}
    if requirement.sign * (best - requirement.bound) < 0:
        return entry | {"verdict": NOT_MET}
    wanted = _to_settle(requirement, intervals, classes, value, (low, high))
    return entry | {"verdict": CANNOT_TELL, "to_settle": wanted}


def _unmeasured(requirement: Requirement, intervals: Intervals) -> np.ndarray:
    """The classes without rows that the metric depends on."""
    missing = np.flatnonzero(~intervals.confusion.measured)
    if requirement.measure == "coverage":
        return missing[:0] if intervals.coverage_rows else missing
    if requirement.measure == "precision" and not intervals.as_counted:
        return missing[intervals.confusion.mix[missing] > 0]
    return np.intersect1d(missing, requirement.members)


def rows_behind(requirement: Requirement, intervals: Intervals) -> int:
    if requirement.measure == "recall":
        return round(intervals.confusion.rows[requirement.members].sum())
    if requirement.measure == "precision":
        return round(intervals.confusion.matrix[:, requirement.members].sum())
    return intervals.coverage_rows or int(intervals.confusion.rows.sum())


def _rows_for_flawless(requirement: Requirement, worth: float) -> int | None:
    """The fewest rows that could prove the bound: all of them on the right side of it."""
    share = requirement.bound if requirement.is_floor else 1 - requirement.bound
    return int(np.ceil(np.log(TAIL) / np.log(share) / worth)) if 0 < share < 1 else None


def _to_settle(
    requirement: Requirement,
    intervals: Intervals,
    classes: tuple[str, ...],
    value: float,
    interval: tuple[float, float],
) -> dict[str, Any]:
    """More rows that would decide it if the metric stayed where it is.

    `class` is None where rows of any class do, and `labels` where the metric is too near the bound.
    """
    members, bound, rows = requirement.members, requirement.bound, intervals.confusion.rows
    if requirement.measure == "recall" and len(members) == 1:
        have = rows[members[0]]
        sizes = np.unique(np.ceil(np.geomspace(have + 1, have + _MOST_LABELS, 600)))
        worth = intervals.worth[members[0]]
        low, high = binomial(value * sizes * worth, sizes * worth)
        enough = sizes[(low >= bound) | (high < bound)]
        return {
            "class": classes[members[0]],
            "labels": int(enough[0] - have) if len(enough) else None,
        }
    # An interval narrows with the square root of the rows.
    reach = abs(interval[bound > value] - value)
    growth = (reach / max(abs(bound - value), 1e-9)) ** 2 - 1
    code = _least_sure_class(requirement, intervals)
    more = np.ceil(growth * (rows_behind(requirement, intervals) if code is None else rows[code]))
    labels = max(int(more), 1) if more <= _MOST_LABELS and 0 < bound < 1 else None
    return {"class": None if code is None else classes[code], "labels": labels}


def _least_sure_class(requirement: Requirement, intervals: Intervals) -> int | None:
    """The class whose few labels add most to the metric's variance."""
    confusion, members, rows = intervals.confusion, requirement.members, intervals.confusion.rows
    if requirement.measure == "recall":
        return int(members[np.where(rows[members] > 0, rows[members], np.inf).argmin()])
    if requirement.measure == "coverage" and intervals.coverage_rows:
        return None
    rate = (intervals.confusion.matrix[:, members].sum(axis=1) + 0.5) / (rows + 1)
    weight = confusion.shares.copy()
    if requirement.measure == "precision":
        precision = requirement.value(confusion)
        weight *= np.where(np.isin(np.arange(len(rows)), members), 1 - precision, precision)
    return int((weight**2 * rate * (1 - rate) / (rows + 1)).argmax())
