"""Model selection on partly labeled rows: any goal as a scorer, and folds for cross-validation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import _safe_indexing, check_consistent_length
from sklearn.utils.metadata_routing import MetadataRequest

from everyclass.csst.gain import Lagrangian
from everyclass.data.folds import deal, group_folds
from everyclass.data.labels import UNLABELED
from everyclass.data.plan import Plan
from everyclass.data.sampling import cases
from everyclass.errors import InputError
from everyclass.estimators.base import goal_request
from everyclass.estimators.inputs import (
    Targets,
    class_names,
    in_order_of,
    read_groups,
    read_subgroups,
    read_targets,
    seed_of,
)
from everyclass.goals.confusion import Confusion, tally
from everyclass.goals.goal import ObjectiveLike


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
        goal_request(self)

    def get_metadata_routing(self) -> MetadataRequest:
        """A search that routes `sample_weight` gives it to this scorer too."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        y, sample_weight = in_order_of(X, y=y, sample_weight=sample_weight)
        targets = read_targets(y, self.unlabeled)
        check_consistent_length(X, targets.codes)
        rows = targets.labeled
        weights = None if sample_weight is None else np.asarray(sample_weight, dtype=float)[rows]
        X = X if len(rows) == len(targets.codes) else _safe_indexing(X, rows)
        answers = estimator.predict(X)
        predicted = Targets(targets.classes[:0], np.full(len(rows), UNLABELED))
        if pd.notna(answers).any():
            predicted = read_targets(answers)
        known = class_names(getattr(estimator, "classes_", ()))
        names = tuple(dict.fromkeys([*known, *targets.names, *predicted.names]))
        labels = targets.codes_among(names)[rows]
        subgroups, levels = read_subgroups(X, self.subgroup)
        goal, mix = goal_request(self).checked(
            Plan("label", names, subgroups=levels), labels, weights
        )
        decisions = predicted.codes_among(names) % (len(names) + 1)  # none is past the last class
        subgroup_codes = 0 if subgroups is None else subgroups
        counts = tally(labels, decisions, len(names), subgroup_codes, len(levels) or 1, weights)
        measured = Confusion.of(counts, mix.shares if mix else None)
        closeness, value = Lagrangian(goal, measured.mix, measured.mix).assess(measured)
        assert goal.metric is not None
        return value if closeness == 0 else goal.metric.least - float(np.sqrt(-closeness))


class LabeledKFold(BaseCrossValidator):
    """Shuffled, stratified folds of the labeled rows. Unlabeled rows always stay in training.

    So does the only row of a class, which nothing else could teach. None, NaN, `pd.NA` and the
    value `unlabeled` in `y` mark a row as unlabeled. Labeled rows of one group share a fold.
    """

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(self, n_splits: int = 5, *, unlabeled: Any = None, random_state: Any = 0) -> None:
        if not isinstance(n_splits, int | np.integer) or n_splits < 2:
            raise InputError(f"The number of folds is a whole number from 2, not {n_splits!r}.")
        self.n_splits = n_splits
        self.unlabeled = unlabeled
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Positions of the training and the test rows, for each fold."""
        codes, seed = (targets := read_targets(y, self.unlabeled)).codes, seed_of(self.random_state)
        check_consistent_length(X, codes)
        if (given := read_groups(groups, targets)) is None:
            folds = deal(codes, self.n_splits, seed)
        else:
            folds = group_folds(codes, cases(given), self.n_splits, seed)
        if (n_held := len(np.unique(folds[folds >= 0]))) < self.n_splits:
            raise InputError(
                f"Only {n_held} labeled samples or groups can be held out, too few for "
                f"{self.n_splits} folds. Label more rows, or use fewer folds."
            )
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
