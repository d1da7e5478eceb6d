"""Turns the rows below a header into chunks, and sets apart those that are not data."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from everyclass.data.cells import to_mask, trimmed
from everyclass.data.layout import Layout, Record, filled
from everyclass.data.numbers import is_number
from everyclass.data.remarks import Remarks
from everyclass.data.table import Chunk
from everyclass.errors import counted

TOTALS = "rows of totals"
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|summe|gesamt|合計|合计", re.IGNORECASE)


def to_chunk(records: Iterable[Record], layout: Layout, remarks: Remarks) -> Chunk:
    """Rows as columns. A row with too few or too many cells is a fault."""
    width = len(layout.names)
    rows: list[list[str]] = []
    lines, faults = [], {}
    for line, cells in records:
        if width == 1 and not cells:
            cells = [""]  # in a table of one column, a blank line is an empty cell
        if len(cells) != width:
            if (cells and cells[0].startswith("```")) or (len(cells) < width and not filled(cells)):
                continue
            if len(cells) == width - 1 and layout.label_last and width > 2:
                remarks.flag("rows that end before the label cell are read as unlabeled.", [line])
            elif len(cells) < width or filled(cells[width:]):
                faults[len(rows)] = f"ragged rows, without the table's {counted(width, 'cell')},"
            cells = (cells + [""] * width)[:width]
        rows.append(cells)
        lines.append(line)
    columns = zip(*rows, strict=True) if rows else [()] * width
    text = [pa.array([cell or None for cell in column], pa.string()) for column in columns]
    return Chunk(text, np.array(lines, dtype=np.int64), faults)


def tidy(
    chunks: Iterable[Chunk], layout: Layout, remarks: Remarks, keep_empty: bool = False
) -> Iterator[Chunk]:
    """Drop empty rows, and mark repeated headers and a final row of totals as faults.

    With `keep_empty`, only the empty rows after the last filled one are dropped.
    """
    held: list[Chunk] = []  # the last chunk with a filled row, and the empty ones after it
    for chunk in chunks:
        empty = _empty_rows(chunk)
        if empty.any() and not keep_empty:
            remarks.note("empty rows are skipped.")
            chunk = chunk.select(~empty)
        if layout.header_line:
            repeats = np.flatnonzero(_rows_equal_to(chunk, layout.names)).tolist()
            if repeats and not all(map(is_number, layout.names)):
                chunk.faults |= dict.fromkeys(repeats, "rows that repeat the header")
        if not empty.all():
            yield from held
            held = []
        if len(chunk):
            held.append(chunk)
    if not held:
        return
    filled_rows = np.flatnonzero(~_empty_rows(held[0]))
    if len(filled_rows) == 0:
        yield from held
        return
    last = held[0].select(np.arange(len(held[0])) <= filled_rows[-1])
    if len(last) < sum(map(len, held)):
        remarks.warn(f"the empty rows after {remarks.unit} {last.lines[-1]} are skipped.")
    if _ends_in_totals(last):
        last.faults[len(last) - 1] = TOTALS
    yield last


def _empty_rows(chunk: Chunk) -> np.ndarray:
    return np.asarray(_rows_equal_to(chunk, [""] * len(chunk.columns)) & chunk.sound())


def _rows_equal_to(chunk: Chunk, cells: Sequence[str]) -> np.ndarray:
    equal = np.ones(len(chunk), dtype=bool)
    for column, cell in zip(chunk.columns, cells, strict=True):
        equal &= to_mask(pc.equal(trimmed(column).fill_null(""), cell.strip()))
        if not equal.any():
            break
    return equal


def _ends_in_totals(chunk: Chunk) -> bool:
    last = [(column, cell) for column in chunk.columns if (cell := column[-1].as_py())]
    words = [(column, cell) for column, cell in last if not is_number(cell)]
    if len(chunk) < 3 or len(words) != 1 or not _TOTAL.fullmatch(words[0][1].strip()):
        return False
    return bool(pc.sum(pc.equal(*words[0])).as_py() == 1)
