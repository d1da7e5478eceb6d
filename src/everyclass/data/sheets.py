"""A filled sheet, or a labeling tool's export of one, as a table with its cells as they were."""

from __future__ import annotations

import ast
import base64
import os
import re
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from everyclass.errors import InputError, listed
from everyclass.io.cells import as_text, clean, is_string
from everyclass.io.folders import FILE, IMAGE, TEXT
from everyclass.io.table import Chunk, Expected, Table, name_key

ROW = "row"
OWN = "everyclass_"  # starts the name of each column that a sheet carries for the product
DRAWN, FOLDER, GIVEN = OWN + "drawn", OWN + "folder", OWN + "given"
ID = OWN + "id"  # of the row's cells
ALSO = OWN + "also"  # ids of the rows that the draw passed over before this one, being labeled
NEW_CLASS = OWN + "new_class"  # the row's label, if it was made on a page
SHOWN, KEPT = OWN + "shown_", OWN + "kept_"
LIKELIER, DOUBT = "likelier", "doubt"
AT_RANDOM = "at random"
# A spreadsheet would run these cells or round them, so a sheet puts an apostrophe in front.
FRAGILE = r"'*(?:\s*[=+\-@]|[\t\r]|\d{16,}$)"
# A flat export writes these over any column of the same name.
TOOL_COLUMNS = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time")
_MORE_TOOL_COLUMNS = ("agreement", "Comments")
_TOOL_LABELS = ("label", "labels", "choice")
_BYTES = r"data:[\w/+.-]+;base64,"


@dataclass(frozen=True)
class Origin:
    """What a table that was a sheet says of itself. It `is_picked` if it is no random sample."""

    is_picked: bool = False
    guesses: Sequence[str] = ()
    new_classes: Collection[str] = ()

    @classmethod
    def of(cls, sheet: Table) -> Origin:
        def values(name: str) -> set[str]:
            chunks = sheet.chunks() if name in sheet.names else ()
            cells = (as_text(c.without_faults().columns[sheet.names.index(name)]) for c in chunks)
            return {clean(cell or "") for some in cells for cell in some.unique().to_pylist()}

        guesses = guess_columns(sheet)
        is_ours = bool(guesses) or any(name.startswith(OWN) for name in sheet.names)
        # A sample that passed over suggested rows lacks the hard ones, unless they are added too.
        is_random = values(DRAWN) == {AT_RANDOM} and ALSO not in sheet.names
        return cls(is_ours and not is_random, guesses, values(NEW_CLASS) - {""})


def is_sheet(table: Table, expected: Expected) -> bool:
    is_numbered = ROW in table.names and len(expected.names) > 1 and ROW not in expected.names
    is_marked = any(name.startswith(OWN) for name in table.names)
    is_export = _has_tasks(table) or _is_flat_export(table)
    return is_numbered or is_marked or is_export or bool(guess_columns(table))


def number_column(table: Table) -> str | None:
    """Where the data has a column `row` itself, the sheet's is `pool_row`."""
    names = [name for name in table.names if re.fullmatch(f"(pool_)*{ROW}", name)]
    return max(names, key=len, default=None)


def free_number_column(names: Container[str]) -> str:
    name = ROW
    while name in names:
        name = f"pool_{name}"
    return name


def guess_columns(table: Table) -> list[str]:
    """A sheet of `suggest` in formats 1 and 2 has the model's guesses ahead of the row's number."""
    number = number_column(table)
    ahead = table.names[: table.names.index(number)] if number else []
    guesses = [name for name in ahead if name == "prediction" or name.startswith("p_")]
    return guesses if "prediction" in guesses and len(guesses) > 2 else []


def restored(table: Table, expected: Expected) -> Table:
    """Without its guards and a tool's columns, and with its labels under `expected.label`.

    It keeps `row` and the columns that start with OWN.
    """
    sources, label = _sources(table, expected), expected.label
    in_tasks, is_guarded = _has_tasks(table), table.header_line is not None

    def chunks() -> Iterator[Chunk]:
        for chunk in table.chunks():
            columns = []
            for name, at in sources.items():
                cells = chunk.columns[at]
                if in_tasks and table.names[at] == "annotations":
                    cells = _one_label(list(map(_choices, cells.to_pylist())), chunk, table)
                elif name == label and pa.types.is_list(cells.type):
                    cells = _one_label(cells.to_pylist(), chunk, table)
                elif is_string(cells):
                    cells = _with_bytes(unguarded(cells) if is_guarded else cells, table)
                columns.append(cells)
            yield replace(chunk, columns=columns)

    real = {new for new, at in enumerate(sources.values()) if at in table.real_numbers}
    sheet = replace(table, names=list(sources), chunks=chunks, real_numbers=real)
    # The filled sheet is seldom saved where the paths of its images start.
    if (folder := stated(sheet, FOLDER)) and os.path.isdir(folder):  # noqa: PTH112
        sheet.folder = Path(folder)
    return sheet


def stated(sheet: Table, name: str) -> str | None:
    """What every row says in one of the product's columns, if they agree."""
    if name not in sheet.names or sheet.first_chunk is None:
        return None
    cells = as_text(sheet.first_chunk.without_faults().columns[sheet.names.index(name)]).unique()
    return cells[0].as_py() if len(cells) == 1 else None


def bare(sheet: Table) -> Table:
    """Only the data's columns and the label. A folder's file names are no part of its rows."""
    dropped = {number_column(sheet), *(n for n in sheet.names if n.startswith(OWN))}
    if GIVEN in sheet.names:
        dropped |= {name for name in (LIKELIER, DOUBT) if OWN + name not in sheet.names}
    kept = [at for at, name in enumerate(sheet.names) if name not in dropped]
    if len(kept) == 3 and {FILE} < {sheet.names[at] for at in kept} & {FILE, IMAGE, TEXT}:
        kept.remove(sheet.names.index(FILE))
    return replace(
        sheet,
        names=[sheet.names[at] for at in kept],
        chunks=lambda: (replace(c, columns=[c.columns[at] for at in kept]) for c in sheet.chunks()),
        real_numbers={new for new, at in enumerate(kept) if at in sheet.real_numbers},
    )


def content_names(table: Table, label: str) -> list[str]:
    """The columns that a sheet takes from this table, and that tell its rows apart."""
    names = table.names[: len(table.names) - table.appended]
    return [name for name in names if name_key(name) != name_key(label)]


def joined(pieces: Sequence[pa.Array]) -> pa.Array:
    """A column whose type changes from one chunk to the next becomes text."""
    is_mixed = len({piece.type for piece in pieces}) > 1
    return pa.concat_arrays(list(map(as_text, pieces) if is_mixed else pieces))


def unguarded(text: pa.Array) -> pa.Array:
    is_guarded = pc.match_substring_regex(text, f"^'{FRAGILE}")
    return pc.if_else(is_guarded, pc.utf8_slice_codeunits(text, 1), text)


def _has_tasks(table: Table) -> bool:
    """Label Studio's JSON."""
    return "annotations" in table.names and any(n.startswith("data.") for n in table.names)


def _is_flat_export(table: Table) -> bool:
    """Label Studio's CSV and JSON-MIN."""
    return {"annotation_id", "annotator", "lead_time"} <= set(table.names)


def _is_from_doccano(table: Table) -> bool:
    if "id" not in table.names or not {"text", "data"} & set(table.names):
        return False
    cells = dict(zip(table.names, getattr(table.first_chunk, "columns", ()), strict=False))
    has_lists = any(pa.types.is_list(cells[n].type) for n in _TOOL_LABELS if n in cells)
    return has_lists or table.names[-1] == "Comments"


def _sources(table: Table, expected: Expected) -> dict[str, int]:
    """Each column of the sheet, and where in the file it is."""
    names = unguarded(pa.array(table.names)).to_pylist() if table.header_line else table.names
    found, label = {name: at for at, name in enumerate(names)}, expected.label or "label"
    wanted = {name_key(name) for name in expected.names}
    is_export = True
    if _has_tasks(table):
        inner = {n.removeprefix("data."): at for n, at in found.items() if n.startswith("data.")}
        found = inner | {label: found["annotations"]}
    elif _is_flat_export(table):
        found = {n: at for n, at in found.items() if n not in TOOL_COLUMNS}
    elif is_export := _is_from_doccano(table):
        del found["id"]
        text = "text" if "text" in found else "data"
        absent = [n for n in expected.names if table.find(n) is None and n != label]
        if len(absent) == 1 and name_key(text) not in wanted:  # doccano renames the text
            found[absent[0]] = found.pop(text)
    found = {
        name.removeprefix(KEPT): at
        for name, at in sorted(found.items(), key=lambda entry: entry[0].startswith(KEPT))
        if not name.startswith(SHOWN)
        if not (is_export and name in _MORE_TOOL_COLUMNS and name_key(name) not in wanted)
    }
    if is_export and name_key(label) not in map(name_key, found):
        spare = [n for n in found if name_key(n) not in wanted and not n.startswith(OWN)]
        spare = [n for n in spare if n in _TOOL_LABELS] or [n for n in spare if n != ROW]
        if len(spare) != 1:
            raise InputError(
                f"{table.source} has no column {label!r} with the labels; it has "
                f"{listed(list(found))}. Give that name to the labels, and export it again."
            )
        found[label] = found.pop(spare[0])
    return found


def _choices(annotations: Any) -> list[str]:
    """Those of the last annotation that was not cancelled. A nested record is read as its text."""
    try:
        made = [ast.literal_eval(a) if isinstance(a, str) else a for a in annotations or ()]
        results = [one["result"] for one in made if not one.get("was_cancelled")]
        values = [result["value"] for result in (results[-1] if results else ())]
        return [str(choice) for value in values for choice in value.get("choices") or ()]
    except (ValueError, SyntaxError, TypeError, LookupError, AttributeError) as error:
        raise InputError(
            "The annotations are not in the form that Label Studio exports. "
            "Export the project again, as JSON or CSV."
        ) from error


def _one_label(lists: list[list[Any] | None], chunk: Chunk, table: Table) -> pa.Array:
    several = [row for row, labels in enumerate(lists) if labels and len(labels) > 1]
    table.remarks.flag("rows with several labels are read as unlabeled.", chunk.lines[several])
    return pa.array([str(one[0]) if one and len(one) == 1 else None for one in lists], pa.string())


def _with_bytes(text: pa.Array, table: Table) -> pa.Array:
    """Images that travelled as data URIs."""
    if not pc.all(pc.match_substring_regex(text, f"^{_BYTES}")).as_py():
        return text
    try:
        contents = [cell and base64.b64decode(cell.partition(",")[2]) for cell in text.to_pylist()]
    except ValueError as error:
        raise InputError(
            f"An image in {table.source} is cut off, as a spreadsheet does to long cells. "
            "Give the file as it was downloaded or exported."
        ) from error
    return pa.array(contents, pa.large_binary())
