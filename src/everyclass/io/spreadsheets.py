"""Excel and OpenDocument workbooks."""

from __future__ import annotations

import datetime
from collections.abc import Iterator
from typing import Any

from everyclass.errors import InputError, choices_hint, listed, named, quoted
from everyclass.io.layout import (
    RECORDS_SNIFFED,
    Layout,
    NumberedRow,
    find_layout,
    names_found,
    tidy,
    to_chunk,
)
from everyclass.io.sheet_xml import Oddities, without_strays
from everyclass.io.streams import File
from everyclass.io.table import Chunk, Expected, Remarks, Table, name_key, rows_per_chunk
from everyclass.settings import ReadOptions

MISSING_EXTRA = "Excel files need the excel extra: in the source folder, pip install '.[excel]'."


def open_workbook(file: File, options: ReadOptions, expected: Expected) -> Table:
    remarks = Remarks(file.name)
    sheets, oddities = _read_sheets(file.unpacked(), options.sheet)
    # Of several sheets, the table is on the first that has the most of the columns sought.
    found = {
        name: max(names_found(cells, expected) for _, cells in _records(rows, 0, 50))
        for name, rows in sheets.items()
    }
    if not found:
        raise InputError(f"{file.name} is empty. Give a sheet with a header and rows.")
    name = max(found, key=found.__getitem__)
    if len(found) > 1:
        remarks.note(f"read the sheet {quoted(name)}; --sheet names another.")
        if rivals := [other for other in found if other != name and found[other] == found[name]]:
            remarks.warn(f"only the sheet {quoted(name)} is read, not {listed(rivals)} (--sheet).")
    rows = sheets[name]
    head = list(_records(rows, 0, RECORDS_SNIFFED))
    layout = find_layout(head, options.no_header, expected, remarks)
    if name in oddities:
        _remark_on(oddities[name], layout, remarks)

    def chunks() -> Iterator[Chunk]:
        step = rows_per_chunk(len(layout.names))
        starts = range(layout.data_line - 1, len(rows), step)
        blocks = (to_chunk(_records(rows, s, step), layout, remarks) for s in starts)
        return tidy(blocks, layout, remarks)

    has_names = layout.header_line is not None
    real = {i for row in rows for i, c in enumerate(row) if type(c) is float and c % 1}
    return Table(layout.names, chunks, remarks, has_names, None, layout.header_line, real)


def _remark_on(odd: Oddities, layout: Layout, remarks: Remarks) -> None:
    if odd.strays:
        remarks.warn(f"cells far from the table are passed over: {named(odd.strays)}.")
    for row, column, error in odd.errors:
        if row >= layout.data_line and column < len(layout.names):
            what = f"cells of column {quoted(layout.names[column])} with an error are read as empty"
            remarks.flag(what, [row], [error], is_counted=True)


def _read_sheets(
    file: File, wanted: str | None
) -> tuple[dict[str, list[list[Any]]], dict[str, Oddities]]:
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError as error:
        raise InputError(f"Cannot read {file.name}. {MISSING_EXTRA}") from error
    try:
        content, oddities = without_strays(file.path, file.name)
        content.seek(0)
        workbook = CalamineWorkbook.from_filelike(content)
        names = workbook.sheet_names
        if wanted is not None:
            names = [_sheet_named(str(wanted), names, file)]
        sheets = {n: workbook.get_sheet_by_name(n).to_python(skip_empty_area=False) for n in names}
    except CalamineError as error:
        raise InputError(
            f"Cannot read {file.name} as a workbook: {error}. Save it again, without a password."
        ) from error
    return {name: rows for name, rows in sheets.items() if rows}, oddities


def _sheet_named(wanted: str, names: list[str], file: File) -> str:
    by_key = {str(number): name for number, name in enumerate(names, 1)}
    by_key |= {name_key(name): name for name in names}
    if name_key(wanted) not in by_key:
        raise InputError(f"{file.name} has no sheet {wanted!r}. {choices_hint(wanted, names)}")
    return by_key[name_key(wanted)]


def _records(rows: list[list[Any]], start: int, count: int) -> Iterator[NumberedRow]:
    for number, row in enumerate(rows[start : start + count], start + 1):
        yield number, [_cell_text(cell) for cell in row]


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")  # a workbook stores every number as a float
    if isinstance(cell, datetime.timedelta):
        return _cell_text(cell.total_seconds())
    return str(cell)
