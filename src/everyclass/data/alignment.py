"""Labels, groups or weights that come as a pandas Series, in the order of the rows beside them."""

from __future__ import annotations

import sys
from typing import Any

from everyclass.errors import InputError


def aligned(values: Any, rows: Any, name: str) -> Any:
    """Matched by index where both have one that says something, and else by position.

    The index 0, 1, 2, ... may be the rows' own or may have been reset. Beside the same numbers in
    another order either could be meant, so that is refused.
    """
    if not (_is_pandas(values) and _is_pandas(rows)) or len(values) != len(rows):
        return values
    given, wanted = values.index, rows.index
    if given.equals(wanted):
        return values
    is_reordered = given.is_unique and wanted.is_unique and given.isin(wanted).all()
    is_numbered = _counts_rows(given) or _counts_rows(wanted)
    if is_reordered and not is_numbered:
        return values.reindex(wanted)
    if is_numbered and not is_reordered:
        return values
    by_index = f"give {name}.reindex(data.index)" if is_reordered else "give both one index"
    raise InputError(
        f"The index of {name} {'is in another order than' if is_reordered else 'differs from'} "
        f"that of the data. To match them by index, {by_index}; to match them by position, give "
        f"{name}.to_numpy()."
    )


def aligned_pair(data: Any, name: str) -> Any:
    """Validation or test data, which may be a pair of inputs and labels."""
    if isinstance(data, tuple) and len(data) == 2:
        return data[0], aligned(data[1], data[0], f"{name}[1]")
    return data


def _is_pandas(value: Any) -> bool:
    pandas = sys.modules.get("pandas")  # it is slow to import, and a file does not need it
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def _counts_rows(index: Any) -> bool:
    return index.tolist() == list(range(len(index)))
