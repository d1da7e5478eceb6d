"""Says how a table was read, and what the checks that need no model find in it."""

from __future__ import annotations

from typing import Any

import numpy as np

from everyclass.data import guessing
from everyclass.data.checks.coverage import unseen_classes
from everyclass.data.checks.sample import pool_sample
from everyclass.data.checks.shift import shift
from everyclass.data.columns import CategoryColumn, DimensionColumn, EmbeddingColumn, NumberColumn
from everyclass.data.dataset import Dataset
from everyclass.data.plan import Plan
from everyclass.errors import counted, listed, quoted
from everyclass.evaluate.findings import Finding
from everyclass.io.files import last_name
from everyclass.io.table import MAX_LEVELS
from everyclass.modalities import NetworkColumn, modality_of
from everyclass.modalities.base import PretrainedColumn
from everyclass.modalities.text import TfidfColumn

# Leaving these out loses nothing, so it is a note and no warning.
_HARMLESS = (
    guessing.IGNORED,
    guessing.EMPTY,
    guessing.CONSTANT,
    guessing.ROW_ID,
    guessing.GROUP,
    guessing.WEIGHT,
)
_NOT_BY_FEATURE = guessing.SHORT_TEXT, *guessing.UNREADABLE


def describe(plan: Plan, dataset: Dataset) -> dict[str, Any]:
    """A JSON-ready account of the rows, the classes and each column."""
    labeled = dataset.labels[dataset.labels >= 0]
    columns = []
    for column, span in zip(plan.columns, plan.spans.values(), strict=True):
        missing = int(np.isnan(dataset.inputs[:, span.start]).sum())
        entry: dict[str, Any] = {"name": column.name, "kind": column.kind, "missing": missing}
        if isinstance(column, CategoryColumn):
            entry |= {"levels": len(column.levels), "examples": list(column.levels[:5])}
        if isinstance(column, EmbeddingColumn):
            entry["dimensions"] = column.width
        columns.append(entry)
    subgroups = None
    if dataset.subgroups is not None:
        subgroups = _counts(plan.subgroups, dataset.subgroups[dataset.subgroups >= 0])
    return {
        "rows": dataset.row_counts,
        "label": plan.label,
        "classes": list(plan.classes),
        "labels": _counts(plan.classes, labeled),
        "subgroup": plan.subgroup,
        "subgroups": subgroups,
        "columns": columns,
        "left_out": [{"name": entry.name, "reason": entry.reason} for entry in plan.left_out],
        "notes": list(dataset.notes),
        "warnings": list(dataset.warnings),
    }


def _counts(names: tuple[str, ...], codes: np.ndarray) -> dict[str, int]:
    return dict(zip(names, np.bincount(codes, minlength=len(names)).tolist(), strict=True))


def column_remarks(plan: Plan) -> tuple[list[str], list[str]]:
    """Notes and warnings on the kind that each column was given."""
    notes: list[str] = []
    warnings: list[str] = []
    kinds = {c.name: one.name if (one := modality_of(c)) else c.kind for c in plan.columns}
    for kind in dict.fromkeys(kinds.values()):
        names = [name for name in kinds if kinds[name] == kind]
        if kind == DimensionColumn.kind:
            notes.append(f"Read the array as an embedding of {len(names):,} dimensions.")
        else:
            notes.append(f"Read {counted(len(names), f'{kind} column')}: {listed(names)}.")
    for column in plan.columns:
        if isinstance(column, PretrainedColumn) and column.encoder:
            notes.append(
                f"Column {quoted(column.name)} is embedded by {last_name(column.encoder)}."
            )
        if isinstance(column, NetworkColumn):
            notes.append(f"The network {column.encoder!r} is trained on {quoted(column.name)}.")
        if isinstance(column, TfidfColumn):
            notes.append(f"Column {quoted(column.name)} is embedded by tfidf.")
        if isinstance(column, NumberColumn) and column.unit:
            notes.append(f"Column {quoted(column.name)} is in units of {quoted(column.unit)}.")
        if isinstance(column, CategoryColumn) and len(column.levels) == MAX_LEVELS:
            warnings.append(
                f"Column {quoted(column.name)} keeps its {MAX_LEVELS:,} most frequent categories; "
                "any others are treated as missing."
            )
    for reason in dict.fromkeys(entry.reason for entry in plan.left_out):
        names = [entry.name for entry in plan.left_out if entry.reason == reason]
        if reason in _HARMLESS:
            notes.append(f"Left out {listed(names, 20)}: {reason}.")
        else:
            overrule = " --feature keeps a column." * (reason not in _NOT_BY_FEATURE)
            warnings.append(f"Left out {listed(names, 20)}: {reason}.{overrule}")
    return notes, warnings


def check_unfitted(plan: Plan, data: Dataset) -> list[Finding]:
    """What was corrected in `data`, and all else that the checks find without a model."""
    labeled, pool = data.take(data.labels >= 0), pool_sample(data)
    unseen = unseen_classes(labeled.labels, labeled.is_random, len(pool))
    return data.findings + shift(plan, data.take(data.is_random), pool) + unseen
