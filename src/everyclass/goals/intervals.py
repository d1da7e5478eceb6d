"""Two-sided 95% intervals for every metric of a confusion matrix."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.special import betaincinv

from everyclass.goals import metrics
from everyclass.goals.confusion import Confusion, effective_rows, ratio
from everyclass.goals.requirements import OVERALL

TAIL = 0.025
# Folds' learners and rules differ from those that ship. In simulations, counting a row as this
# much makes up for it; the benchmark of the intervals checks that on other draws.
OUT_OF_FOLD_WORTH = 0.7
Interval = tuple[float, float]


def binomial(hits: np.ndarray, rows: np.ndarray, tail: float = TAIL, among: int = 1) -> np.ndarray:
    """Clopper–Pearson bounds, stacked as (low, high). The high ones hold for `among` at once."""
    misses, upper_tail = rows - hits, tail / among
    low = np.where(hits > 0, betaincinv(np.maximum(hits, 1e-9), misses + 1, tail), 0.0)
    high = np.where(misses > 0, betaincinv(hits + 1, np.maximum(misses, 1e-9), 1 - upper_tail), 1.0)
    return np.stack([low, high])


class Intervals:
    """A metric that is one count over another gets the exact binomial interval.

    Any other is computed on Dirichlet draws of the matrix, with one more row added where it hurts
    most for the low end and where it helps most for the high end. For a single count that too
    is the binomial interval. `mix_errors` adds the uncertainty of an estimated class mix;
    `as_counted` says that the mix is simply that of the counted rows. `worth` is what a row counts
    for, which is less than 1 where it was not predicted by the very model that is judged, or is
    not independent of the others. It may go by class, unless the rows are taken `as_counted`.
    """

    def __init__(
        self,
        confusion: Confusion,
        *,
        as_counted: bool,
        mix_errors: np.ndarray | None = None,
        pool_rows: int = 0,
        worth: float | np.ndarray = 1.0,
    ) -> None:
        self.confusion, self.as_counted = confusion, as_counted
        self.mix_errors, self.pool_rows = mix_errors, pool_rows
        self.worth = np.broadcast_to(worth, confusion.mix.shape)
        self._counts = self.worth[:, None] * confusion.counts.sum(axis=0)
        self._known = slice(confusion.n_classes)
        self._hits, self._rows = self._counts.diagonal()[self._known], self._counts.sum(axis=1)
        self._cells = np.nonzero(self._counts)
        self._n_draws = int(np.clip(2e7 // self._counts.size, 80, 2000))
        self._rng = np.random.default_rng(0)
        self._per_class: dict[tuple[str, float], np.ndarray] = {}

    @cached_property
    def _draws(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Weights of the filled cells, of one added row, and class mixes."""
        size = self._n_draws
        # A Dirichlet draw of n rows varies less than n new rows would; this makes up for it.
        rows = self._rows[self._cells[0]]
        keep = np.maximum(1 - 2 / rows, 0.4)
        weights = self._rng.gamma(self._counts[self._cells] * keep, 1 / keep, (size, len(rows)))
        mix, errors = self.confusion.mix, self.mix_errors
        if self.as_counted:
            errors = np.sqrt(mix * (1 - mix) / max(self._rows.sum(), 1))
        mixes = np.tile(mix, (size, 1))
        if errors is not None:
            shape = np.clip(ratio(mix**2 * (1 - mix), errors**2, 1e9), 0.5, 1e9)
            mixes = self._rng.gamma(shape, mix / shape, mixes.shape)
        return weights + 1e-12, self._rng.exponential(size=size), mixes / mixes.sum(1)[:, None]

    def _drawn(self, metric: metrics.Metric, added: tuple[np.intp, ...]) -> np.ndarray:
        n_batches = min(self._n_draws, self._n_draws * self._counts.size // 1_000_000 + 1)
        values = []
        for weights, extra, mixes in zip(
            *(np.array_split(d, n_batches) for d in self._draws), strict=True
        ):
            counts = np.zeros((len(extra), 1, *self._counts.shape))
            counts[:, 0, self._cells[0], self._cells[1]] = weights
            counts[:, 0, added[0], added[1]] += extra
            values.append(metric.value(Confusion(counts, mixes, None, self.confusion.has_unknown)))
        return np.concatenate(values)

    def of(self, metric: metrics.Metric, tail: float = TAIL) -> Interval:
        if isinstance(metric, metrics.Worst):
            return self._worst(metric)
        if isinstance(metric, metrics.PowerMean | metrics.Overlap) and metric.members.sum() == 1:
            if isinstance(metric, metrics.PowerMean):
                return self.mean("recall", np.flatnonzero(metric.members), tail)
            if not metric.miss_weight:
                return self.mean("precision", np.flatnonzero(metric.members), tail)
        answers = self._counts[:, self._known].sum()
        if isinstance(metric, metrics.Accuracy) and (self.as_counted or not answers):
            return _pair(binomial(self._hits.sum(), answers, tail))
        if isinstance(metric, metrics.Answered) and self.as_counted:
            rows = answers + self._counts[:, self._known.stop :].sum()
            return _pair(binomial(answers, rows, tail))
        known, rows = self.confusion.known, self._rows[self._known, None]
        slopes = np.pad(metric.gradient(known), [(0, 0), (0, int(known.abstains))])
        effect = slopes - (slopes * known.all_rates).sum(axis=1, keepdims=True)
        effect = np.where(rows > 0, effect / (rows + 1), np.nan)
        ends = (
            np.unravel_index(pick(effect), effect.shape) for pick in (np.nanargmin, np.nanargmax)
        )
        drawn = np.array([self._drawn(metric, cell) for cell in ends])
        low, high = np.nanquantile(drawn, [tail, 1 - tail], axis=1)
        value = metric.value(self.confusion)
        return float(min(*low, value)), float(max(*high, value))

    def _worst(self, metric: metrics.Worst) -> Interval:
        """The truly worst group is above its own low end, so that end needs no correction for
        their number. Any group may look worst by luck, so the high end does.
        """
        rows, recalls = metric.rows(self.confusion), metric.recalls(self.confusion)
        seen = np.flatnonzero(rows > 0)
        if metric.size < metric.groups.size:
            bounds = np.array([self.of(metrics.PowerMean(metric.groups[0] == g)) for g in seen]).T
        else:
            worth = np.resize(self.worth[self._known], len(rows))[seen]
            hits = np.round(recalls * rows, 6)[seen]
            bounds = binomial(worth * hits, worth * rows[seen], TAIL, len(seen))
        return _pair(bounds.min(axis=1))

    def _bounds(self, measure: str, tail: float) -> np.ndarray:
        predicted = self._counts.sum(axis=0)[self._known]
        if measure == "recall":
            return binomial(self._hits, self._rows[self._known], tail)
        if measure == "answered":
            unanswered = self._counts[self._known, self._known.stop :].sum(axis=1)
            return binomial(self._rows[self._known] - unanswered, self._rows[self._known], tail)
        if measure == "precision" and self.as_counted:
            return binomial(self._hits, predicted, tail)
        if measure == "coverage" and self.coverage_rows:
            return self._covered(self.confusion.coverage, tail)
        low, high = self._class_draws[measure]
        value = np.nan_to_num(getattr(self.confusion, measure))
        return np.stack(
            [
                np.minimum(np.quantile(low, tail, axis=0), value),
                np.maximum(np.quantile(high, 1 - tail, axis=0), value),
            ]
        )

    def _covered(self, coverage: np.ndarray, tail: float) -> np.ndarray:
        rows, worth = self.coverage_rows, self.worth[0] if self.as_counted else 1.0
        return binomial(worth * np.round(coverage * rows), np.array(worth * rows), tail)

    @property
    def coverage_rows(self) -> int:
        """The rows that coverage is counted on; 0 if it is worked out under another mix."""
        return int(self.confusion.matrix.sum()) if self.as_counted else self.pool_rows

    @cached_property
    def _class_draws(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        weights, extra, mixes = self._draws
        truth, predicted = self._cells
        known, size = self._known, (self._n_draws, len(self._hits))
        alarms = np.empty(size)
        for draw, (weight, mix) in enumerate(zip(weights, mixes, strict=True)):
            shares = mix[truth] * weight / np.bincount(truth, weight)[truth]
            alarms[draw] = np.bincount(predicted, shares * (truth != predicted), size[1])[known]
        row_share = self.confusion.all_shares / (self._rows + 1)
        second, first = np.sort(row_share)[-2:]
        more_alarms = alarms + extra[:, None] * np.where(row_share[known] == first, second, first)
        # Rows of a class that was not measured may all be false alarms.
        more_alarms += mixes[:, self._rows == 0].sum(axis=1, keepdims=True)
        misses = np.maximum(self._rows[known] - self._hits, 0)
        few_hits = mixes[:, known] * self._rng.beta(self._hits + 1e-9, misses + 1, size)
        many_hits = mixes[:, known] * self._rng.beta(self._hits + 1, misses + 1e-9, size)
        return {
            "precision": (
                ratio(few_hits, few_hits + more_alarms),
                ratio(many_hits, many_hits + alarms, 1),
            ),
            "coverage": (few_hits + alarms, np.minimum(many_hits + more_alarms, 1)),
        }

    def mean(self, measure: str, members: np.ndarray, tail: float = TAIL) -> Interval:
        """For the mean of a measure over some classes."""
        if measure in OVERALL:
            return self.of(OVERALL[measure], tail)
        if len(members) == 1:
            return _pair(self.per_class(measure, tail)[:, members[0]])
        chosen = np.isin(np.arange(len(self._hits)), members)
        if measure == "recall":
            return self.of(metrics.PowerMean(chosen), tail)
        if measure == "precision":
            return self.of(metrics.Overlap(chosen, 0.0, 1.0), tail)
        if self.coverage_rows:
            return _pair(self._covered(self.confusion.coverage[members].sum(), tail) / len(members))
        low, high = (draws[:, members].mean(axis=1) for draws in self._class_draws[measure])
        return float(np.quantile(low, tail)), float(np.quantile(high, 1 - tail))

    def per_class(self, measure: str, tail: float = TAIL) -> np.ndarray:
        """(low, high) of each class."""
        if (measure, tail) not in self._per_class:
            self._per_class[measure, tail] = self._bounds(measure, tail)
        return self._per_class[measure, tail]


def _pair(bounds: np.ndarray) -> Interval:
    return float(bounds[0]), float(bounds[1])


def worth_of_rows(
    hits: np.ndarray, weights: np.ndarray, groups: np.ndarray | None, periods: np.ndarray | None
) -> float:
    """The share of an independent row that each of a class's rows is worth to its recall.

    A group counts as one row. Heavy rows that err more than light ones count for less still. In
    time the interval is for the next period, which differs from the past as those do among them.
    """
    count, recall = len(hits), np.average(hits, weights=weights)
    size, spread = effective_rows(count, weights, groups), recall * (1 - recall)
    if spread > 0:
        errors = weights * (hits - recall) / weights.sum()
        errors = errors if groups is None else np.bincount(groups, errors)
        variance = max(spread / size, errors @ errors)
        if periods is not None and len(numbers := np.unique(periods)) > 1:
            members = [periods == number for number in numbers]
            recalls = np.array([np.average(hits[own], weights=weights[own]) for own in members])
            by_chance = np.mean([spread * count / size / own.sum() for own in members])
            # A few periods that agree have not shown more than that they differ by about this.
            unseen = by_chance / len(numbers)
            variance += max(recalls.var(ddof=1) - by_chance, unseen) * (1 + 1 / len(numbers))
        size = spread / variance
    return float(size / count)
