"""Chooses the kind of each column from a count of its values."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from everyclass.data import dates
from everyclass.data.cells import as_text, is_opaque, matches, to_mask, without_missing
from everyclass.data.columns import CategoryColumn, Column, DateColumn, NumberColumn, level_of
from everyclass.data.numbers import parse_numbers
from everyclass.data.options import MAX_LEVELS
from everyclass.data.plan import LeftOut
from everyclass.data.spelling import Spelling

IGNORED = "ignored as asked"
EMPTY = "empty"
CONSTANT = "constant"
ROW_ID = "a row id"
ROW_COUNT = "a count of the rows"
FREE_TEXT = "free text"
OPAQUE = "lists, records or bytes"

_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|row[\W_]?(id|no|num|number)?|index|idx|key|no\.?|#)"
    r"|.*[a-z](Id|ID)"
)
_FRAME_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")
_NUMBER_AND_UNIT = r"^[-+(]?\d[\d.,]* ?(?P<unit>[A-Za-z°µμΩ][A-Za-z°/²³.]{0,9})$"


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

    def add(self, cells: pa.Array) -> None:
        self.opaque |= is_opaque(cells)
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

    def numbers(self, unit: str) -> np.ndarray:
        return parse_numbers(self.values, self.spelling.decimal(self.index) or ".", unit)[0]


def guess_column(name: str, surveys: Sequence[Survey]) -> Column | LeftOut:
    """`surveys` are of the same column in each training table."""
    if any(survey.opaque for survey in surveys):
        return LeftOut(name, OPAQUE)
    values = pa.concat_arrays([survey.values for survey in surveys])
    counts = np.concatenate([survey.counts for survey in surveys])
    has_gaps = any(survey.missing for survey in surveys)
    if not counts.any():
        return LeftOut(name, EMPTY)
    if _FRAME_INDEX.fullmatch(name) and _mostly_distinct(surveys[0].counts):
        return LeftOut(name, ROW_ID)
    if not surveys[0].declared_category:
        if number := _as_number(name, surveys, values, counts, has_gaps):
            return number
        if counts[matches(values, dates.DATE)].sum() >= 0.8 * counts.sum():
            seconds = np.concatenate([s.spelling.dates(s.index, s.values)[0] for s in surveys])
            if counts[~np.isnan(seconds)].sum() >= 0.5 * counts.sum():
                return _as_date(name, np.unique(seconds[~np.isnan(seconds)]), has_gaps)
    return _as_category(name, values, counts, has_gaps)


def _as_number(
    name: str, surveys: Sequence[Survey], values: pa.Array, counts: np.ndarray, has_gaps: bool
) -> Column | LeftOut | None:
    if matches(values, r"[A-Za-z]{9}(?s:.*)").mean() > 0.5:
        return None  # plainly words, which are slow to try as numbers
    unit = ""
    numbers = np.concatenate([survey.numbers(unit) for survey in surveys])
    if np.isnan(numbers).mean() > 0.2 and (unit := _shared_unit(values, counts)):
        numbers = np.concatenate([survey.numbers(unit) for survey in surveys])
    distinct = np.unique(numbers[np.isfinite(numbers)])
    strays = np.isnan(numbers)
    if len(distinct) > 12:
        if strays.mean() > 0.2:
            return None
    # Among a few codes, a recurring word such as "5+" is one more code and no slip.
    elif counts[strays].sum() > max(counts.sum() > 2, 0.01 * counts.sum()):
        return None
    if len(distinct) == 0:
        return None if strays.any() else LeftOut(name, EMPTY)
    if len(distinct) == 1 and not has_gaps and np.isfinite(numbers).all():
        return LeftOut(name, CONSTANT)
    if (distinct == np.round(distinct)).all() and _mostly_distinct(surveys[0].counts):
        if _ID_NAME.fullmatch(name):
            return LeftOut(name, ROW_ID)
        table, steps = surveys[0].spelling.table, np.diff(numbers[: len(surveys[0].values)])
        is_array = not table.named and table.separator is None
        if len(steps) >= 30 and (steps == 1).all() and not is_array:
            return LeftOut(name, ROW_COUNT)
    return NumberColumn(name, _shift(distinct), unit)


def _mostly_distinct(counts: np.ndarray) -> bool:
    return len(counts) >= 3 and len(counts) >= 0.95 * counts.sum()


def _shift(distinct: np.ndarray) -> float:
    """The middle value, if float32 would otherwise spend its digits on the offset."""
    low, middle, high = (float(distinct[len(distinct) * k // 4]) for k in (1, 2, 3))
    return middle if 1e30 > abs(middle) > 100 * (high - low) > 0 else 0.0


def _shared_unit(values: pa.Array, counts: np.ndarray) -> str:
    """The unit after nearly every number, as in "12 kg"."""
    found = pc.extract_regex(values, _NUMBER_AND_UNIT)
    mask = to_mask(found.is_valid())
    units: Counter[str] = Counter()
    for unit, count in zip(found.drop_null().field("unit").to_pylist(), counts[mask], strict=True):
        units[unit] += int(count)
    if not units:
        return ""
    unit, count = units.most_common(1)[0]
    return unit if count >= 0.9 * counts.sum() and unit != "th" else ""


def _as_date(name: str, seconds: np.ndarray, has_gaps: bool) -> Column | LeftOut:
    if len(seconds) == 1 and not has_gaps:
        return LeftOut(name, CONSTANT)
    origin = float(seconds[len(seconds) // 2] // dates.DAY)
    return DateColumn(name, origin, has_time=bool((seconds % dates.DAY).any()))


def _as_category(
    name: str, values: pa.Array, counts: np.ndarray, has_gaps: bool
) -> Column | LeftOut:
    sizes: Counter[str] = Counter()
    for cell, count in zip(values.to_pylist(), counts.tolist(), strict=True):
        if (level := level_of(cell)) is not None:
            sizes[level] += count
    if not sizes:
        return LeftOut(name, EMPTY)
    if len(sizes) == 1 and not has_gaps:
        return LeftOut(name, CONSTANT)
    variety = len(sizes) / sizes.total()
    wordy = sum(level.count(" ") >= 3 or len(level) > 80 for level in sizes) > len(sizes) / 2
    if wordy and len(sizes) >= 10 and variety > 0.5:
        return LeftOut(name, FREE_TEXT)
    if variety > 0.9 and len(sizes) >= (3 if _ID_NAME.fullmatch(name) else 20):
        return LeftOut(name, ROW_ID)
    levels = sorted(sizes, key=lambda level: (-sizes[level], level))
    return CategoryColumn(name, tuple(levels[:MAX_LEVELS]))
