"""Warnings that follow from a record's figures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from everyclass.errors import named
from everyclass.goals.intervals import Intervals

FEW_ROWS = 10


def about(
    record: dict[str, Any],
    measured: Intervals,
    objective_is_known: bool,
    empty_cells: Sequence[tuple[str, str]],
) -> list[str]:
    warnings = []
    rows = {name: entry["n"] for name, entry in record["per_class"].items()}
    if few := [f"{name!r} ({n})" for name, n in rows.items() if 0 < n < FEW_ROWS]:
        warnings.append(
            f"Fewer than {FEW_ROWS} rows measure {named(few)}, so the intervals are wide. "
            "More labels of these classes would help most."
        )
    if unmeasured := [repr(name) for name, n in rows.items() if not n]:
        warnings.append(
            f"Recall cannot be measured for {named(unmeasured)}: no measured row has that class. "
            "The goal's value covers the other classes, as do precision, accuracy and cost, and "
            "a requirement that depends on it can be neither steered nor judged."
        )
    if gaps := [cell for cell in empty_cells if rows[cell[1]]]:
        warnings.append(
            f"No row measures {named([f'{name!r} in {subgroup!r}' for subgroup, name in gaps])}. "
            "The goal's value covers the other subgroups and classes."
        )
    never = measured.confusion.measured & (measured.confusion.coverage == 0)
    if never.any():
        names = [repr(name) for name, is_never in zip(rows, never, strict=True) if is_never]
        warnings.append(f"No row was predicted as {named(names)}.")
    if not objective_is_known:
        warnings.append(
            "The objective was a Python function, which a stored model does not keep, so it has "
            "no value here. Apply the function to the confusion matrix."
        )
    for name, entry in record.get("subgroups", {}).items():
        if entry.get("got_worse"):
            now, then = (part["worst_recall"]["value"] for part in (entry, entry["before"]))
            warnings.append(
                f"The subgroup {name!r} got worse: its worst recall fell "
                f"from {then:.3f} to {now:.3f}."
            )
    return warnings
