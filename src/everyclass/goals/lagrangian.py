"""From a goal to a gain matrix: start the multipliers, update them, and rank the results."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from everyclass.goals import metrics
from everyclass.goals.confusion import Confusion, rates_gradient
from everyclass.goals.goal import Goal
from everyclass.goals.requirements import Requirement, slacks

# A goal on one class says nothing of the others: this much mean recall settles them.
_TIE_BREAK = 0.01
# A requirement that cannot be reached ends with a multiplier of this times its shortfall.
_PENALTY = 2000.0
_LEAST_LOG_WEIGHT = -20.0
_OVERCONFIDENT = 30.0  # a multiplier per row that calibrated probabilities would seldom need


@dataclass(frozen=True)
class Steering:
    """How multipliers move. The defaults are the paper's rule, with step ω.

    `trust_per_row` damps the worst-recall multipliers: a group measured on n rows settles where
    log λ = −trust · n · (its recall − the level of the others), so little evidence moves it little.
    `adaptive` halves a multiplier's step when it turns round and grows it otherwise.
    `anchor` is the share of mean recall's gain that a network is trained with besides the goal's.
    A goal on one class would otherwise teach it too little to recover probabilities from.
    """

    step: float = 0.25
    trust_per_row: float | None = None
    adaptive: bool = False
    averaging: float = 0.1
    anchor: float = 0.0


@dataclass(frozen=True, eq=False)
class Multipliers:
    """All that changes while steering."""

    worst: np.ndarray
    required: np.ndarray
    average: Confusion
    pace: np.ndarray
    last_move: np.ndarray

    @property
    def joined(self) -> np.ndarray:
        return np.concatenate([self.worst, self.required])


class Standing(NamedTuple):
    """The one ordering of results: feasible first, then by value. Greater is better."""

    closeness: float
    value: float


@dataclass(frozen=True, eq=False)
class Lagrangian:
    """A goal for a learner whose rows have the class mix `prior`, to be met under `mix`.

    `subgroup_shares[s, i]` is P(subgroup s | class i), for a goal with a gain per subgroup.
    """

    goal: Goal
    prior: np.ndarray
    mix: np.ndarray
    subgroup_shares: np.ndarray = field(default_factory=lambda: np.ones((1, 1)))

    def start(self) -> Multipliers:
        metric, n_classes = self.goal.metric, len(self.prior)
        n_worst = metric.size if isinstance(metric, metrics.Worst) else 0
        n_required = len(self.goal.requirements)
        guess = self._with_no_answer(np.eye(n_classes) / 2 + self.mix / 2)
        return Multipliers(
            worst=np.ones(n_worst) / max(n_worst, 1),
            required=np.zeros(n_required),
            average=Confusion(np.tile(guess, (self.goal.n_subgroups, 1, 1)), self.mix),
            pace=np.ones(n_worst + n_required),
            last_move=np.zeros(n_worst + n_required),
        )

    def update(self, state: Multipliers, measured: Confusion, steering: Steering) -> Multipliers:
        """One step, from a confusion matrix of rows that the learner did not train on."""
        steps = np.split(steering.step * state.pace, [len(state.worst)])
        worst, worst_move = self._update_worst(state.worst, measured, steps[0], steering)
        required = self._update_required(state.required, measured, steps[1], steering)
        move, pace = np.concatenate([worst_move, required - state.required]), state.pace
        if steering.adaptive:
            turn = np.sign(move * state.last_move)
            pace = np.clip(pace * np.select([turn > 0, turn < 0], [1.25, 0.5], 1.0), 1e-4, 1e3)
        # The starting guess has one row per class, so the first measurement all but replaces it.
        average = state.average.toward(measured, steering.averaging)
        return Multipliers(worst, required, average, pace, move)

    def _update_worst(
        self, weights: np.ndarray, measured: Confusion, steps: np.ndarray, steering: Steering
    ) -> tuple[np.ndarray, np.ndarray]:
        """Algorithm 1: λ ← λ · exp(−ω · recall), normalised. A group with no rows keeps its λ."""
        metric, weights, move = self.goal.metric, weights.copy(), np.zeros(len(weights))
        if not isinstance(metric, metrics.Worst) or not (seen := metric.rows(measured) > 0).any():
            return weights, move
        old, steps, pull = weights[seen], steps[seen], metric.recalls(measured)[seen]
        if steering.trust_per_row is not None:
            trust = steering.trust_per_row * metric.rows(measured)[seen]
            pull, steps = pull + np.log(old * len(weights)) / trust, steps / (1 + steps / trust)
        move[seen] = np.clip(-steps * (pull - np.average(pull, weights=old * steps)), -1, 1)
        new = np.exp(np.maximum(np.log(old) + move[seen], _LEAST_LOG_WEIGHT))
        weights[seen] = new * old.sum() / new.sum()
        return weights, move

    def _update_required(
        self, weights: np.ndarray, measured: Confusion, steps: np.ndarray, steering: Steering
    ) -> np.ndarray:
        """Algorithm 2: λ ← max(0, λ − ω · slack)."""
        if steering.trust_per_row is None:
            return np.maximum(0, weights - steps * slacks(self.goal.requirements, measured))
        move = -steps * (self.slack(measured) + weights / self._penalties)
        reach = 0.05 + 0.5 * weights
        return np.maximum(0, weights + np.clip(move, -reach, reach))

    def slack(self, measured: Confusion) -> np.ndarray:
        """Of each requirement, on its own scale."""
        return slacks(self.goal.requirements, measured) / self._scales

    @cached_property
    def _scales(self) -> np.ndarray:
        """A coverage of 0.005 where 0.01 is required is half missing, not all but met."""

        def scale(one: Requirement) -> float:
            if one.measure == "coverage":
                return max(one.bound, 1e-3)
            return max(2 * (1 - one.bound), 0.01) if self._abstains_for(one) else 1.0

        return np.array([scale(one) for one in self.goal.requirements])

    @cached_property
    def _penalties(self) -> np.ndarray:
        """A threshold within ε of its limit takes a multiplier of 1 / ε, which must be in reach."""
        is_threshold = [self._abstains_for(one) for one in self.goal.requirements]
        return np.where(is_threshold, 1000 * _PENALTY, _PENALTY)

    def _abstains_for(self, one: Requirement) -> bool:
        return one.measure in ("accuracy", "precision") and one.is_floor and self._abstains

    @cached_property
    def _abstains(self) -> bool:
        return self.goal.abstains

    def _with_no_answer(self, matrix: np.ndarray) -> np.ndarray:
        if not self._abstains:
            return matrix
        return np.concatenate([matrix, np.zeros((*matrix.shape[:-1], 1))], axis=-1)

    def _raised(self, one: Requirement, weight: float) -> Requirement:
        """A floor's linear form never turns away a row whose probability is above the floor.
        Overconfident probabilities need that, so a large multiplier raises the floor as well.
        """
        excess = weight / self.mix[one.members].sum() / _OVERCONFIDENT
        return replace(one, bound=1 - (1 - one.bound) / max(excess, 1) ** 2)

    def gain(self, state: Multipliers) -> np.ndarray:
        """G[s, i, j] = (∂L / ∂R[i, j]) / prior[i], with one matrix per subgroup s.

        Where the goal abstains, a last column of zeros is the gain of giving no answer.
        """
        metric, n_classes = self.goal.metric, len(self.prior)
        assert metric is not None
        by_recall = np.full(n_classes, _TIE_BREAK / n_classes * self.goal.is_one_class)
        if isinstance(metric, metrics.Answered):  # which says nothing of what the answer is
            by_recall += _TIE_BREAK * self.mix
        by_coverage = np.zeros(n_classes)
        for weight, requirement in zip(state.required, self.goal.requirements, strict=True):
            if not weight:
                continue
            if self._abstains_for(requirement):
                requirement = self._raised(requirement, weight)
            recall_slope, coverage_slope = requirement.slopes(self.mix)
            by_recall[requirement.members] += weight * recall_slope
            by_coverage[requirement.members] += weight * coverage_slope
        gradient = rates_gradient(by_recall, by_coverage, self.mix)[None]
        if isinstance(metric, metrics.Worst):
            cells = metric.cell_weights(state.worst) / self.subgroup_shares
            gradient = gradient + cells[:, :, None] * np.eye(n_classes)
        else:
            gradient = gradient + metric.gradient(state.average)
        return self._with_no_answer(gradient / self.prior[:, None])

    def assess(self, measured: Confusion, tolerance: float = 1e-9) -> Standing:
        metric = self.goal.metric
        assert metric is not None
        shortfall = np.minimum(self.slack(measured) + tolerance, 0)
        value = metric.value(measured) * metric.sign
        return Standing(-float(shortfall @ shortfall), -np.inf if np.isnan(value) else value)
