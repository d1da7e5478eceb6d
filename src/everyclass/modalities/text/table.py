"""The table that `everyclass paraphrase` reads, and writes again with more columns."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from everyclass.errors import InputError, listed, quoted
from everyclass.io.cells import as_text, is_opaque, without_missing
from everyclass.io.folders import TEXT
from everyclass.io.formats import open_table
from everyclass.io.table import Expected
from everyclass.io.writing import write_tables
from everyclass.modalities.text.recognition import are_words, is_text, is_wordy
from everyclass.settings import ReadOptions

log = logging.getLogger("everyclass")
_ROWS_TO_GUESS_FROM = 5000


class TextTable:
    def __init__(self, data: str, column: str | None, options: ReadOptions) -> None:
        expected = Expected(names=[column] if column else [], every_row=True)
        self._table = open_table(data, options, expected)
        self.names, self._data = self._table.names, data
        if (first := self._table.first_chunk) is None:
            raise self._table.no_rows()
        self._at = (
            self._guess(first.columns) if column is None else self._table.require(column, "--text")
        )
        if is_opaque(first.columns[self._at]):
            raise InputError(
                f"The column {quoted(self._table.names[self._at])} of {self._table.source} holds "
                "lists, records or bytes. Give --text a column of text."
            )

    def check_free(self, names: Sequence[str]) -> None:
        if taken := [name for name in names if self._table.find(name) is not None]:
            raise InputError(
                f"{self._table.source} already has a column {listed(taken)}. Rename or remove it; "
                "--copies makes several paraphrases at once."
            )

    def texts(self) -> list[str]:
        """One for each row: empty where the cell is missing or the row is not data."""
        texts = []
        for chunk in self._table.chunks():
            self._table.report_faults(chunk, "are copied as they were read, with no paraphrase")
            cells = as_text(chunk.columns[self._at])
            pairs = zip(cells.to_pylist(), without_missing(cells).to_pylist(), strict=True)
            texts += [
                cell if filled and row not in chunk.faults else ""
                for row, (cell, filled) in enumerate(pairs)
            ]
        for note in self._table.remarks.notes:
            log.info(note)
        for warning in self._table.remarks.new_warnings():
            log.warning(warning)
        return texts

    def write(self, path: str, added: Mapping[str, Sequence[str]], guard_formulas: bool) -> None:
        # Semicolons stay, since they tell a reader that 1,5 has a decimal comma.
        separator = ";" if self._table.separator == ";" else ","
        write_tables(path, self._with(added), guard_formulas, separator, [self._data])

    def _with(self, added: Mapping[str, Sequence[str]]) -> Iterator[pa.Table]:
        end = 0
        for chunk in self._table.chunks():
            rows = slice(end, end := end + len(chunk))
            new = [
                pa.array([cell or None for cell in cells[rows]], pa.string())
                for cells in added.values()
            ]
            yield pa.table([*chunk.columns, *new], names=[*self._table.names, *added])

    def _guess(self, columns: list[pa.Array]) -> int:
        table = self._table
        pairs = zip(table.names, columns, strict=True)
        found = [TEXT] if table.files == TEXT else [n for n, cells in pairs if _is_text(n, cells)]
        if len(found) != 1:
            cause = f"has the text columns {listed(found)}"
            if not found:
                cause = f"has no column that looks like text among {listed(table.names)}"
            raise InputError(f"{table.source} {cause}. Name the one to paraphrase with --text.")
        table.remarks.note(f"the column {quoted(found[0])} is taken as the text; see --text.")
        return table.names.index(found[0])


def _is_text(name: str, cells: pa.Array) -> bool:
    if is_opaque(cells):
        return False
    values = without_missing(as_text(cells[:_ROWS_TO_GUESS_FROM])).drop_null().to_pylist()
    if not values or not are_words(values):
        return False
    is_too_few_to_tell = len(values) < 4 and is_wordy(values)
    return is_too_few_to_tell or is_text(name, Counter(values))
