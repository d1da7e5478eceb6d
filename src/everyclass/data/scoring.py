"""Reads new tables the way a plan says: whole with their labels, or as a stream without."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise, repeat
from typing import Any

import numpy as np
import pyarrow as pa

from everyclass.data import folders
from everyclass.data.cells import clean, texts_at
from everyclass.data.dataset import Batch, Dataset
from everyclass.data.embedded import holds
from everyclass.data.encoder import RowEncoder
from everyclass.data.formats import is_column_name, open_table, open_with_labels
from everyclass.data.labels import UNKNOWN, ClassIndex
from everyclass.data.matching import find_columns, require_columns
from everyclass.data.options import DEFAULT_OPTIONS, Data, ReadOptions
from everyclass.data.plan import Plan
from everyclass.data.remarks import listed, quoted
from everyclass.data.spelling import Spelling
from everyclass.data.table import Chunk, Expected, Table
from everyclass.encoders.source import IMAGE
from everyclass.errors import InputError

REASON = "reason"


def read_labeled(
    data: Data, plan: Plan, *, label: Any = None, options: ReadOptions = DEFAULT_OPTIONS
) -> Dataset:
    """Read a validation or test table, or a pair of inputs and labels. Rows of a class that the
    plan lacks are rejected.
    """
    if label is None and isinstance(data, tuple) and len(data) == 2:
        data, label = data
    if label is None or (is_column_name(label) and label == plan.label):
        table = open_table(data, options, _expected(plan))
        label_at = find_columns(plan, table).get(plan.label)
        if label_at is None:
            label_at = table.require(plan.label, "the labels, which --label names")
    else:
        table, label_at = open_with_labels(data, label, options, _expected(plan))
    encoder, classes = _encoder(table, plan, options), ClassIndex(plan.classes)
    inputs, codes, subgroups = [], [], []
    rejected = 0
    unknown_names: dict[str, None] = {}
    for whole in table.chunks():
        table.report_faults(whole, "are left out")
        chunk = whole.without_faults()
        found = classes.codes(chunk.columns[label_at])
        unknown = found == UNKNOWN
        names = [clean(name) for name in texts_at(chunk.columns[label_at], unknown, most=100)]
        unknown_names |= dict.fromkeys(names)
        table.remarks.flag(
            "rows of a class that was not in training are left out.", chunk.lines[unknown], names
        )
        block, chunk = encoder.usable(chunk.select(~unknown))
        rejected += len(whole) - len(chunk)
        inputs.append(block)
        codes.append(classes.codes(chunk.columns[label_at]))
        if encoder.has_subgroups:
            subgroups.append(encoder.subgroups(chunk))
    if not any((part >= 0).any() for part in codes):
        if not unknown_names and not any(map(len, codes)):
            raise table.no_rows()
        raise _no_known_label(table, table.names[label_at], list(unknown_names), plan)
    return Dataset(
        np.concatenate(inputs),
        np.concatenate(codes),
        np.concatenate(subgroups) if subgroups else None,
        rejected,
        table.remarks.notes,
        table.remarks.new_warnings(),
        plan.identifying,
    )


def read_batches(
    data: Data,
    plan: Plan,
    *,
    keep: Iterable[str] = (),
    need_subgroup: bool = False,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> Iterator[Batch]:
    """Stream every row of `data` in order. Missing columns are refused before the first batch."""
    table = open_table(data, options, replace(_expected(plan), every_row=True))
    encoder = _encoder(table, plan, options)
    if need_subgroup and plan.subgroup is not None:
        require_columns(table, [plan.subgroup], encoder.positions)
    if not table.named and len(table.names) == len(plan.header) and plan.label in plan.header:
        table.remarks.warn(
            f"its columns have no names, so column {plan.header.index(plan.label) + 1} of "
            f"{len(plan.header)} is taken for the label and not used. If it is not, remove the "
            "column that training did not have."
        )
    names = [keep] if isinstance(keep, str) else keep
    kept = [table.require(str(name), "--keep") for name in names]
    # A folder's rows have no order that the user knows, so their file names always come along.
    return _batches(encoder, [folders.FILE_AT, *kept] if table.files else kept)


def _batches(encoder: RowEncoder, keep: list[int]) -> Iterator[Batch]:
    table = encoder.table
    # Skipped and truncated rows are counted to the end, so the last batch has to be known.
    chunks = _with_last_marked(table.chunks(), look_ahead=any(encoder.plan.embedded))
    gives_reasons = any(holds(column) == IMAGE for column in encoder.plan.columns)
    rows = 0
    for chunk, is_last in chunks:
        table.report_faults(chunk, "get no prediction")
        sound = chunk.sound()
        inputs, faults = encoder.encode(chunk.select(sound))
        if chunk.faults:
            inputs, readable = np.full((len(chunk), encoder.width), np.nan, np.float32), inputs
            inputs[sound] = readable
        places = np.flatnonzero(sound)
        chunk = replace(chunk, faults=chunk.faults | {int(places[r]): faults[r] for r in faults})
        kept = {table.names[index]: chunk.columns[index] for index in keep}
        if gives_reasons:
            kept = {f"input_{n}" if n == REASON else n: cells for n, cells in kept.items()}
            kept[REASON] = _reasons(chunk)
        rows += len(chunk)
        yield Batch(
            inputs,
            encoder.subgroups(chunk) if encoder.has_subgroups else None,
            kept,
            table.remarks.new_warnings(is_final=is_last),
            unreadable=~chunk.sound(),
        )
    if not rows:
        raise table.no_rows()


def _with_last_marked(chunks: Iterator[Chunk], look_ahead: bool) -> Iterator[tuple[Chunk, bool]]:
    if not look_ahead:
        return zip(chunks, repeat(True))
    pairs = pairwise(chain(chunks, [None]))
    return ((chunk, following is None) for chunk, following in pairs if chunk is not None)


def _reasons(chunk: Chunk) -> pa.Array:
    """Why each row has no answer. Faults are worded for many rows, as "images that are ..."."""
    reasons = (chunk.faults.get(row) for row in range(len(chunk)))
    return pa.array([r and r.removeprefix("images that are ").rstrip(",") for r in reasons], "str")


def _expected(plan: Plan) -> Expected:
    return Expected(plan.header, plan.label, maybe_headerless=not plan.named)


def _encoder(table: Table, plan: Plan, options: ReadOptions) -> RowEncoder:
    return RowEncoder(plan, Spelling(table, options, plan.decimal, plan.date_order))


def _no_known_label(table: Table, column: str, names: list[str], plan: Plan) -> InputError:
    where = f"column {quoted(column)} of {table.source}"
    if not names:
        return InputError(f"There is no labeled row: {where} is empty. Give rows with labels.")
    by_folded = {name.casefold(): name for name in plan.classes}
    alike = [
        f"{quoted(name)} looks like {quoted(by_folded[nearest])}"
        for name in names[:3]
        for nearest in difflib.get_close_matches(name.casefold(), by_folded, n=1)
    ]
    hint = " and ".join(alike) or f"it has {listed(names, 3)}, the model {listed(plan.classes)}"
    return InputError(f"No label in {where} is known: {hint}. Spell the labels as in training.")
