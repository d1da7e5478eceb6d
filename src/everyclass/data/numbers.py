"""Numbers as people write them: 1,234.5 and 1.234,5, (12), 12%, $12, 12:30."""

from __future__ import annotations

import math
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from everyclass.data.cells import (
    as_text,
    is_numeric,
    map_distinct,
    matches,
    to_mask,
    without_missing,
)

# Digits around one mark that may be decimal or may part thousands.
AMBIGUOUS_COMMA = r"[^\d.,]{0,4}[1-9]\d{0,2},\d{3}[^\d.,]{0,8}"
AMBIGUOUS_POINT = r"[^\d.,]{0,4}[1-9]\d{0,2}\.\d{3}[^\d.,]{0,8}"

_EXPONENT = r"(?:[eE][+-]?\d{1,3})?"
_GROUPS = r"[1-9]\d{0,2}(?:G\d{2})*(?:G\d{3})+"  # pairs of digits are India's lakhs
_UNSIGNED = {
    ".": rf"(?:(?:\d+|{_GROUPS.replace('G', '[, _]')})(?:\.\d*)?|\.\d+){_EXPONENT}",
    ",": rf"(?:(?:\d+|{_GROUPS.replace('G', '[. _]')})(?:,\d*)?|,\d+){_EXPONENT}",
}
_COMPILED = {mark: re.compile(pattern, re.ASCII) for mark, pattern in _UNSIGNED.items()}
_CURRENCY = re.compile(r"\s*(?:(?:US|R)?\$|[€£¥₹₩₽]|USD|EUR|GBP|CHF)\s*")
_CLOCK = re.compile(r"(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_WORDS = {"true": 1.0, "false": 0.0, "inf": math.inf, "infinity": math.inf, "∞": math.inf}
_LOOK_ALIKES = str.maketrans({"−": "-", "–": "-", "'": " ", "’": " "})
_OTHER = {".": ",", ",": "."}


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
    if clock := _CLOCK.fullmatch(text):
        return sign * (int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3] or 0))
    return sign * _WORDS.get(text.lower(), math.nan)


def is_number(cell: str) -> bool:
    return not math.isnan(parse_number(cell))


def parse_numbers(
    cells: pa.Array, decimal: str = ".", unit: str = ""
) -> tuple[np.ndarray, np.ndarray]:
    """The cells as float64, and which of them hold something that is no number."""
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
    values[unusual] = map_distinct(
        text.filter(pa.array(unusual)), lambda cell: parse_number(cell, decimal), np.nan
    )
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
