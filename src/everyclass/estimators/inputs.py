"""What scikit-learn hands to an estimator: `y`, with its unlabeled rows and its classes in the type
they came in, and each row's weight, group and subgroup.
"""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import _safe_indexing, check_consistent_length, check_random_state

from everyclass.data import labels
from everyclass.data.alignment import aligned
from everyclass.data.classes import ClassFinder
from everyclass.data.labels import UNLABELED
from everyclass.data.sampling import group_codes
from everyclass.errors import InputError, listed
from everyclass.io import frames
from everyclass.io.cells import as_text, clean


def class_name(value: Any) -> str:
    """How a class is written in goals and reports: 1.0 is "1"."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return clean(str(int(value) if is_whole else value))


def class_names(values: Iterable[Any]) -> tuple[str, ...]:
    return tuple(map(class_name, values))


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


def read_training_targets(y: Any, unlabeled: Any, classes: Any) -> Targets:
    """scikit-learn wants every value of `y` in `classes_`. So where `everyclass.fit` would read a
    label as unlabeled or as another class, this stops, unless `classes` lists it.
    """
    targets = read_targets(y, unlabeled)
    if classes is None:
        sizes = np.bincount(targets.codes[targets.labeled]).tolist()
        counts = Counter(dict(zip(targets.names, sizes, strict=True)))
        if unlabeled is not None or len(targets.labeled) < len(targets.codes):
            counts[""] = 1  # unlabeled rows have their mark already
        try:
            classes = ClassFinder("y", are_codes=True).find(counts).classes
        except InputError as error:
            words = str(error).replace("--unlabeled-mark ", "unlabeled=")
            raise InputError(words.replace("--classes", "classes=[...]")) from None
    if strays := sorted(set(targets.names) - set(class_names(classes))):
        raise InputError(
            f"y has {listed(strays)} beside the classes {listed(class_names(classes))}. Correct "
            "such labels, or make them None. If they are classes, list all with classes=[...]."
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


def in_order_of(X: Any, **values: Any) -> list[Any]:
    """Each of `values`, with a pandas Series in the order of the rows of `X`."""
    return [aligned(value, X, name) for name, value in values.items()]


def seed_of(random_state: Any) -> int:
    """A whole number is the seed itself, so that it means the same as in `everyclass.fit`."""
    generator = check_random_state(random_state)
    return int(random_state if isinstance(random_state, Integral) else generator.randint(2**31 - 1))


def read_subgroups(
    X: Any, column: str | int | None, names: tuple[str, ...] | None = None
) -> tuple[np.ndarray | None, tuple[str, ...]]:
    """Each row's code among `names`, which by default are the column's values."""
    if column is None:
        return None, ()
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
    is_sound = (weights == 0) | ((weights >= 1e-30) & (weights <= 1e30))
    if not is_sound.all():
        row = is_sound.argmin()
        raise InputError(
            f"sample_weight is {weights[row]} in row {row}. Give 0, or from 1e-30 to 1e30."
        )
    if len(weightless := np.setdiff1d(targets.codes, targets.codes[weights > 0])):
        raise InputError(
            f"Every weight of the class {targets.names[weightless[0]]!r} is zero. "
            "Give some of its rows a weight, or leave them out."
        )
    return weights


def read_groups(groups: Any, targets: Targets) -> np.ndarray | None:
    if groups is None or (isinstance(groups, str) and groups == "none"):
        return None
    check_consistent_length(groups, targets.codes)
    return group_codes(frames.label_cells(groups))
