"""A user's words for a goal, with the files that they name, checked against the classes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from everyclass.data import Plan, ReadOptions, read_costs, read_mix
from everyclass.data.options import DEFAULT_OPTIONS
from everyclass.errors import InputError, choices_hint
from everyclass.goals.feasibility import check_feasible
from everyclass.goals.goal import Goal, ObjectiveLike, objective_name, state_goal
from everyclass.goals.mix import Mix

_NAMED_MIXES = ("unlabeled", "labeled", "balanced")


@dataclass(frozen=True, eq=False)
class StatedGoal:
    """Made before any data is read, so that a typo in the objective shows at once."""

    objective: ObjectiveLike | None
    require: str | Sequence[str] | None
    tail: str | Sequence[str] | None
    costs: Any
    class_mix: Any
    options: ReadOptions = DEFAULT_OPTIONS
    # A file of costs may be a pipe, which can be read only once.
    _costs_read: dict[tuple[str, ...], np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.objective is not None and not callable(self.objective):
            objective_name(self.objective)

    def goal(self, plan: Plan, sizes: np.ndarray, mix: Mix | None = None) -> Goal:
        if self.costs is not None and plan.classes not in self._costs_read:
            self._costs_read[plan.classes] = read_costs(self.costs, plan.classes, self.options)
        goal = state_goal(
            self.objective,
            plan.classes,
            sizes,
            require=self.require or (),
            tail=self.tail,
            costs=self._costs_read.get(plan.classes),
            n_subgroups=len(plan.subgroups),
        )
        check_feasible(goal.requirements, len(sizes), mix.shares if mix else None)
        return goal

    def checked(self, plan: Plan, labels: np.ndarray) -> tuple[Goal, Mix | None]:
        """The goal, and the mix to meet it under, which is None for that of the rows."""
        sizes = np.bincount(labels[labels >= 0], minlength=len(plan.classes))
        mix = self._mix(plan, sizes)
        of_rows = None if (labels < 0).any() or not sizes.all() else Mix.sampled(sizes)
        return self.goal(plan, sizes, mix or of_rows), mix

    def _mix(self, plan: Plan, sizes: np.ndarray) -> Mix | None:
        class_mix = "unlabeled" if self.class_mix is None else self.class_mix
        if isinstance(class_mix, str) and class_mix in _NAMED_MIXES:
            if class_mix == "unlabeled":
                return None
            return Mix.given(sizes if class_mix == "labeled" else np.ones(len(sizes)))
        if isinstance(class_mix, str | os.PathLike) and not Path(class_mix).expanduser().exists():
            raise InputError(
                f"--class-mix {class_mix} is neither a file nor a mix with a name. "
                + choices_hint(str(class_mix), _NAMED_MIXES)
            )
        return Mix.given(read_mix(class_mix, plan.classes, self.options))
