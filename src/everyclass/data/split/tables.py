"""Finds the training and the test part among tables and folders, and reads their classes."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from everyclass.data import guessing, labels
from everyclass.data.classes import ClassFinder
from everyclass.data.columns import Column
from everyclass.data.dataset import locate
from everyclass.data.labels import in_order
from everyclass.data.plan import LeftOut
from everyclass.data.split.columns import LeakFinder, PortableColumn
from everyclass.data.split.long_tail import LABEL, Part, Parts
from everyclass.data.training import Pass
from everyclass.errors import InputError, counted, listed, quoted
from everyclass.io import folders
from everyclass.io.cells import clean
from everyclass.io.folders import IMAGE
from everyclass.io.formats import open_table, open_with_labels
from everyclass.io.spelling import Spelling
from everyclass.io.streams import reading
from everyclass.io.table import Chunk, Expected, Remarks, Table, name_key
from everyclass.settings import DataSettings, ReadOptions

Guesses = Mapping[str, Column | LeftOut]
Types = list[set[pa.DataType]]
_SHARD = r"-\d+-of-\d+(-\w+)?"
_TABLE = r"\.(parquet|pq|csv|tsv|jsonl?|ndjson|xlsx|feather|arrow)(\.(gz|bz2|xz|zst|zip))?"


def open_tables(
    data: str, label: str, options: ReadOptions, first_classes: int | None, unused: Collection[str]
) -> Parts:
    training_paths, test_paths = find_parts(data)
    table, label_at = open_part(training_paths, label, options, first_classes)
    features = guessing.feature_positions(table, label_at)
    first = Pass(table, options, {} if table.files else features)
    first.run(label_at, None, for_classes=True)
    classes = _classes(first, label_at)
    guesses = guessing.stated_roles(table, label_at, DataSettings()) | {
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
    table = first.table
    finder = ClassFinder(f"column {quoted(table.names[label_at])} of {table.source}")
    classes = tuple(finder.find(first.labels).classes)
    first.require_classes(finder, classes)
    for note in finder.notes:
        table.remarks.note(note)
    return classes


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
        if not guesses or guessing.ABSENT_FILES & set(reasons.values()):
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


def find_parts(data: str) -> tuple[list[str], list[list[str]]]:
    """The paths of the training part, and those of each part that could be the test part."""
    folder = Path(data).expanduser()
    if data in ("", "-") or not folder.is_dir():
        return [data], []
    with reading(data):
        entries = sorted(folder.iterdir())
    tests = [paths for names in folders.TEST_PARTS if (paths := _named(names, entries))]
    # With no test part beside it, `train` is a class.
    training = _named(folders.TRAINING_PART, entries) if tests else []
    return (training, tests) if training else ([data], [])


def _named(names: str, entries: Sequence[Path]) -> list[str]:
    def matching(ending: str) -> list[Path]:
        return [e for e in entries if re.fullmatch(f"({names}){ending}", e.name, re.IGNORECASE)]

    if shards := matching(_SHARD + _TABLE):
        return list(map(str, shards))
    found = matching(_TABLE) or [entry for entry in matching("") if entry.is_dir()]
    if len(found) > 1:
        raise InputError(
            f"{found[0].parent} has {listed([entry.name for entry in found])} for one part of the "
            "data. Move all but one away, or give the training part alone."
        )
    return list(map(str, found))


def has_labels(path: str, label: str, options: ReadOptions) -> bool:
    with reading(path):
        if Path(path).is_dir():
            return any(e.is_dir() or e.suffix == ".parquet" for e in Path(path).iterdir())
    table = open_table(path, options, Expected([label], label))
    return not table.named or table.find(label) is not None


def open_part(
    paths: Sequence[str], label: str, options: ReadOptions, classes: int | None
) -> tuple[Table, int]:
    """The table and the position of its labels. It may lack all but the first `classes`."""
    folder = Path(paths[0]).expanduser()
    is_folder = paths[0] not in ("", "-") and folder.is_dir()
    if classes and is_folder and (table := _first_classes(folder, classes, options)):
        return table, folders.LABEL_AT
    opened = [open_with_labels(path, label, options, Expected()) for path in paths]
    first, label_at = opened[0]
    if odd := next((table for table, _ in opened if table.names != first.names), None):
        raise InputError(
            f"{odd.source} has other columns than {first.source}. Give shards of one table."
        )
    if len(opened) == 1:
        return first, label_at
    first.remarks.source += f" and the {counted(len(opened) - 1, 'shard')} after it, read as one"

    def chunks() -> Iterator[Chunk]:
        last = 0
        for table, _ in opened:
            before = last
            for chunk in table.chunks():
                last = before + int(chunk.lines.max(initial=last - before))
                yield replace(chunk, lines=chunk.lines + before)

    return replace(first, chunks=chunks), label_at


def _first_classes(folder: Path, classes: int, options: ReadOptions) -> Table | None:
    """Lists only the subfolders that are wanted: all of ImageNet is over a million files."""
    with reading(str(folder)):
        found = {clean(e.name): e for e in folder.iterdir() if e.is_dir() and e.name[0] != "."}
    if len(found) <= classes:
        return None
    chosen = [found[name] for name in in_order(found)[:classes]]
    try:
        tables = [open_table(subfolder, options, Expected()) for subfolder in chosen]
    except InputError:  # such as an empty subfolder, which is no class
        return None
    if {table.files for table in tables} != {tables[0].files} or not tables[0].files:
        return None
    remarks = Remarks(str(folder), "file")
    for warning in (w for table in tables for w in table.remarks.new_warnings()):
        remarks.warn(warning)

    def chunks() -> Iterator[Chunk]:
        rows = 0
        for subfolder, table in zip(chosen, tables, strict=True):
            start = rows
            for chunk in table.chunks():
                files, contents, _ = chunk.columns
                files = pc.binary_join_element_wise(subfolder.name, files, "/")
                labels = pa.repeat(subfolder.name, len(chunk))
                columns = [files, files if table.files == IMAGE else contents, labels]
                rows += len(chunk)
                yield Chunk(columns, chunk.lines + start, chunk.faults)

    return replace(tables[0], chunks=chunks, remarks=remarks, folder=folder)
