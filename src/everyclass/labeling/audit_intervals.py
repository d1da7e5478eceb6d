"""95% intervals for figures of the whole pool, from a stratified sample of it.

Each stratum's unlabeled rows are drawn from the beta-binomial distribution that its labels imply
(Webber 2013), here with more than two outcomes. As in `goals.intervals`, one label is made up for
each end, where it moves the figure most: for a single count that gives the exact interval.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from everyclass.goals import metrics
from everyclass.goals.confusion import Confusion, ratio
from everyclass.goals.intervals import TAIL, Interval
from everyclass.labeling.strata import MIXED

_DRAWS, _FEWEST_DRAWS, _MOST_CELLS = 2000, 200, 4_000_000
_Count = Callable[[np.ndarray, np.ndarray, int, int], tuple[np.ndarray, np.ndarray]]
# Whether a row counts above and below the line, by its truth and prediction, the class that is
# meant, and the code of no answer.
_SHARES: dict[str, _Count] = {
    "recall": lambda t, p, c, none: ((t == c) & (p == c), t == c),
    "precision": lambda t, p, c, none: ((t == c) & (p == c), p == c),
    "coverage": lambda t, p, c, none: (p == c, t >= 0),
    "accuracy": lambda t, p, c, none: ((t == p) & (p != none), p != none),
    "answered": lambda t, p, c, none: (p != none, t >= 0),
    "answered of class": lambda t, p, c, none: ((t == c) & (p != none), t == c),
}


@dataclass(frozen=True, eq=False)
class Cells:
    """Kinds of rows, and how many of each the pool has, as (draws, cells)."""

    truth: np.ndarray
    predictions: np.ndarray
    totals: np.ndarray


@dataclass(frozen=True, eq=False)
class Sample:
    """`sizes` and the predictions that it `may_hold` go by stratum, the rest by labeled row. The
    code `n_classes` is an unknown class, or no answer.

    `weights` are the user's own, and 0 for a row that does not count.
    """

    sizes: np.ndarray
    may_hold: np.ndarray
    strata: np.ndarray
    truth: np.ndarray
    predictions: np.ndarray
    weights: np.ndarray

    @property
    def n_classes(self) -> int:
        return self.may_hold.shape[1] - 1

    @property
    def labels(self) -> np.ndarray:
        return np.bincount(self.strata, minlength=len(self.sizes))

    @property
    def stands_for(self) -> np.ndarray:
        """The inverse of each row's chance to be drawn and labeled."""
        return self.sizes[self.strata] / self.labels[self.strata]

    def of_rule(self, predictions: np.ndarray, abstains: bool) -> Sample:
        """For another rule than the one that made the strata."""
        anything = may_hold(np.full(len(self.sizes), MIXED), self.n_classes, abstains)
        return replace(self, predictions=predictions, may_hold=anything)

    def within(self, rows: np.ndarray) -> Sample:
        return replace(self, weights=self.weights * rows)


def may_hold(predictions: np.ndarray, n_classes: int, abstains: bool) -> np.ndarray:
    """From each stratum's own prediction. A mixed one has those that no stratum has to itself."""
    codes = np.arange(n_classes + 1)
    others = ~np.isin(codes, predictions) & (abstains | (codes < n_classes))
    return np.where(predictions[:, None] == MIXED, others, predictions[:, None] == codes)


class PoolIntervals:
    def __init__(self, sample: Sample) -> None:
        kinds = sample.strata, sample.truth, sample.predictions, sample.weights
        cells, counts = np.unique(np.column_stack(kinds), axis=0, return_counts=True)
        self._strata, truth, predictions = cells[:, :3].T.astype(int)
        self._sample, self._weights, labels = sample, cells[:, 3], sample.labels
        self._unseen, self._seen = sample.sizes - labels, counts * self._weights
        self._point = Cells(
            truth, predictions, self._seen * ratio(sample.sizes, labels)[None, self._strata]
        )
        patterns, pattern_of = np.unique(sample.may_hold, axis=0, return_inverse=True)
        self._patterns = list(map(np.flatnonzero, patterns)), pattern_of
        random = np.random.default_rng(0)
        size = int(np.clip(_MOST_CELLS // max(len(cells), len(labels)), _FEWEST_DRAWS, _DRAWS))
        self._drawn = np.empty((size, len(cells)))
        for stratum in np.flatnonzero(labels):
            own = self._strata == stratum
            # Two labels less in all, or few labels would vary less than new ones do.
            shares = random.dirichlet(counts[own] * max(1 - 2 / labels[stratum], 0.05), size)
            self._drawn[:, own] = random.multinomial(self._unseen[stratum], shares)
        self._drawn *= self._weights
        # The unlabeled rows that are like a made-up label.
        chances = np.where(labels, random.beta(1, np.maximum(labels, 1), (size, len(labels))), 1)
        self._made_up = random.binomial(self._unseen, chances)

    def _placed(self, effects: np.ndarray, count: int) -> np.ndarray:
        """The stratum, truth and prediction of each made-up label.

        `count` classes get one where it adds most, by the `effects` of each (truth, prediction).
        So does every stratum with too few labels to show a variance.
        """
        point, labels = self._point, self._sample.labels
        patterns, pattern_of = self._patterns
        # For each stratum and truth, the best of the predictions that the stratum may hold.
        best = np.array([own[effects[:, own].argmax(axis=1)] for own in patterns])[pattern_of]
        usual = self._seen * effects[point.truth, point.predictions]
        usual = ratio(np.bincount(self._strata, usual, len(labels)), labels)
        gains = self._weights.max() * effects[np.arange(len(effects)), best] - usual[:, None]
        gains *= (self._unseen / (labels + 1))[:, None]
        few = np.flatnonzero(labels < 2)
        elsewhere = np.where(labels[:, None] < 2, 0, gains)
        truth = np.argsort(-elsewhere.max(axis=0), kind="stable")[:count]
        truth = truth[elsewhere[:, truth].max(axis=0) > 0]
        strata = np.r_[few, elsewhere[:, truth].argmax(axis=0)]
        truth = np.r_[gains[few].argmax(axis=1), truth]
        return np.array([strata, truth, best[strata, truth]])

    def _draws(
        self,
        effects: np.ndarray,
        classes: int,
        needed: np.ndarray | slice = slice(None),
        is_mid_p: bool = False,
    ) -> Cells:
        """A mean over `classes` has as many places for unseen mistakes, which add up as errors do:
        by the square root. With `is_mid_p` only every other draw has the made-up label.
        """
        strata, truth, predictions = self._placed(effects, int(np.ceil(np.sqrt(classes))))
        made_up = np.zeros((len(self._drawn), len(strata)))
        for at, stratum in enumerate(strata):
            made_up[:, at] = np.roll(self._made_up[:, stratum], at)
        made_up[::2, is_mid_p & (self._sample.labels[strata] >= 2)] = 0
        totals = self._drawn[:, needed].copy()
        for stratum in np.unique(strata):
            taken = ratio(made_up[:, strata == stratum].sum(axis=1), self._unseen[stratum])[:, None]
            made_up[:, strata == stratum] /= np.maximum(taken, 1)
            totals[:, self._strata[needed] == stratum] *= np.maximum(1 - taken, 0)
        return Cells(
            np.r_[self._point.truth[needed], truth],
            np.r_[self._point.predictions[needed], predictions],
            np.hstack([totals + self._seen[needed], self._weights.max() * made_up]),
        )

    def share(self, measure: str, members: np.ndarray, upper_tail: float = TAIL) -> Interval:
        """For the mean of a measure over some classes. A class without rows may have any value."""
        none, point = self._sample.n_classes, self._point
        members = members[:1] if measure in ("accuracy", "answered") else members

        def sides(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
            pairs = [_SHARES[measure](cells.truth, cells.predictions, c, none) for c in members]
            above, below = np.array(pairs, dtype=float).transpose(1, 2, 0)
            return above, below

        above, below = sides(point)
        tops, bottoms = (point.totals[0] @ side for side in (above, below))
        grid, effects = np.ogrid[: none + 1, : none + 1], np.zeros((none + 1, none + 1))
        for code, top, bottom in zip(members, tops, bottoms, strict=True):
            is_above, is_below = _SHARES[measure](grid[0], grid[1], code, none)
            # Off 0 and 1, so that a hit or a miss is never taken for a row that does not count.
            effects += (is_above - (top + 1e-3) / (bottom + 2e-3) * is_below) / (bottom or 1)
        ends = []
        for sign, tail in ((-1, TAIL), (1, 1 - upper_tail)):
            # The exact low end of a recall hardly ever fails, and costs a tenth of the width.
            is_mid_p = measure == "recall" and len(members) == 1 and sign < 0
            cells = self._draws(sign * effects, len(members), below.sum(axis=1) > 0, is_mid_p)
            top, bottom = (cells.totals @ side for side in sides(cells))
            ends.append(float(np.quantile(ratio(top, bottom, sign > 0).mean(axis=1), tail)))
        return max(ends[0], 0.0), min(ends[1], 1.0)

    def worst(self, groups: list[np.ndarray], among: int) -> Interval:
        """The lowest mean recall of these groups of classes. Any of `among` groups may look worst
        by luck, which the high end allows for.
        """
        low, high = np.min([self.share("recall", own, TAIL / among) for own in groups], axis=0)
        return float(low), float(high)

    def of(self, metric: metrics.Metric) -> Interval:
        everyone = np.arange(self._sample.n_classes)
        if isinstance(metric, metrics.Worst):
            groups = [np.flatnonzero(metric.groups[0] == one) for one in range(metric.size)]
            return self.worst(groups, len(groups))
        if isinstance(metric, metrics.Accuracy | metrics.Answered):
            return self.share(metric.name, everyone)
        if isinstance(metric, metrics.PowerMean) and metric.power == 1:
            return self.share("recall", everyone[metric.members])
        if isinstance(metric, metrics.Overlap) and not metric.miss_weight:
            return self.share("precision", everyone[metric.members])
        confusion, size = self._confusion(self._point, 0), len(everyone)
        known = Confusion.of(confusion.matrix[:size, :size])
        slopes = np.pad(metric.gradient(known), ((0, 1), (0, 1)))
        effects = slopes - (slopes * confusion.all_rates).sum(axis=1, keepdims=True)
        effects = metric.sign * ratio(effects, confusion.matrix.sum(axis=1, keepdims=True))
        ends = []
        for sign, tail in ((-1, TAIL), (1, 1 - TAIL)):
            cells = self._draws(sign * effects, int(np.diag(slopes).astype(bool).sum()) or 1)
            most = max(_FEWEST_DRAWS, 5 * _MOST_CELLS // effects.size)
            draws = np.arange(len(cells.totals))[:most]
            batches = np.array_split(draws, len(draws) * effects.size // _MOST_CELLS + 1)
            values = np.concatenate([metric.value(self._confusion(cells, b)) for b in batches])
            ends.append(float(np.quantile(np.nan_to_num(values), tail)))
        return ends[0], ends[1]

    def _confusion(self, cells: Cells, draws: np.ndarray | int) -> Confusion:
        totals, size = cells.totals[draws], self._sample.n_classes + 1
        counts = np.zeros((*totals.shape[:-1], 1, size, size))
        np.add.at(counts.T, (cells.predictions, cells.truth), totals.T[:, None])
        rows = counts.sum(axis=(-3, -1))
        return Confusion(counts, ratio(rows, rows.sum(axis=-1, keepdims=True)), has_unknown=True)
