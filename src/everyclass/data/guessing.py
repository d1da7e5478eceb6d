"""Chooses the kind of each column from a count of its values and from what the user says."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from everyclass.data import columns
from everyclass.data.columns import (
    CategoryColumn,
    Column,
    DateColumn,
    EmbeddingColumn,
    NumberColumn,
    level_of,
)
from everyclass.data.plan import LeftOut
from everyclass.errors import InputError, quoted
from everyclass.io import folders, parsing
from everyclass.io.cells import (
    as_text,
    is_opaque,
    matches,
    to_mask,
    without_missing,
)
from everyclass.io.parsing import parse_numbers
from everyclass.io.spelling import Spelling
from everyclass.io.table import MAX_COLUMNS, MAX_LEVELS, Table
from everyclass.modalities import MODALITIES
from everyclass.modalities.text import (
    TextColumn,
    are_words,
    is_text,
)
from everyclass.settings import DataSettings

SAMPLE_SIZE = 64
_MOST_BYTES = 1 << 25
IGNORED = "ignored as asked"
GROUP, WEIGHT = "it gives the groups", "it gives the weights"
EMPTY = "empty"
CONSTANT = "constant"
ROW_ID = "a row id"
ROW_COUNT = "a count of the rows"
IDENTIFIER = "names of people or cases"
RARE = "values that few cases share"
SHORT_TEXT = "names or short texts, which --text would read"
_ABSENT = "names of {} files that are not found from the table's folder"
ABSENT_FILES = frozenset(map(_ABSENT.format, MODALITIES))
OPAQUE = "lists, records or bytes"
ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|row[\W_]?(id|no|num|number)?|index|idx|key|no\.?|#)"
    r"|.*[a-z](Id|ID)"
)
_CASE = (
    "(patient|subject|person|participant|customer|client|user|member|account|household|session"
    "|author|speaker|student|employee|case)"
)
# A prefix needs a suffix, or `price_per_person` would name a person.
CASE_NAME = re.compile(
    rf"{_CASE}|(.*[\W_])?{_CASE}[\W_]?(id|no|nr|num|number|code|key|name)"
    r"|(group|device)[\W_]?id|subj|pid|uid|mrn",
    re.IGNORECASE,
)
MANY_VALUES = 20  # with fewer, a column more likely holds kinds than cases
# An email address, or a telephone or card number: more digits than a date has, and no range.
_CONTACT = re.compile(r"[^@\s]@[^@\s]+\.\w|^(?!\d+ ?- ?\d+$)[+(]*(\d[ ()./-]{0,2}){9,}$")
_FRAME_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")
_NUMBER_AND_UNIT = r"^[-+(]?\d[\d.,]* ?(?P<unit>[A-Za-z°µμΩ][A-Za-z°/²³.]{0,9})$"
_FEWEST_DIMENSIONS, _FEWEST_IF_UNIT_LENGTH = 128, 16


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


def guess_column(
    name: str, surveys: Sequence[Survey], is_codes: bool = False, is_feature: bool = False
) -> Column | LeftOut:
    """`surveys` are of the same column in each training table. The flags are the user's word."""
    if is_codes:
        return _as_codes(name, surveys)
    guess = _guess(name, surveys)
    return _as_feature(guess, surveys) if is_feature and isinstance(guess, LeftOut) else guess


def _as_feature(guess: LeftOut, surveys: Sequence[Survey]) -> Column:
    """The kind that a column has, once --feature has overruled the reason to leave it out."""
    name = guess.name
    if guess.reason == OPAQUE or guess.reason in ABSENT_FILES:
        raise InputError(
            f"--feature names {quoted(name)}, which holds {guess.reason}. "
            "Correct its cells, or drop the flag."
        )
    if guess.reason == SHORT_TEXT:
        return TextColumn(name)
    numbers = np.concatenate([survey.numbers("") for survey in surveys])
    if not len(numbers):
        return NumberColumn(name)
    if np.isfinite(numbers).mean() >= 0.8:
        return NumberColumn(name, _shift(np.unique(numbers[np.isfinite(numbers)])))
    codes = _as_codes(name, surveys)
    return NumberColumn(name) if isinstance(codes, LeftOut) else codes


def _guess(name: str, surveys: Sequence[Survey]) -> Column | LeftOut:
    if any(survey.opaque for survey in surveys):
        return _as_opaque(name, surveys)
    values = pa.concat_arrays([survey.values for survey in surveys])
    counts = np.concatenate([survey.counts for survey in surveys])
    has_gaps = any(survey.missing for survey in surveys)
    if not counts.any():
        return LeftOut(name, EMPTY)
    if _FRAME_INDEX.fullmatch(name) and _mostly_distinct(surveys[0].counts):
        return LeftOut(name, ROW_ID)
    for modality in (one for one in MODALITIES.values() if one.names_files(values[:1000])):
        if any(modality.holds(s.values, s.spelling.table.folder) for s in surveys):
            return modality.columns[0](name)
        if _mostly_distinct(surveys[0].counts):
            return LeftOut(name, _ABSENT.format(modality.name))
    if columns.are_spelled_lists(sample := values[:SAMPLE_SIZE]):
        is_varied = len(values) > MAX_LEVELS or len(values) > counts.sum() / 2
        if is_varied:  # or else they are categories, such as the range [0, 10]
            return _as_embedding(name, sample)
    if not surveys[0].declared_category:
        if number := _as_number(name, surveys, values, counts, has_gaps):
            return number
        if counts[matches(values, parsing.DATE)].sum() >= 0.8 * counts.sum():
            seconds = np.concatenate([s.spelling.dates(s.index, s.values)[0] for s in surveys])
            if counts[~np.isnan(seconds)].sum() >= 0.5 * counts.sum():
                return _as_date(name, np.unique(seconds[~np.isnan(seconds)]), has_gaps)
    return _as_category(name, values, counts, has_gaps)


def _as_codes(name: str, surveys: Sequence[Survey]) -> Column | LeftOut:
    """Whatever its cells look like, and however many differ."""
    if any(survey.opaque for survey in surveys):
        raise InputError(f"--category names {quoted(name)}, which holds {OPAQUE}. Leave it out.")
    sizes = _level_sizes(
        pa.concat_arrays([survey.values for survey in surveys]),
        np.concatenate([survey.counts for survey in surveys]),
    )
    levels = tuple(_commonest_first(sizes)[:MAX_LEVELS])
    share = other_share(np.array([sizes[level] for level in levels]), sizes.total(), 1)
    return CategoryColumn(name, levels, share) if levels else LeftOut(name, EMPTY)


def _as_opaque(name: str, surveys: Sequence[Survey]) -> Column | LeftOut:
    for survey in surveys:
        if (sample := survey.opaque_sample) is not None:
            for modality in MODALITIES.values():
                if modality.holds(sample, survey.spelling.table.folder):
                    return modality.columns[0](name)
            return _as_embedding(name, sample)
    return LeftOut(name, EMPTY)


def _as_embedding(name: str, sample: pa.Array) -> Column | LeftOut:
    width = columns.usual_width(sample)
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
    is_whole = (distinct == np.round(distinct)).all()
    if is_whole and _mostly_distinct(surveys[0].counts):
        if ID_NAME.fullmatch(name):
            return LeftOut(name, ROW_ID)
        table, steps = surveys[0].spelling.table, np.diff(numbers[: len(surveys[0].values)])
        if len(steps) >= 30 and (steps == 1).all() and not table.is_array:
            return LeftOut(name, ROW_COUNT)
    if is_whole and len(distinct) >= MANY_VALUES and CASE_NAME.fullmatch(name):
        return LeftOut(name, IDENTIFIER)
    # Cells that are no number may hold anything, such as "no USD price".
    signs = {parsing.currency_of(c) for c in values.filter(pa.array(~strays))[:1000].to_pylist()}
    currencies = signs - {""}
    currency = currencies.pop() if len(currencies) == 1 else ""
    return NumberColumn(name, _shift(distinct), unit, currency)


def _mostly_distinct(counts: np.ndarray) -> bool:
    return len(counts) >= 3 and len(counts) >= 0.95 * counts.sum()


def _shift(distinct: np.ndarray) -> float:
    """Near the middle value, if float32 would otherwise spend its digits on the offset.

    It is stored, so it is rounded to be no row's value.
    """
    low, middle, high = (float(distinct[len(distinct) * k // 4]) for k in (1, 2, 3))
    if not 1e30 > abs(middle) > 100 * (high - low) > 0:
        return 0.0
    step = 2.0 ** np.ceil(np.log2(high - low))
    return float(round(middle / step) * step)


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
    # The start of the middle row's year, as its very day would be stored.
    year = np.datetime64(int(seconds[len(seconds) // 2]), "s").astype("datetime64[Y]")
    origin = float(year.astype("datetime64[D]").astype(np.int64))
    return DateColumn(name, origin, has_time=bool((seconds % parsing.DAY).any()))


def _level_sizes(values: pa.Array, counts: np.ndarray) -> Counter[str]:
    """Spellings that differ only in case are one level, under the commonest of them."""
    spellings: Counter[str] = Counter()
    for cell, count in zip(values.to_pylist(), counts.tolist(), strict=True):
        if (level := level_of(cell)) is not None:
            spellings[level] += count
    sizes, names = Counter[str](), dict[str, str]()
    for level in _commonest_first(spellings):
        sizes[names.setdefault(level.casefold(), level)] += spellings[level]
    return sizes


def _commonest_first(sizes: Counter[str]) -> list[str]:
    return sorted(sizes, key=lambda level: (-sizes[level], level))


def least_cases(n_cases: int, n_levels: int) -> int:
    """How many cases must share a level for it to be stored, so that it gives none of them away.

    A column of few levels holds kinds, of which only a stray cell could be personal.
    """
    return 10 if n_levels >= MANY_VALUES else min(5, 1 + n_cases // 25)


def may_repeat(surveys: Sequence[Survey]) -> bool:
    return any(survey.full or survey.counts.max(initial=0) > 1 for survey in surveys)


def _as_category(
    name: str, values: pa.Array, counts: np.ndarray, has_gaps: bool
) -> Column | LeftOut:
    sizes = _level_sizes(values, counts)
    if not sizes:
        return LeftOut(name, EMPTY)
    if len(sizes) == 1 and not has_gaps:
        return LeftOut(name, CONSTANT)
    variety = len(sizes) / sizes.total()
    is_id = ID_NAME.fullmatch(name)
    if is_text(name, sizes):
        return TextColumn(name)
    if variety > 0.9 and len(sizes) >= (3 if is_id else 20):
        return LeftOut(name, SHORT_TEXT if are_words(sizes) and not is_id else ROW_ID)
    shareable = Counter({level: n for level, n in sizes.items() if not _CONTACT.search(level)})
    if len(shareable) < len(sizes) / 2 or (len(sizes) >= MANY_VALUES and CASE_NAME.fullmatch(name)):
        return LeftOut(name, IDENTIFIER)
    least = least_cases(sizes.total(), len(sizes))
    common = Counter({level: n for level, n in shareable.items() if n >= least})
    if not common:
        return LeftOut(name, SHORT_TEXT if are_words(sizes) else RARE)
    kind = _Phrases if len(sizes) >= 200 and are_words(sizes) else CategoryColumn
    levels = tuple(_commonest_first(common)[:MAX_LEVELS])
    stored = np.array([sizes[level] for level in levels])
    return kind(name, levels, other_share(stored, sizes.total(), least))


def other_share(sizes: np.ndarray, n_cells: int, least: int) -> float:
    """About the share of new cells that will be of no stored level. `sizes` are those levels'.

    A level that had just the `least` was stored by luck, and stands for others that were not.
    """
    if len(sizes) == MAX_LEVELS:  # the cut then fell among the levels of the smallest size
        least = int(sizes.min()) + 1
    return 0.0 if sizes.sum() == n_cells else float(1 - sizes[sizes > least].sum() / n_cells)


class _Phrases(CategoryColumn):
    """So many different words that, as a table's only column, they are short texts."""


def named_roles(table: Table, label_at: int, settings: DataSettings) -> dict[str, Column | LeftOut]:
    """The columns that need no guess."""
    flags = {table.names[label_at]: "--label"}
    roles: dict[str, Column | LeftOut] = {}
    for kind, modality in MODALITIES.items():
        flag, given = f"--{kind}", [*[kind] * (table.files == kind), *getattr(settings, kind, ())]
        for name in (table.names[table.require(one, flag)] for one in given):
            if flags.setdefault(name, flag) != flag:
                raise InputError(f"{flag} and {flags[name]} both name {quoted(name)}. Change one.")
            roles[name] = modality.columns[0](name)
    for name in (table.names[table.require(given, "--ignore")] for given in settings.ignore):
        if name in roles and not isinstance(roles[name], LeftOut):
            raise InputError(f"--ignore and {flags[name]} both name {quoted(name)}. Change one.")
        roles[name] = LeftOut(name, IGNORED)
    roles.pop(table.names[label_at], None)
    return roles


def named_codes(table: Table, given: Sequence[str], roles: Container[str]) -> set[str]:
    """The columns that --category names. `roles` are those that other flags have settled."""
    names = {table.names[table.require(name, "--category")] for name in given}
    for name in sorted(name for name in names if name in roles):
        raise InputError(
            f"--category names {quoted(name)}, which another flag gives another use. Change one."
        )
    return names


def named_features(table: Table, label_at: int, settings: DataSettings) -> set[str]:
    """The columns that --feature names."""
    positions = {table.require(name, "--feature") for name in settings.feature}
    taken = {table.find(name): "--ignore" for name in settings.ignore} | {label_at: "--label"}
    for at in sorted(at for at in positions if at in taken):
        raise InputError(
            f"--feature and {taken[at]} both name {quoted(table.names[at])}. Change one."
        )
    return {table.names[at] for at in positions}


def feature_positions(table: Table, label_at: int) -> dict[str, int]:
    no_features = {label_at, folders.FILE_AT} if table.files else {label_at}
    return {name: index for index, name in enumerate(table.names) if index not in no_features}


def sort_guesses(
    guesses: Sequence[Column | LeftOut],
    table: Table,
    need_features: bool,
) -> tuple[tuple[Column, ...], tuple[LeftOut, ...]]:
    usable = [guess for guess in guesses if not isinstance(guess, LeftOut)]
    if not usable:
        guesses = [_last_resort(guess) for guess in guesses]
    guesses = [_phrases_as(one, len(usable) == 1) for one in guesses]
    columns = tuple(guess for guess in guesses if not isinstance(guess, LeftOut))
    left_out = [guess for guess in guesses if isinstance(guess, LeftOut)]
    guessed = [entry for entry in left_out if entry.reason != IGNORED]
    reasons = {entry.reason for entry in guessed}
    unread = {OPAQUE, *ABSENT_FILES}
    if need_features and not columns and (CONSTANT not in reasons or reasons & unread):
        why = "; ".join(f"{quoted(entry.name)} is {entry.reason}" for entry in guessed[:8])
        raise InputError(
            f"{table.source} has no column to learn from: {why or 'only the label is left'}. "
            "Add columns of numbers, categories or dates, or name one with --text, --image or "
            "--feature."
        )
    ignored = sorted(set(left_out) - set(guessed), key=lambda entry: entry.name)
    return columns, (*guessed, *ignored)


def _last_resort(guess: Column | LeftOut) -> Column | LeftOut:
    """With nothing else to learn from, these were more likely meant as features."""
    reason = guess.reason if isinstance(guess, LeftOut) else None
    if reason == SHORT_TEXT:
        return TextColumn(guess.name)
    return NumberColumn(guess.name) if reason == ROW_COUNT else guess


def _phrases_as(guess: Column | LeftOut, is_alone: bool) -> Column | LeftOut:
    if not isinstance(guess, _Phrases):
        return guess
    return TextColumn(guess.name) if is_alone else CategoryColumn(**vars(guess))


def is_embedding(array: np.ndarray) -> bool:
    """Whether an array's columns are many, continuous and on one scale."""
    rows = array[:: max(1, len(array) // 2000)].astype(float)
    if rows.shape[1] < _FEWEST_IF_UNIT_LENGTH or not np.isfinite(rows).all():
        return False
    if (rows[rows != 0] % 1 == 0).mean() > 0.05:
        return False
    if np.allclose(np.linalg.norm(rows, axis=1), 1, atol=0.02):
        return True
    narrow, wide = np.quantile(rows.std(axis=0), [0.1, 0.9])
    return rows.shape[1] >= _FEWEST_DIMENSIONS and bool(wide < 10 * narrow)
