"""How one table spells numbers and dates. This belongs to the file, never to the model."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from everyclass.data import dates, numbers
from everyclass.data.cells import as_text, decoded, is_string, matches, texts_at, trimmed
from everyclass.data.options import ReadOptions
from everyclass.data.remarks import quoted
from everyclass.data.table import Table
from everyclass.errors import InputError

_ROWS_TO_VOTE = 1_000
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first"}


def _has_comma(text: pa.Array) -> bool:
    return bool(pc.any(pc.match_substring(text, ",")).as_py())


class Spelling:
    """Reads a table's cells as numbers and dates.

    What 1,234 or 01/02/2024 means is settled by the rest of its column, the options, the rest of
    the table, or what the training file did (`usual_...`).
    """

    def __init__(
        self,
        table: Table,
        options: ReadOptions,
        usual_decimal: str | None = None,
        usual_date_order: str | None = None,
    ) -> None:
        self.table = table
        self.options = options
        self.usual_decimal = usual_decimal
        self.usual_date_order = usual_date_order
        self.decimal_seen: str | None = None
        self.date_order_seen: str | None = None
        self._orders: dict[int, str] = {}

    def decimal(self, index: int) -> str | None:
        """The column's decimal mark, or None if nothing tells."""
        if index not in self._marks:
            return "."  # stored as numbers, not as text
        return self._marks[index] or self.options.decimal or self._mark_of_table

    def numbers(
        self, index: int, cells: pa.Array, lines: np.ndarray, unit: str = ""
    ) -> tuple[np.ndarray, np.ndarray]:
        if not is_string(cells := decoded(cells)):
            return numbers.parse_numbers(cells, ".", unit)
        mark = self.decimal(index)
        if mark is None:
            mark = self._assume_decimal(index, cells, lines)
        elif mark == ",":
            self.decimal_seen = mark
            self.table.remarks.note("numbers are read with a decimal comma.")
        elif self.options.decimal or self._marks.get(index):
            self.decimal_seen = self.decimal_seen or mark
        return numbers.parse_numbers(cells, mark, unit)

    def dates(self, index: int, cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        cells = decoded(cells)
        if (
            index not in self._orders
            and is_string(cells)
            and dates.needs_order(trimmed(cells)).any()
        ):
            self._orders[index] = self.date_order_seen = self._date_order(index)
        return dates.parse_dates(cells, self._orders.get(index, "dmy"))

    @property
    def _first_texts(self) -> dict[int, pa.Array]:
        chunk = self.table.first_chunk
        columns = enumerate(map(decoded, chunk.columns if chunk else []))
        return {index: cells for index, cells in columns if is_string(cells)}

    @cached_property
    def _marks(self) -> dict[int, str | None]:
        """For each column of text, the decimal mark that its first rows show."""
        marks: dict[int, str | None] = {}
        for index, cells in self._first_texts.items():
            text = trimmed(cells.drop_null().slice(0, _ROWS_TO_VOTE))
            if index in self.table.real_numbers and not _has_comma(text):
                continue
            (mark, most), (_, least) = Counter(numbers.decimal_votes(text)).most_common()
            # A stray cell must not outvote a flag, nor a few codes among words speak for a table.
            needed = len(text) / 4 if self.options.decimal else 0
            clear = most > max(least, needed) and matches(text, r"[A-Za-z].*").mean() < 0.5
            marks[index] = mark if clear else None
        return marks

    @cached_property
    def _mark_of_table(self) -> str | None:
        shown = {mark for mark in self._marks.values() if mark}
        return shown.pop() if len(shown) == 1 else None

    def _assume_decimal(self, index: int, cells: pa.Array, lines: np.ndarray) -> str:
        remarks, separator = self.table.remarks, self.table.separator
        commas = _has_comma(cells)
        if not commas and separator != ";":
            return "."
        pattern = numbers.AMBIGUOUS_COMMA if commas else numbers.AMBIGUOUS_POINT
        open_cells = matches(cells, pattern)
        if not open_cells.any():
            return "."
        name, example = self.table.names[index], next(texts_at(cells, open_cells))
        shown = self._marks[index] = self._scan_for_decimal(index)
        if shown:
            return shown
        mark = self.usual_decimal or ("." if separator == "," or not commas else None)
        if mark is None:
            raise InputError(
                f"{remarks.place(lines[open_cells][0])}: the comma of {quoted(example)} in column "
                f"{quoted(name)} may be decimal or may part thousands. "
                "Pass --decimal comma or --decimal point."
            )
        self._marks[index] = mark
        remarks.warn(
            f"{quoted(example)} in column {quoted(name)} is read as "
            f"{numbers.parse_number(example, mark):g}. "
            f"If that is wrong, pass --decimal {'comma' if mark == '.' else 'point'}."
        )
        return mark

    def _scan_for_decimal(self, index: int) -> str | None:
        for chunk in self.table.chunks():
            votes = Counter(numbers.decimal_votes(trimmed(as_text(chunk.columns[index]))))
            if votes.total():
                return votes.most_common(1)[0][0]
        return None

    def _date_order(self, index: int) -> str:
        name, remarks = self.table.names[index], self.table.remarks
        order = self.options.date_order or self._scan_for_order(index)
        if order:
            remarks.note(f"dates in {quoted(name)} are read {_ORDER_NAMES[order]}.")
            return order
        if self.usual_date_order:
            remarks.warn(
                f"dates in {quoted(name)} are read {_ORDER_NAMES[self.usual_date_order]}, as in "
                "training. If that is wrong, pass --date-order."
            )
            return self.usual_date_order
        for chunk in self.table.chunks():
            text = trimmed(as_text(chunk.columns[index]))
            if (open_cells := dates.needs_order(text)).any():
                break
        line, example = chunk.lines[open_cells][0], next(texts_at(text, open_cells))
        raise InputError(
            f"{remarks.place(line)}: the date {quoted(example)} in column {quoted(name)} may "
            "have its day or its month first. Pass --date-order dmy or --date-order mdy."
        )

    def _scan_for_order(self, index: int) -> str | None:
        for chunk in self.table.chunks():
            if order := dates.order_shown(trimmed(as_text(chunk.columns[index]))):
                return order
        shown = {dates.order_shown(trimmed(cells)) for cells in self._first_texts.values()} - {None}
        return shown.pop() if len(shown) == 1 else None
