"""Excel and OpenDocument workbooks."""

from __future__ import annotations

import datetime
import io
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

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
from everyclass.io.streams import File
from everyclass.io.table import Chunk, Expected, Remarks, Table, name_key, rows_per_chunk
from everyclass.settings import ReadOptions

MISSING_EXTRA = "Excel files need the excel extra: in the source folder, pip install '.[excel]'."
Grid: TypeAlias = list[list[Any]]  # a sheet's rows, from A1; an empty cell is ""
# Some cells are strays if they are few, and so many empty rows or columns part them from the rest.
_MOST_STRAYS, _ROW_GAP, _COLUMN_GAP = 20, 5_000, 100


def open_workbook(file: File, options: ReadOptions, expected: Expected) -> Table:
    remarks = Remarks(file.name)
    grid = _without_strays(_chosen(_read_sheets(file, options.sheet), expected, remarks), remarks)
    head = list(_records(grid, 0, RECORDS_SNIFFED))
    layout = find_layout(head, options.no_header, expected, remarks)
    _flag_errors(grid, layout, remarks)

    def chunks() -> Iterator[Chunk]:
        step = rows_per_chunk(len(layout.names))
        starts = range(layout.data_line - 1, len(grid), step)
        blocks = (to_chunk(_records(grid, s, step), layout, remarks) for s in starts)
        return tidy(blocks, layout, remarks)

    has_names = layout.header_line is not None
    real = {i for row in grid for i, c in enumerate(row) if type(c) is float and c % 1}
    return Table(layout.names, chunks, remarks, has_names, None, layout.header_line, real)


def _read_sheets(file: File, wanted: str | None) -> dict[str, Grid]:
    """The `wanted` sheet, or else the visible ones. calamine refuses one of too many cells."""
    try:
        from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum
    except ImportError as error:
        raise InputError(f"Cannot read {file.name}. {MISSING_EXTRA}") from error
    try:
        with file.content() as stream:
            book = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if wanted is not None:
            names = [_sheet_named(str(wanted), book.sheet_names, file)]
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        grids = {s.name: s.to_python(skip_empty_area=False, preserve_errors=True) for s in sheets}
    except CalamineError as error:
        remedy = "Save it again, without a password"
        if "limit exceeded" in str(error):
            remedy = "Delete the cells that lie far from the table"
        raise InputError(f"Cannot read {file.name} as a workbook: {error}. {remedy}.") from error
    return {name: grid for name, grid in grids.items() if grid}


def _sheet_named(wanted: str, names: list[str], file: File) -> str:
    by_key = {str(number): name for number, name in enumerate(names, 1)}
    by_key |= {name_key(name): name for name in names}
    if name_key(wanted) not in by_key:
        raise InputError(f"{file.name} has no sheet {wanted!r}. {choices_hint(wanted, names)}")
    return by_key[name_key(wanted)]


def _chosen(sheets: dict[str, Grid], expected: Expected, remarks: Remarks) -> Grid:
    """The longest sheet with the most of the columns sought, if no other may be the table too."""
    if not sheets:
        raise InputError(f"{remarks.source} is empty. Give a sheet with a header and rows.")
    found = {
        name: max(names_found(cells, expected) for _, cells in _records(grid, 0, 50))
        for name, grid in sheets.items()
    }
    name = max(sheets, key=lambda name: (found[name], len(sheets[name])))
    grid = sheets[name]
    # Notes or a summary beside the table are far shorter, and start otherwise.
    rivals = [
        other
        for other, rows in sheets.items()
        if found[other] == found[name] and (10 * len(rows) > len(grid) or rows[0] == grid[0])
    ]
    if len(rivals) > 1:
        raise InputError(
            f"Each of the sheets {listed(rivals)} of {remarks.source} may be the table. Name one "
            "with --sheet, or put all the rows on one sheet and remove the others."
        )
    if len(sheets) > 1 and list(sheets) != ["rows", "classes"]:  # as a sheet to label has them
        remarks.note(f"read the sheet {quoted(name)}; --sheet names another.")
    return grid


def _without_strays(grid: Grid, remarks: Remarks) -> Grid:
    """A key pressed after Ctrl+Down would otherwise make a row, and perhaps a class."""
    from openpyxl.utils import get_column_letter

    rows = [at for at, row in enumerate(grid) if row.count("") < len(row)]
    if len(grid) - len(rows) < _ROW_GAP and len(grid[0]) < _COLUMN_GAP:
        return grid
    spots = np.argwhere(np.array([grid[at] for at in rows], object, ndmin=2) != "")
    spots[:, 0] = np.array(rows)[spots[:, 0]]
    is_stray = _is_far(spots[:, 0], _ROW_GAP) | _is_far(spots[:, 1], _COLUMN_GAP)
    if not is_stray.any():
        return grid
    places = [f"{get_column_letter(column + 1)}{row + 1}" for row, column in spots[is_stray]]
    remarks.warn(f"cells far from the table are passed over: {named(places)}.")
    height, width = spots[~is_stray].max(axis=0, initial=0) + 1
    return [row[:width] for row in grid[:height]]


def _is_far(places: np.ndarray, gap: int) -> np.ndarray:
    last = np.sort(places)[-min(_MOST_STRAYS, len(places) // 2) - 1 :]
    edges = last[1:][np.diff(last) > gap]
    return places >= edges[0] if len(edges) else np.zeros(len(places), dtype=bool)


def _flag_errors(grid: Grid, layout: Layout, remarks: Remarks) -> None:
    from python_calamine import CellError

    for number, row in enumerate(grid[layout.data_line - 1 :], layout.data_line):
        for name, cell in zip(layout.names, row, strict=False):
            if type(cell) is CellError:
                what = f"cells of column {quoted(name)} with an error are read as empty"
                remarks.flag(what, [number], [cell.value], is_counted=True)


def _records(grid: Grid, start: int, count: int) -> Iterator[NumberedRow]:
    for number, row in enumerate(grid[start : start + count], start + 1):
        yield number, [_cell_text(cell) for cell in row]


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")  # a workbook stores every number as a float
    if isinstance(cell, str | int | datetime.date | datetime.time):
        return str(cell)
    if isinstance(cell, datetime.timedelta):
        return _cell_text(cell.total_seconds())
    return ""  # an error, such as #N/A
