"""A count of one column's values, from which its kind is guessed."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from everyclass.data.cells import as_text, is_opaque, to_mask, without_missing
from everyclass.data.numbers import parse_numbers
from everyclass.data.spelling import Spelling

SAMPLE_SIZE = 64
_MOST_BYTES = 1 << 25


class Survey:
    """Counts one column's values in one table, up to the row that brings one too many.

    Stopping at a row, and not at a chunk, makes the guess the same in every file format.
    """

    def __init__(self, spelling: Spelling, index: int, most_values: int) -> None:
        self.spelling, self.index, self.most_values = spelling, index, most_values
        self.values = pa.array([], pa.string())
        self.counts = np.zeros(0, dtype=np.int64)
        self.missing = 0
        self.full = self.opaque = self.declared_category = False
        self.opaque_sample: pa.Array | None = None

    def add(self, cells: pa.Array) -> None:
        self.opaque |= is_opaque(cells)
        if self.opaque_sample is None and is_opaque(cells) and cells.null_count < len(cells):
            rows = np.flatnonzero(to_mask(cells.is_valid()))[:SAMPLE_SIZE]
            self.opaque_sample = pa.concat_arrays([cells.slice(row, 1) for row in rows])
        self.declared_category |= pa.types.is_dictionary(cells.type)
        for start in range(0, len(cells), self.most_values + 1):
            if self.full or self.opaque:
                return
            self._count(cells.slice(start, self.most_values + 1))

    def _count(self, cells: pa.Array) -> None:
        if not pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_encode()  # so that each distinct value is spelled once
        text = without_missing(as_text(cells.dictionary)).take(cells.indices)
        encoded = pa.concat_arrays([self.values, text]).dictionary_encode()
        codes = encoded.indices.fill_null(-1).to_numpy()[len(self.values) :]
        if len(encoded.dictionary) > self.most_values:
            self.full, codes = True, codes[: np.argmax(codes == self.most_values)]
        self.values = encoded.dictionary.slice(0, self.most_values)
        counts = np.bincount(codes[codes >= 0], minlength=len(self.values))
        counts[: len(self.counts)] += self.counts
        self.counts = counts
        self.missing += int((codes < 0).sum())
        self.full |= self.values.nbytes > _MOST_BYTES  # only long texts come this far

    def numbers(self, unit: str) -> np.ndarray:
        return parse_numbers(self.values, self.spelling.decimal(self.index) or ".", unit)[0]
