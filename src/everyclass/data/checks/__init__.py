"""Checks of what a verdict assumes: that labeled rows are separate cases, a random sample of the
pool, and of every class. `report/withholding.py` says what a finding holds.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from everyclass.data.checks.overlap import shared_groups
from everyclass.data.checks.repeats import copies, dependence
from everyclass.data.checks.sample import LEAST_ROWS, Finding, Sample
from everyclass.data.checks.shift import MOST_ROWS, Scores, shift
from everyclass.data.dataset import Dataset
from everyclass.data.plan import Plan


def check(sample: Sample, scores: Scores | None = None) -> list[Finding]:
    taught = None if sample.taught is None else sample.taught.groups
    found = shared_groups(sample.plan, sample.measured, "validation data", taught)
    found = found or dependence(sample)
    named = [name for finding in found for name in finding["columns"]]
    worth = min((one for f in found for one in f.get("worth", {}).values()), default=1.0)
    if found and scores is not None:  # they know the labeled rows by heart
        scores = scores._replace(slack=10.0)
    return found + shift(replace(sample, worth=worth), scores, named)


def check_unfitted(plan: Plan, data: Dataset) -> list[Finding]:
    """All that needs no model."""
    unlabeled = np.random.default_rng(0).permutation(np.flatnonzero(data.labels < 0))
    pool = data.take(unlabeled[:MOST_ROWS])
    labeled, found = with_cases(data.take(data.labels >= 0), pool)
    is_random = np.ones(len(labeled), dtype=bool) if labeled.chosen is None else ~labeled.chosen
    found += check(Sample(plan, labeled.take(is_random), pool))
    return found + unseen_classes(labeled.labels, is_random, len(pool))


def with_cases(labeled: Dataset, pool: Dataset) -> tuple[Dataset, list[Finding]]:
    """Exact copies become one case, which corrects the figures."""
    groups, found = copies(labeled, pool)
    return (labeled if groups is None else replace(labeled, groups=groups)), found


def unseen_classes(labels: np.ndarray, is_random: np.ndarray, pool_rows: int) -> list[Finding]:
    """Good and Turing: the share of labels whose class has no other is about the share of new rows
    whose class has none.
    """
    sizes = np.bincount(labels)
    single = int((sizes[labels[is_random]] == 1).sum())
    if single < 3 or single < 0.02 * is_random.sum() or sizes.max() < 3 or pool_rows < LEAST_ROWS:
        return []
    share = single / int(is_random.sum())
    return [
        {
            "kind": "unseen classes",
            "columns": [],
            "cause": f"{single:,} classes have one label each. If the labels were drawn at random, "
            f"about {share:.0%} of the pool is then of a class with no label.",
            "remedy": "Label more rows, until few classes have only one.",
            "stray": round(share, 4),
            "of_no_class": True,
        }
    ]


def picked(rows: Dataset, role: str) -> list[Finding]:
    cause = f"A model picked the rows of the {role}, so they are no random sample and mislead."
    remedy = "Train on them with --add-labels, and measure on an audit."
    finding = {"kind": "picked", "columns": [], "cause": cause, "remedy": remedy, "stray": 1.0}
    return [finding] if rows.is_picked else []
