"""A row's id: 64 bits from its cells, whatever the file's format or the precision of its numbers.

Models and sheets store ids, so what is hashed here must not change.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from everyclass.io import parsing
from everyclass.io.cells import (
    as_text,
    decoded,
    image_in,
    is_list,
    is_string,
    matches,
    without_missing,
)
from everyclass.io.spelling import Spelling
from everyclass.io.table import Chunk, name_key

_ISO_DATE = r"\d{4}-\d\d-\d\d([ T].*)?"
_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT64 = 2**24, 1e15


def row_ids(chunk: Chunk, spelling: Spelling, names: Iterable[str]) -> np.ndarray:
    """From the named columns, in whatever order they stand."""
    positions = [spelling.table.names.index(name) for name in sorted(names, key=name_key)]
    hashes = (cell_hashes(chunk.columns[at], spelling.decimal(at)) for at in positions)
    return combined(hashes, len(chunk))


def combined(hashes: Iterable[np.ndarray], n_rows: int) -> np.ndarray:
    """One id for each row, from a hash of each of its cells."""
    return reduce(mixed, hashes, np.zeros(n_rows, np.int64))


def mixed(ids: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """With one more cell of each row, by a step of SplitMix64."""
    bits = ids.view(np.uint64) + hashes.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31))).view(np.int64)


def content_hashes(contents: Iterable[bytes | None]) -> np.ndarray:
    digests = (hashlib.blake2b(content or b"", digest_size=8).digest() for content in contents)
    return np.frombuffer(b"".join(digests), dtype="<u8")


def text_hashes(text: pa.Array) -> np.ndarray:
    encoded = text.fill_null("").dictionary_encode()
    distinct = content_hashes(encoded.dictionary.cast(pa.large_binary()).to_pylist())
    return distinct[encoded.indices.to_numpy()]


def form_hashes(text: pa.Array) -> np.ndarray:
    """Equal for the copies of a form letter, which differ in amounts, dates and reference codes."""
    return text_hashes(pc.replace_substring_regex(text, r"(\w*\p{Nd}\w*[.,:/-]?)+", "0"))


def number_hashes(values: np.ndarray) -> np.ndarray:
    """Numbers count to the precision of float32, or to their units where that is coarser."""
    small = np.clip(values, -_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT32).astype(np.float32)
    rounded = np.where(abs(values) < _EXACT_IN_FLOAT32, small, np.round(values))
    # Equal numbers must have equal bits: -0.0 becomes 0.0, and every NaN the same infinity.
    return np.where(np.isnan(rounded), np.inf, rounded + 0.0).astype(np.float64).view(np.uint64)


def cell_hashes(cells: pa.Array, decimal: str | None = None) -> np.ndarray:
    """A number or a date goes by its value, and any other cell by its trimmed text."""
    cells = decoded(cells)
    if is_list(cells) and pa.types.is_floating(cells.type.value_type):
        vectors = cells.cast(pa.large_list(pa.float32())).to_numpy(zero_copy_only=False)
        return content_hashes(None if vector is None else vector.tobytes() for vector in vectors)
    if pa.types.is_binary(cells.type) or pa.types.is_large_binary(cells.type):
        return content_hashes(cells.to_pylist())
    if pa.types.is_struct(cells.type) and "bytes" in cells.type.names:
        images = map(image_in, cells.to_pylist())
        return content_hashes(one.encode() if isinstance(one, str) else one for one in images)
    values = _values(cells, decimal or ".")
    hashes = number_hashes(values)
    is_text = ~(abs(values) < _EXACT_IN_FLOAT64)  # a float cannot tell longer ids apart
    text = without_missing(as_text(cells.filter(pa.array(is_text))))
    hashes[is_text] = text_hashes(pc.utf8_normalize(text, "NFD"))
    return hashes


def _values(cells: pa.Array, decimal: str) -> np.ndarray:
    """Numbers, and dates as seconds. NaN for any other cell."""
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return parsing.parse_dates(cells, "dmy")[0]
    if not is_string(cells) or not (is_date := matches(cells, _ISO_DATE)).any():
        return parsing.parse_numbers(cells, decimal)[0]
    values = np.empty(len(cells))
    values[is_date] = parsing.parse_dates(cells.filter(pa.array(is_date)), "dmy")[0]
    values[~is_date] = parsing.parse_numbers(cells.filter(pa.array(~is_date)), decimal)[0]
    return values


def spelled(ids: np.ndarray) -> list[str]:
    """With a letter in front, or a spreadsheet might take one for a number."""
    return [f"r{one:016x}" for one in ids.view(np.uint64).tolist()]


def unspelled(words: Sequence[str]) -> np.ndarray:
    """0 for a word that is no id."""
    is_id = matches(pa.array(words, pa.string()), "r[0-9a-f]{16}")
    ids = [int(word[1:], 16) if ok else 0 for word, ok in zip(words, is_id, strict=True)]
    return np.array(ids, np.uint64).view(np.int64)
