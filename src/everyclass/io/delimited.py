"""CSV and its kin. Arrow reads each regular block; the csv module reads the rest, line by line."""

from __future__ import annotations

import csv
import math
import re
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from everyclass.errors import InputError
from everyclass.io.layout import (
    RECORDS_SNIFFED,
    Layout,
    NumberedRow,
    filled,
    find_layout,
    names_found,
    tidy,
    to_chunk,
)
from everyclass.io.streams import File
from everyclass.io.table import MAX_CELL_CHARACTERS, Chunk, Expected, Remarks, Table
from everyclass.settings import ReadOptions

BLOCK_CHARACTERS = 1 << 22
# On a tie the earlier wins: commas also turn up inside numbers, and spaces inside words.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_LONGEST_LINE = 1 << 25


def open_delimited(file: File, options: ReadOptions, expected: Expected) -> Table:
    remarks = Remarks(file.name, "line")
    if options.encoding is None and file.is_windows_1252():
        remarks.warn("it is not UTF-8, so it is read as Windows-1252. --encoding names another.")
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    with file.text(options.encoding) as stream:
        start = stream.read(4096)
    if len(re.findall(r"[\x01-\x06\x0e-\x19]|\0\0\0", start)) > len(start) / 50 + 2:
        raise InputError(
            f"{file.name} is not a table in a known format. Save it as CSV, Parquet, Excel or "
            "JSON Lines, or name its encoding with --encoding."
        )

    def head(separator: str) -> list[NumberedRow]:
        with file.text(options.encoding) as stream:
            records = Lines(stream, remarks).records(separator, stop_after=1 << 20)
            rows = (record for record in records if filled(record[1]))
            return list(islice(rows, RECORDS_SNIFFED))

    declared = re.match(r'"?sep=(.)"?\s*\n', start, re.IGNORECASE)
    if given := options.separator or (declared and declared[1].strip('"\0')):
        separator, records = given, head(given)[bool(declared) :]
    else:
        heads = {s: head(s) for s in _SEPARATORS if s == "," or s in start}
        separator = max(heads, key=lambda s: _fit(s, heads[s], expected, start))
        records = heads[separator]
        if separator != ",":
            remarks.note(f"cells are separated by {_SEPARATORS[separator]}.")
    if is_from_r := not options.no_header and _has_row_names(records, separator, start):
        records[0][1].insert(0, "")
        remarks.note("the first cell of each row is its name, as R writes it.")
    layout = find_layout(records, options.no_header, expected, remarks)

    def chunks() -> Iterator[Chunk]:
        with file.text(options.encoding) as stream:
            blocks = _blocks(Lines(stream, remarks, is_from_r), separator, layout)
            yield from tidy(blocks, layout, remarks, keep_empty=expected.every_row)

    named = layout.header_line is not None
    return Table(layout.names, chunks, remarks, named, separator, layout.header_line)


def _has_row_names(records: list[NumberedRow], separator: str, start: str) -> bool:
    """R's `write.table` starts each row with a name, for which its header has no cell."""
    header, *rows = [cells for _, cells in records] or [[]]
    longer = [cells for cells in rows if len(cells) == len(header) + 1]
    is_any_plain = any(len(cells) == len(header) for cells in rows)
    if is_any_plain or len(longer) < len(rows) / 2:
        return False
    if not any(cells[-1] for cells in longer) and not re.match(r'.*\n.*""\n', start):
        return False  # each row just ends in a separator
    names = {cells[0] for cells in longer}
    # Without R's quotes, one cell too many may as well be a decimal comma or a space in a word.
    are_counted = len(names) > 2 and names == {str(row + 1) for row in range(len(names))}
    are_counted |= separator == " " and all(map(str.isdecimal, names))
    is_plausible = re.match(r'".*"\n"', start) or separator == "\t" or are_counted
    return bool(is_plausible) and len(header) > 1 and len(names) == len(longer)


def _fit(
    separator: str, records: list[NumberedRow], expected: Expected, start: str
) -> tuple[bool, int, float]:
    """How well a separator suits: it gives the expected names, and rows of one width."""
    if not records:
        return False, 0, 0.0
    width, rows = Counter(len(cells) for _, cells in reversed(records)).most_common(1)[0]
    share = 1.0 if _has_row_names(records, separator, start) else rows / len(records)
    found = max(names_found(cells, expected) for _, cells in records[:50])
    if separator == " ":
        regular = width > 1 and share > 0.9
        return regular and found > 0, found * regular, 0.5 if regular else -1.0
    return found > 0, found, share if width > 1 else 0.01 * (separator == ",")


def _blocks(lines: Lines, separator: str, layout: Layout) -> Iterator[Chunk]:
    while lines.number < layout.data_line and lines.next():
        pass
    # Wide tables get larger blocks, or each column would hold only a few cells.
    characters = BLOCK_CHARACTERS * min(8, 1 + len(layout.names) // 200)

    def start_next() -> tuple[str, Future[list[pa.Array] | None]]:
        block = lines.block(characters)
        return block, worker.submit(_parse_regular, block, separator, len(layout.names))

    # The next block is parsed while the caller works on this one.
    with ThreadPoolExecutor(1) as worker:
        block, parsed = start_next()
        while block:
            if columns := parsed.result():
                chunk = Chunk(columns, np.arange(len(columns[0])) + lines.number)
                lines.number += len(chunk)
            else:
                lines.waiting.extend(line + "\n" for line in block.removesuffix("\n").split("\n"))
                last_line = lines.number + len(lines.waiting) - 1
                chunk = to_chunk(lines.records(separator, last_line), layout, lines.remarks)
            _check_lengths(chunk, lines)
            block, parsed = start_next()
            yield chunk


def _check_lengths(chunk: Chunk, lines: Lines) -> None:
    for column in chunk.columns:
        if column.nbytes > MAX_CELL_CHARACTERS:
            lengths = pc.utf8_length(column).fill_null(0).to_numpy()
            if lengths.max(initial=0) > MAX_CELL_CHARACTERS:
                raise lines.too_long(chunk.lines[lengths.argmax()])


def _parse_regular(block: str, separator: str, width: int) -> list[pa.Array] | None:
    """The block's columns, if each of its lines is one full row."""
    if separator == " " or not separator.isascii() or block.startswith("\ufeff"):
        return None
    if '"' in block:
        last_line = block[block.rfind("\n", 0, -1) + 1 :]
        if last_line.count('"') % 2 or f'{separator} "' in block:
            return None
    # An export that ends every row in a separator has one more, empty, column.
    spare = block.count(separator, 0, block.find("\n")) == width and f"{separator}\n" in block
    names = [str(index) for index in range(width + spare)]
    content = block.encode(errors="replace")
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(content) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    lines = np.count_nonzero(np.frombuffer(content, np.uint8)[:-1] == ord("\n")) + 1
    if table.num_rows != lines or (spare and table.column(width).null_count != lines):
        return None
    return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns[:width]]


class Lines:
    """Numbered lines, which can be put back to be read another way."""

    def __init__(self, stream: IO[str], remarks: Remarks, has_escapes: bool = False) -> None:
        """`has_escapes` says that a quote within quotes follows a backslash, as R writes it."""
        self.stream, self.remarks, self.has_escapes = stream, remarks, has_escapes
        self.waiting: deque[str] = deque()
        self.number = 1  # of the next line

    def next(self) -> str:
        line = self.waiting.popleft() if self.waiting else self.stream.readline(_LONGEST_LINE)
        if len(line) >= _LONGEST_LINE:
            raise self.too_long(self.number)
        self.number += bool(line)
        return line

    def put_back(self, lines: list[str]) -> None:
        self.waiting.extendleft(reversed(lines))
        self.number -= len(lines)

    def block(self, characters: int) -> str:
        """The next whole lines. The caller either counts them or leaves them `waiting`."""
        text = "".join(self.waiting) + self.stream.read(characters)
        self.waiting.clear()
        text += self.stream.readline(_LONGEST_LINE)
        return text.replace('\\"', '""') if self.has_escapes else text

    def too_long(self, line: int) -> InputError:
        return InputError(
            f"{self.remarks.place(line)} has a cell longer than the limit of "
            f"{MAX_CELL_CHARACTERS:,} characters. Shorten it, or check --separator."
        )

    def records(
        self, separator: str, last_line: float = math.inf, stop_after: float = math.inf
    ) -> Iterator[NumberedRow]:
        """Rows up to `last_line`, or, from the twelfth line, up to `stop_after` characters."""
        taken: list[str] = []

        def feed() -> Iterator[str]:
            while line := self.next():
                taken.append(line)
                yield line.replace("\t", " ").strip() + "\n" if separator == " " else line

        reader = csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True)
        while self.number <= last_line and (stop_after > 0 or self.number < 12):
            number = self.number
            taken.clear()
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error:
                # A quote that never closes properly must not swallow the lines after it.
                self.put_back(taken[1:])
                cells = _split_loosely(taken[0].rstrip("\n"), separator)
                reader = csv.reader(feed(), reader.dialect)
            stop_after -= len(taken[0])
            yield number, cells


def _split_loosely(line: str, separator: str) -> list[str]:
    if line.count('"') % 2 == 0 and len(line) <= MAX_CELL_CHARACTERS:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return line.split(None if separator == " " else separator)
