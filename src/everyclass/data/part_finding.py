"""Finds the training and the test part in what `split` is given, and opens them as tables."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from everyclass.data import folders
from everyclass.data.cells import clean
from everyclass.data.formats import open_table, open_with_labels
from everyclass.data.labels import in_order
from everyclass.data.options import ReadOptions
from everyclass.data.remarks import Remarks, listed
from everyclass.data.streams import reading
from everyclass.data.table import Chunk, Expected, Table
from everyclass.encoders.source import IMAGE
from everyclass.errors import InputError, counted

_SHARD = r"-\d+-of-\d+(-\w+)?"
_TABLE = r"\.(parquet|pq|csv|tsv|jsonl?|ndjson|xlsx|feather|arrow)(\.(gz|bz2|xz|zst|zip))?"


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
