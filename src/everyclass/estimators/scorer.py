"""Any goal as a scikit-learn scorer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing, check_consistent_length

from everyclass.data import Plan
from everyclass.estimators.common import read_subgroups, stated_goal
from everyclass.estimators.targets import class_names, read_targets
from everyclass.goals.confusion import Confusion, tally
from everyclass.goals.goal import CUSTOM, Goal, ObjectiveLike
from everyclass.goals.objective import Objective

# Nothing says how low a user's own function goes.
_LEAST_CUSTOM = -1e6


@dataclass(frozen=True, eq=False)
class GoalScorer:
    """A goal's value on the labeled rows, for `scoring=`. Greater is better, so cost is negated.

    A result that misses a requirement scores below every result that meets them all, and the
    lower the further it misses. Rows count as they are, unless `class_mix` says otherwise.
    The parameters are those of `CSSTClassifier`.
    """

    objective: ObjectiveLike | None = None
    _: KW_ONLY
    require: str | Sequence[str] = ()
    costs: Any = None
    class_mix: Any = "labeled"
    tail: Any = ()
    subgroup: str | int | None = None
    unlabeled: Any = None

    def __post_init__(self) -> None:
        # A search turns a scorer's errors into NaN, so a typo has to fail before it starts.
        stated_goal(self)

    def __call__(self, estimator: Any, X: Any, y: Any) -> float:
        targets = read_targets(y, self.unlabeled)
        check_consistent_length(X, targets.codes)
        rows = targets.labeled
        X = X if len(rows) == len(targets.codes) else _safe_indexing(X, rows)
        predicted = read_targets(estimator.predict(X))
        known = class_names(getattr(estimator, "classes_", ()))
        names = tuple(dict.fromkeys([*known, *targets.names, *predicted.names]))
        labels = targets.codes_among(names)[rows]
        subgroups, groups = (0, ()) if self.subgroup is None else read_subgroups(X, self.subgroup)
        goal, mix = stated_goal(self).checked(Plan("label", names, subgroups=groups), labels)
        counts = tally(
            labels, predicted.codes_among(names), len(names), subgroups, len(groups) or 1
        )
        measured = Confusion.of(counts, mix.shares if mix else None)
        closeness, value = Objective(goal, measured.mix, measured.mix).assess(measured)
        return value if closeness == 0 else _least_value(goal) - float(np.sqrt(-closeness))


def _least_value(goal: Goal) -> float:
    if goal.costs is not None:
        return -float(goal.costs.max())
    return _LEAST_CUSTOM if goal.name == CUSTOM else 0.0
