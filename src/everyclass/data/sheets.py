"""A filled sheet, or a labeling tool's export of one, as a table with its cells as they were."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from everyclass.data.exports import OWN, ROW, is_export, unpacked
from everyclass.errors import InputError
from everyclass.io.cells import as_text, clean, is_string
from everyclass.io.folders import FILE, IMAGE, TEXT
from everyclass.io.table import Chunk, Expected, Table, name_key

DRAWN, FOLDER, GIVEN = OWN + "drawn", OWN + "folder", OWN + "given"
ID = OWN + "id"  # of the row's cells
ALSO = OWN + "also"  # ids of the rows that the draw passed over before this one, being labeled
NEW_CLASS = OWN + "new_class"  # the row's label, if it was made on a page
SHOWN, KEPT = OWN + "shown_", OWN + "kept_"
LIKELIER, DOUBT = "likelier", "doubt"
AT_RANDOM = "at random"
# A spreadsheet would run these cells or round them, so a sheet puts an apostrophe in front.
FRAGILE = r"'*(?:\s*[=+\-@]|[\t\r]|\d{16,}$)"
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
    return is_numbered or is_marked or is_export(table) or bool(guess_columns(table))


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
    is_guarded = table.header_line is not None
    if is_guarded:
        table = replace(table, names=unguarded(pa.array(table.names)).to_pylist())
    table = unpacked(table, expected)
    kept_last = sorted(enumerate(table.names), key=lambda entry: entry[1].startswith(KEPT))
    sources = {name.removeprefix(KEPT): at for at, name in kept_last if not name.startswith(SHOWN)}

    def as_it_was(cells: pa.Array) -> pa.Array:
        if not is_string(cells):
            return cells
        return _with_bytes(unguarded(cells) if is_guarded else cells, table)

    def chunks() -> Iterator[Chunk]:
        for chunk in table.chunks():
            yield replace(chunk, columns=[as_it_was(chunk.columns[at]) for at in sources.values()])

    real = {new for new, at in enumerate(sources.values()) if at in table.real_numbers}
    sheet = replace(table, names=list(sources), chunks=chunks, real_numbers=real)
    # The filled sheet is seldom saved where the paths of its images start.
    if (folder := shared_value(sheet, FOLDER)) and os.path.isdir(folder):  # noqa: PTH112
        sheet.folder = Path(folder)
    return sheet


def shared_value(sheet: Table, name: str) -> str | None:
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


def unguarded(text: pa.Array) -> pa.Array:
    is_guarded = pc.match_substring_regex(text, f"^'{FRAGILE}")
    return pc.if_else(is_guarded, pc.utf8_slice_codeunits(text, 1), text)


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
