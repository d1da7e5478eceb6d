"""Rows, a goal and class mixes: all that a learner or a decision rule is fitted to."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from everyclass.goals.goal import Goal, state_goal
from everyclass.goals.mix import Mix
from everyclass.goals.objective import Objective
from everyclass.training.rows import Rows


@dataclass(frozen=True, eq=False)
class Problem:
    """`given_mix` is the user's choice of the mix to meet; `pool_mix` is the pool's, once known."""

    rows: Rows
    goal: Goal
    given_mix: Mix | None = None
    pool_mix: Mix | None = None

    @property
    def mix(self) -> Mix:
        return self.given_mix or self.pool_mix or Mix.sampled(self.rows.class_sizes)

    @property
    def pool_shares(self) -> np.ndarray:
        return self.rows.prior if self.pool_mix is None else self.pool_mix.shares

    @property
    def counts_coverage_on_pool(self) -> bool:
        return self.mix is self.pool_mix

    @property
    def pool_has_labeled_mix(self) -> bool:
        return self.pool_mix is not None and np.allclose(self.pool_mix.shares, self.rows.prior)

    def objective(self, gain: str, prior: np.ndarray) -> Objective:
        """For a method's kind of gain. Plain is the identity, balanced is diag(1 / prior)."""
        if gain == "goal":
            return Objective(self.goal, prior, self.mix.shares, self.rows.subgroup_shares)
        name = "accuracy" if gain == "plain" else "mean-recall"
        return Objective(state_goal(name, self.goal.classes, prior), prior, prior)
