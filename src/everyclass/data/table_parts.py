"""Reads tables and folders as the parts of a split: their classes, and the columns to keep."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from everyclass.data import guessing, labels, roles
from everyclass.data.columns import Column
from everyclass.data.leaks import LeakFinder
from everyclass.data.matching import locate
from everyclass.data.options import ReadOptions
from everyclass.data.part import LABEL, Part, Parts
from everyclass.data.part_finding import find_parts, has_labels, open_part
from everyclass.data.passes import Pass
from everyclass.data.plan import LeftOut
from everyclass.data.portable import PortableColumn
from everyclass.data.remarks import listed, quoted
from everyclass.data.spelling import Spelling
from everyclass.data.table import Chunk, Table, name_key
from everyclass.errors import InputError, counted

Guesses = Mapping[str, Column | LeftOut]
Types = list[set[pa.DataType]]


def open_tables(
    data: str, label: str, options: ReadOptions, first_classes: int | None, unused: Collection[str]
) -> Parts:
    training_paths, test_paths = find_parts(data)
    table, label_at = open_part(training_paths, label, options, first_classes)
    features = roles.feature_positions(table, label_at)
    first = Pass(table, options, {} if table.files else features)
    first.run(label_at, None, for_classes=True)
    classes = _classes(first, label_at)
    guesses = roles.stated_roles(table, label_at, [], [], []) | {
        name: guessing.guess_column(name, [values]) for name, values in first.surveys.items()
    }
    leaks = LeakFinder(first.surveys, len(classes))
    codes, types = _scan(table, label_at, classes, leaks.add)
    kept = _kept(guesses, leaks, unused, table)
    if without_label := int((codes < 0).sum()):
        table.remarks.note(f"left out {counted(without_label, 'row')} without a label.")

    written = _written_names(table, label_at, kept)

    def part(codes: np.ndarray, types: Types, at: Mapping[str, int], spelling: Spelling) -> Part:
        columns = {
            written[name]: PortableColumn(guess, at[name], types[at[name]], spelling)
            for name, guess in kept.items()
        }
        return Part(codes, partial(_rows, spelling.table, columns))

    tables, test = [table], None
    for paths in test_paths:
        if not has_labels(paths[0], label, options):
            table.remarks.warn(
                f"{paths[0]} has no labels, so it is not used as the test part. "
                "That takes a label column, or a subfolder for each class."
            )
            continue
        other, other_label_at = open_part(paths, label, options, first_classes)
        other_codes, other_types = _scan(other, other_label_at, classes)
        if not (other_codes >= 0).any():
            table.remarks.warn(f"{paths[0]} has none of its classes, so it is not the test part.")
            continue
        if unknown := int((other_codes < 0).sum()):
            other.remarks.note(f"left out {counted(unknown, 'row')} without a training class.")
        at = _positions(other, table, label_at, kept)
        usual = first.spelling.decimal_seen, first.spelling.date_order_seen
        test = part(other_codes, other_types, at, Spelling(other, options, *usual))
        tables.append(other)
        break

    def remarks() -> tuple[list[str], list[str]]:
        notes = [note for one in tables for note in one.remarks.notes]
        return notes, [warning for one in tables for warning in one.remarks.new_warnings()]

    header = tuple(written[name] for name in table.names if name in written)
    return Parts(classes, header, part(codes, types, features, first.spelling), test, remarks)


def _classes(first: Pass, label_at: int) -> tuple[str, ...]:
    table, sizes = first.table, first.class_sizes(label_at)
    for warning in labels.class_warnings(sizes):
        table.remarks.warn(warning)
    return labels.in_order(sizes)


def _scan(
    table: Table,
    label_at: int,
    classes: Sequence[str],
    watch: Callable[[Chunk, np.ndarray], None] | None = None,
) -> tuple[np.ndarray, Types]:
    """The class of each sound row, and the types that each column's filled chunks have."""
    index, codes = labels.ClassIndex(classes), [np.zeros(0, np.int64)]
    types: Types = [set() for _ in table.names]
    for whole in table.chunks():
        table.report_faults(whole, "are left out")
        chunk = whole.without_faults()
        codes.append(index.codes(chunk.columns[label_at]))
        for seen, cells in zip(types, chunk.columns, strict=True):
            if cells.null_count < len(cells):
                seen.add(cells.type)
        if watch:
            watch(chunk, codes[-1])
    return np.concatenate(codes), types


def _kept(guesses: Guesses, leaks: LeakFinder, unused: Collection[str], table: Table) -> Guesses:
    reasons = {
        name: "the recipe does not use it" if name_key(name) in unused else leaks.reason(guess)
        for name, guess in guesses.items()
    }
    if all(reasons.values()):
        if not guesses or guessing.ABSENT_IMAGES in reasons.values():
            why = "".join(f"; {quoted(name)} is {reason}" for name, reason in reasons.items())
            raise InputError(
                f"{table.source} has no column to learn from{why}. Add one, or correct the paths."
            )
        return guesses  # with nothing else to learn from, they were meant as features
    for reason in filter(None, dict.fromkeys(reasons.values())):
        names = [name for name in reasons if reasons[name] == reason]
        table.remarks.note(f"left out {listed(names, 20)}: {reason}.")
    return {name: guess for name, guess in guesses.items() if not reasons[name]}


def _written_names(table: Table, label_at: int, kept: Collection[str]) -> dict[str, str]:
    """`fit` looks for a column named `label`, so the labels get that name and nothing else does."""
    written = {name: name for name in kept} | {table.names[label_at]: LABEL}
    for name in kept:
        if name_key(name) == LABEL:
            while table.find(written[name]) is not None:
                written[name] = f"input_{written[name]}"
            table.remarks.note(f"column {quoted(name)} is written as {quoted(written[name])}.")
    return written


def _positions(test: Table, training: Table, label_at: int, kept: Guesses) -> dict[str, int]:
    found = locate(test, training.names, training.names[label_at], training.named)
    if missing := [name for name in kept if name not in found]:
        raise InputError(
            f"{test.source} lacks {listed(missing)}, which {training.source} has. "
            "Give both parts the same columns, or give the training part alone."
        )
    return found


def _rows(
    table: Table, columns: Mapping[str, PortableColumn], wanted: np.ndarray
) -> Iterator[dict[str, pa.Array]]:
    rows = 0
    for whole in table.chunks():
        chunk = whole.without_faults()
        mask = wanted[rows : (rows := rows + len(chunk))]
        if len(mask) == len(chunk) and mask.any():
            chosen = chunk.select(mask)
            yield {name: column.cells(chosen) for name, column in columns.items()}
    if rows != len(wanted):
        raise InputError(f"{table.source} changed while it was read. Try again.")
