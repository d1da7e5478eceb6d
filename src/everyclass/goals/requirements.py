"""Floors and caps, such as `recall[fraud]>=0.9` or `accuracy>=0.95`, and whether any classifier
could keep them all.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from everyclass.errors import InputError, choices_hint, named
from everyclass.goals.confusion import Confusion
from everyclass.goals.metrics import Accuracy, Answered

MEASURES = ("recall", "precision", "coverage")
OVERALL = {"accuracy": Accuracy(), "answered": Answered()}  # measures that name no class
GROUPS = ("@head", "@tail")
_RULE = re.compile(r"\s*([\w-]+)\s*(?:\[(.*)\])?\s*(>=|<=|≥|≤)\s*([^\s%]+)\s*(%?)\s*", re.DOTALL)
_MOST_NAMED = 6


@dataclass(frozen=True, eq=False)
class Requirement:
    """A bound on the mean of one measure over `members`, which is mostly a single class.

    For an overall measure the subject is empty, and all classes are members.
    """

    measure: str
    subject: str
    members: np.ndarray
    is_floor: bool
    bound: float

    @property
    def name(self) -> str:
        return self.measure if self.measure in OVERALL else f"{self.measure}[{self.subject}]"

    @property
    def rule(self) -> str:
        return f"{self.name}{'>=' if self.is_floor else '<='}{self.bound:.10g}"

    @property
    def sign(self) -> int:
        return 1 if self.is_floor else -1

    def value(self, confusion: Confusion) -> float:
        """NaN when no member is measured. A class that is never predicted has precision 0, and
        a model that never answers has accuracy 0.
        """
        if self.measure in OVERALL:
            value = np.nan_to_num(OVERALL[self.measure].value(confusion))
            return float(value) if confusion.measured.any() else np.nan
        values = getattr(confusion, self.measure)[self.members]
        if self.measure != "coverage":
            known = confusion.measured if self.measure == "recall" else confusion.has_precision
            values = np.nan_to_num(values[known[self.members]])
        return float(values.sum()) / len(values) if len(values) else np.nan

    def slack(self, confusion: Confusion) -> float:
        """How far inside the bound the metric is; negative when outside, 0 when not measured."""
        value = self.value(confusion)
        return 0.0 if np.isnan(value) else self.sign * (value - self.bound)

    def slopes(self, mix: np.ndarray) -> tuple[np.ndarray | float, np.ndarray | float]:
        """The derivatives of the bound's linear form by each member's recall and coverage.

        Precision ≥ a is linear as recall − a · coverage / mix ≥ 0, and accuracy likewise.
        """
        if self.measure == "accuracy":
            return self.sign * mix, -self.sign * self.bound
        if self.measure == "answered":
            return 0.0, self.sign
        weight = self.sign / len(self.members)
        if self.measure == "recall":
            return weight, 0.0
        if self.measure == "coverage":
            return 0.0, weight
        return weight, -weight * self.bound / np.maximum(mix[self.members], 1e-9)

    def tightened(self, rows: float, most: float) -> Requirement:
        """Moved inward by half a standard error of a share counted on `rows` rows, or far enough
        for a verdict of `met` where that is cheap.
        """
        error = np.sqrt(self.bound * (1 - self.bound) / max(rows, 1))
        room = 1 - self.bound if self.is_floor else self.bound
        margin = min(max(error / 2, min(2.5 * error, 0.015)), room / 3, most)
        return replace(self, bound=self.bound + self.sign * margin)


def slacks(requirements: Sequence[Requirement], confusion: Confusion) -> np.ndarray:
    """`slack` of each. There can be one for every class, and the tuner asks at every step."""
    by_class: dict[str, list[float]] = {}

    def slack(one: Requirement) -> float:
        if len(one.members) > 1:
            return one.slack(confusion)
        if one.measure not in by_class:
            values = getattr(confusion, one.measure)
            if one.measure == "precision":
                values = np.where(confusion.has_precision, np.fmax(values, 0), np.nan)
            by_class[one.measure] = values.tolist()
        value = by_class[one.measure][one.members[0]]
        return 0.0 if math.isnan(value) else one.sign * (value - one.bound)

    return np.array([slack(one) for one in requirements])


def find_class(name: str, classes: Sequence[str], place: str) -> int:
    if name in classes:
        return classes.index(name)
    raise InputError(f"{place} names {name!r}, which is not a class. {choices_hint(name, classes)}")


def parse_requirement(text: str, classes: Sequence[str], tail: np.ndarray) -> list[Requirement]:
    """One requirement, or one per class for `*`. A class that is named `*` or `@tail` wins."""
    match = _RULE.fullmatch(text)
    if not match or (match[2] is None and match[1].lower() in MEASURES):
        raise InputError(
            f"Cannot read the requirement {text!r}. Write it like 'recall[CLASS]>=0.9' or "
            "'accuracy>=0.9', with >= or <=, and in quotes so that the shell leaves it alone."
        )
    measure, subject, operator = match[1].lower(), (match[2] or "").strip(), match[3]
    if measure not in (*MEASURES, *OVERALL):
        raise InputError(
            f"The requirement {text!r} bounds {measure!r}, which cannot be required. "
            + choices_hint(measure, (*MEASURES, *OVERALL))
        )
    if measure in OVERALL and match[2] is not None:
        raise InputError(
            f"In the requirement {text!r}, {measure} is over all rows and takes no class. "
            f"Write it like '{measure}>=0.9', or bound the class's recall or precision."
        )
    try:
        bound = float(match[4].replace(",", ".")) / (100 if match[5] else 1)
    except ValueError:
        bound = np.nan
    if not 0 <= bound <= 1:
        raise InputError(
            f"The bound in the requirement {text!r} is not a number from 0 to 1. "
            "Write a share such as 0.9, or 90%."
        )
    if measure in OVERALL:
        targets = {"": np.arange(len(classes))}
    elif subject == "*" and subject not in classes:
        targets = {name: np.array([code]) for code, name in enumerate(classes)}
    elif subject in GROUPS and subject not in classes:
        targets = {subject: np.flatnonzero(tail == (subject == "@tail"))}
    else:
        targets = {subject: np.array([find_class(subject, classes, f"The requirement {text!r}")])}
    is_floor = operator in (">=", "≥")
    return [
        Requirement(measure, name, members, is_floor, bound) for name, members in targets.items()
    ]


def check_feasible(
    requirements: Sequence[Requirement],
    n_classes: int,
    mix: np.ndarray | None,
    abstains: bool = False,
) -> None:
    """`mix` is None while it is not known; then only what holds under every mix is checked."""
    abstains = abstains or any(one.measure == "answered" for one in requirements)
    if not requirements or _can_hold(requirements, n_classes, mix, abstains):
        return
    clash = list(requirements)
    if len(clash) <= 50:
        for requirement in requirements:
            others = [other for other in clash if other is not requirement]
            if others and not _can_hold(others, n_classes, mix, abstains):
                clash = others
    rules = named([requirement.rule for requirement in clash], _MOST_NAMED)
    raise InputError(
        f"These requirements cannot hold together: {rules}. {_reason(clash)} Loosen or drop one."
    )


def _reason(clash: list[Requirement]) -> str:
    if all(requirement.measure == "coverage" for requirement in clash):
        total = sum(requirement.bound * len(requirement.members) for requirement in clash)
        if all(requirement.is_floor for requirement in clash):
            return f"The coverage floors sum to {total:.4g}, past 1: a row gets one class."
        if not any(requirement.is_floor for requirement in clash):
            return f"The coverage caps sum to {total:.4g}, short of 1: every row gets a class."
    if len({requirement.measure for requirement in clash}) == 1:
        return "No value lies within all of these bounds."
    return "No confusion matrix gives these metrics under the class mix."


def _can_hold(
    requirements: Sequence[Requirement], n_classes: int, mix: np.ndarray | None, abstains: bool
) -> bool:
    """A linear program over each class's recall, precision and coverage, and the overall two."""
    from scipy import sparse
    from scipy.optimize import linprog

    recall, precision, coverage = (n_classes * MEASURES.index(name) for name in MEASURES)
    first = {"recall": recall, "precision": precision, "coverage": coverage}
    accuracy, answered = 3 * n_classes, 3 * n_classes + 1
    at_most: list[tuple[dict[int, float], float]] = []
    for requirement in requirements:
        sign, members, bound = requirement.sign, requirement.members, requirement.bound
        if requirement.measure in OVERALL:
            terms = {accuracy if requirement.measure == "accuracy" else answered: -float(sign)}
        else:
            terms = {first[requirement.measure] + code: -sign / len(members) for code in members}
        at_most.append((terms, -sign * bound))
        if mix is not None and requirement.measure == "accuracy":
            hits = {recall + code: -sign * mix[code] for code in members}
            at_most.append((hits | {answered: sign * bound}, 0))
        if mix is not None and requirement.measure == "precision" and len(members) == 1:
            code = members[0]
            at_most.append(({recall + code: -sign * mix[code], coverage + code: sign * bound}, 0))
    if mix is not None:
        for code in range(n_classes):
            at_most.append(({recall + code: mix[code], coverage + code: -1}, 0))
            # A class's false alarms are other classes' misses.
            hits = {recall + other: mix[other] for other in range(n_classes)}
            at_most.append(({**hits, recall + code: -mix[code], coverage + code: 1}, 1 - mix[code]))
    matrix = sparse.lil_array((len(at_most), answered + 1))
    for row, (terms, _) in enumerate(at_most):
        matrix[row, list(terms)] = list(terms.values())
    whole = np.zeros((1, answered + 1))
    whole[0, coverage : coverage + n_classes], whole[0, answered] = 1, -1
    limits = np.array([limit for _, limit in at_most]) + 1e-9
    bounds = [(0, 1)] * answered + [(0 if abstains else 1, 1)]
    result = linprog(np.zeros(answered + 1), matrix.tocsr(), limits, whole, [0], bounds=bounds)
    return result.status != 2
