"""Finds the training table's columns in another table."""

from __future__ import annotations

from collections.abc import Sequence

from everyclass.data import folders
from everyclass.data.cells import is_string
from everyclass.data.embedded import holds, texts_of
from everyclass.data.plan import Plan
from everyclass.data.recognition import holds_images, is_wordy
from everyclass.data.remarks import listed, quoted
from everyclass.data.table import NO_HEADER_HINT, Table
from everyclass.encoders.source import IMAGE, TEXT
from everyclass.errors import InputError, choices_hint, counted


def locate(table: Table, header: Sequence[str], label: str, named: bool) -> dict[str, int]:
    """Where each of the training table's columns is in `table`; absent ones are left out.

    Columns go by name. Where either side has no names, they go by position.
    """
    by_name = {name: index for name in header if (index := table.find(name)) is not None}
    features = [name for name in header if name != label]
    if table.named and (named or any(name in by_name for name in features)):
        return by_name
    width = len(table.names)
    for names in (header, features):
        if len(names) == width:
            return {name: index for index, name in enumerate(names)}
    raise InputError(
        f"{table.source} has {counted(width, 'column')}, but training had "
        f"{len(features)} besides the label. Without names on both sides, columns are matched by "
        "position: give the same columns in the same order."
    )


def require_columns(table: Table, names: Sequence[str], positions: dict[str, int]) -> None:
    missing = [name for name in names if name not in positions]
    if not missing:
        return
    unused = [name for index, name in enumerate(table.names) if index not in positions.values()]
    hint = choices_hint(missing[0], unused, otherwise=f"It has {listed(table.names)}.")
    if not positions and table.header_line:
        hint += f" {NO_HEADER_HINT}"
    raise InputError(
        f"{table.source} lacks the column{'s' if len(missing) > 1 else ''} {listed(missing)}, "
        f"which the model needs. {hint} A column whose values are unknown may be left empty."
    )


def find_columns(plan: Plan, table: Table) -> dict[str, int]:
    """Like `locate`. A model of one text or image column also finds it under another name."""
    sole = plan.columns[0] if len(plan.columns) == 1 else None
    if sole is None or (kind := holds(sole)) not in (TEXT, IMAGE):
        if table.files:
            raise InputError(
                f"{table.source} holds {table.files} files, but the model reads the columns "
                f"{listed([column.name for column in plan.columns])}. Give a table with them."
            )
        return locate(table, plan.header, plan.label, plan.named)
    if table.files == kind:
        return {sole.name: folders.CONTENT_AT, plan.label: folders.LABEL_AT}
    if table.files:
        raise InputError(
            f"{table.source} holds {table.files} files, but the model reads {kind} files. "
            "Give a folder of those, or another model."
        )
    if not table.named and table.names[1:] in ([], ["label"]):  # a plain list, perhaps with labels
        return dict(zip((sole.name, plan.label), range(len(table.names)), strict=False))
    was_folder = plan.header == (folders.FILE, kind, plan.label)
    was_named_by_us = was_folder or (not plan.named and len(plan.header) == 2)
    if table.named and table.find(sole.name) is None and (was_named_by_us or kind == IMAGE):
        candidates = [index for index in _holding(kind, table) if index != table.find(plan.label)]
        if len(candidates) == 1:
            table.remarks.note(f"column {quoted(table.names[candidates[0]])} gives the {kind}s.")
            return locate(table, plan.header, plan.label, True) | {sole.name: candidates[0]}
    return locate(table, plan.header, plan.label, plan.named)


def _holding(kind: str, table: Table) -> list[int]:
    columns = list(enumerate(table.first_chunk.columns if table.first_chunk else []))
    if kind == IMAGE:
        return [index for index, cells in columns if holds_images(cells, table.folder)]
    return [i for i, cells in columns if is_string(cells) and is_wordy(texts_of(cells[:1000]))]
