"""Chooses the kind of each column from a count of its values."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from everyclass.data import dates, recognition, vectors
from everyclass.data.cells import matches, to_mask
from everyclass.data.columns import CategoryColumn, Column, DateColumn, NumberColumn, level_of
from everyclass.data.embedded import EmbeddingColumn, ImageColumn, TextColumn
from everyclass.data.options import MAX_COLUMNS, MAX_LEVELS
from everyclass.data.plan import LeftOut
from everyclass.data.survey import SAMPLE_SIZE, Survey

IGNORED = "ignored as asked"
EMPTY = "empty"
CONSTANT = "constant"
ROW_ID = "a row id"
ROW_COUNT = "a count of the rows"
SHORT_TEXT = "names or short texts, which --text would read"
ABSENT_IMAGES = "names of image files that are not found from the table's folder"
OPAQUE = "lists, records or bytes"

_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|row[\W_]?(id|no|num|number)?|index|idx|key|no\.?|#)"
    r"|.*[a-z](Id|ID)"
)
_FRAME_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")
_NUMBER_AND_UNIT = r"^[-+(]?\d[\d.,]* ?(?P<unit>[A-Za-z°µμΩ][A-Za-z°/²³.]{0,9})$"


def guess_column(name: str, surveys: Sequence[Survey]) -> Column | LeftOut:
    """`surveys` are of the same column in each training table."""
    if any(survey.opaque for survey in surveys):
        return _as_opaque(name, surveys)
    values = pa.concat_arrays([survey.values for survey in surveys])
    counts = np.concatenate([survey.counts for survey in surveys])
    has_gaps = any(survey.missing for survey in surveys)
    if not counts.any():
        return LeftOut(name, EMPTY)
    if _FRAME_INDEX.fullmatch(name) and _mostly_distinct(surveys[0].counts):
        return LeftOut(name, ROW_ID)
    if recognition.are_image_names(values[:1000]):
        if any(recognition.holds_images(s.values, s.spelling.table.folder) for s in surveys):
            return ImageColumn(name)
        if _mostly_distinct(surveys[0].counts):
            return LeftOut(name, ABSENT_IMAGES)
    if vectors.are_spelled_lists(sample := values[:SAMPLE_SIZE]):
        is_varied = len(values) > MAX_LEVELS or len(values) > counts.sum() / 2
        if is_varied:  # or else they are categories, such as the range [0, 10]
            return _as_embedding(name, sample)
    if not surveys[0].declared_category:
        if number := _as_number(name, surveys, values, counts, has_gaps):
            return number
        if counts[matches(values, dates.DATE)].sum() >= 0.8 * counts.sum():
            seconds = np.concatenate([s.spelling.dates(s.index, s.values)[0] for s in surveys])
            if counts[~np.isnan(seconds)].sum() >= 0.5 * counts.sum():
                return _as_date(name, np.unique(seconds[~np.isnan(seconds)]), has_gaps)
    return _as_category(name, values, counts, has_gaps)


def _as_opaque(name: str, surveys: Sequence[Survey]) -> Column | LeftOut:
    for survey in surveys:
        if (sample := survey.opaque_sample) is not None:
            if recognition.holds_images(sample, survey.spelling.table.folder):
                return ImageColumn(name)
            return _as_embedding(name, sample)
    return LeftOut(name, EMPTY)


def _as_embedding(name: str, sample: pa.Array) -> Column | LeftOut:
    width = vectors.usual_width(sample)
    return EmbeddingColumn(name, width) if 2 <= width <= MAX_COLUMNS else LeftOut(name, OPAQUE)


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
        if len(steps) >= 30 and (steps == 1).all() and not table.is_array:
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
    is_id = _ID_NAME.fullmatch(name)
    if recognition.is_text(name, sizes):
        return TextColumn(name)
    if variety > 0.9 and len(sizes) >= (3 if is_id else 20):
        return LeftOut(name, SHORT_TEXT if recognition.are_words(sizes) and not is_id else ROW_ID)
    levels = sorted(sizes, key=lambda level: (-sizes[level], level))
    return CategoryColumn(name, tuple(levels[:MAX_LEVELS]))
