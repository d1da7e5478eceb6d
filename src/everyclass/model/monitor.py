"""Hold new unlabeled rows against those that a model was measured on: drift, and what it costs."""

from __future__ import annotations

import logging
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import chdtrc, rel_entr

from everyclass.data.checks.sample import spans_of
from everyclass.data.columns import CategoryColumn, NumberColumn, level_of
from everyclass.data.dataset import RowEncoder, require_columns
from everyclass.errors import InputError, counted, listed, named, quoted
from everyclass.goals.calibration import softmax
from everyclass.goals.confusion import Confusion, ratio
from everyclass.goals.prior import likeliest_mix
from everyclass.io.cells import map_distinct
from everyclass.io.formats import open_table
from everyclass.io.spelling import Spelling
from everyclass.io.table import MAX_LEVELS, Chunk, Data, Expected
from everyclass.model import Fitted
from everyclass.model.reference import BINS, CHANCE, ClassShares, Reference, Tally, change
from everyclass.report.monitoring import Monitoring
from everyclass.report.wording import percent
from everyclass.settings import ReadOptions

log = logging.getLogger("everyclass")
# An alarm takes this share of the rows, however many they are, or this factor on a class's share.
_MOVED, _APPEARED, _FACTOR = 0.15, 0.05, 1.8
_KEPT_CELLS, _MOST_KEPT, _BLOCK_CELLS = 1_000_000, 20_000, 1_000_000


class _Stream:
    """What is kept of the new rows: counts, and the scores of a random few."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted, size = fitted, len(fitted.plan.classes)
        reference = fitted.part(Reference)
        if reference is not None and len(reference.centre) != len(fitted.plan.categories):
            raise InputError("The model's summaries are of other columns. Fit it again.")
        self.tally = None if reference is None else Tally(reference)
        self.rows = self.unreadable = 0
        self.decisions = np.zeros(size + 1)
        categories = [c for c in fitted.plan.columns if isinstance(c, CategoryColumn)]
        self.unseen = {column.name: 0 for column in categories}
        self.examples: dict[str, dict[str, None]] = {name: {} for name in self.unseen}
        # A random key, the decision, the subgroup, and the log likelihoods.
        self.kept, self._rng = np.empty((0, 3 + size)), np.random.default_rng(0)

    def add(self, chunk: Chunk, encoder: RowEncoder) -> None:
        rows, faults = encoder.encode(chunk)
        places = np.delete(np.arange(len(chunk)), list(faults))
        self.rows, self.unreadable = self.rows + len(places), self.unreadable + len(faults)
        rows, classifier = rows.take(places), self.fitted.classifier
        spans = spans_of(self.fitted.plan)
        for name in self.unseen:
            cells = chunk.columns[encoder.positions[name]]
            cells = cells.take(places[np.isnan(rows.inputs[:, spans[name].start])])
            is_new = map_distinct(cells, lambda cell: level_of(cell) is not None, False, bool)
            self.unseen[name] += int(is_new.sum())
            if len(self.examples[name]) < 3:
                some = cells.take(np.flatnonzero(is_new)[:100]).to_pylist()
                self.examples[name] |= dict.fromkeys(map(str, some))
        step = max(_BLOCK_CELLS // max(rows.inputs.shape[1], len(classifier.mix)), 1)
        for block in (rows.take(slice(at, at + step)) for at in range(0, len(rows), step)):
            if self.tally is not None:
                self.tally.add(block.inputs)
            codes, found = classifier.predict(block.inputs, block.subgroups, may_abstain=True)
            self.decisions += np.bincount(codes, minlength=len(self.decisions))
            subgroups = 0 * codes if block.subgroups is None else np.maximum(block.subgroups, 0)
            scores = np.log(found + 1e-30) - np.log(classifier.mix)
            new = np.column_stack([self._rng.random(len(codes)), codes, subgroups, scores])
            both, most = np.vstack([self.kept, new]), _KEPT_CELLS // len(classifier.mix)
            self.kept = both[np.argsort(both[:, 0])[: min(most, _MOST_KEPT)]]


def monitor(fitted: Fitted, data: Data, options: ReadOptions) -> Monitoring:
    plan, stream = fitted.plan, _Stream(fitted)
    expected = Expected(plan.header, plan.label, maybe_headerless=not plan.named, every_row=True)
    table = open_table(data, options, expected)
    encoder = RowEncoder(plan, Spelling(table, options, plan.decimal, plan.date_order))
    if fitted.by_subgroup:
        require_columns(table, [str(plan.subgroup)], encoder.positions)
    for chunk in table.chunks():
        table.report_faults(chunk, "are left out")
        stream.add(chunk, encoder)
    for warning in (warnings := table.remarks.new_warnings()):
        log.warning(warning)
    if not stream.rows and not stream.unreadable:
        raise table.no_rows()
    if not stream.rows:
        raise InputError(f"No row of {table.source} can be read. Correct the faults named above.")
    record = Monitoring(rows=stream.rows, unreadable=stream.unreadable, alarms=[], columns=[])
    before = fitted.part(ClassShares)
    worth = 1.0 if before is None else float(before.independence[0])
    if stream.unreadable >= max(5, 2 * _APPEARED * (stream.rows + stream.unreadable)):
        names = listed([column.name for column in plan.columns], 3)
        record["alarms"].append(f"{counted(stream.unreadable, 'row')} of {names} cannot be read.")
    if stream.tally is not None:
        _add_columns(record, stream, stream.tally, worth)
    else:
        for name, count in stream.unseen.items():
            if count >= max(5, 2 * _APPEARED * stream.rows):
                record["alarms"].append(_new_categories(stream, name))
    _add_classes(record, stream, before)
    record.update(unchecked=_unchecked(fitted, stream, before), warnings=warnings)
    return record


def _unchecked(fitted: Fitted, stream: _Stream, before: ClassShares | None) -> list[str]:
    if stream.tally is not None:
        return []
    why = "the model holds no summaries of its rows. One of format 1 gets them when fitted again"
    if fitted.plan.network_column and before is not None:
        why = "a network that was trained end to end gives scores, and no embedding to compare"
    return [f"Not checked: each column's values, missing cells and unusual rows, since {why}."]


def _new_categories(stream: _Stream, name: str) -> str:
    return (
        f"Column {quoted(name)} has new categories in {percent(stream.unseen[name] / stream.rows)} "
        f"of the rows, such as {listed(list(stream.examples[name])[:3])}."
    )


def _moved(before: float, rows: float, now: float, new_rows: float, tests: int) -> float:
    """`change`, for a share of the rows."""
    counts = np.array([[1 - before, before], [1 - now, now]]).clip(0) * [[rows], [new_rows]]
    return float(change(counts[0], counts[1], tests))


def _has_grown(before: float, rows: float, now: float, new_rows: float, tests: int) -> bool:
    return now > before and _moved(before, rows, now, new_rows, tests) > _APPEARED


def _add_columns(record: Monitoring, stream: _Stream, tally: Tally, worth: float) -> None:
    plan, reference, alarms = stream.fitted.plan, tally.reference, record["alarms"]
    tests, new_rows = len(tally.counts), worth * stream.rows
    moved = change(reference.counts[:, :BINS], worth * tally.counts[:, :BINS], tests)
    for owner in dict.fromkeys(reference.owners.tolist()):
        own = np.flatnonzero(reference.owners == owner)
        at = int(own[moved[own].argmax()])  # of an embedding, the axis that moved most
        column, name = plan.columns[owner], reference.column_name(plan, at)
        rows, is_plain = reference.counts[at].sum(), at < len(reference.sources)
        before, now = reference.counts[at] / rows, tally.counts[at] / stream.rows
        unseen, said = stream.unseen.get(name, 0) / stream.rows, []
        missing, expected = max(now[-1] - unseen, 0), reference.single[at]
        was_empty, is_empty = before[-1], missing
        if isinstance(column, CategoryColumn) and len(column.levels) == MAX_LEVELS:
            expected, is_empty = (
                expected + was_empty,
                max(missing, was_empty),
            )  # its rarest counted as missing
        if _has_grown(min(expected, 1), rows, unseen, new_rows, tests):
            said.append(_new_categories(stream, name))
        if _moved(was_empty, rows, is_empty, new_rows, tests) > _APPEARED * (1 + 4 * was_empty):
            said.append(
                f"Column {quoted(name)} is empty in {percent(missing)} of the rows, and was in "
                f"{percent(before[-1])}."
            )
        outside = [share[[0, BINS - 1]].sum() for share in (before, now)]
        is_number = is_plain and isinstance(column, NumberColumn) and name != plan.time
        if is_number and _has_grown(outside[0], rows, outside[1], new_rows, tests):
            side = "above" if now[BINS - 1] > now[0] else "below"
            said.append(
                f"Column {quoted(name)} lies far {side} its former range in "
                f"{percent(outside[1])} of the rows. Check its unit."
            )
        elif moved[at] - unseen > _MOVED:
            what = "values" if is_plain else "embeddings"
            said.append(
                f"Column {quoted(name)} has drifted: about {moved[at]:.0%} of its {what} lie "
                "elsewhere than before."
            )
        alarms += said
        entry = {"name": name, "kind": column.kind, "alarm": bool(said), "moved": float(moved[at])}
        entry |= {"missing": {"before": float(before[-1]), "now": float(missing)}, "new": unseen}
        labels = _bin_names(column if is_plain else None, reference.edges[at])
        shown = [b for b in range(BINS) if before[b] or now[b]] if labels else []
        bins = [{"bin": labels[b], "before": before[b].item(), "now": now[b].item()} for b in shown]
        record["columns"].append(entry | {"bins": bins})
    rows = reference.usual_counts.sum()
    usual, now = reference.usual_counts[1] / rows, tally.usual_counts[1] / stream.rows
    record["unusual"] = {"before": float(usual), "now": float(now)}
    if _has_grown(usual, rows, now, new_rows, 1):
        alarms.append(
            f"{percent(now)} of the rows are unlike any that the model was measured on, mostly in "
            f"{listed(tally.blamed(plan))}."
        )


def _bin_names(column: Any, edges: np.ndarray) -> list[str]:
    """None for a time, whose values are not compared."""
    ends = list(pairwise([-np.inf, *edges, np.inf]))
    if edges[0] == np.inf:
        return []
    if isinstance(column, CategoryColumn):
        codes = np.arange(len(column.levels))
        members = (codes[(codes > low) & (codes <= high)] for low, high in ends)
        return [named([column.levels[code] for code in own], 1) for own in members]
    shift = getattr(column, "shift", 0.0)
    digits = 7 if shift else 3
    numbers = [
        f"{edge + shift:,.{digits}g}" if abs(edge) < 999 else f"{edge + shift:,.0f}"
        for edge in edges
    ]
    middle = [f"{low} to {high}" for low, high in pairwise(numbers)]
    return [f"below {numbers[0]}", *middle, f"above {numbers[-1]}"]


def _add_classes(record: Monitoring, stream: _Stream, before: ClassShares | None) -> None:
    fitted, scores = stream.fitted, stream.kept[:, 3:]
    former = fitted.classifier.mix if before is None else before.shares
    shares, predicted = likeliest_mix(scores, former), stream.decisions / stream.rows
    entries = [fitted.record["per_class"][name] for name in fitted.plan.classes]
    if before is None:
        signs = _coverage_signs(entries, predicted[:-1], stream.rows)
    else:
        signs = _probability_signs(before, softmax(scores + np.log(former)))
    factors = shares / former
    is_changed = (factors**signs > _FACTOR) & (np.abs(shares - former) > 0.002)
    record["classes"] = {
        name: {
            "share": {"before": float(former[code]), "now": float(shares[code])},
            "predicted": {"before": entries[code]["coverage"], "now": float(predicted[code])},
            "alarm": bool(is_changed[code]),
        }
        for code, name in enumerate(fitted.plan.classes)
    }
    doubt = " A column that changed can also make it seem so." * bool(record["alarms"])
    for code in sorted(np.flatnonzero(is_changed), key=lambda c: -abs(shares[c] - former[c])):
        record["alarms"].append(
            f"Class {quoted(fitted.plan.classes[code])} is now about {percent(shares[code])} of "
            f"the rows, and was {percent(former[code])}.{doubt}"
        )
    _add_estimates(record, stream, softmax(scores + np.log(shares)))


def _probability_signs(before: ClassShares, found: np.ndarray) -> np.ndarray:
    """1 or -1 for each class whose mean probability rose or fell beyond chance, and otherwise 0.

    It is a G-test, scaled by how much less probabilities vary than labels do.
    """
    sizes = np.array([before.rows[0], len(found) * before.independence[0]])
    means = np.stack([before.mean, found.mean(axis=0)])
    mean = sizes @ means / sizes.sum()
    variance = sizes @ (np.stack([before.variance, found.var(axis=0)]) + (means - mean) ** 2)
    scale = np.maximum(ratio(variance / sizes.sum(), mean * (1 - mean)), 0.1)
    g = 2 * sizes @ (rel_entr(means, mean) + rel_entr(1 - means, 1 - mean)) / scale
    return np.sign(means[1] - means[0]) * (chdtrc(1, np.maximum(g, 0)) < 2 * CHANCE / len(mean))


def _coverage_signs(entries: list[dict[str, Any]], predicted: np.ndarray, rows: int) -> np.ndarray:
    """The same from the record alone: how often a class is predicted, against its interval."""
    low, high = np.array([entry["coverage_interval"] or (0, 1) for entry in entries]).T
    nearest = np.clip(predicted, low, high)
    g = 2 * rows * (rel_entr(predicted, nearest) + rel_entr(1 - predicted, 1 - nearest))
    return np.sign(predicted - nearest) * (chdtrc(1, np.maximum(g, 0)) < CHANCE / len(entries))


def _add_estimates(record: Monitoring, stream: _Stream, probabilities: np.ndarray) -> None:
    """Each row counts toward every class by its probability under the new class mix."""
    fitted, goal, size = stream.fitted, stream.fitted.goal, probabilities.shape[1]
    decisions, subgroups = stream.kept[:, 1:3].astype(int).T
    counts = np.zeros((goal.n_subgroups, size + goal.abstains, size))
    np.add.at(counts, (subgroups * fitted.by_subgroup, decisions), probabilities)
    confusion = Confusion.of(counts.transpose(0, 2, 1))

    def figures(measured: float | None, estimate: float) -> dict[str, float | None]:
        return {"before": measured, "now": float(estimate) if np.isfinite(estimate) else None}

    estimate = np.nan if goal.metric is None else goal.metric.value(confusion)
    objective = fitted.record["objective"]
    record["objective"] = {"name": objective["name"], **figures(objective["value"], estimate)}
    record["requirements"] = [
        {"rule": one.rule, **figures(entry["value"], one.value(confusion))}
        for one, entry in zip(goal.requirements, fitted.record["requirements"], strict=True)
    ]
