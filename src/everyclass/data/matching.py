"""Finds a sheet's rows in the data by their content, however a spreadsheet has respelled it."""

from __future__ import annotations

import ast
import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from everyclass.data.ids import combined, mixed, row_ids, text_hashes
from everyclass.data.labels import UNLABELED, ClassIndex
from everyclass.io import parsing
from everyclass.io.cells import as_text, image_in, is_opaque, matches, without_missing
from everyclass.io.spelling import Spelling
from everyclass.io.table import Chunk, Table
from everyclass.settings import ReadOptions

_LONGEST = 30_000  # characters that are compared: a cell of a workbook holds few more
Reading = tuple[np.ndarray, np.ndarray]  # values, and how far off each may be


def digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def numbered(table: Table) -> Iterator[tuple[Chunk, np.ndarray]]:
    """The sound rows, with their numbers from 1."""
    passed = 0
    for chunk in table.chunks():
        yield chunk.without_faults(), passed + 1 + np.flatnonzero(chunk.sound())
        passed += len(chunk)


def _spelled(cell: Any) -> str | None:
    """Bytes go by their digest, also where a sheet has them as a file or in Python's notation."""
    if isinstance(cell, str):
        if named := re.search(r"_images/([0-9a-f]{16})\.\w+$", cell):
            return named[1]
        with suppress(ValueError, SyntaxError):
            cell = ast.literal_eval(cell) if cell.startswith(("b'", 'b"', "{'bytes'")) else cell
    if isinstance(cell, bytes | dict) and (image := image_in(cell)):
        return digest(image) if isinstance(image, bytes) else image
    return None if cell is None else re.sub("['\"]", "", str(cell))


def _plain(cells: pa.Array, holds_objects: bool) -> pa.Array:
    """Without what programs change: spaces, the form of accents, and words for nothing."""
    text = pa.array(map(_spelled, cells.to_pylist()), "str") if holds_objects else as_text(cells)
    text = pc.utf8_slice_codeunits(pc.utf8_ltrim(pc.utf8_normalize(text, "NFD"), "'"), 0, _LONGEST)
    text = pc.replace_substring_regex(text, r"(?:[\x00-\x20\xa0\x{fffd}]|_x000D_)+", " ")
    return without_missing(text).fill_null("")


def _mark(spelling: Spelling, at: int) -> str:
    return spelling.decimal(at) or ("," if spelling.table.separator == ";" else ".")


def _rounding(cell: str, value: float) -> float:
    """How far the number may be from the one that was saved with these digits."""
    if not value or not np.isfinite(value):
        return 0.0
    digits = len(re.sub(r"\D", "", re.split("[eE]", cell)[0]).lstrip("0"))
    digits = max(digits, 3 if re.fullmatch(r"-?\d[.,]\d\dE.*", cell) else 6)
    unit = 10.0 ** (np.floor(np.log10(abs(value))) + 1 - min(digits, 15))
    return float(unit if digits > 15 else 0.501 * unit)  # Excel cuts off the 16th digit


def _readings(distinct: pa.Array, mark: str, data_has_dates: bool) -> list[Reading]:
    """Each way to read the cells as numbers: plainly, as dates, and as a spreadsheet's days."""
    is_whole_id = matches(distinct, r"-?\d{16,}") & ~matches(distinct, r"-?\d{15}0+")
    numbers = np.where(is_whole_id, np.nan, parsing.parse_numbers(distinct, mark)[0])
    readings = [(numbers, np.array(list(map(_rounding, distinct.to_pylist(), numbers))))]
    if matches(distinct, parsing.DATE).any():
        shown = parsing.order_shown(distinct)
        for order in [shown] if shown else ["dmy", "mdy"]:
            seconds = parsing.parse_dates(distinct, order)[0]
            readings.append((seconds, np.where(seconds % 60, 1, 59.999)))  # seconds get dropped
    if data_has_dates:
        readings.append((parsing.from_serial(numbers), np.ones(len(numbers))))
    return readings


class _Column:
    """One column of a sheet. Cells that spell the same thing share a code."""

    def __init__(self, cells: pa.Array, mark: str, in_data: pa.Array) -> None:
        """`in_data` are the first cells of the same column in the data."""
        self.holds_objects = is_opaque(in_data)
        self.text = _plain(cells, self.holds_objects)
        self._distinct = self.text.unique()
        self._codes = np.arange(len(self._distinct))
        data_has_dates = not self.holds_objects and (
            matches(as_text(in_data), parsing.DATE).mean() > 0.5
        )
        readings = _readings(self._distinct, mark, bool(data_has_dates))
        self._has_dates = len(readings) > 1
        self._index_values(readings)
        self.codes = self._codes[pc.index_in(self.text, self._distinct).to_numpy()]

    def _index_values(self, readings: list[Reading]) -> None:
        """Sorts the values for look-up, and gives one code to spellings that share a value."""
        values, slack = map(np.concatenate, zip(*readings, strict=True))
        known = np.flatnonzero(np.isfinite(values))
        spellings = known % len(self._distinct)
        self._values, first, same = np.unique(values[known], return_index=True, return_inverse=True)
        self._slack = slack[known[first]]
        for one, other in zip(spellings, spellings[first][same], strict=True):
            if self._codes[one] != self._codes[other]:
                self._codes[self._codes == self._codes[one]] = self._codes[other]
        self._value_codes = self._codes[spellings[first]]

    def find(self, text: pa.Array, kind: pa.DataType, mark: str, order: str | None) -> np.ndarray:
        """The code for each of the data's cells, or -1."""
        at = pc.index_in(text, self._distinct).fill_null(-1).to_numpy()
        codes = np.where(at < 0, -1, self._codes[at])
        if not len(self._values) or not (is_open := at < 0).any():
            return codes
        rest = text.filter(pa.array(is_open))
        values = parsing.parse_numbers(rest, mark)[0]
        if self._has_dates:
            seconds = parsing.parse_dates(rest, parsing.order_shown(text) or order or "dmy")[0]
            values = np.where(np.isnan(values), seconds, values)
        nearest = np.searchsorted(self._values[:-1] / 2 + self._values[1:] / 2, values)
        slack = self._slack[nearest] + abs(self._values[nearest]) * 1e-7 * (kind == pa.float32())
        is_near = abs(values - self._values[nearest]) <= slack
        codes[is_open] = np.where(is_near, self._value_codes[nearest], -1)
        return codes


class Matches(NamedTuple):
    """The rows of the data that may be one row of a sheet. They are `exact` if spelled as there."""

    places: np.ndarray
    ids: np.ndarray
    labels: np.ndarray
    exact: np.ndarray


class Search:
    """For the `rows` of one sheet, in one table. `names` are the table's columns that tell its rows
    apart, of which the sheet may lack the `spare` ones.
    """

    def __init__(
        self,
        sheet: Table,
        rows: Chunk,
        table: Table,
        names: Sequence[str],
        spare: Collection[str],
        options: ReadOptions,
    ) -> None:
        self._table, self._names, self._spelling = table, names, Spelling(table, options)
        self._size, self._order = len(rows), options.date_order
        self.lacking = [name for name in names if sheet.find(name) is None and name not in spare]
        spelling, self._columns = Spelling(sheet, ReadOptions()), dict[int, _Column]()
        for name in names:
            if (in_sheet := sheet.find(name)) is not None and table.first_chunk:
                at = table.names.index(name)
                in_data = table.first_chunk.columns[at][:100]
                self._columns[at] = _Column(
                    rows.columns[in_sheet], _mark(spelling, in_sheet), in_data
                )

    def _find(self, at: int, cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
        column = self._columns[at]
        text = _plain(cells, column.holds_objects)
        return text, column.find(text, cells.type, _mark(self._spelling, at), self._order)

    def matches(self, label_at: int | None, classes: ClassIndex, offset: int) -> Iterator[Matches]:
        """For each row of the sheet in turn. A place is a row's number plus `offset`."""
        columns = self._columns.values()
        wanted = combined((column.codes for column in columns), self._size)
        spelled = combined((text_hashes(column.text) for column in columns), self._size)
        parts = [np.zeros((5, 0), np.int64)]
        for whole, numbers in numbered(self._table) if self._columns else ():
            rows, keys, texts = self._among(whole, wanted)
            if len(rows):
                chunk = Chunk([cells.take(rows) for cells in whole.columns], whole.lines[rows])
                ids = row_ids(chunk, self._spelling, self._names)
                labels = np.full(len(rows), UNLABELED)
                if label_at is not None:
                    labels = classes.codes(chunk.columns[label_at])
                parts.append(np.stack([keys, texts, offset + numbers[rows], ids, labels]))
        found = np.hstack(parts)
        keys, texts, places, ids, labels = found[:, np.argsort(found[0], kind="stable")]
        for key, text in zip(wanted, spelled, strict=True):
            same = slice(np.searchsorted(keys, key), np.searchsorted(keys, key, "right"))
            yield Matches(places[same], ids[same], labels[same], texts[same] == text)

    def _among(self, chunk: Chunk, wanted: np.ndarray) -> np.ndarray:
        """The rows whose codes hash to a wanted key, those keys, and a hash of their spelling."""
        rows = np.arange(len(chunk))
        keys = texts = np.zeros(len(rows), np.int64)
        for at in self._columns:  # each column leaves fewer rows to the next
            text, codes = self._find(at, chunk.columns[at].take(rows))
            is_left = codes >= 0
            rows = rows[is_left]
            keys = mixed(keys[is_left], codes[is_left])
            texts = mixed(texts[is_left], text_hashes(text.filter(pa.array(is_left))))
            if not len(rows):
                break
        return np.stack([rows, keys, texts])[:, np.isin(keys, wanted)]

    def strange_columns(self, rows: list[int]) -> list[str]:
        """Those in which most of these rows of the sheet have a cell that the table never has."""
        seen = {at: np.zeros(self._size, bool) for at in self._columns}
        for chunk, _ in numbered(self._table):
            for at, column in self._columns.items():
                seen[at] |= np.isin(column.codes, self._find(at, chunk.columns[at])[1])
        return [self._table.names[at] for at, found in seen.items() if found[rows].mean() < 0.5]
