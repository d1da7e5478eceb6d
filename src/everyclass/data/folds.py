"""The rows that learners see, and the folds of cross-validation that keep some out of training."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from everyclass.goals.confusion import Confusion, shares_by_subgroup, tally

N_FOLDS = 5
NEVER_HELD, ALWAYS_HELD = -1, -2


def _copies(labels: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row: a number that its copies share, their count, and whether they are natural.

    Among a few categories new rows repeat old ones too. Elsewhere a copy is the same case twice.
    """
    keyed = np.ascontiguousarray(np.column_stack([labels, inputs]), dtype=np.float32)
    as_bytes = keyed.view(f"V{keyed[0].nbytes}").ravel()
    _, copy_of, counts = np.unique(as_bytes, return_inverse=True, return_counts=True)
    copies, log_expected = counts[copy_of], np.log(len(labels))
    for column in inputs.T if counts.max() > 1 else ():
        _, value_of, counts = np.unique(column, return_inverse=True, return_counts=True)
        log_expected = log_expected + np.log(counts[value_of] / len(labels))
    is_likely = (copies > 1) & (log_expected > np.log(0.01))
    return copy_of, copies, is_likely | (copies * N_FOLDS > np.bincount(labels)[labels])


def deal(labels: np.ndarray, n_folds: int, seed: int, unit: np.ndarray | None = None) -> np.ndarray:
    """Deal each class's rows out in turn. Rows of one `unit` share a fold. Unlabeled rows are never
    held out, and nor is a class's only row: nothing else could teach it.
    """
    rows = np.flatnonzero((labels >= 0) & (np.bincount(labels + 1)[labels + 1] > 1))
    units = rows if unit is None else unit[rows]
    _, first, unit_of = np.unique(units, return_index=True, return_inverse=True)
    shuffled = np.random.default_rng([seed, 1]).random(len(first))
    folds = np.full(len(labels), NEVER_HELD)
    folds[rows] = np.argsort(np.lexsort((shuffled, labels[rows[first]])))[unit_of] % n_folds
    return folds


def assign_folds(labels: np.ndarray, inputs: np.ndarray, seed: int) -> np.ndarray:
    """The same case twice shares a fold, or one would give the other away."""
    copy_of, _, is_natural = _copies(labels, inputs)
    unit = np.where(is_natural, len(labels) + np.arange(len(labels)), copy_of)
    return deal(labels, N_FOLDS, seed, unit)


def hold_out(labels: np.ndarray, inputs: np.ndarray, seed: int) -> np.ndarray:
    """For a network too costly to train once per fold: one fold of each class is never seen."""
    folds = assign_folds(labels, inputs, seed)
    first, last = np.full(labels.max() + 1, N_FOLDS), np.full(labels.max() + 1, NEVER_HELD)
    np.minimum.at(first, labels, folds)
    np.maximum.at(last, labels, folds)
    return np.where((folds == first[labels]) & (first < last)[labels], ALWAYS_HELD, NEVER_HELD)


@dataclass(frozen=True, eq=False)
class Rows:
    """Labeled rows first, then the pool.

    `folds` gives, for each labeled row, the fold whose learner never sees it. With a validation
    file, its rows are always held out and the others never. Fold f also leaves out every pool row
    whose position in the pool is f modulo the number of folds.
    """

    inputs: np.ndarray
    categories: tuple[int, ...]
    labels: np.ndarray
    subgroups: np.ndarray
    folds: np.ndarray
    n_folds: int
    n_classes: int
    n_subgroups: int = 1
    is_embedding: bool = False
    on_one_scale: tuple[int, ...] = ()
    keys: np.ndarray | None = None  # of contents that a network reads
    shown_subgroups: np.ndarray | None = None  # for the report, where `subgroups` are for the rule
    measures: np.ndarray | None = None  # which labeled rows count in the record, if not all

    @property
    def identity(self) -> np.ndarray:
        return self.inputs if self.keys is None else self.keys

    @cached_property
    def pool(self) -> np.ndarray:
        return np.arange(len(self.labels), len(self.inputs))

    @cached_property
    def held(self) -> np.ndarray:
        return np.flatnonzero(self.folds != NEVER_HELD)

    @cached_property
    def trained(self) -> np.ndarray:
        """The labeled rows that at least one fold trains on."""
        return np.flatnonzero(self.folds != ALWAYS_HELD)

    @cached_property
    def parts(self) -> np.ndarray:
        """Splits the held-out rows, so that a rule is tuned on some and judged on the others."""
        if self.has_validation:
            return self._turns % N_FOLDS
        return self.folds[self.held]

    @cached_property
    def steers(self) -> np.ndarray:
        """The half of the held-out rows that an undamped rule may use; the rest then measure it."""
        return self._turns % 2 == 0

    @property
    def _turns(self) -> np.ndarray:
        """Each held-out row's place when they are sorted by class."""
        return np.argsort(np.argsort(self.labels[self.held], kind="stable"))

    @property
    def has_validation(self) -> bool:
        return bool((self.folds == ALWAYS_HELD).any())

    @cached_property
    def asks_all_folds(self) -> np.ndarray:
        """The labeled rows that are scored as a new row is, by the mean of the folds.

        Those are validation rows, and rows with so many natural copies that every fold has seen
        some. The folds' small differences would split such copies, which the shipped model cannot.
        """
        if self.has_validation:
            return self.folds == ALWAYS_HELD
        _, copies, is_natural = _copies(self.labels, self.identity[: len(self.labels)])
        return is_natural & (copies >= 2 * N_FOLDS)

    def held_outputs(self, outputs: np.ndarray, held: np.ndarray) -> np.ndarray:
        """From every fold's outputs for the rows `held`, those of the folds that never saw them."""
        own = outputs[np.maximum(self.folds[held], 0), np.arange(len(held))]
        return np.where(self.asks_all_folds[held, None], outputs.mean(axis=0), own)

    @cached_property
    def class_sizes(self) -> np.ndarray:
        """A class that another model scores and no row has counts as half a row."""
        sizes = np.bincount(self.labels[self.trained], minlength=self.n_classes)
        return sizes if sizes.all() else np.maximum(sizes, 0.5)

    @property
    def prior(self) -> np.ndarray:
        return self.class_sizes / self.class_sizes.sum()

    @property
    def subgroup_shares(self) -> np.ndarray:
        labels, subgroups = self.labels[self.trained], self.subgroups[self.trained]
        return shares_by_subgroup(labels, self.n_classes, subgroups, self.n_subgroups)

    def without_pool(self, but: int = 0) -> Rows:
        end = len(self.labels) + but
        return replace(self, inputs=self.inputs[:end], subgroups=self.subgroups[:end])

    def confusion(self, rows: np.ndarray, decisions: np.ndarray, mix: np.ndarray) -> Confusion:
        counts = tally(
            self.labels[rows], decisions, self.n_classes, self.subgroups[rows], self.n_subgroups
        )
        return Confusion.of(counts, mix)
