"""Figures, goals and requirements in words that need no knowledge of the method."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from everyclass.goals.metrics import kind_of

Record = dict[str, Any]


class GoalWords(NamedTuple):
    title: str
    meaning: str


_REQUIREMENTS = {
    "recall": "Find {bound} of the rows of {subject}",
    "precision": "Be right {bound} of the time when predicting {subject}",
    "coverage": "Predict {subject} for {bound} of all rows",
}
_GROUPS = {"@head": "the average common class", "@tail": "the average rare class"}
_RULE = re.compile(r"(\w+)\[(.*)\]([<>])=(\S+)", re.DOTALL)


def goal(name: str) -> GoalWords:
    kind, subject = kind_of(name), name.partition("[")[2][:-1]
    return GoalWords(kind.title.format(f"“{subject}”"), kind.meaning)


def requirement(rule: str, classes: list[str]) -> str:
    match = _RULE.fullmatch(rule)
    assert match is not None
    measure, subject, side, bound = match.groups()
    return _REQUIREMENTS[measure].format(
        bound=f"{'at least' if side == '>' else 'at most'} {float(bound) * 100:.8g}%",
        subject=f"“{subject}”" if subject in classes else _GROUPS[subject],
    )


def is_share(objective: str) -> bool:
    return kind_of(objective).is_share


def percent(share: float | None, digits: int = 1) -> str:
    """Never rounded to none or all when it is neither."""
    if share is None:
        return "n/a"
    step = 10.0**-digits
    if 1e-9 < 100 * share < step:
        return f"{100 * share:.1g}%" if share >= 1e-5 else "<0.001%"
    if 1e-9 < 100 * (1 - share) < step / 2:
        return f">{100 - step:.{digits}f}%"
    return f"{100 * share:.{digits}f}%"


def amount(value: float | None, objective: str) -> str:
    if value is None or is_share(objective):
        return percent(value)
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def span(interval: list[float] | None) -> str:
    """Short enough for a table. Narrow intervals keep a decimal."""
    if interval is None:
        return ""
    low, high = interval
    digits = 0 if high - low > 0.02 else 1
    return f"{100 * low:.{digits}f}–{100 * high:.{digits}f}%"


def worst_first(record: Record) -> list[str]:
    """Classes without a figure come last, or at 150 classes they would hide the weak ones."""

    def standing(name: str) -> tuple[float, int]:
        entry = record["per_class"][name]
        return 2 if entry["recall"] is None else entry["recall"], -entry["n"]

    return sorted(record["per_class"], key=standing)


def sampling(record: Record) -> list[str]:
    """How the measured rows count, where they are no plain random sample."""
    found, sentences = record.get("sampling", {}), []
    if "periods" in found:
        sentences.append(
            "A model of earlier rows predicted each, and the intervals allow for change over time."
        )
    ways = [f"in {found['groups']:,} groups"] if "groups" in found else []
    if ways := ways + ["weighted"] * found.get("weighted", False):
        sentences.append(
            f"They are {' and '.join(ways)}, "
            f"and count as {found['effective_rows']:,} independent rows."
        )
    return sentences
