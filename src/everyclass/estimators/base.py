"""What the two classifiers share, and the goal that their parameters and the scorer's state."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import _safe_indexing, check_consistent_length

from everyclass.data.goal_request import GoalRequest
from everyclass.errors import named
from everyclass.estimators.inputs import class_name, class_names, in_order_of, read_targets
from everyclass.evaluate.schema import NOT_MET


# As a dataclass it has the constructor that scikit-learn asks for: each parameter stored as it is.
@dataclass(eq=False, repr=False, kw_only=True)
class PartlyLabeledClassifier(ClassifierMixin, BaseEstimator):
    require: str | Sequence[str] = ()
    costs: Any = None
    class_mix: Any = "unlabeled"
    tail: Any = ()
    assure: bool | None = None
    subgroup: str | int | None = None
    classes: Any = None
    unlabeled: Any = None
    random_state: Any = 0

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy on the labeled rows, as for any classifier. `GoalScorer` scores the goal.

        A row without an answer counts as wrong.
        """
        y, sample_weight = in_order_of(X, y=y, sample_weight=sample_weight)
        check_consistent_length(X, y, sample_weight)
        targets = read_targets(y, self.unlabeled)
        rows = targets.labeled
        answers = self.predict(_safe_indexing(X, rows))
        predicted = np.array(["" if one is None else class_name(one) for one in answers])
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        truth = np.array(targets.names)[targets.codes[rows]]
        return float(np.average(predicted == truth, weights=weights))

    def _warn_if_not_met(self) -> None:
        """Inside a pipeline nobody reads the report."""
        requirements = self.report_["requirements"]
        if missed := [one["rule"] for one in requirements if one["verdict"] == NOT_MET]:
            warnings.warn(f"Not met on held-out rows: {named(missed)}. See report_.", stacklevel=3)

    def _answers(self, codes: np.ndarray) -> np.ndarray:
        """In the type of `y`. The code past the last class is no answer."""
        if "answered" in self.report_:
            return np.array([*self.classes_.tolist(), None], dtype=object)[codes]
        return self.classes_[codes]


def goal_request(of: Any, assure: bool | None = False) -> GoalRequest:
    """From the parameters that the estimators and the scorer have in common."""
    return GoalRequest(
        of.objective, of.require, of.costs, of.class_mix, tail_names(of.tail), assure
    )


def tail_names(tail: Any) -> tuple[str, ...]:
    """One class or several, in the type of `y` or by name."""
    return () if tail is None else class_names(tail if np.ndim(tail) else [tail])
