"""Figures, goals and requirements in words that need no knowledge of the method."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

Record = dict[str, Any]


class GoalWords(NamedTuple):
    title: str
    meaning: str


_GOALS = {
    "min-recall": GoalWords(
        "Recall of the weakest class",
        "The model finds some share of each class's rows. This is the lowest of those shares.",
    ),
    "mean-recall": GoalWords(
        "Mean recall",
        "The share of a class's rows that the model finds, with every class counting alike.",
    ),
    "min-head-tail-recall": GoalWords(
        "Recall of the weaker group of classes",
        "The common classes and the rare ones each have a mean recall. This is the lower one.",
    ),
    "min-subgroup-recall": GoalWords(
        "Recall of the weakest class in any subgroup",
        "The model finds some share of each class's rows in each subgroup. This is the lowest.",
    ),
    "accuracy": GoalWords("Accuracy", "The share of all rows that get the right class."),
    "macro-f1": GoalWords(
        "Mean F1 score", "High only if each class's rows are found, and with few false alarms."
    ),
    "mean-iou": GoalWords(
        "Mean overlap",
        "Of the rows that are of a class or predicted as it, the share that are both.",
    ),
    "g-mean": GoalWords(
        "Geometric mean of the recalls", "An average that falls quickly if any class is missed."
    ),
    "h-mean": GoalWords(
        "Harmonic mean of the recalls", "An average that stays close to the weakest classes."
    ),
    "q-mean": GoalWords(
        "Quadratic mean of the recalls", "An average in which large misses count the most."
    ),
    "cost": GoalWords("Mean cost per row", "Each mistake is priced as given. Lower is better."),
    "recall": GoalWords("Recall of {}", "The share of this class's rows that the model finds."),
    "precision": GoalWords(
        "Precision of {}", "How often the model is right when it predicts this class."
    ),
    "f1": GoalWords(
        "F1 score of {}", "High only if this class's rows are found, and with few false alarms."
    ),
}
_OWN_GOAL = GoalWords("Custom goal", "A function of the confusion matrix. Higher is better.")
_REQUIREMENTS = {
    "recall": "Find {bound} of the rows of {subject}",
    "precision": "Be right {bound} of the time when predicting {subject}",
    "coverage": "Predict {subject} for {bound} of all rows",
}
_GROUPS = {"@head": "the average common class", "@tail": "the average rare class"}
_RULE = re.compile(r"(\w+)\[(.*)\]([<>])=(\S+)", re.DOTALL)


def goal(name: str) -> GoalWords:
    kind, _, subject = name.partition("[")
    title, meaning = _GOALS.get(kind, _OWN_GOAL)
    return GoalWords(title.format(f"“{subject[:-1]}”"), meaning)


def requirement(rule: str, classes: list[str]) -> str:
    match = _RULE.fullmatch(rule)
    assert match is not None
    measure, subject, side, bound = match.groups()
    return _REQUIREMENTS[measure].format(
        bound=f"{'at least' if side == '>' else 'at most'} {float(bound) * 100:.8g}%",
        subject=f"“{subject}”" if subject in classes else _GROUPS[subject],
    )


def is_share(objective: str) -> bool:
    return objective != "cost" and goal(objective) != _OWN_GOAL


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
