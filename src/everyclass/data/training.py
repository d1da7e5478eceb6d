"""Reads training tables: one pass to decide the plan, a second to apply it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from everyclass.data import labels, recognition, roles
from everyclass.data.choosing import with_encoders
from everyclass.data.columns import DimensionColumn, NumberColumn
from everyclass.data.dataset import Dataset
from everyclass.data.embedded import NetworkColumn
from everyclass.data.formats import open_table, open_with_labels
from everyclass.data.guessing import guess_column
from everyclass.data.inspection import column_remarks, label_copies
from everyclass.data.matching import locate, require_columns
from everyclass.data.options import DEFAULT_OPTIONS, MAX_SUBGROUPS, Data, ReadOptions
from everyclass.data.paraphrases import gather_paraphrases
from everyclass.data.passes import Pass, encode
from everyclass.data.plan import Plan
from everyclass.data.remarks import listed, quoted
from everyclass.data.roles import Names
from everyclass.data.table import Expected, Table
from everyclass.errors import InputError


def read_training(
    data: Data,
    *,
    label: Any = "label",
    unlabeled: Data | None = None,
    ignore: Names = (),
    subgroup: str | None = None,
    text: Names = (),
    image: Names = (),
    encoder: str | os.PathLike[str] | Callable[[Plan], NetworkColumn] | None = None,
    paraphrases: Names = (),
    options: ReadOptions = DEFAULT_OPTIONS,
    need_features: bool = True,
    before_embedding: Callable[[Plan, np.ndarray], object] | None = None,
) -> tuple[Plan, Dataset]:
    """Decide how to read `data`, and return its rows followed by those of `unlabeled`.

    `label` names a column or holds one label per row. With `need_features` off, which is for
    inspecting, no encoder is loaded and a table whose columns are all left out is still read.
    An `encoder` that is a function gives the column for a network to train on, and `paraphrases`
    name columns that say its texts in other words.
    `before_embedding` gets the guesses and the class sizes ahead of that slow step, if it comes.
    """
    ignore, text, image, paraphrases = map(roles.as_names, (ignore, text, image, paraphrases))
    is_path = isinstance(unlabeled, str | os.PathLike)
    pool_path = Path(str(unlabeled)).expanduser().resolve() if is_path else None
    expected = Expected([*ignore, *text, *image], apart=pool_path)
    table, label_at = open_with_labels(data, label, options, expected)
    label_name = table.names[label_at]
    ignore += [name for name in paraphrases if table.find(name) is not None]
    stated = roles.stated_roles(table, label_at, ignore, text, image)
    subgroup_at = None if subgroup is None else table.require(str(subgroup), "--subgroup")
    subgroup = None if subgroup_at is None else table.names[subgroup_at]
    if subgroup_at == label_at:
        raise InputError(f"--subgroup and --label both name {quoted(label_name)}. Change one.")
    features = roles.feature_positions(table, label_at)
    unknown = {name: index for name, index in features.items() if name not in stated}

    passes = [Pass(table, options, unknown)]
    passes[0].run(label_at, subgroup_at, for_classes=True)
    sizes = passes[0].class_sizes(label_at)
    if unlabeled is not None:
        passes.append(_survey_pool(unlabeled, table, label_name, unknown, subgroup, options))

    for name in paraphrases:  # only unlabeled rows need them, and the last table holds those
        passes[-1].table.require(name, "--paraphrases")

    guesses = [
        stated.get(name)
        or guess_column(name, [p.surveys[name] for p in passes if name in p.surveys])
        for name in dict.fromkeys([*features, *stated])
    ]
    columns, left_out = roles.sort_guesses(guesses, table, need_features)
    plan = Plan(
        label=label_name,
        classes=labels.in_order(sizes),
        columns=columns,
        subgroup=subgroup,
        subgroups=_subgroups(passes, subgroup),
        left_out=left_out,
        header=tuple(table.names),
        named=table.named,
        label_type=labels.label_type(passes[0].label_types, sizes),
    )
    if need_features:
        if before_embedding and any(plan.embedded):
            before_embedding(plan, np.array([sizes[name] for name in plan.classes]))
        if callable(encoder):
            plan = replace(plan, columns=(encoder(plan),))
            gather_paraphrases(plan, passes, paraphrases)
        else:
            plan = with_encoders(plan, passes, None if encoder is None else os.fspath(encoder))
    return _apply(plan, passes, label_at)


def _apply(plan: Plan, passes: Sequence[Pass], label_at: int) -> tuple[Plan, Dataset]:
    table, spelling = passes[0].table, passes[0].spelling
    inputs, codes, subgroups = encode(plan, passes, label_at)
    plan = replace(plan, decimal=spelling.decimal_seen, date_order=spelling.date_order_seen)
    plan, codes = _without_lost_classes(plan, codes, table)
    numbers = [column for column in plan.columns if isinstance(column, NumberColumn)]
    if table.is_array and len(numbers) == len(plan.columns) and recognition.is_embedding(inputs):
        plan = replace(plan, columns=tuple(DimensionColumn(c.name, c.shift) for c in numbers))

    sizes = Counter(dict(zip(plan.classes, np.bincount(codes[codes >= 0]).tolist(), strict=True)))
    notes, warnings = column_remarks(plan)
    warnings += labels.class_warnings(sizes) + label_copies(plan, inputs, codes)
    return plan, Dataset(
        inputs,
        codes,
        subgroups,
        rejected=sum(p.rejected for p in passes),
        notes=[note for p in passes for note in p.table.remarks.notes] + notes,
        warnings=[w for p in passes for w in p.table.remarks.new_warnings()] + warnings,
        identifying=plan.identifying,
    )


def _without_lost_classes(plan: Plan, codes: np.ndarray, table: Table) -> tuple[Plan, np.ndarray]:
    """Every image of a class may have turned out to be broken."""
    is_left = np.bincount(codes[codes >= 0], minlength=len(plan.classes)) > 0
    if is_left.all():
        return plan, codes
    lost = [name for name, left in zip(plan.classes, is_left, strict=True) if not left]
    if is_left.sum() < 2:
        raise InputError(
            f"No row of {listed(lost)} can be used, which leaves fewer than two classes. "
            f"{' '.join(table.remarks.new_warnings())} Correct these rows."
        )
    table.remarks.warn(f"no row of {listed(lost)} can be used, so the model has no such class.")
    plan = replace(plan, classes=tuple(name for name in plan.classes if name not in lost))
    return plan, np.where(codes >= 0, np.cumsum(is_left)[codes] - 1, codes)


def _survey_pool(
    unlabeled: Data,
    labeled: Table,
    label: str,
    features: Collection[str],
    subgroup: str | None,
    options: ReadOptions,
) -> Pass:
    expected = Expected(labeled.names, label, maybe_headerless=not labeled.named)
    table = open_table(unlabeled, options, expected, "the unlabeled data")
    if features and not table.files and (table.named or len(table.names) > 1):
        positions = locate(table, labeled.names, label, labeled.named)
    else:  # nothing here to guess from; the plan will find its own columns
        positions = {n: i for n in (label, subgroup) if n and (i := table.find(n)) is not None}
    if subgroup is not None:
        require_columns(table, [subgroup], positions)
    pool = Pass(table, options, {name: positions[name] for name in features if name in positions})
    pool.run(positions.get(label), None if subgroup is None else positions[subgroup])
    if any(pool.labels):
        table.remarks.warn("its labels are not used, since it was given as unlabeled data.")
    if not pool.rows:
        table.remarks.warn("it has no rows.")
    return pool


def _subgroups(passes: Sequence[Pass], column: str | None) -> tuple[str, ...]:
    names = {labels.subgroup_of(cell) for p in passes for cell in p.subgroups}
    if len(names) > MAX_SUBGROUPS:
        raise InputError(
            f"The subgroup column {quoted(str(column))} has more than {MAX_SUBGROUPS:,} different "
            "values. Cut them into ranges, or name another column with --subgroup."
        )
    return labels.in_order(names)
