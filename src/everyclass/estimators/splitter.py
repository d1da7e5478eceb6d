"""Cross-validation on partly labeled rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_consistent_length

from everyclass.errors import InputError
from everyclass.estimators.common import seed_of
from everyclass.estimators.targets import read_targets
from everyclass.training.rows import deal


class LabeledKFold(BaseCrossValidator):
    """Shuffled, stratified folds of the labeled rows. Unlabeled rows always stay in training.

    So does the only row of a class, which nothing else could teach. None, NaN, `pd.NA` and the
    value `unlabeled` in `y` mark a row as unlabeled.
    """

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
        if groups is not None:
            raise InputError("LabeledKFold does not keep groups together. Leave `groups` out.")
        codes = read_targets(y, self.unlabeled).codes
        check_consistent_length(X, codes)
        folds = deal(codes, self.n_splits, seed_of(self.random_state))
        if (n_held := np.count_nonzero(folds >= 0)) < self.n_splits:
            raise InputError(
                f"Only {n_held} labeled samples of y can be held out, too few for "
                f"{self.n_splits} folds. Label more rows, or use fewer folds."
            )
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
