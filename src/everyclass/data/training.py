"""Reads training tables: one pass to decide the plan, a second to apply it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from everyclass.data import guessing, labels
from everyclass.data.columns import Column, NumberColumn
from everyclass.data.dataset import Dataset
from everyclass.data.encoder import Encoder, locate, require_columns
from everyclass.data.formats import open_table, open_with_labels
from everyclass.data.guessing import Survey, guess_column
from everyclass.data.inspection import column_remarks, label_copies
from everyclass.data.options import DEFAULT_OPTIONS, MAX_CLASSES, MAX_SUBGROUPS, Data, ReadOptions
from everyclass.data.plan import LeftOut, Plan
from everyclass.data.remarks import quoted
from everyclass.data.spelling import Spelling
from everyclass.data.table import Expected, Table
from everyclass.errors import InputError


class _Pass:
    """The first pass over one table: its size, labels, subgroups and a survey of each feature."""

    def __init__(self, table: Table, options: ReadOptions, features: dict[str, int]) -> None:
        self.table = table
        self.spelling = Spelling(table, options)
        most_values = min(20_000, max(2_000, 2_000_000 // len(table.names)))
        self.surveys = {n: Survey(self.spelling, i, most_values) for n, i in features.items()}
        self.labels: Counter[str] = Counter()
        self.subgroups: Counter[str] = Counter()
        self.rows = self.rejected = 0

    def run(self, label: int | None, subgroup: int | None, for_classes: bool = False) -> None:
        for whole in self.table.chunks():
            self.table.report_faults(whole, "are left out")
            chunk = whole.without_faults()
            self.rows += len(chunk)
            self.rejected += len(whole.faults)
            for survey in self.surveys.values():
                survey.add(chunk.columns[survey.index])
            for index, counts in ((label, self.labels), (subgroup, self.subgroups)):
                if index is not None and len(counts) <= 2 * MAX_CLASSES:
                    labels.count_names(chunk.columns[index], counts)
            if for_classes and len(self.labels) > 2 * MAX_CLASSES:
                return  # enough to refuse it


def read_training(
    data: Data,
    *,
    label: Any = "label",
    unlabeled: Data | None = None,
    ignore: Iterable[str] = (),
    subgroup: str | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
    need_features: bool = True,
) -> tuple[Plan, Dataset]:
    """Decide how to read `data`, and return its rows followed by those of `unlabeled`.

    `label` names a column or holds one label per row. With `need_features` off, a table whose
    columns are all left out is still read, so that it can be inspected.
    """
    ignore = [ignore] if isinstance(ignore, str) else [str(name) for name in ignore]
    table, label_at = open_with_labels(data, label, options, Expected(ignore))
    label_name = table.names[label_at]
    ignored = {table.names[table.require(name, "--ignore")] for name in ignore} - {label_name}
    subgroup_at = None if subgroup is None else table.require(str(subgroup), "--subgroup")
    subgroup = None if subgroup_at is None else table.names[subgroup_at]
    if subgroup_at == label_at:
        raise InputError(f"--subgroup and --label both name {quoted(label_name)}. Change one.")
    features = {n: i for i, n in enumerate(table.names) if i != label_at and n not in ignored}

    passes = [_Pass(table, options, features)]
    passes[0].run(label_at, subgroup_at, for_classes=True)
    sizes = _class_sizes(passes[0], label_name)
    if unlabeled is not None:
        passes.append(_survey_pool(unlabeled, table, label_name, features, subgroup, options))

    guesses = [
        guess_column(name, [p.surveys[name] for p in passes if name in p.surveys])
        for name in features
    ]
    columns, left_out = _sort_guesses(guesses, table, need_features)
    plan = Plan(
        label=label_name,
        classes=labels.in_order(sizes),
        columns=columns,
        subgroup=subgroup,
        subgroups=_subgroups(passes, subgroup),
        left_out=(*left_out, *(LeftOut(name, guessing.IGNORED) for name in sorted(ignored))),
        header=tuple(table.names),
        named=table.named,
    )
    inputs, codes, subgroups = _encode(plan, passes, label_at)
    spelling = passes[0].spelling
    plan = replace(plan, decimal=spelling.decimal_seen, date_order=spelling.date_order_seen)

    notes, warnings = column_remarks(plan)
    warnings += labels.class_warnings(sizes) + label_copies(plan, inputs, codes)
    return plan, Dataset(
        inputs,
        codes,
        subgroups,
        rejected=sum(p.rejected for p in passes),
        notes=[note for p in passes for note in p.table.remarks.notes] + notes,
        warnings=[w for p in passes for w in p.table.remarks.new_warnings()] + warnings,
    )


def _class_sizes(first: _Pass, label: str) -> Counter[str]:
    if not first.rows:
        raise first.table.no_rows()
    sizes = labels.class_sizes(first.labels)
    labels.check_classes(sizes, f"column {quoted(label)} of {first.table.source}")
    return sizes


def _survey_pool(
    unlabeled: Data,
    labeled: Table,
    label: str,
    features: Iterable[str],
    subgroup: str | None,
    options: ReadOptions,
) -> _Pass:
    expected = Expected(labeled.names, label, maybe_headerless=not labeled.named)
    table = open_table(unlabeled, options, expected, "the unlabeled data")
    positions = locate(table, labeled.names, label, labeled.named)
    if subgroup is not None:
        require_columns(table, [subgroup], positions)
    pool = _Pass(table, options, {name: positions[name] for name in features if name in positions})
    pool.run(positions.get(label), None if subgroup is None else positions[subgroup])
    if any(pool.labels):
        table.remarks.warn("its labels are not used, since it was given as unlabeled data.")
    if not pool.rows:
        table.remarks.warn("it has no rows.")
    return pool


def _sort_guesses(
    guesses: Sequence[Column | LeftOut], table: Table, need_features: bool
) -> tuple[tuple[Column, ...], list[LeftOut]]:
    if all(isinstance(guess, LeftOut) for guess in guesses):
        # With nothing else to learn from, 1, 2, 3... is more likely meant as a feature.
        guesses = [
            NumberColumn(g.name) if isinstance(g, LeftOut) and g.reason == guessing.ROW_COUNT else g
            for g in guesses
        ]
    columns = tuple(guess for guess in guesses if not isinstance(guess, LeftOut))
    left_out = [guess for guess in guesses if isinstance(guess, LeftOut)]
    reasons = {entry.reason for entry in left_out}
    constant = guessing.CONSTANT in reasons and not reasons & {guessing.FREE_TEXT, guessing.OPAQUE}
    if need_features and not columns and not constant:
        why = "; ".join(f"{quoted(entry.name)} is {entry.reason}" for entry in left_out[:8])
        raise InputError(
            f"{table.source} has no column to learn from: {why or 'only the label is left'}. "
            "Add columns of numbers, categories or dates."
        )
    return columns, left_out


def _subgroups(passes: Sequence[_Pass], column: str | None) -> tuple[str, ...]:
    names = {labels.subgroup_of(cell) for p in passes for cell in p.subgroups}
    if len(names) > MAX_SUBGROUPS:
        raise InputError(
            f"The subgroup column {quoted(str(column))} has more than {MAX_SUBGROUPS:,} different "
            "values. Cut them into ranges, or name another column with --subgroup."
        )
    return labels.in_order(names)


def _encode(
    plan: Plan, passes: Sequence[_Pass], label_at: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    rows = sum(p.rows for p in passes)
    inputs = np.empty((rows, len(plan.categories)), dtype=np.float32)
    codes = np.full(rows, labels.UNLABELED, dtype=np.int64)
    subgroups = None if plan.subgroup is None else np.empty(rows, dtype=np.int64)
    classes = labels.ClassIndex(plan.classes)
    start = 0
    for current in passes:
        encoder = Encoder(plan, current.spelling, training=True)
        end = start + current.rows
        for whole in current.table.chunks():
            chunk = whole.without_faults()
            span = slice(start, start := start + len(chunk))
            if start > end:
                break
            inputs[span] = encoder.inputs(chunk)
            if current is passes[0]:
                codes[span] = classes.codes(chunk.columns[label_at])
            if subgroups is not None:
                subgroups[span] = encoder.subgroups(chunk)
        if start != end or (codes == labels.UNKNOWN).any():
            raise InputError(f"{current.table.source} changed while it was read. Try again.")
    return inputs, codes, subgroups
