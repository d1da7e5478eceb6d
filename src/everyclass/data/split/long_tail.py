"""How many rows of each class a long-tailed split takes from a data set, and which.

Class k of K keeps n · ratio^(−k/(K−1)) rows, rounded down.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from everyclass.data.split.settings import SplitSettings
from everyclass.errors import InputError, counted, quoted

UNUSED, LABELED, POOL, VALIDATION = range(4)
_MOST_VALIDATION_ROWS = 500
_USUAL_POOL_RATIO = 4.0


@dataclass(frozen=True)
class Sizes:
    """Rows per class, from head to tail. `order` holds the classes' codes."""

    order: np.ndarray
    labeled: np.ndarray
    unlabeled: np.ndarray
    val: int
    notes: list[str] = field(default_factory=list)

    @property
    def training_rows(self) -> int:
        return int(self.labeled.sum() + self.unlabeled.sum())


def falling_sizes(head: int, ratio: float, classes: int) -> np.ndarray:
    exact = head * ratio ** -np.linspace(0, 1, classes)
    return np.floor(exact + 1e-9).astype(np.int64)  # 14.999999999999998 is 15


def plan_sizes(
    names: Sequence[str], available: np.ndarray, settings: SplitSettings, source: str
) -> Sizes:
    """Classes keep their order, unless that fails or gives under half the rows of order by size."""
    val, smallest = settings.val_rows, int(available.min())
    if val is None:
        val = min(max(1, smallest // 10), _MOST_VALIDATION_ROWS)
    if val >= smallest:
        raise InputError(
            f"Class {quoted(names[int(available.argmin())])} of {source} has "
            f"{counted(smallest, 'row')}, which leaves none to train on after --val-rows {val}. "
            + (
                f"At most --val-rows {smallest - 1} fits."
                if smallest
                else "Give data with every class."
            )
        )

    def sizes_in(order: np.ndarray) -> Sizes:
        return _sizes(order, names, available, val, settings, source)

    by_size = sizes_in(np.argsort(-available, kind="stable"))
    try:
        as_given = sizes_in(np.arange(len(names)))
        if 2 * as_given.training_rows >= by_size.training_rows:
            return as_given
    except InputError:
        pass
    by_size.notes.append("The classes are ordered by size: in their own order too few rows fit.")
    return by_size


def _sizes(
    order: np.ndarray,
    names: Sequence[str],
    available: np.ndarray,
    val: int,
    settings: SplitSettings,
    source: str,
) -> Sizes:
    room, ratio = available[order] - val, settings.ratio

    def shape(head: int) -> np.ndarray:
        return falling_sizes(head, ratio, len(room))

    def most(needs: Callable[[int], np.ndarray]) -> int:
        """The largest head count whose needs fit, or -1."""
        heads = range(int(room[0]) + 1)
        return bisect_right(heads, False, key=lambda head: bool((needs(head) > room).any())) - 1

    labeled = _labeled_head(settings, shape, most)
    most_labeled, most_unlabeled = most(shape), most(lambda head: shape(labeled) + shape(head))
    unlabeled, notes = settings.unlabeled_rows, []
    if unlabeled is None:
        unlabeled = max(most_unlabeled, 0)
        if pool_ratio := settings.proportions.pool_ratio:
            unlabeled = min(unlabeled, wanted := round(pool_ratio * labeled))
            if unlabeled < wanted:
                notes.append(
                    f"The recipe has {pool_ratio:g} unlabeled rows per labeled row, "
                    f"and {unlabeled / labeled:.1f} fit."
                )

    needed = shape(labeled) + shape(unlabeled)
    if (needed > room).any():
        short = int(np.argmax(needed > room))
        remedy = f"With --val-rows {val}, at most --labeled-rows {most_labeled} fits, "
        remedy += "with --unlabeled-rows 0."
        if labeled <= most_labeled:
            remedy = f"With --labeled-rows {labeled} and --val-rows {val}, "
            remedy += f"at most --unlabeled-rows {most_unlabeled} fits."
        raise InputError(
            f"Class {quoted(names[order[short]])} of {source} has "
            f"{counted(room[short] + val, 'row')}, and the split needs {needed[short] + val:,}: "
            f"{shape(labeled)[short]:,} labeled, {shape(unlabeled)[short]:,} unlabeled and "
            f"{val:,} for validation. {remedy}"
        )
    if shape(labeled)[-1] == 0:
        enough = math.ceil(ratio)
        fits = enough <= most(lambda head: shape(head) + shape(settings.unlabeled_rows or 0))
        raise InputError(
            f"With {counted(labeled, 'labeled row')} in the head class of {source}, an imbalance "
            f"of {ratio:g} leaves none for {quoted(names[order[-1]])}. Give --imbalance {labeled} "
            f"or less{f', or --labeled-rows {enough} or more' if fits else ''}."
        )
    return Sizes(order, shape(labeled), shape(unlabeled), val, notes)


def _labeled_head(
    settings: SplitSettings,
    shape: Callable[[int], np.ndarray],
    most: Callable[[Callable[[int], np.ndarray]], int],
) -> int:
    proportions, unlabeled = settings.proportions, settings.unlabeled_rows
    if settings.labeled_rows is not None:
        return settings.labeled_rows
    if labels := proportions.labels:
        return bisect_left(range(labels), labels, key=lambda head: shape(head).sum())
    if unlabeled is None:
        pool_ratio = proportions.pool_ratio or _USUAL_POOL_RATIO
        in_proportion = most(lambda head: shape(head) + shape(round(pool_ratio * head)))
        # The pool gives way, if that is what it takes for the last class to have a label.
        return max(1, in_proportion, min(math.ceil(settings.ratio), most(shape)))
    if unlabeled and proportions.pool_ratio:
        return max(1, round(unlabeled / proportions.pool_ratio))
    return max(1, most(lambda head: shape(head) + shape(unlabeled)))


def assign(codes: np.ndarray, sizes: Sizes, seed: int) -> np.ndarray:
    """Each row's role. The pool comes from the far end, so more labels leave it as it was."""
    roles = np.full(len(codes), UNUSED, np.int8)
    for code, labeled, unlabeled in zip(sizes.order, sizes.labeled, sizes.unlabeled, strict=True):
        rows = np.random.default_rng([seed, code]).permutation(np.flatnonzero(codes == code))
        roles[rows[: sizes.val]] = VALIDATION
        roles[rows[sizes.val : sizes.val + labeled]] = LABELED
        roles[rows[len(rows) - unlabeled :]] = POOL
    return roles
