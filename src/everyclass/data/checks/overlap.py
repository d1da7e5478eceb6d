"""Rows that are to measure a model, and that it has learnt from, or from others of their group."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from everyclass.data.checks.sample import Finding
from everyclass.data.dataset import Dataset, labeled_fingerprints
from everyclass.data.plan import Plan
from everyclass.data.sampling import NO_GROUP
from everyclass.errors import counted, quoted
from everyclass.goals.confusion import ratio


def leak(is_seen: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> dict[str, float]:
    """The share of each class's rows that were seen."""
    known, size = labels >= 0, len(classes)
    seen = np.bincount(labels[known], is_seen[known], size)
    shares = ratio(seen, np.bincount(labels[known], minlength=size))
    return dict(zip(classes, shares.round(4).tolist(), strict=True))


def shared_rows(
    plan: Plan, rows: Dataset, role: str, taught: np.ndarray, recurring: float
) -> list[Finding]:
    """`taught` are fingerprints. Up to the share `recurring` of new rows equal one by chance, as
    rows of a few common values do.
    """
    is_shared = np.isin(labeled_fingerprints(rows), taught)
    count, natural = int(is_shared.sum()), recurring * len(is_shared)
    if count <= natural + 3 * np.sqrt(natural * max(1 - recurring, 0)):
        return []
    return [
        {
            "kind": "shared rows",
            "columns": [],
            "cause": f"{counted(count, 'row')} of the {role} {'is' if count == 1 else 'are'} also "
            "in the training data, which flatters its figures.",
            "remedy": "Measure on rows that the model has not learnt from.",
            "leak": leak(
                is_shared * (1 - natural / count), rows.labels[rows.labels >= 0], plan.classes
            ),
        }
    ]


def shared_groups(plan: Plan, rows: Dataset, role: str, taught: np.ndarray | None) -> list[Finding]:
    """`taught` are the groups of the training rows."""
    if plan.group is None or taught is None or rows.groups is None:
        return []
    is_shared = np.isin(rows.groups, taught) & (rows.groups != NO_GROUP) & (rows.labels >= 0)
    if not is_shared.any():
        return []
    return [
        {
            "kind": "shared groups",
            "columns": [plan.group],
            "cause": f"{is_shared.sum():,} of the {counted(len(rows), 'row')} of the {role} share "
            f"their {quoted(plan.group)} with a training row, which flatters the figures.",
            "remedy": "Put each group wholly into one file.",
            "leak": leak(is_shared, rows.labels, plan.classes),
        }
    ]
