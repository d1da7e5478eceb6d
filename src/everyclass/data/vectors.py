"""Cells that hold a list of numbers: as a list, or as text such as [0.1, -0.2]."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from everyclass.data.cells import as_text, is_opaque, matches, without_missing

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_SPELLED = rf"\[\s*{_NUMBER}([,\s]+({_NUMBER}|\.\.\.))+[,\s]*\]"


def are_spelled_lists(text: pa.Array) -> bool:
    return bool(len(text)) and matches(text, _SPELLED).mean() >= 0.8


def as_lists(cells: pa.Array) -> pa.Array:
    """A list for each cell, or null for an empty one."""
    if isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    kinds = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    if any(test(cells.type) for test in kinds):
        return cells
    inner = pc.utf8_trim(without_missing(as_text(cells)), "[], \t\r\n")
    return pc.ascii_split_whitespace(pc.replace_substring(inner, ",", " "))


def usual_width(cells: pa.Array) -> int:
    """How many numbers nearly all of the cells hold, or 0."""
    lists = as_lists(cells)
    lengths = _lengths(lists)
    if not lengths.any() or is_opaque(pc.list_flatten(lists)):
        return 0
    width = int(np.bincount(lengths[lengths > 0]).argmax())
    vectors, _ = read_vectors(cells, width)
    return width if np.isfinite(vectors[:, 0]).sum() >= 0.8 * np.count_nonzero(lengths) else 0


def read_vectors(cells: pa.Array, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The vectors, and which cells hold something else. These, and empty cells, give NaN."""
    lists = as_lists(cells)
    lengths = _lengths(lists)
    fitting = lengths == width
    vectors = np.full((len(cells), width), np.nan, np.float32)
    vectors[fitting] = _floats(pc.list_flatten(lists.filter(pa.array(fitting))), width)
    unusable = ~np.isfinite(vectors).all(axis=1)
    vectors[unusable] = np.nan
    return vectors, unusable & (lengths > 0)


def _lengths(lists: pa.Array) -> np.ndarray:
    return np.asarray(pc.list_value_length(lists).fill_null(0))


def _floats(items: pa.Array, width: int) -> np.ndarray:
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        numbers = items.cast(pa.float32(), safe=False)
        return np.asarray(numbers.to_numpy(zero_copy_only=False)).reshape(-1, width)
    if len(items) <= width:
        return np.full((len(items) // width, width), np.nan, np.float32)
    middle = len(items) // width // 2 * width  # halved until the cell at fault stands alone
    return np.concatenate([_floats(items[:middle], width), _floats(items[middle:], width)])
