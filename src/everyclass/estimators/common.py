"""What the estimators, the scorer and the splitter share."""

from __future__ import annotations

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import _safe_indexing, check_consistent_length, check_random_state

from everyclass.data import frames, labels
from everyclass.data.cells import as_text
from everyclass.errors import InputError, named
from everyclass.estimators.targets import class_names, read_targets, tail_names
from everyclass.report.verdicts import NOT_MET
from everyclass.training.stating import StatedGoal


class PartlyLabeledClassifier(ClassifierMixin, BaseEstimator):
    unlabeled: Any

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy on the labeled rows, as for any classifier. `GoalScorer` scores the goal."""
        check_consistent_length(X, y, sample_weight)
        targets = read_targets(y, self.unlabeled)
        rows = targets.labeled
        predicted = np.array(class_names(self.predict(_safe_indexing(X, rows))))
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        truth = np.array(targets.names)[targets.codes[rows]]
        return float(np.average(predicted == truth, weights=weights))


def stated_goal(of: Any) -> StatedGoal:
    """From the parameters that the estimators and the scorer have in common."""
    return StatedGoal(of.objective, of.require, tail_names(of.tail), of.costs, of.class_mix)


def warn_if_not_met(report: dict[str, Any]) -> None:
    """Inside a pipeline nobody reads the report."""
    if missed := [one["rule"] for one in report["requirements"] if one["verdict"] == NOT_MET]:
        warnings.warn(f"Not met on held-out rows: {named(missed)}. See report_.", stacklevel=3)


def seed_of(random_state: Any) -> int:
    """A whole number is the seed itself, so that it means the same as in `everyclass.fit`."""
    generator = check_random_state(random_state)
    return int(random_state if isinstance(random_state, Integral) else generator.randint(2**31 - 1))


def read_subgroups(
    X: Any, column: str | int, names: tuple[str, ...] | None = None
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's code among `names`, which by default are the column's own values."""
    try:
        cells = as_text(frames.label_cells(_safe_indexing(X, column, axis=1)))
    except (LookupError, ValueError, TypeError) as error:
        raise InputError(
            f"X has no column {column!r} to take the subgroups from. Give `subgroup` the name of "
            "a frame's column, or the position of an array's."
        ) from error
    if names is None:
        names = labels.in_order({labels.subgroup_of(c or "") for c in cells.unique().to_pylist()})
    return labels.subgroup_codes(cells, names), names
