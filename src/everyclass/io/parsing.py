"""Numbers as people write them (1,234.5 and 1.234,5, (12), 12%, $12, 12:30), and dates in their
usual spellings, as seconds since 1970.
"""

from __future__ import annotations

import math
import re
import unicodedata
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from everyclass.io.cells import as_text, is_numeric, map_distinct, matches, to_mask, without_missing

# Digits around one mark that may be decimal or may part thousands.
AMBIGUOUS_COMMA = r"[^\d.,]{0,4}[1-9]\d{0,2},\d{3}[^\d.,]{0,8}"
AMBIGUOUS_POINT = r"[^\d.,]{0,4}[1-9]\d{0,2}\.\d{3}[^\d.,]{0,8}"
_UNDER_A_THOUSAND = r"[^\d.,]{0,4}[1-9]\d{0,2}[^\d.,]{0,8}"
_EXPONENT = r"(?:[eE][+-]?\d{1,3})?"
_GROUPS = r"[1-9]\d{0,2}(?:G\d{2})*(?:G\d{3})+"  # pairs of digits are India's lakhs
_UNSIGNED = {
    ".": rf"(?:(?:\d+|{_GROUPS.replace('G', '[, _]')})(?:\.\d*)?|\.\d+){_EXPONENT}",
    ",": rf"(?:(?:\d+|{_GROUPS.replace('G', '[. _]')})(?:,\d*)?|,\d+){_EXPONENT}",
}
_COMPILED = {mark: re.compile(pattern, re.ASCII) for mark, pattern in _UNSIGNED.items()}
_CURRENCY = re.compile(r"\s*(?:(?:US|R)?\$|[€£¥₹₩₽]|USD|EUR|GBP|CHF)\s*")
_DURATION = re.compile(r"(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_DAYS = re.compile(r"(\d{1,6}) days?,? \+?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")  # pandas' CSV
_ISO_DAYS = re.compile(r"P(-?\d{1,6})DT(\d\d?)H(\d\d?)M(\d\d?(?:\.\d+)?)S")  # and its JSON
_CODES = {"$": "USD", "US$": "USD", "€": "EUR", "£": "GBP"}
_WORDS = {"true": 1.0, "false": 0.0, "inf": math.inf, "infinity": math.inf, "∞": math.inf}
_LOOK_ALIKES = str.maketrans({"−": "-", "–": "-", "'": " ", "’": " "})
_OTHER = {".": ",", ",": "."}
DAY = 86_400
_TIME = r"(?:,?[ T]+\d{1,2}:\d\d.{0,30})?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]{0,6}\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_YEAR_FIRST = rf"\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}{_TIME}|(?:19|20)\d\d-(?:0[1-9]|1[0-2])"
# With a short year, 1.2.10 is more likely a version than a date.
_YEAR_LAST = (
    rf"(?:\d{{1,2}}[-/.]\d{{1,2}}[-/.]\d{{4}}|\d{{1,2}}/\d{{1,2}}/\d\d|\d\d[-.]\d\d[-.]\d\d){_TIME}"
)
_MONTH_NAMED = (
    rf"(?:[A-Za-z]{{3,9}},? )?(?:{_DAY}\.?[ -]?{_MONTH},?[ -]?(?:\d{{4}}|\d\d)"
    rf"|{_MONTH} {_DAY},? \d{{4}}){_TIME}"
)
DATE = f"{_YEAR_FIRST}|{_YEAR_LAST}|{_MONTH_NAMED}"
_PARTS = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d+)"


def parse_number(cell: str, decimal: str = ".") -> float:
    """The value of one cell, or NaN. `decimal` only decides cells that can be read both ways."""
    if len(cell) > 400:
        return math.nan
    text = _CURRENCY.sub("", unicodedata.normalize("NFKC", cell).translate(_LOOK_ALIKES)).strip()
    sign, divisor = 1.0, 1.0
    if text.startswith("(") and text.endswith(")"):
        sign, text = -1.0, text[1:-1]
    elif text.startswith(("-", "+")):
        sign, text = (-1.0 if text[0] == "-" else 1.0), text[1:]
    elif text.endswith("-"):
        sign, text = -1.0, text[:-1]
    if text.endswith("%"):
        divisor, text = 100.0, text[:-1]
    text = text.strip()
    for mark in (decimal, _OTHER[decimal]):
        if _COMPILED[mark].fullmatch(text):
            digits = re.sub(f"[ _{_OTHER[mark]}]", "", text).replace(",", ".")
            return sign * float(digits) / divisor
    if clock := _DURATION.fullmatch(text):
        return sign * (int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3] or 0))
    if span := _DAYS.fullmatch(text) or _ISO_DAYS.fullmatch(text):
        days, hours, minutes, seconds = map(float, span.groups())
        # Only the days have a sign.
        return sign * days * DAY + hours * 3600 + minutes * 60 + seconds
    return sign * _WORDS.get(text.lower(), math.nan)


def is_number(cell: str) -> bool:
    return not math.isnan(parse_number(cell))


def currency_of(cell: str) -> str:
    """The currency that a cell names, as "USD" for $12, or "" if it names none."""
    found = _CURRENCY.search(unicodedata.normalize("NFKC", cell))
    sign = found[0].strip() if found else ""
    return _CODES.get(sign, sign)


def parse_numbers(
    cells: pa.Array, decimal: str = ".", unit: str = "", currencies: list[str] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The cells as float64, and which of them hold something that is no number.

    `currencies` gains each currency that is met.
    """

    def parse(cell: str) -> float:
        value = parse_number(cell, decimal)
        currency = "" if currencies is None or math.isnan(value) else currency_of(cell)
        if currencies is not None and currency and currency not in currencies:
            currencies.append(currency)
        return value

    no_strays = np.zeros(len(cells), dtype=bool)
    if is_numeric(cells) or pa.types.is_boolean(cells.type):
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), no_strays
    text = as_text(cells)
    if decimal == "." and (values := _cast(text)) is not None:
        return values, no_strays
    text = without_missing(text)
    if unit:
        text = pc.utf8_rtrim_whitespace(pc.replace_substring_regex(text, re.escape(unit) + "$", ""))
    if decimal == "." and (values := _cast(text)) is not None:
        return values, no_strays

    usual = matches(text, f"[+-]?{_UNSIGNED[decimal]}")
    digits = text.filter(pa.array(usual))
    for mark in (_OTHER[decimal], " ", "_"):
        digits = pc.replace_substring(digits, mark, "")
    values = np.full(len(text), np.nan)
    values[usual] = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
    unusual = to_mask(text.is_valid()) & ~usual
    values[unusual] = map_distinct(text.filter(pa.array(unusual)), parse, np.nan)
    return values, unusual & np.isnan(values)


def decimal_votes(text: pa.Array) -> dict[str, int]:
    """For each decimal mark, how many cells can be read with it alone."""
    fits = {
        mark: matches(text, rf"[^\d.,]{{0,4}}{pattern}[^\d.,]{{0,8}}")
        for mark, pattern in _UNSIGNED.items()
    }
    return {mark: int((fits[mark] & ~fits[_OTHER[mark]]).sum()) for mark in fits}


def _cast(text: pa.Array) -> np.ndarray | None:
    try:
        # Arrow is slow to fail on many cells, so a few are tried first.
        text.slice(0, 64).cast(pa.float64())
        return np.asarray(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        return None


def has_thousands_points(text: pa.Array) -> bool:
    """Whether 1.250 stands beside 980: what wrote 1.25 with three decimals would write 980.000."""
    ends_in_zero = matches(text, AMBIGUOUS_POINT) & matches(text, r".*0\D*")
    return bool(ends_in_zero.any() and matches(text, _UNDER_A_THOUSAND).any())


def order_votes(text: pa.Array) -> dict[str, np.ndarray]:
    """For dmy and for mdy, which cells can be read in that order alone."""
    first, second = _leading_numbers(text)
    return {"dmy": (first > 12) & (second <= 12), "mdy": (second > 12) & (first <= 12)}


def order_shown(text: pa.Array) -> str | None:
    """dmy or mdy, if some date can only be read one way."""
    day_first, month_first = (votes.sum() for votes in order_votes(text).values())
    if day_first or month_first:
        return "dmy" if day_first >= month_first else "mdy"
    is_dotted = matches(text, _YEAR_LAST) & matches(text, r"\d+\..*")
    return "dmy" if is_dotted.any() else None  # no country writes month.day.year


def needs_order(text: pa.Array) -> np.ndarray:
    """Which cells start with a day and a month that differ."""
    first, second = _leading_numbers(text)
    return np.asarray(first != second)


def parse_dates(cells: pa.Array, order: str) -> tuple[np.ndarray, np.ndarray]:
    """The cells as seconds, in UTC if they give a zone, and which hold something else."""
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        zone = getattr(cells.type, "tz", None)
        millis = cells.cast(pa.timestamp("ms", zone), safe=False).cast(pa.int64())
        seconds = millis.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / 1000
        return seconds, np.zeros(len(cells), dtype=bool)
    text = without_missing(as_text(cells))
    encoded = text.dictionary_encode()
    distinct = np.append(_parse_text(encoded.dictionary, order), np.nan)
    seconds = distinct[encoded.indices.fill_null(len(distinct) - 1).to_numpy()]
    return seconds, to_mask(text.is_valid()) & np.isnan(seconds)


def from_serial(days: np.ndarray) -> np.ndarray:
    """Spreadsheets count days from 30 December 1899. NaN outside the years 1927 to 2173."""
    plausible = np.where((days > 10_000) & (days < 100_000), days, np.nan)
    return np.asarray(np.round((plausible - 25_569) * DAY))


def _leading_numbers(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The first two numbers of dates that end in the year; zeros for other cells."""
    found = matches(text, _YEAR_LAST)
    parts = pc.extract_regex(text.filter(pa.array(found)), r"^(?P<a>\d+).(?P<b>\d+)")
    first, second = np.zeros((2, len(text)), dtype=np.int64)
    first[found] = parts.field("a").cast(pa.int64()).to_numpy()
    second[found] = parts.field("b").cast(pa.int64()).to_numpy()
    return first, second


def _parse_text(text: pa.Array, order: str) -> np.ndarray:
    """pandas parses the dates, once the year is in full and comes first.

    Left to itself it reads a birthday of 31/01/72 as in 2072, and where the day comes first it
    turns 2024-01-02 into February, and takes 01/13/2024 in silence.
    """
    import pandas as pd

    pending = matches(text, DATE)
    year_last = pa.array(matches(text, _YEAR_LAST))
    swapped = pc.replace_substring_regex(
        text, _PARTS, r"\3-\2-\1" if order == "dmy" else r"\3-\1-\2"
    )
    for year, century in ((r"[7-9]\d", "19"), (r"\d\d", "20")):
        swapped = pc.replace_substring_regex(swapped, rf"^({year}-)", rf"{century}\1")
        after_month = rf"(\d[a-z.]*[ -]?{_MONTH},?[ -]?)({year}{_TIME})$"
        text = pc.replace_substring_regex(text, after_month, rf"\1{century}\2")
    text = pc.if_else(year_last, swapped, text)
    # The lenient parser would turn month 13 into a day, and so hide a date in the wrong order.
    pending &= ~matches(text, r"\d{4}[-/.](?:1[3-9]|[2-9]\d)[-/.].*")
    spelled = text.to_numpy(zero_copy_only=False)
    seconds = np.full(len(text), np.nan)
    for style in ("ISO8601", "mixed"):
        if not pending.any():
            break
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            parsed = pd.to_datetime(spelled[pending], format=style, errors="coerce", utc=True)
        moments = parsed.tz_localize(None).to_numpy().astype("datetime64[ms]")
        seconds[pending] = np.where(np.isnat(moments), np.nan, moments.astype(np.int64) / 1000)
        pending &= np.isnan(seconds)
    return seconds
