"""What the estimators share, above all a scikit-learn `y`: which rows are unlabeled, and the
classes in the type they came in.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import _safe_indexing, check_consistent_length, check_random_state

from everyclass.data import labels
from everyclass.data.alignment import aligned
from everyclass.data.labels import UNLABELED
from everyclass.data.sampling import group_codes
from everyclass.data.stated_goal import StatedGoal
from everyclass.errors import InputError, named
from everyclass.io import frames
from everyclass.io.cells import as_text, clean
from everyclass.report.verdicts import NOT_MET


def class_name(value: Any) -> str:
    """How a class is written in goals and reports: 1.0 is "1"."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return clean(str(int(value) if is_whole else value))


def class_names(values: Iterable[Any]) -> tuple[str, ...]:
    return tuple(map(class_name, values))


def tail_names(tail: Any) -> tuple[str, ...]:
    """One class or several, in the type of `y` or by name."""
    return () if tail is None else class_names(tail if np.ndim(tail) else [tail])


@dataclass(frozen=True, eq=False)
class Targets:
    """`classes` is sorted, as scikit-learn's metrics assume. `codes` is −1 where unlabeled."""

    classes: np.ndarray
    codes: np.ndarray

    @property
    def names(self) -> tuple[str, ...]:
        return class_names(self.classes)

    @property
    def labeled(self) -> np.ndarray:
        return np.flatnonzero(self.codes != UNLABELED)

    def codes_among(self, names: tuple[str, ...]) -> np.ndarray:
        """The rows' codes in another list of classes, which holds all of these."""
        position = {name: code for code, name in enumerate(names)}
        return np.array([*(position[name] for name in self.names), UNLABELED])[self.codes]


def read_targets(y: Any, unlabeled: Any = None) -> Targets:
    """None, NaN, `pd.NA`, blank text and the value `unlabeled` mark a row as unlabeled."""
    values, is_file = _one_column(y), isinstance(unlabeled, str) and Path(unlabeled).is_file()
    if is_file or not (unlabeled is None or pd.api.types.is_scalar(unlabeled)):
        raise InputError(
            "Here `unlabeled` is the value in y that marks a row as unlabeled, such as -1, and not "
            "the rows themselves. Add those to X, with None in y."
        )
    try:
        rows, distinct = pd.factorize(values)
    except TypeError as error:
        raise InputError(f"y must hold one label for each row ({error}).") from error
    marks = {""} if unlabeled is None else {"", class_name(unlabeled)}
    is_class = np.array([name not in marks for name in class_names(distinct)], dtype=bool)
    if not is_class.any():
        raise InputError("There is no labeled row in y. Label some rows of each class.")
    classes, order = np.unique(_typed(distinct[is_class], values.dtype), return_inverse=True)
    codes = np.full(len(distinct) + 1, UNLABELED)
    codes[np.flatnonzero(is_class)] = order
    targets = Targets(classes, codes[rows])
    if len(set(names := targets.names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"y spells the class {twice!r} in several ways. Trim the spaces off.")
    return targets


def read_training_targets(y: Any, unlabeled: Any) -> Targets:
    targets = read_targets(y, unlabeled)
    negative = [name for name in targets.names if name.startswith("-")]
    is_signed_pair = set(targets.names) == {"-1", "1"}
    has_marks = unlabeled is not None or (targets.codes == UNLABELED).any()
    if negative == ["-1"] and not is_signed_pair and not has_marks:
        warnings.warn(
            "-1 in y is read as a class. If it marks unlabeled rows, as elsewhere in scikit-learn, "
            "pass unlabeled=-1. If it is a class, unlabeled=np.nan silences this warning.",
            stacklevel=3,
        )
    return targets


def require_two_classes(classes: np.ndarray) -> None:
    if len(classes) < 2:
        raise InputError(
            f"There is only one class, {class_name(classes[0])!r}, in y. "
            "Label rows of at least two classes."
        )


def _one_column(y: Any) -> np.ndarray:
    if y is None:
        raise InputError("This requires y to be passed, but the target y is None. Give the labels.")
    if hasattr(y, "null_count") and hasattr(y, "to_list"):
        y = y.to_list()  # polars
    # Left to itself, numpy spells a NaN among strings "nan", and makes floats of nullable integers.
    if isinstance(y, list | tuple):
        y = np.array(y, dtype=object)
    elif pd.api.types.is_extension_array_dtype(y):
        y = y.astype(object)
    values = np.asarray(y)
    if values.dtype.kind == "c":
        raise InputError("Complex data not supported in y. Give text, whole numbers or booleans.")
    if values.shape[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected. Use ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=2)
        return values[:, 0]
    if values.ndim != 1:
        raise InputError(f"y should be a 1d array, one label per row; its shape is {values.shape}.")
    return values


def _typed(classes: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Numbers leave an object array, where scikit-learn's metrics would refuse them."""
    texts = [isinstance(value, str) for value in classes]
    if all(texts):
        return classes.astype(dtype)
    if any(texts):
        raise InputError(
            f"y mixes text with other labels, such as {classes[texts.index(False)]!r}. Use one "
            "type, or if that value marks unlabeled rows, pass it as unlabeled=."
        )
    classes = np.array(classes.tolist()) if classes.dtype == object else classes
    is_fraction = classes.dtype.kind == "f" and not all(float(c).is_integer() for c in classes)
    if is_fraction or classes.dtype.kind not in "biuf":
        raise InputError(
            f"Unknown label type: {'continuous' if is_fraction else classes.dtype} values in y. "
            "Give classes as text, whole numbers or booleans."
        )
    return classes


class PartlyLabeledClassifier(ClassifierMixin, BaseEstimator):
    unlabeled: Any
    assure: bool | None = False  # for pickles from before the parameter

    def _typed_answers(self, codes: np.ndarray, abstains: bool) -> np.ndarray:
        classes = self.classes_
        return (np.array([*classes.tolist(), None], dtype=object) if abstains else classes)[codes]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy on the labeled rows, as for any classifier. `GoalScorer` scores the goal.

        A row without an answer counts as wrong.
        """
        y, sample_weight = aligned(y, X, "y"), aligned(sample_weight, X, "sample_weight")
        check_consistent_length(X, y, sample_weight)
        targets = read_targets(y, self.unlabeled)
        rows = targets.labeled
        answers = self.predict(_safe_indexing(X, rows))
        predicted = np.array(["" if one is None else class_name(one) for one in answers])
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        truth = np.array(targets.names)[targets.codes[rows]]
        return float(np.average(predicted == truth, weights=weights))


def stated_goal(of: Any, assure: bool | None = False) -> StatedGoal:
    """From the parameters that the estimators and the scorer have in common."""
    return StatedGoal(of.objective, of.require, of.costs, of.class_mix, tail_names(of.tail), assure)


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


def read_weights(sample_weight: Any, targets: Targets) -> np.ndarray | None:
    """One for each row. Those of unlabeled rows are not looked at."""
    if sample_weight is None:
        return None
    weights = np.array(sample_weight, dtype=float)
    weights = np.full(len(targets.codes), weights) if weights.ndim == 0 else weights
    if weights.shape != targets.codes.shape:
        raise InputError(
            f"sample_weight has the shape {weights.shape}. Give one for each of the "
            f"{len(targets.codes):,} rows."
        )
    weights[targets.codes == UNLABELED] = 1
    for row in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
        raise InputError(f"sample_weight is {weights[row]} in row {row}. Give 0 or more.")
    for code in np.setdiff1d(targets.codes, targets.codes[weights > 0])[:1]:
        raise InputError(
            f"Every weight of the class {targets.names[code]!r} is zero. "
            "Give some of its rows a weight, or leave them out."
        )
    return weights


def read_groups(groups: Any, targets: Targets) -> np.ndarray | None:
    if groups is None:
        return None
    check_consistent_length(groups, targets.codes)
    return group_codes(frames.label_cells(groups))
