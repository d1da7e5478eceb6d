"""Figures, goals and requirements in words that need no knowledge of the method."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from everyclass.goals.goal import kind_of

Record = dict[str, Any]


class GoalWords(NamedTuple):
    title: str
    meaning: str


_REQUIREMENTS = {
    "recall": "Find {bound} of the rows of {subject}",
    "precision": "Be right {bound} of the time when predicting {subject}",
    "coverage": "Predict {subject} for {bound} of all rows",
    "accuracy": "Be right in {bound} of the answers",
    "answered": "Answer {bound} of all rows",
}
_GROUPS = {
    "@head": "the average common class",
    "@tail": "the average rare class",
    "*": "each class",
}
_RULE = re.compile(r"(\w+)(?:\[(.*)\])?([<>])=(\S+)", re.DOTALL)


def goal(name: str) -> GoalWords:
    kind, subject = kind_of(name), name.partition("[")[2][:-1]
    return GoalWords(kind.title.format(f"“{subject}”"), kind.meaning)


def parts_of(rule: str) -> tuple[str, str | None, str, float]:
    """The measure, the subject if it has one, the side as < or >, and the bound."""
    match = _RULE.fullmatch(rule)
    assert match is not None
    return match[1], match[2], match[3], float(match[4])


def requirement(rule: str, classes: list[str]) -> str:
    measure, subject, side, bound = parts_of(rule)
    return _REQUIREMENTS[measure].format(
        bound=f"{'at least' if side == '>' else 'at most'} {bound * 100:.8g}%",
        subject=f"“{subject}”" if subject in classes else _GROUPS.get(subject or ""),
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


def advice(entry: Record) -> str:
    """Why a requirement is open, or what would settle it."""
    if "reason" in entry or "to_settle" not in entry:
        return entry.get("reason", "")
    labels = entry["to_settle"]["labels"]
    if labels is None and entry.get("binds"):
        return "The rule is tuned to sit on this bound, so more labels alone will not settle it."
    if labels is None:
        return "The figure is too near the bound for more labels to settle it."
    return f"About {more_labels(entry)} would settle it."


def more_labels(entry: Record) -> str:
    name, labels = entry["to_settle"]["class"], entry["to_settle"]["labels"]
    rows = "random labels" if name is None else f"labels of {name!r}"
    if name is None and parts_of(entry["rule"])[0] == "coverage":
        rows = "rows, labeled or not,"
    return f"{labels:,} more {rows.replace('labels', 'label', 1) if labels == 1 else rows}"


def remarks(record: Record) -> list[str]:
    """What else bears on how to read the figures."""
    sentences, name = [], record["objective"]["name"]
    if unknown := record.get("unknown_class"):
        sentences.append(
            f"Rows of a class that the model does not know ({unknown['n']:,}) count against "
            "precision and accuracy."
        )
    if corrected := record.get("corrected"):
        sentences.append(
            "The figures are on the labels as first given. On the corrected ones, which flatter "
            f"the model, the goal is {amount(corrected['objective']['value'], name)}, mean recall "
            f"{percent(corrected['mean_recall']['value'])} and accuracy "
            f"{percent(corrected['accuracy']['value'])}."
        )
    if assurance := record.get("assurance"):
        before, after = (
            amount(e["value"], name) for e in (assurance["without"], record["objective"])
        )
        if not assurance["reached"]:
            sentences.append("--assure found no margin that is enough, so the rule has none.")
        elif before == after:
            sentences.append("--assure cost nothing: the goal's value is the same without it.")
        else:
            sentences.append(
                f"--assure left a margin at the bounds, and took the goal from {before} to {after}."
            )
    if tries := record.get("tries"):
        sentences.append(
            f"The model was retuned {'once' if tries == 1 else f'{tries} times'}. Each try on the "
            "same rows is another chance of a `met` by luck, which only new rows rule out."
        )
    return sentences


def trade_offs(record: Record) -> dict[str, list[Record]]:
    """The points of each requirement. Those that move together are one, with * for their class."""
    found: dict[str, dict[float, Record]] = {}
    for point in record.get("trade_off", ()):
        measure, _, side, bound = parts_of(rule := point["rule"])
        rule = f"{measure}[*]{side}={bound:.10g}" if point["moves_with"] else rule
        # The class that is furthest from its bound speaks for all.
        points, sign = found.setdefault(rule, {}), 1 if side == ">" else -1
        both = points.get(point["bound"], point), point
        points[point["bound"]] = min(
            both, key=lambda one: (one["value"] is None, sign * (one["value"] or 0))
        )
    return {rule: list(points.values()) for rule, points in found.items()}
