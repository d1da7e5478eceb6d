"""Figures, goals and requirements in words that need no knowledge of the method."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from everyclass.evaluate.schema import (
    Assurance,
    Judgement,
    Measurements,
    Report,
    TradeOffPoint,
)
from everyclass.goals.goal import kind_of
from everyclass.goals.requirements import Requirement, parse_requirement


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
_MARGINS = {
    "met": "The rule keeps the margin that proves the requirements",
    "likely": "These labels cannot prove the requirements at a fair cost, so the rule keeps the "
    "margin under which each holds on new rows about nine times in ten",
    "none": "The requirements are out of reach with these labels: no margin is enough, and new "
    "rows may well break them",
}


def goal(name: str) -> GoalWords:
    kind, subject = kind_of(name), name.partition("[")[2][:-1]
    return GoalWords(kind.title.format(f"“{subject}”"), kind.meaning)


def parsed(rule: str, classes: list[str]) -> Requirement:
    """For its words alone: a record does not say which classes are the tail."""
    return parse_requirement(rule, classes, np.zeros(len(classes), dtype=bool))[0]


def requirement(one: Requirement, classes: list[str]) -> str:
    return _REQUIREMENTS[one.measure].format(
        bound=f"{'at least' if one.is_floor else 'at most'} {one.bound * 100:.8g}%",
        subject=f"“{one.subject}”" if one.subject in classes else _GROUPS.get(one.subject),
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


def worst_first(record: Measurements) -> list[str]:
    """Classes without a figure come last, or at 150 classes they would hide the weak ones."""

    def standing(name: str) -> tuple[float, int]:
        entry = record["per_class"][name]
        return 2 if entry["recall"] is None else entry["recall"], -entry["n"]

    return sorted(record["per_class"], key=standing)


def measured_on(record: Report, default: str) -> str:
    """The rows behind the figures. A fit counts the share answered on its pool, if it has one."""
    kind, behind_goal = record.get("measured_on", default), record["objective"]["n"]
    labeled = sum(entry["n"] for entry in record["per_class"].values())
    if "training" not in record or "answered" not in record or record["answered"]["n"] == labeled:
        return f"{behind_goal:,} {kind}"
    return f"{labeled:,} {kind}, and the share answered on {record['answered']['n']:,} unlabeled"


def sampling(record: Report) -> list[str]:
    """How the measured rows count, where they are no plain random sample."""
    if "sampling" not in record:
        return []
    found, sentences = record["sampling"], []
    if "periods" in found:
        sentences.append(
            "A model of earlier rows predicted each, and the intervals allow for change over time."
        )
    ways = [f"in {found['groups']:,} groups"] if "groups" in found else []
    if ways := ways + ["weighted"] * found["weighted"]:
        sentences.append(
            f"They are {' and '.join(ways)}, "
            f"and count as {found['effective_rows']:,} independent rows."
        )
    return sentences


def advice(entry: Judgement) -> str:
    """Why a requirement is open, or what would settle it."""
    if "reason" in entry or "to_settle" not in entry:
        return entry.get("reason", "")
    labels = entry["to_settle"]["labels"]
    if labels is None and entry.get("binds"):
        return "The rule is tuned to sit on this bound, so more labels alone will not settle it."
    if labels is None:
        return "The figure is too near the bound for more labels to settle it."
    return f"About {more_labels(entry)} would settle it."


def more_labels(entry: Judgement) -> str:
    name, labels = entry["to_settle"]["class"], entry["to_settle"]["labels"]
    rows = "random labels" if name is None else f"labels of {name!r}"
    if name is None and entry["rule"].startswith("coverage"):
        rows = "rows, labeled or not,"
    return f"{labels:,} more {rows.replace('labels', 'label', 1) if labels == 1 else rows}"


def margin(assurance: Assurance) -> str:
    """Records of formats 1 and 2 say only whether the margin for `met` was reached."""
    return assurance.get("margin", "met" if assurance["reached"] else "none")


def remarks(record: Report) -> list[str]:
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
        before, after = assurance["without"]["value"], record["objective"]["value"]
        words = amount(before, name), amount(after, name)
        is_felt = (assurance["cost"] or 0) > 0 and len(set(words)) > 1
        cost = " That takes the goal from {} to {}; --no-assure drops the margin.".format(*words)
        sentences.append(f"{_MARGINS[margin(assurance)]}.{cost if is_felt else ''}")
    if tries := record.get("tries"):
        sentences.append(
            f"The model was retuned {'once' if tries == 1 else f'{tries} times'}. Each try on the "
            "same rows is another chance of a `met` by luck, which only new rows rule out."
        )
    return sentences


def trade_offs(record: Report) -> list[tuple[Requirement, list[TradeOffPoint]]]:
    """The points of each requirement that has any at another bound. Requirements that move together
    are one, with * for their class.
    """
    found: dict[str, tuple[Requirement, dict[float, TradeOffPoint]]] = {}
    for point in record.get("trade_off", ()):
        one = parsed(point["rule"], record["classes"])
        one = replace(one, subject="*") if point["moves_with"] else one
        _, points = found.setdefault(one.rule, (one, {}))
        # The class that is furthest from its bound speaks for all.
        both = points.get(point["bound"], point), point
        points[point["bound"]] = min(
            both, key=lambda each: (each["value"] is None, one.sign * (each["value"] or 0))
        )
    return [(one, [*points.values()]) for one, points in found.values() if {*points} - {one.bound}]
