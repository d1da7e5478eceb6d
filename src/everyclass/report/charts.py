"""Orders and coordinates for the page's pictures. Every figure in them is the record's."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from everyclass.report.wording import Record

PLOT_WIDTH, PLOT_HEIGHT = 300, 160
_NAMED_LINES, _MOST_LINES = 5, 150


def worst_first(record: Record) -> list[str]:
    """Classes without a figure come last, or at 150 classes they would hide the weak ones."""

    def standing(name: str) -> tuple[float, int]:
        entry = record["per_class"][name]
        return 2 if entry["recall"] is None else entry["recall"], -entry["n"]

    return sorted(record["per_class"], key=standing)


class Cell(NamedTuple):
    row: int
    column: int
    truth: str
    predicted: str
    rows: int
    out_of: int

    @property
    def shade(self) -> float:
        return round(self.rows / max(self.out_of, 1), 3)


def cells(record: Record, with_empty: bool = False) -> Iterator[Cell]:
    """The confusion matrix row by row, with the weakest class first."""
    order, codes = worst_first(record), {name: code for code, name in enumerate(record["classes"])}
    for row, truth in enumerate(order):
        counts, size = record["confusion"][codes[truth]], record["per_class"][truth]["n"]
        for column, predicted in enumerate(order):
            if (count := counts[codes[predicted]]) or with_empty:
                yield Cell(row, column, truth, predicted, count, size)


def largest_confusions(record: Record, most: int) -> list[Cell]:
    mistakes = (cell for cell in cells(record) if cell.row != cell.column)
    return heapq.nlargest(most, mistakes, key=lambda cell: (cell.rows, cell.shade))


@dataclass(frozen=True)
class Lines:
    """SVG points for each line. `named` ones get a colour and a place in the legend."""

    named: dict[str, str]
    others: list[str]
    top: float
    steps: tuple[int, int]


def recall_lines(history: list[Record], classes: list[str]) -> Lines:
    """Names the classes that end lowest."""
    last = [2 if value is None else value for value in history[-1]["recall"]]
    return _lines(history, "recall", classes, sorted(range(len(last)), key=last.__getitem__), 1.0)


def multiplier_lines(history: list[Record], record: Record) -> Lines | None:
    """Names the multipliers that end highest."""
    last = [value or 0 for value in history[-1]["multipliers"]]
    if not last:
        return None
    top = max(value or 0 for entry in history for value in entry["multipliers"])
    order = sorted(range(len(last)), key=lambda line: -last[line])
    return _lines(history, "multipliers", _multiplier_names(record, len(last)), order, top or 1.0)


def _multiplier_names(record: Record, count: int) -> list[str]:
    """The goal's own multipliers come first, and then one for each requirement."""
    classes, rules = record["classes"], [one["rule"] for one in record["requirements"]]
    own = {
        "min-recall": classes,
        "min-head-tail-recall": ["common classes", "rare classes"],
        "min-subgroup-recall": [
            f"{c} in {s}" for s in record.get("subgroups", ()) for c in classes
        ],
    }.get(record["objective"]["name"], [])
    if len(own) + len(rules) == count:
        return [*own, *rules]
    # A subgroup with no held-out row has multipliers, and no name in the record.
    return [f"multiplier {number + 1}" for number in range(count)]


def _lines(
    history: list[Record], key: str, names: list[str], order: list[int], top: float
) -> Lines:
    first, last = history[0]["step"], history[-1]["step"]

    def points(line: int) -> str:
        return " ".join(
            f"{PLOT_WIDTH * (entry['step'] - first) / max(last - first, 1):.0f},"
            f"{PLOT_HEIGHT * (1 - value / top):.1f}"
            for entry in history
            if (value := entry[key][line]) is not None
        )

    named = {names[line]: points(line) for line in order[:_NAMED_LINES]}
    return Lines(named, list(map(points, order[_NAMED_LINES:_MOST_LINES])), top, (first, last))
