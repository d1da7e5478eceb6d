"""The columns of a split: without those that give the label away, and in a form that means the
same in another file, in another folder, with no flags.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from everyclass.data import guessing
from everyclass.data.columns import Column, DateColumn, NumberColumn
from everyclass.data.guessing import Survey
from everyclass.data.plan import LeftOut
from everyclass.errors import quoted
from everyclass.io.cells import SUFFIX, as_text, find_file, image_in, is_opaque, matches, texts_at
from everyclass.io.spelling import Spelling
from everyclass.io.table import Chunk
from everyclass.modalities.image import ImageColumn

# Data is often sorted by class, and once rows are taken out `fit` no longer sees a count as one.
_ROW_MARKS = (guessing.ROW_ID, guessing.ROW_COUNT, *guessing.ABSENT_FILES)
_LABEL_NAME = re.compile(r"label|class|target|category", re.IGNORECASE)
_BYTES_OR_PATH = pa.struct([("bytes", pa.large_binary()), ("path", pa.string())])


class LeakFinder:
    """Watches the columns with so few values that each class may have just one."""

    def __init__(self, surveys: Mapping[str, Survey], classes: int) -> None:
        self.surveys, self.classes, self.rows = surveys, classes, 0
        self._pairs: dict[str, set[tuple[int, str | None]]] = {
            name: set() for name, survey in surveys.items() if 1 <= len(survey.values) <= classes
        }

    def add(self, chunk: Chunk, codes: np.ndarray) -> None:
        is_labeled = codes >= 0
        self.rows += int(is_labeled.sum())
        for name, pairs in list(self._pairs.items()):
            cells = as_text(chunk.columns[self.surveys[name].index]).filter(pa.array(is_labeled))
            pairs.update(zip(codes[is_labeled].tolist(), cells.to_pylist(), strict=True))
            if len(pairs) > self.classes:
                del self._pairs[name]

    def reason(self, guess: Column | LeftOut) -> str | None:
        """Why the column must go, if it must."""
        if isinstance(guess, LeftOut) and guess.reason in _ROW_MARKS:
            return guess.reason
        if isinstance(guess, ImageColumn) or guess.name not in self.surveys:
            return None
        values = self.surveys[guess.name].values[:1000]
        if len(values) > self.classes and matches(values, rf".*({SUFFIX}|\.txt)").mean() >= 0.8:
            return "file names"
        if self.rows < self.classes + 4:
            return None  # with so few rows a column follows the label by chance
        distinct = len({value for _, value in self._pairs.get(guess.name, ())})
        if distinct == self.classes:
            return "a copy of the label"
        return "a coarser label" if distinct > 1 and _LABEL_NAME.search(guess.name) else None


@dataclass(frozen=True)
class PortableColumn:
    """`types` are those of the column's chunks, which differ in formats such as JSON."""

    guess: Column | LeftOut
    index: int
    types: Collection[pa.DataType]
    spelling: Spelling

    def cells(self, chunk: Chunk) -> pa.Array:
        cells = chunk.columns[self.index]
        if isinstance(self.guess, ImageColumn):
            return self._images(cells)
        if any(map(pa.types.is_dictionary, self.types)):
            return as_text(cells).dictionary_encode()  # Parquet keeps only categories of text
        if len(self.types) == 1 and pa.string() not in self.types:
            return cells if cells.type in self.types else pa.nulls(len(cells), *self.types)
        if isinstance(self.guess, NumberColumn):
            numbers, strays = self.spelling.numbers(self.index, cells, chunk.lines, self.guess.unit)
            self._flag(strays, chunk, "numbers")
            return pa.array(numbers, from_pandas=True)
        if isinstance(self.guess, DateColumn):
            seconds, strays = self.spelling.dates(self.index, cells)
            self._flag(strays, chunk, "dates")
            millis = pa.array(np.round(1000 * seconds), from_pandas=True).cast(pa.int64())
            return millis.cast(pa.timestamp("ms"))
        return as_text(cells)

    def _flag(self, strays: np.ndarray, chunk: Chunk, kind: str) -> None:
        self.spelling.table.remarks.flag(
            f"cells of column {quoted(self.guess.name)} that are not {kind} are left empty.",
            chunk.lines[strays],
            texts_at(chunk.columns[self.index], strays),
        )

    def _images(self, cells: pa.Array) -> pa.Array:
        """Paths become absolute. A file name beside the bytes is dropped: it may name the class."""
        folder = self.spelling.table.folder.resolve()
        images = [image_in(cell) for cell in cells.to_pylist()]
        images = [_absolute(one, folder) if isinstance(one, str) else one for one in images]
        if any(map(pa.types.is_struct, self.types)):
            pairs = [(None, one) if isinstance(one, str) else (one, None) for one in images]
            return pa.array(pairs, _BYTES_OR_PATH)
        has_bytes = any(is_opaque(pa.nulls(0, kind)) for kind in self.types)
        return pa.array(images, pa.large_binary() if has_bytes else pa.string())


def _absolute(path: str, folder: Path) -> str:
    if re.match(r"\s*\w+://", path):
        return path
    return str(find_file(path, folder) or folder / path)
