"""Columns that came from the act of labeling, and so are of no use on a new row."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from everyclass.data.checks.sample import spans_of
from everyclass.data.plan import LeftOut, Plan

LABELED_ONLY = "empty in every unlabeled row, so new rows will lack it too"
OF_LABELING_TOOL = "written by the labeling tool"
_LEAST_POOL = 10
_OF_LABEL_STUDIO = {"annotation_id", "annotator", "lead_time"}
_WITH_THOSE = {"created_at", "updated_at", "agreement"}


def without_traces(plan: Plan, inputs: np.ndarray, labels: np.ndarray) -> tuple[Plan, np.ndarray]:
    """Leaves out what only labeled rows have, unless nothing else is there to learn from."""
    if plan.store is not None:  # a network reads the one column itself, so there are no features
        return plan, inputs
    labeled, pool = np.flatnonzero(labels >= 0), np.flatnonzero(labels < 0)
    of_tool = _OF_LABEL_STUDIO | _WITH_THOSE if set(plan.header) >= _OF_LABEL_STUDIO else set()
    reasons, is_kept, embedded = {}, np.ones(inputs.shape[1], dtype=bool), plan.embedded
    for name, span in spans_of(plan).items():
        if name in of_tool:
            reasons[name] = OF_LABELING_TOOL
        elif name != plan.subgroup and len(pool) >= _LEAST_POOL:
            values = inputs[:, span.start]
            is_block = embedded[span.start] and span.stop - span.start > 1
            if _is_empty_in_pool(values, labeled, pool, is_block):
                reasons[name] = LABELED_ONLY
        is_kept[span] = name not in reasons
    if is_kept.all() or not is_kept.any():
        return plan, inputs
    columns = tuple(column for column in plan.columns if column.name not in reasons)
    left_out = (*plan.left_out, *(LeftOut(*entry) for entry in reasons.items()))
    return replace(plan, columns=columns, left_out=left_out), inputs[:, is_kept]


def _is_empty_in_pool(
    values: np.ndarray, labeled: np.ndarray, pool: np.ndarray, is_block: bool
) -> bool:
    """An encoder gives every empty text the same vector, and no NaN."""
    empty = values[pool[0]] if is_block else np.nan
    for some in (pool[:_LEAST_POOL], pool):
        if not np.isclose(values[some], empty, atol=1e-6, equal_nan=True).all():
            return False
    also_empty = np.isclose(values[labeled], empty, atol=1e-6, equal_nan=True).mean()
    # A column that is seldom filled may be empty in a small pool by luck.
    return bool(also_empty ** len(pool) < 1e-3)
