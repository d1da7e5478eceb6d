"""From true and predicted classes to the record that every report shows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from everyclass.errors import named
from everyclass.goals import metrics
from everyclass.goals.confusion import Confusion, effective_rows, tally
from everyclass.goals.goal import Goal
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
    the cases from 0, and `periods` the stretches of time.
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
    n_classes, metric = len(goal.classes), goal.metric
    if outcomes.subgroups is not None:
        outcomes = replace(outcomes, subgroups=outcomes.subgroups % len(names))
    if goal.n_subgroups > 1:
        metric = metrics.Worst(np.arange(len(names) * n_classes).reshape(len(names), -1))
    shape = len(names), n_classes
    both = _measure(outcomes, outcomes.decisions, shape, worth, mix, pool_counts)
    record, measured = Evaluation(_measurements(goal, metric, both)), both.intervals
    record["classes"] = list(goal.classes)
    record["requirements"] = [judge(one, measured, goal.classes) for one in goal.requirements]
    if outcomes.ordinary is not None:
        ordinary = _measure(outcomes, outcomes.ordinary, shape, worth, mix)
        record["ordinary"] = _measurements(goal, metric, ordinary)
    if outcomes.subgroups is not None:
        record["subgroups"] = _subgroups(goal, names, outcomes, worth)
        record["subgroups_before"] = "ordinary" if outcomes.shared is None else "shared"
    if sampling := _sampling(outcomes):
        record["sampling"] = sampling
    cells = np.argwhere((measured.confusion.cell_rows[:-1] == 0) & (goal.n_subgroups > 1))
    empty = [(names[subgroup], goal.classes[code]) for subgroup, code in cells]
    record["warnings"] = about(record, measured, metric is not None, empty)
    return record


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
    outcomes: Outcomes,
    decisions: np.ndarray,
    shape: tuple[int, int],
    worth: float | np.ndarray,
    mix: Mix | None = None,
    pool: np.ndarray | None = None,
) -> _Measured:
    """`shape` is the number of subgroups and of classes."""
    labels, subgroups = outcomes.labels, 0 if outcomes.subgroups is None else outcomes.subgroups
    counts = rows = tally(labels, decisions, shape[1], subgroups, shape[0])
    if _sampling(outcomes) and len(labels):
        weights = np.ones(len(labels)) if outcomes.weights is None else outcomes.weights
        totals, worth = np.bincount(labels, weights, shape[1]), np.full(shape[1], worth)
        for code in np.flatnonzero(totals):
            own = outcomes.take(is_own := labels == code)
            worth[code] *= worth_of_rows(
                decisions[is_own] == code, weights[is_own], own.groups, own.periods
            )
        size = effective_rows(len(labels), weights, outcomes.groups)
        mix = mix or Mix.sampled(totals * size / totals.sum())
        # Each class keeps its number of rows, and the mix carries its weight.
        scaled = weights * (rows.sum(axis=(0, 2))[labels] / totals[labels])
        counts = tally(labels, decisions, shape[1], subgroups, shape[0], scaled)
    if mix is None:
        return _Measured(Intervals(Confusion.of(counts), as_counted=True, worth=worth), rows.sum(0))
    confusion = Confusion(
        counts.astype(float), mix.shares, None if pool is None else pool / pool.sum()
    )
    size = 0 if pool is None else max(round(pool.sum()), 1)
    intervals = Intervals(
        confusion, as_counted=False, mix_errors=mix.errors, pool_rows=size, worth=worth
    )
    return _Measured(intervals, rows.sum(0))


def _measurements(goal: Goal, metric: metrics.Metric | None, measured: _Measured) -> dict[str, Any]:
    everyone = np.ones(len(goal.classes), dtype=bool)
    return {
        "objective": {"name": goal.name, **_estimate(metric, measured)},
        "mean_recall": _estimate(metrics.PowerMean(everyone), measured),
        "accuracy": _estimate(metrics.Accuracy(), measured),
        "confusion": measured.rows.tolist(),
        "per_class": {name: _class(code, measured) for code, name in enumerate(goal.classes)},
    }


def _estimate(metric: metrics.Metric | None, measured: _Measured) -> dict[str, Any]:
    rows = int(measured.rows.sum())
    value = metric.value(measured.intervals.confusion) if metric is not None and rows else np.nan
    if metric is None or not np.isfinite(value):
        return {"value": None, "interval": None, "n": rows}
    interval = measured.intervals.of(metric)
    known = np.isfinite(interval).all()
    return {"value": float(value), "interval": list(interval) if known else None, "n": rows}


def _class(code: int, measured: _Measured) -> dict[str, Any]:
    intervals, rows = measured.intervals, measured.rows
    entry: dict[str, Any] = {"n": int(rows[code].sum()), "predicted": int(rows[:, code].sum())}
    for measure in MEASURES:
        value = float(getattr(intervals.confusion, measure)[code])
        is_known = not np.isnan(value) and bool(rows.any() or intervals.pool_rows)
        entry[measure] = value if is_known else None
        bounds = intervals.per_class[measure][:, code].tolist() if is_known else None
        entry[f"{measure}_interval"] = bounds
    return entry


def _subgroups(goal: Goal, names: list[str], outcomes: Outcomes, worth: float) -> dict[str, Any]:
    """Each subgroup has a class mix of its own, so its rows are taken as they are counted."""
    worst = metrics.Worst(np.arange(len(goal.classes))[None])
    metric = worst if goal.n_subgroups > 1 else goal.metric

    def measurements_of(own: Outcomes, decisions: np.ndarray) -> dict[str, Any]:
        measured = _measure(replace(own, subgroups=None), decisions, (1, len(goal.classes)), worth)
        return _measurements(goal, metric, measured) | {"worst_recall": _estimate(worst, measured)}

    entries = {}
    for code in np.unique(np.asarray(outcomes.subgroups)):
        own = outcomes.take(outcomes.subgroups == code)
        entry = entries[names[code]] = measurements_of(own, own.decisions)
        if (before := own.ordinary if own.shared is None else own.shared) is not None:
            entry["before"] = measurements_of(own, before)
            now, then = (part["worst_recall"]["value"] for part in (entry, entry["before"]))
            entry["got_worse"] = now < then
    return entries


def about(
    record: dict[str, Any],
    measured: Intervals,
    objective_is_known: bool,
    empty_cells: Sequence[tuple[str, str]],
) -> list[str]:
    warnings = []
    rows = {name: entry["n"] for name, entry in record["per_class"].items()}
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
    if gaps := [cell for cell in empty_cells if rows[cell[1]]]:
        warnings.append(
            f"No row measures {named([f'{name!r} in {subgroup!r}' for subgroup, name in gaps])}. "
            "The goal's value covers the other subgroups and classes."
        )
    never = measured.confusion.measured & (measured.confusion.coverage == 0)
    if never.any():
        names = [repr(name) for name, is_never in zip(rows, never, strict=True) if is_never]
        warnings.append(f"No row was predicted as {named(names)}.")
    if not objective_is_known:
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
