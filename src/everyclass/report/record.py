"""From true and predicted classes to the record that every report shows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from everyclass.errors import named
from everyclass.goals import metrics
from everyclass.goals.confusion import Confusion, effective_rows, tally
from everyclass.goals.goal import CUSTOM, Goal
from everyclass.goals.intervals import Intervals, worth_of_rows
from everyclass.goals.prior import Mix
from everyclass.goals.requirements import MEASURES
from everyclass.report import page, terminal
from everyclass.report.verdicts import FEW_ROWS, judge

UNSEEN_SUBGROUP = "(not seen in training)"


class Evaluation(dict[str, Any]):
    """The record that `--json` prints. `print` shows it as tables, a notebook as the report."""

    def __str__(self) -> str:
        return terminal.as_text(self)

    def _repr_html_(self) -> str:
        return page.for_notebook(self)


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Class codes per row: the truth, the model's decision, and those of rules to compare with.

    `ordinary` takes the likeliest class; `shared` is one rule for all subgroups. `groups` number
    the cases from 0, and `periods` the stretches of time. The code past the last class is an
    unknown class among the labels, and no answer among the decisions.
    """

    labels: np.ndarray
    decisions: np.ndarray
    subgroups: np.ndarray | None = None
    ordinary: np.ndarray | None = None
    shared: np.ndarray | None = None
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    periods: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Outcomes:
        return Outcomes(**{name: own[rows] for name, own in vars(self).items() if own is not None})


@dataclass(frozen=True, eq=False)
class _Measured:
    """`rows` is the plain confusion matrix, whatever its rows weigh in the `intervals`."""

    intervals: Intervals
    rows: np.ndarray


def evaluate(
    goal: Goal,
    outcomes: Outcomes,
    subgroup_names: Sequence[str] = (),
    mix: Mix | None = None,
    pool_counts: np.ndarray | None = None,
    worth: float = 1.0,
) -> Evaluation:
    """Figures under `mix`, or with none of the rows as they are counted.

    `pool_counts` holds the predictions per class on unlabeled rows of that mix. `worth` is what
    a row counts for in the intervals.
    """
    names = [*subgroup_names, UNSEEN_SUBGROUP]
    outcomes, metric = _by_subgroup(goal, outcomes, len(names))
    both = _measure(goal, outcomes, outcomes.decisions, len(names), worth, mix, pool_counts)
    record, measured = Evaluation(_measurements(goal, metric, both)), both.intervals
    record["classes"] = list(goal.classes)
    record["requirements"] = [judge(one, measured, goal.classes) for one in goal.requirements]
    if outcomes.ordinary is not None:
        ordinary = _measure(goal, outcomes, outcomes.ordinary, len(names), worth, mix)
        record["ordinary"] = _measurements(goal, metric, ordinary)
    if outcomes.subgroups is not None:
        record["subgroups"] = _subgroups(goal, names, outcomes, worth)
        record["subgroups_before"] = "ordinary" if outcomes.shared is None else "shared"
    if sampling := _sampling(outcomes):
        record["sampling"] = sampling
    record["warnings"] = about(record, subgroup_names)
    return record


def intervals_of(
    goal: Goal, outcomes: Outcomes, mix: Mix, pool_counts: np.ndarray | None, worth: float
) -> tuple[Intervals, metrics.Metric | None]:
    """What `evaluate` reads its figures from, for those who want few of them; and the metric."""
    outcomes, metric = _by_subgroup(goal, outcomes, size := goal.n_subgroups + 1)
    outcomes = outcomes if goal.n_subgroups > 1 else replace(outcomes, subgroups=None)
    measured = _measure(goal, outcomes, outcomes.decisions, size, worth, mix, pool_counts)
    return measured.intervals, metric


def _by_subgroup(
    goal: Goal, outcomes: Outcomes, size: int
) -> tuple[Outcomes, metrics.Metric | None]:
    """Rows of a subgroup that training lacked make up the last of `size`."""
    if outcomes.subgroups is not None:
        outcomes = replace(outcomes, subgroups=outcomes.subgroups % size)
    if goal.n_subgroups == 1:
        return outcomes, goal.metric
    return outcomes, metrics.Worst(np.arange(size * len(goal.classes)).reshape(size, -1))


def _sampling(outcomes: Outcomes) -> dict[str, Any]:
    found: dict[str, Any] = {
        name: len(np.unique(own))
        for name, own in (("groups", outcomes.groups), ("periods", outcomes.periods))
        if own is not None
    }
    if not found and outcomes.weights is None:
        return found
    size = effective_rows(len(outcomes.labels), outcomes.weights, outcomes.groups)
    return found | {"weighted": outcomes.weights is not None, "effective_rows": round(size)}


def _measure(
    goal: Goal,
    outcomes: Outcomes,
    decisions: np.ndarray,
    n_subgroups: int,
    worth: float | np.ndarray,
    mix: Mix | None = None,
    pool: np.ndarray | None = None,
) -> _Measured:
    labels, subgroups = outcomes.labels, 0 if outcomes.subgroups is None else outcomes.subgroups
    cells = labels, decisions, len(goal.classes), subgroups, n_subgroups
    counts = rows = tally(*cells, abstains=goal.abstains)
    has_unknown = (height := rows.shape[1]) > len(goal.classes)
    if _sampling(outcomes) and len(labels):
        weights = np.ones(len(labels)) if outcomes.weights is None else outcomes.weights
        totals, worth = np.bincount(labels, weights, height), np.full(height, worth)
        for code in np.flatnonzero(totals):
            own = outcomes.take(is_own := labels == code)
            worth[code] *= worth_of_rows(
                decisions[is_own] == code, weights[is_own], own.groups, own.periods
            )
        size = effective_rows(len(labels), weights, outcomes.groups)
        mix = mix or Mix.sampled(totals * size / totals.sum())
        # Each class keeps its number of rows, and the mix carries its weight.
        scaled = weights * (rows.sum(axis=(0, 2))[labels] / totals[labels])
        counts = tally(*cells, scaled, goal.abstains)
    if mix is None:
        confusion = Confusion.of(counts, has_unknown=has_unknown)
        return _Measured(Intervals(confusion, as_counted=True, worth=worth), rows.sum(0))
    coverage = None if pool is None else (pool / pool.sum())[: len(goal.classes)]
    confusion = Confusion(counts.astype(float), mix.shares, coverage, has_unknown)
    size = 0 if pool is None else max(round(pool.sum()), 1)
    intervals = Intervals(
        confusion, as_counted=False, mix_errors=mix.errors, pool_rows=size, worth=worth
    )
    return _Measured(intervals, rows.sum(0))


def _measurements(goal: Goal, metric: metrics.Metric | None, measured: _Measured) -> dict[str, Any]:
    classes, size, rows = goal.classes, len(goal.classes), measured.rows
    found = {
        "objective": {"name": goal.name, **estimate(metric, measured.intervals)},
        "mean_recall": estimate(metrics.PowerMean(np.ones(size, dtype=bool)), measured.intervals),
        "accuracy": estimate(metrics.Accuracy(), measured.intervals),
        "confusion": rows[:size, :size].tolist(),
        "per_class": {name: _class(code, measured) for code, name in enumerate(classes)},
    }
    if goal.abstains:
        found["answered"] = estimate(metrics.Answered(), measured.intervals)
        found["unanswered"] = dict(zip(classes, rows[:size, size].tolist(), strict=True))
    if len(rows) > size:
        found["unknown_class"] = {
            "n": int(rows[size].sum()),
            "predicted": dict(zip(classes, rows[size, :size].tolist(), strict=True)),
            "unanswered": int(rows[size, size:].sum()),
        }
    return found


def estimate(metric: metrics.Metric | None, intervals: Intervals) -> dict[str, Any]:
    """A figure: the metric's value, its interval, and the rows behind it."""
    confusion = intervals.confusion
    is_over_answers = isinstance(metric, metrics.Accuracy | metrics.Cost)
    rows = round(confusion.matrix[:, : confusion.n_classes if is_over_answers else None].sum())
    value = metric.value(confusion) if metric is not None and rows else np.nan
    if metric is None or not np.isfinite(value):
        return {"value": None, "interval": None, "n": rows}
    interval = intervals.of(metric)
    known = np.isfinite(interval).all()
    return {"value": float(value), "interval": list(interval) if known else None, "n": rows}


def _class(code: int, measured: _Measured) -> dict[str, Any]:
    intervals, rows = measured.intervals, measured.rows
    confusion = intervals.confusion
    entry: dict[str, Any] = {"n": int(rows[code].sum()), "predicted": int(rows[:, code].sum())}
    values = {measure: float(getattr(confusion, measure)[code]) for measure in MEASURES}
    if confusion.abstains:
        values["answered"] = float(confusion.rates[code].sum().clip(0, 1)) if entry["n"] else np.nan
    for measure, value in values.items():
        is_known = not np.isnan(value) and bool(rows.any() or intervals.pool_rows)
        entry[measure] = value if is_known else None
        bounds = intervals.per_class(measure)[:, code].tolist() if is_known else None
        entry[f"{measure}_interval"] = bounds
    return entry


def _subgroups(goal: Goal, names: list[str], outcomes: Outcomes, worth: float) -> dict[str, Any]:
    """Each subgroup has a class mix of its own, so its rows are taken as they are counted."""
    worst = metrics.Worst(np.arange(len(goal.classes))[None])
    metric = worst if goal.n_subgroups > 1 else goal.metric

    def measurements_of(own: Outcomes, decisions: np.ndarray) -> dict[str, Any]:
        measured = _measure(goal, replace(own, subgroups=None), decisions, 1, worth)
        lowest = estimate(worst, measured.intervals)
        return _measurements(goal, metric, measured) | {"worst_recall": lowest}

    entries = {}
    for code in np.unique(np.asarray(outcomes.subgroups)):
        own = outcomes.take(outcomes.subgroups == code)
        entry = entries[names[code]] = measurements_of(own, own.decisions)
        if (before := own.ordinary if own.shared is None else own.shared) is not None:
            entry["before"] = measurements_of(own, before)
            now, then = (part["worst_recall"]["value"] for part in (entry, entry["before"]))
            # An unanswered row is a miss, so against a rule that answers all, every recall falls.
            is_fair = own.shared is not None or not goal.abstains
            entry["got_worse"] = is_fair and now is not None and now < then
    return entries


def about(record: dict[str, Any], subgroup_names: Sequence[str]) -> list[str]:
    """The warnings that follow from a record's figures, and so go when those are replaced."""
    warnings, per_class, objective = [], record["per_class"], record["objective"]
    rows = {name: entry["n"] for name, entry in per_class.items()}
    if few := [f"{name!r} ({n})" for name, n in rows.items() if 0 < n < FEW_ROWS]:
        warnings.append(
            f"Fewer than {FEW_ROWS} rows measure {named(few)}, so the intervals are wide. "
            "More labels of these classes would help most."
        )
    if unmeasured := [repr(name) for name, n in rows.items() if not n]:
        warnings.append(
            f"Recall cannot be measured for {named(unmeasured)}: no measured row has that class. "
            "The goal's value covers the other classes, as do precision, accuracy and cost, and "
            "a requirement that depends on it can be neither steered nor judged."
        )
    seen = {name: entry["per_class"] for name, entry in record.get("subgroups", {}).items()}
    gaps = [
        (subgroup, name)
        for subgroup in subgroup_names
        for name in rows
        if rows[name] and not (subgroup in seen and seen[subgroup][name]["n"])
    ]
    if gaps and objective["name"] == metrics.MinSubgroupRecall.name and len(subgroup_names) > 1:
        warnings.append(
            f"No row measures {named([f'{name!r} in {subgroup!r}' for subgroup, name in gaps])}. "
            "The goal's value covers the other subgroups and classes."
        )
    if never := [repr(name) for name in rows if rows[name] and per_class[name]["coverage"] == 0]:
        warnings.append(f"No row was predicted as {named(never)}.")
    if "answered" in record and record["answered"]["value"]:
        least = record["answered"]["value"] / 3
        if seldom := [repr(n) for n in rows if rows[n] and per_class[n]["answered"] < least]:
            warnings.append(
                f"Rows of {named(seldom)} seldom get an answer. A floor on recall changes that."
            )
    if objective["name"] == CUSTOM and objective["value"] is None and objective["n"]:
        warnings.append(
            "The objective was a Python function, which a stored model does not keep, so it has "
            "no value here. Apply the function to the confusion matrix."
        )
    for name, entry in record.get("subgroups", {}).items():
        if entry.get("got_worse"):
            now, then = (part["worst_recall"]["value"] for part in (entry, entry["before"]))
            warnings.append(
                f"The subgroup {name!r} got worse: its worst recall fell "
                f"from {then:.3f} to {now:.3f}."
            )
    return warnings
