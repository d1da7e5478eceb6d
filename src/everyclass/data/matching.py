"""Finds a sheet's rows in the data by their content, however a spreadsheet has respelled it."""

from __future__ import annotations

import ast
import hashlib
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from everyclass.io import parsing
from everyclass.io.cells import as_text, image_in, is_opaque, matches, without_missing
from everyclass.io.spelling import Spelling
from everyclass.io.table import Chunk, Table
from everyclass.settings import ReadOptions

_LONGEST = 30_000  # characters that are compared: a cell of a workbook holds few more
_MIX = np.uint64(0x9E3779B97F4A7C15)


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


def _mixed(hashes: np.ndarray, more: np.ndarray | pa.Array) -> np.ndarray:
    from pandas.util import hash_array

    cells = more if isinstance(more, np.ndarray) else more.to_numpy(zero_copy_only=False)
    return np.asarray(hashes * _MIX + hash_array(cells))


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


class _Column:
    """One column of a sheet. Cells that spell the same thing share a code."""

    def __init__(self, cells: pa.Array, mark: str, in_data: pa.Array) -> None:
        """`in_data` are the first cells of the same column in the data."""
        self.holds_objects = is_opaque(in_data)
        self.text = _plain(cells, self.holds_objects)
        self._distinct = distinct = self.text.unique()
        is_whole_id = matches(distinct, r"-?\d{16,}") & ~matches(distinct, r"-?\d{15}0+")
        numbers = np.where(is_whole_id, np.nan, parsing.parse_numbers(distinct, mark)[0])
        slack = np.array(list(map(_rounding, distinct.to_pylist(), numbers)))
        order = parsing.order_shown(distinct)
        readings = [(numbers, slack)]
        self._has_dates = bool(matches(distinct, parsing.DATE).any())
        for one in ([order] if order else ["dmy", "mdy"]) if self._has_dates else ():
            seconds = parsing.parse_dates(distinct, one)[0]
            readings.append((seconds, np.where(seconds % 60, 1, 59.999)))  # seconds get dropped
        if not self.holds_objects and matches(as_text(in_data), parsing.DATE).mean() > 0.5:
            self._has_dates = True
            readings.append((parsing.from_serial(numbers), np.ones(len(numbers))))
        values, slack = map(np.concatenate, zip(*readings, strict=True))
        self._codes = np.arange(len(distinct))
        owners, known = np.tile(self._codes, len(readings)), np.flatnonzero(np.isfinite(values))
        self._values, first, same = np.unique(values[known], True, True)
        self._slack, owners = slack[known[first]], owners[known]
        for owner, other in zip(owners, owners[first][same], strict=True):
            if self._codes[owner] != self._codes[other]:
                self._codes[self._codes == self._codes[owner]] = self._codes[other]
        self._owners = self._codes[owners[first]]
        self.codes = self._codes[pc.index_in(self.text, distinct).to_numpy()]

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
        codes[is_open] = np.where(is_near, self._owners[nearest], -1)
        return codes


@dataclass(frozen=True, eq=False)
class Likenesses:
    """Rows of the data that may be the same row of a sheet.

    They are `exact` if spelled as there. Equal `contents` mean copies of each other.
    """

    numbers: np.ndarray
    labels: np.ndarray
    exact: np.ndarray
    contents: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Likenesses]) -> Likenesses:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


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
        self._table, self._spelling = table, Spelling(table, options)
        self._size, self._order = len(rows), options.date_order
        self.lacking = [name for name in names if sheet.find(name) is None and name not in spare]
        spelling, self._columns = Spelling(sheet, ReadOptions()), dict[int, _Column]()
        for name in names:
            if (own := sheet.find(name)) is not None and table.first_chunk:
                at = table.names.index(name)
                in_data = table.first_chunk.columns[at][:100]
                self._columns[at] = _Column(rows.columns[own], _mark(spelling, own), in_data)

    def _find(self, at: int, cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
        column = self._columns[at]
        text = _plain(cells, column.holds_objects)
        return text, column.find(text, cells.type, _mark(self._spelling, at), self._order)

    def likenesses(
        self, label_at: int | None, read: Callable[[pa.Array], list[str]]
    ) -> Iterator[Likenesses]:
        """For each row of the sheet in turn, after one pass over the table. `read` gives labels."""
        wanted = spelled = np.zeros(self._size, np.uint64)
        for column in self._columns.values():
            wanted, spelled = _mixed(wanted, column.codes), _mixed(spelled, column.text)
        none = np.zeros(0, np.uint64)
        parts = [(none, none, none, np.zeros(0, int), np.zeros(0, object))]
        for chunk, numbers in numbered(self._table) if self._columns else ():
            rows = np.arange(len(chunk))
            keys = texts = np.zeros(len(rows), np.uint64)
            for at in self._columns:  # each column leaves fewer rows to the next
                text, codes = self._find(at, chunk.columns[at].take(rows))
                found = codes >= 0
                rows, keys, texts = rows[found], keys[found], texts[found]
                keys = _mixed(keys, codes[found])
                texts = _mixed(texts, text.filter(pa.array(found)))
                if not len(rows):
                    break
            found = np.isin(keys, wanted)
            rows, keys, texts = rows[found], keys[found], texts[found]
            contents, labels = texts, np.full(len(rows), "", object)
            for name in self.lacking:
                cells = chunk.columns[self._table.names.index(name)].take(rows)
                contents = _mixed(contents, as_text(cells).fill_null(""))
            if label_at is not None:
                labels[:] = read(chunk.columns[label_at].take(rows))
            parts.append((keys, texts, contents, numbers[rows], labels))
        keys, texts, contents, numbers, labels = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(keys, kind="stable")
        starts, ends = (np.searchsorted(keys[order], wanted, side) for side in ("left", "right"))
        for start, end, text in zip(starts, ends, spelled, strict=True):
            own = order[start:end]
            yield Likenesses(numbers[own], labels[own], texts[own] == text, contents[own])

    def strange_columns(self, rows: np.ndarray) -> list[str]:
        """Those in which most of these rows of the sheet have a cell that the table never has."""
        seen = {at: np.zeros(self._size, bool) for at in self._columns}
        for chunk, _ in numbered(self._table):
            for at, column in self._columns.items():
                seen[at] |= np.isin(column.codes, self._find(at, chunk.columns[at])[1])
        return [self._table.names[at] for at, found in seen.items() if found[rows].mean() < 0.5]
