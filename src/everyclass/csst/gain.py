"""From a goal and its multipliers to a gain matrix: G[i, j] = (∂L / ∂R[i, j]) / π[i].

R[i, j] is the chance that a row of class i is predicted as j, and π the class prior. The paper has
two goals, and these are their gains:

    worst recall                  diag(λ / π)
    mean recall, with coverages   diag(1 / Kπ) + 1λᵀ    (printed with λ in place of 1 / K)

Ours are the other goals, a class mix other than π, subgroups, abstention and `condition`.
"""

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
_OVERCONFIDENT = 30.0  # a multiplier per row that calibrated probabilities would seldom need
_LEAST_DIAGONAL = 1e-3
_WIDEST_RANGE = 1e-8


@dataclass(frozen=True, eq=False)
class Multipliers:
    """All that changes while steering: λ of a worst recall, and λ of the requirements.

    A goal that is not linear in R takes its gradient at `average`, a running mean of what was
    measured. `pace` and `last_move` are for steps that adapt.
    """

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
        """Uniform for a worst recall, and 0 for each requirement."""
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

    def slack(self, measured: Confusion) -> np.ndarray:
        """Of each requirement, on its own scale."""
        return slacks(self.goal.requirements, measured) / self._scales

    @cached_property
    def is_threshold(self) -> np.ndarray:
        """For each requirement, whether it is kept by giving no answer below some probability."""
        return np.array([self._abstains_for(one) for one in self.goal.requirements], dtype=bool)

    @cached_property
    def _scales(self) -> np.ndarray:
        """A coverage of 0.005 where 0.01 is required is half missing, not all but met."""

        def scale(one: Requirement) -> float:
            if one.measure == "coverage":
                return max(one.bound, 1e-3)
            return max(2 * (1 - one.bound), 0.01) if self._abstains_for(one) else 1.0

        return np.array([scale(one) for one in self.goal.requirements])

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
