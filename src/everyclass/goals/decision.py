"""Decision rules: a gain matrix applied to class probabilities, and tuned to a goal from class
scores on held-out rows and on the pool.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from everyclass.goals.calibration import softmax
from everyclass.goals.confusion import Confusion, ratio, tally
from everyclass.goals.custom import Custom
from everyclass.goals.goal import Goal
from everyclass.goals.lagrangian import Lagrangian, Steering
from everyclass.goals.requirements import Requirement

_LEAST_DIAGONAL = 1e-3
_WIDEST_RANGE = 1e-8
TRUST_PER_ROW = 0.15
# The pool's account of a class counts as at most this many labeled rows.
_POOL_WORTH = 60.0
# A small class's rows are repeated, with noise, until it has about this many.
_SMOOTH_ROWS = 200
_MOST_CELLS = 400_000
_TOLERANCE = 0.002
_FEW_CLASSES = 20


def condition(gain: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """A gain with no negative entry, a positive diagonal and a fixed scale.

    Adding a constant to a row and scaling the whole leave the best decision alone. The floor on
    the diagonal does not, but only binds for a class that the gain has all but given up.
    Leading axes hold one matrix per subgroup.
    """
    gain = gain - np.minimum(gain.min(axis=-1, keepdims=True), 0)
    columns = np.einsum("i,...ij->...j", prior, gain)
    total = columns.sum(axis=-1, keepdims=True)
    total = np.where(total > 0, total, 1.0)
    floor = np.maximum(_LEAST_DIAGONAL * columns, _WIDEST_RANGE * total) / prior
    diagonal = np.arange(len(prior))
    gain[..., diagonal, diagonal] = np.maximum(gain[..., diagonal, diagonal], floor)
    return gain / np.einsum("i,...ij->...", prior, gain)[..., None, None]


def decide(probabilities: np.ndarray, gain: np.ndarray, subgroups: np.ndarray | None) -> np.ndarray:
    """argmax Gᵀp for each row, with `gain[subgroup]`. An unknown subgroup takes their mean.

    A gain with one more column may choose that, and the row then gets no answer.
    """
    if len(gain) == 1 or subgroups is None:
        return _best(probabilities, gain.mean(axis=0))
    decisions = np.empty(len(probabilities), dtype=np.int64)
    for subgroup in np.unique(subgroups):
        rows = subgroups == subgroup
        own = gain[subgroup] if subgroup >= 0 else gain.mean(axis=0)
        decisions[rows] = _best(probabilities[rows], own)
    return decisions


def _best(probabilities: np.ndarray, gain: np.ndarray) -> np.ndarray:
    is_square = gain.shape[0] == gain.shape[1]
    if is_square and np.count_nonzero(gain) == np.count_nonzero(gain.diagonal()):
        return (probabilities * gain.diagonal()).argmax(axis=1)
    # Most gains are a diagonal plus a constant per column, which saves a factor of K.
    if (size := len(gain)) > _FEW_CLASSES and (constants := _off_diagonal(gain)) is not None:
        gains = probabilities * (gain.diagonal() - constants[:size])
        gains += constants[:size]
        best = gains.argmax(axis=1)
        best[gains[np.arange(len(best)), best] < constants[size:].max(initial=-np.inf)] = size
        return best
    return (probabilities @ gain).argmax(axis=1)


def _off_diagonal(gain: np.ndarray) -> np.ndarray | None:
    """Each column's one value off the diagonal, if all have just one."""
    constants = np.append(gain[1, 0], gain[0, 1:])
    rest = (gain - constants) * (1 - np.eye(len(gain), len(constants)))
    return constants if np.abs(rest).max() <= 1e-12 * np.abs(gain).max() else None


@dataclass(frozen=True, eq=False)
class Scored:
    """Rows with each class's log likelihood, up to a constant per row."""

    scores: np.ndarray
    subgroups: np.ndarray

    def probabilities(self, mix: np.ndarray) -> np.ndarray:
        return softmax(self.scores + np.log(mix))

    def take(self, rows: np.ndarray | slice) -> Scored:
        return Scored(self.scores[rows], self.subgroups[rows])


class Evidence:
    """Estimates the confusion matrix that a decision rule would have on new rows.

    Three labeled rows give a recall of 0, ⅓, ⅔ or 1, which is too coarse to steer by. So each is
    spread out by noise, and the pool adds the confusion that its probabilities predict.
    `exact` turns the noise off: the rows are then counted as they are. With no rows at all it
    takes the pool's probabilities as they are.
    """

    def __init__(
        self,
        held: Scored,
        labels: np.ndarray,
        mix: np.ndarray,
        n_subgroups: int = 1,
        pool: Scored | None = None,
        pool_mix: np.ndarray | None = None,
        exact: bool = False,
        weights: np.ndarray | None = None,
    ) -> None:
        n_classes = len(mix)
        self.mix, self.n_subgroups, self.exact = mix, n_subgroups, exact
        self.sizes = np.bincount(labels, weights, n_classes)
        self._weights, self._labels = np.ones(len(labels)) if weights is None else weights, labels
        has_pool = pool is not None and pool_mix is not None and len(pool.scores) > 0
        self.counts_coverage = has_pool and np.array_equal(mix, np.asarray(pool_mix))
        is_unlucky = not exact and _is_worse_than_chance(held, labels, self._weights)
        if is_unlucky:
            pool, pool_mix = (pool, pool_mix) if has_pool else (held, mix)
            self._weights = 0 * self._weights
        elif not exact and len(labels):
            held, self._labels, self._weights = _smoothed(held, labels, self.sizes, self._weights)
        self._held, self._subgroups = held.probabilities(mix), held.subgroups
        self.rows, self.pool_rows = self.sizes.astype(float), 0
        if pool is not None and pool_mix is not None and len(pool.scores):
            pool = pool.take(slice(most_pool_rows(n_classes)))
            self.pool_rows = len(pool.scores)
            self._pool, self._pool_subgroups = pool.probabilities(mix), pool.subgroups
            self._pool_truth = pool.probabilities(pool_mix)
            expected = self._pool_truth.sum(axis=0)
            if is_unlucky:
                self._pool_scale = ratio(self.sizes, expected)
            else:
                is_believed = exact and not len(labels)
                self._pool_scale = np.ones(n_classes) if is_believed else self._worth_of_pool()
                self.rows = self.sizes + self._pool_scale * expected

    def _held_counts(self, gain: np.ndarray) -> np.ndarray:
        decisions = decide(self._held, gain, self._subgroups)
        cells = self._labels, decisions, len(self.mix), self._subgroups, self.n_subgroups
        return tally(*cells, self._weights, abstains=gain.shape[-1] > len(self.mix))

    def _pool_counts(self, decisions: np.ndarray, width: int) -> np.ndarray:
        from scipy import sparse

        n_classes, rows = len(self.mix), len(decisions)
        cells = self._pool_subgroups * width + decisions
        shape = self.n_subgroups * width, rows
        if n_classes <= 8:  # then making a sparse matrix takes longer than the sums
            sums = np.array([np.bincount(cells, own, shape[0]) for own in self._pool_truth.T])
            return sums.reshape(n_classes, -1, width).transpose(1, 0, 2)
        chosen = sparse.csc_array((np.ones(rows), cells, np.arange(rows + 1)), shape=shape)
        return (chosen @ self._pool_truth).reshape(-1, width, n_classes).transpose(0, 2, 1)

    def _worth_of_pool(self) -> np.ndarray:
        """Rows of evidence per pool row, by class: fewer where the labels contradict the pool."""
        balanced = np.diag(1 / self.mix)[None]
        held = Confusion.of(self._held_counts(balanced))
        pool = Confusion.of(self._pool_counts(decide(self._pool, balanced, None), len(self.mix)))
        worth, both = _POOL_WORTH, held.measured & pool.measured
        if both.any():
            middle = (held.recall[both] + pool.recall[both]) / 2
            gaps = (held.recall - pool.recall)[both] ** 2 / (middle * (1 - middle) + 0.02)
            rows = np.minimum(held.rows[both], 2 * _POOL_WORTH)
            excess = np.mean(rows * gaps) - 1.5
            worth = min(worth, rows.mean() / max(excess, 1e-9))
        return worth / (pool.rows + worth) * held.measured

    def confusion(self, gain: np.ndarray) -> Confusion:
        counts, coverage = self._held_counts(gain), None
        if self.pool_rows:
            decisions = decide(self._pool, gain, self._pool_subgroups)
            counts = (
                counts + self._pool_counts(decisions, gain.shape[-1]) * self._pool_scale[:, None]
            )
            if self.counts_coverage:
                coverage = np.bincount(decisions, minlength=len(self.mix)) / self.pool_rows
                coverage = coverage[: len(self.mix)]
        return Confusion(counts, self.mix, coverage)


def most_pool_rows(n_classes: int) -> int:
    return max(_MOST_CELLS // n_classes, 3000)


def _is_worse_than_chance(held: Scored, labels: np.ndarray, weights: np.ndarray) -> bool:
    """That is bad luck, which new rows will not repeat. A rule that made up for it would overshoot,
    so the scores are then taken at their word and the labels left aside.
    """
    if len(np.unique(labels)) < 2:
        return False
    weights = weights / np.bincount(labels, weights)[labels]
    scores = held.scores - held.scores.mean(axis=1, keepdims=True)
    scores = scores - np.average(scores, axis=0, weights=weights)
    return bool(weights @ scores[np.arange(len(labels)), labels] < -1e-9)


def _smoothed(
    held: Scored, labels: np.ndarray, sizes: np.ndarray, weights: np.ndarray
) -> tuple[Scored, np.ndarray, np.ndarray]:
    """A kernel estimate of each class's scores, with the usual bandwidth of n^(−1/5)."""
    n_classes = len(sizes)
    wanted = np.clip(_MOST_CELLS // n_classes**2, 1, _SMOOTH_ROWS)
    copies = np.ceil(wanted / np.bincount(labels)[labels]).astype(int)
    rows = np.repeat(np.arange(len(labels)), copies)
    own = held.scores[np.arange(len(labels)), labels] - held.scores.mean(axis=1)
    spread = np.std(own - ratio(np.bincount(labels, weights * own, n_classes), sizes)[labels])
    width = min(1.0, 0.75 * spread) * sizes[labels[rows]] ** -0.2
    noise = np.random.default_rng(0).standard_normal((len(rows), n_classes)) * width[:, None]
    return (
        Scored(held.scores[rows] + noise, held.subgroups[rows]),
        labels[rows],
        (weights / copies)[rows],
    )


class Tuned(NamedTuple):
    """`binds` marks the requirements that the rule was moved for, and that it then just keeps."""

    gain: np.ndarray
    confusion: Confusion
    binds: np.ndarray


def tune_rule(goal: Goal, evidence: Evidence, subgroup_shares: np.ndarray | None = None) -> Tuned:
    """The gain whose argmax Gᵀp stands best, for probabilities p under the evidence's mix."""
    shares = np.ones((1, 1)) if subgroup_shares is None else subgroup_shares
    aimed = goal if evidence.exact else _with_margins(goal, evidence)
    caps = _caps_on_unmeasured(goal, evidence, shares)
    tuned = _search(replace(aimed, requirements=aimed.requirements + caps), evidence, shares)
    is_kept = np.array([one.slack(tuned.confusion) > -0.01 for one in goal.requirements], bool)
    return tuned._replace(binds=tuned.binds[: len(is_kept)] & is_kept)


def _search(goal: Goal, evidence: Evidence, shares: np.ndarray) -> Tuned:
    objective = Lagrangian(goal, evidence.mix, evidence.mix, shares)
    state = objective.start()
    n_updates = _updates_needed(goal, evidence)
    # The scores are calibrated per class but not per subgroup, so those have further to move.
    trust = TRUST_PER_ROW * (1 if goal.n_subgroups == 1 else 4)
    steering = Steering(1.0, 1e3 if evidence.exact else trust, adaptive=True)
    # The way to the damped rule passes undamped ones, which would win on these rows by luck.
    first_eligible = 0 if evidence.exact or goal.requirements else n_updates // 2
    # A user's function may have kinks, as min has. Its gradient then jumps, but their mean settles.
    is_averaged = isinstance(goal.metric, Custom)
    steering = replace(steering, averaging=1.0) if is_averaged else steering
    # The multipliers settle a hair outside each bound, which the margins more than make up for.
    tolerance = 1e-9 if evidence.exact else _TOLERANCE
    best, gain, at_rest = None, objective.gain(state), 0
    for update in range(n_updates):
        rate = 2 / (update + 2) if is_averaged else 1.0
        before, gain = gain, (1 - rate) * gain + rate * objective.gain(state)
        measured = evidence.confusion(gain)
        standing = objective.assess(measured, tolerance)
        if update >= first_eligible and (best is None or standing >= best[0]):
            best = standing, gain, measured
        is_still = np.abs(gain - before).max() <= 2e-3 * np.ptp(gain)
        at_rest = at_rest + 1 if is_still and goal.requirements else 0
        room = objective.slack(measured)[state.required > 0] if at_rest >= 3 else None
        if room is not None and standing.closeness == 0 and (room <= _TOLERANCE).all():
            break
        state = objective.update(state, measured, steering)
    assert best is not None
    return Tuned(best[1], best[2], state.required > 0)


def _caps_on_unmeasured(
    goal: Goal, evidence: Evidence, shares: np.ndarray
) -> tuple[Requirement, ...]:
    """Some bounds push rows out of a class. Nothing would object if they all went to a class that
    has no rows to measure it, so such a class gets no more than it would without any bound.
    """
    # A recall floor and a coverage floor draw rows in, and a precision floor pushes them out.
    pushing = [one for one in goal.requirements if one.is_floor == (one.measure == "precision")]
    unmeasured = evidence.sizes <= 1
    for one in goal.requirements:
        if one.is_floor and one.measure in ("recall", "coverage"):
            unmeasured[one.members] &= (evidence.sizes[one.members] == 0) & (
                one.measure == "recall"
            )
    if not pushing or not unmeasured.any() or unmeasured.all():
        return ()
    free = _search(replace(goal.always_answering, requirements=()), evidence, shares).confusion
    return tuple(
        Requirement("coverage", goal.classes[code], np.array([code]), False, free.coverage[code])
        for code in np.flatnonzero(unmeasured)
    )


def _updates_needed(goal: Goal, evidence: Evidence) -> int:
    if goal.requirements or isinstance(goal.metric, Custom):
        return 120 if len(evidence.mix) <= 100 else 60
    if goal.metric and goal.metric.is_linear:
        return 1  # a linear goal's gain does not depend on the confusion matrix
    return 60 if len(evidence.mix) <= 100 else 20


def _with_margins(goal: Goal, evidence: Evidence) -> Goal:
    """A rule tuned exactly to a bound misses it on new rows half of the time, so aim inside it."""
    floors = [one for one in goal.requirements if one.measure == "coverage" and one.is_floor]
    spare_coverage = max(0.0, 1 - sum(one.bound * len(one.members) for one in floors))
    aimed = []
    for one in goal.requirements:
        rows, most = evidence.rows[one.members].sum(), 1.0
        if one.measure == "coverage":
            counted = evidence.pool_rows if evidence.counts_coverage else evidence.sizes.sum()
            rows = counted * len(one.members)
            most = spare_coverage / (2 * sum(len(floor.members) for floor in floors) or 1)
        elif one.measure == "accuracy" and goal.abstains:
            most = 0.0  # smoothing already errs on its safe side, and each point costs many answers
        aimed.append(one.tightened(rows, most))
    return replace(goal, requirements=tuple(aimed))
