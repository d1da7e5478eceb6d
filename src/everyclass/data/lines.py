"""Splits delimited text into rows, slowly but exactly, and knows the line of each."""

from __future__ import annotations

import csv
import math
from collections import deque
from collections.abc import Iterator
from typing import IO

from everyclass.data.layout import Record
from everyclass.data.options import MAX_CELL_CHARACTERS
from everyclass.data.remarks import Remarks
from everyclass.errors import InputError

_LONGEST_LINE = 1 << 25


class Lines:
    """Numbered lines, which can be put back to be read another way."""

    def __init__(self, stream: IO[str], remarks: Remarks) -> None:
        self.stream, self.remarks = stream, remarks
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
        return text + self.stream.readline(_LONGEST_LINE)

    def too_long(self, line: int) -> InputError:
        return InputError(
            f"{self.remarks.place(line)} has a cell longer than the limit of "
            f"{MAX_CELL_CHARACTERS:,} characters. Shorten it, or check --separator."
        )

    def records(
        self, separator: str, last_line: float = math.inf, stop_after: float = math.inf
    ) -> Iterator[Record]:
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
