"""How one table spells numbers and dates. This belongs to the file, never to the model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from everyclass.errors import InputError, listed, quoted
from everyclass.io import parsing
from everyclass.io.cells import as_text, decoded, is_string, matches, texts_at, trimmed
from everyclass.io.table import Table
from everyclass.settings import ReadOptions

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
        self._currencies: dict[int, dict[str, str]] = {}

    def decimal(self, index: int) -> str | None:
        """The column's decimal mark, or None if nothing tells."""
        if index not in self._marks:
            return "."  # stored as numbers, not as text
        return self._marks[index] or self.options.decimal or self._mark_of_table

    def numbers(
        self, index: int, cells: pa.Array, lines: np.ndarray, unit: str = ""
    ) -> tuple[np.ndarray, np.ndarray]:
        if not is_string(cells := decoded(cells)):
            return parsing.parse_numbers(cells, ".", unit)
        mark = self.decimal(index)
        if mark is None:
            mark = self._assume_decimal(index, cells, lines)
        elif mark == ",":
            self.decimal_seen = mark
            self.table.remarks.note("numbers are read with a decimal comma.")
        elif self.options.decimal or self._marks.get(index):
            self.decimal_seen = self.decimal_seen or mark
        currencies = self._currencies.setdefault(index, {})
        numbers = parsing.parse_numbers(cells, mark, unit, currencies)
        if len(currencies) > 1:
            self.table.remarks.warn(
                f"column {quoted(self.table.names[index])} mixes currencies, as in "
                f"{listed(list(currencies.values())[:2])}, and only the numbers are read. "
                "Convert them to one currency."
            )
        return numbers

    def dates(self, index: int, cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        cells = decoded(cells)
        if (
            index not in self._orders
            and is_string(cells)
            and parsing.needs_order(trimmed(cells)).any()
        ):
            self._orders[index] = self.date_order_seen = self._date_order(index)
        return parsing.parse_dates(cells, self._orders.get(index, "dmy"))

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
            (mark, most), (_, least) = Counter(parsing.decimal_votes(text)).most_common()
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
        pattern = parsing.AMBIGUOUS_COMMA if commas else parsing.AMBIGUOUS_POINT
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
            f"{parsing.parse_number(example, mark):g}. "
            f"If that is wrong, pass --decimal {'comma' if mark == '.' else 'point'}."
        )
        return mark

    def _scan_for_decimal(self, index: int) -> str | None:
        for chunk in self.table.chunks():
            votes = Counter(parsing.decimal_votes(trimmed(as_text(chunk.columns[index]))))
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
            if (open_cells := parsing.needs_order(text)).any():
                break
        line, example = chunk.lines[open_cells][0], next(texts_at(text, open_cells))
        raise InputError(
            f"{remarks.place(line)}: the date {quoted(example)} in column {quoted(name)} may "
            "have its day or its month first. Pass --date-order dmy or --date-order mdy."
        )

    def _scan_for_order(self, index: int) -> str | None:
        for chunk in self.table.chunks():
            if order := parsing.order_shown(trimmed(as_text(chunk.columns[index]))):
                return order
        shown = {parsing.order_shown(trimmed(cells)) for cells in self._first_texts.values()} - {
            None
        }
        return shown.pop() if len(shown) == 1 else None


@dataclass(frozen=True)
class Cells:
    """One column of one chunk, and where it comes from."""

    values: pa.Array
    lines: np.ndarray
    index: int
    spelling: Spelling
    training: bool
    alone: bool  # the model has no other column, so a row without this cell is of no use
    faults: dict[int, str]  # filled by `reject`
    keys: list[np.ndarray]  # filled by a column whose rows are known by their content
    advance: Callable[[int], None]  # hears of rows that are done, where that is slow

    @property
    def name(self) -> str:
        return self.spelling.table.names[self.index]

    def flag(self, mask: np.ndarray, what: str) -> None:
        sentence = f"column {quoted(self.name)} has {what}."
        self.spelling.table.remarks.flag(sentence, self.lines[mask], texts_at(self.values, mask))

    def tally(self, rows: np.ndarray, what: str, names: Iterable[str] | None = None) -> None:
        """Like `flag`, and the warning gives the count."""
        table = self.spelling.table
        sentence = what if table.files else f"in column {quoted(self.name)}, {what}"
        table.remarks.flag(sentence, self.lines[rows], names, is_counted=True)

    def reject(self, rows: list[int], what: str, names: Iterable[str]) -> None:
        """These rows are not trained on, counted or answered."""
        self.faults.update(dict.fromkeys(rows, what))
        self.tally(np.array(rows, dtype=np.int64), f"skipped {what}", names)

    def flag_strays(self, strays: np.ndarray, values: np.ndarray, wanted: str) -> None:
        if not strays.any():
            return
        if not self.training and strays.sum() >= 10 and np.isnan(values).all():
            table = self.spelling.table
            raise InputError(
                f"{table.remarks.place(self.lines[strays][0])}: column "
                f"{quoted(table.names[self.index])} held {wanted} in training, but here it holds "
                f"cells such as {quoted(next(texts_at(self.values, strays)))}. "
                "Check that the header matches the columns."
            )
        self.flag(strays, f"cells that are not {wanted}, which are treated as missing")
