"""A goal as the user states it, checked against the classes. This is what a model stores."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from everyclass.errors import InputError, choices_hint
from everyclass.goals import figures
from everyclass.goals.requirements import GROUPS, Requirement, find_class, parse_requirement

DEFAULT_OBJECTIVE = "min-recall"
CUSTOM = "custom"
OBJECTIVES = (
    "min-recall",
    "mean-recall",
    "min-head-tail-recall",
    "accuracy",
    "macro-f1",
    "g-mean",
    "h-mean",
    "q-mean",
    "mean-iou",
    "min-subgroup-recall",
    "cost",
    "recall[CLASS]",
    "precision[CLASS]",
    "f1[CLASS]",
)
_ONE_CLASS = re.compile(r"(recall|precision|f1)\s*\[(.*)\]", re.DOTALL | re.IGNORECASE)

ObjectiveLike = str | Callable[[Any], Any]


@dataclass(frozen=True, eq=False)
class Goal:
    """A figure to improve and the requirements on the way.

    `figure` is None for a user's own function once the model is loaded: no code is stored.
    """

    name: str
    figure: figures.Figure | None
    requirements: tuple[Requirement, ...]
    classes: tuple[str, ...]
    tail: np.ndarray

    @property
    def n_subgroups(self) -> int:
        """How many subgroups get a decision rule of their own."""
        return len(self.figure.groups) if isinstance(self.figure, figures.Worst) else 1

    @property
    def costs(self) -> np.ndarray | None:
        return self.figure.costs if isinstance(self.figure, figures.Cost) else None

    @property
    def is_one_class(self) -> bool:
        return _ONE_CLASS.fullmatch(self.name) is not None

    def to_json(self) -> dict[str, Any]:
        return {
            "objective": self.name,
            "require": [requirement.rule for requirement in self.requirements],
            "tail": [self.classes[code] for code in np.flatnonzero(self.tail)],
            "costs": None if self.costs is None else self.costs.tolist(),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any], classes: Sequence[str], n_subgroups: int) -> Goal:
        tail = _named_tail(stored["tail"], classes)
        costs = None if stored["costs"] is None else np.array(stored["costs"], dtype=float)
        name = stored["objective"]
        figure = None if name == CUSTOM else _figure(name, classes, tail, costs, n_subgroups)
        return cls(name, figure, _requirements(stored["require"], classes, tail), (*classes,), tail)


def state_goal(
    objective: ObjectiveLike | None,
    classes: Sequence[str],
    class_sizes: np.ndarray,
    *,
    require: str | Sequence[str] = (),
    tail: str | Sequence[str] | None = (),
    costs: np.ndarray | None = None,
    n_subgroups: int = 0,
) -> Goal:
    """Check a user's words. With no objective it is `cost` if there are costs, else the default."""
    if objective is None:
        objective = DEFAULT_OBJECTIVE if costs is None else "cost"
    in_tail = _named_tail(tail, classes) if _listed(tail) else _rarest_tenth(class_sizes)
    figure: figures.Figure
    if callable(objective):
        name, figure = CUSTOM, figures.Custom.of(objective, len(classes))
    else:
        name = objective_name(objective)
        figure = _figure(name, classes, in_tail, costs, n_subgroups)
    if costs is not None and name != "cost":
        raise InputError(
            f"--costs is only used by --objective cost, not by {name!r}. Drop one of the two."
        )
    requirements = _requirements(require, classes, in_tail)
    by_group = name == "min-head-tail-recall" or any(r.subject in GROUPS for r in requirements)
    if _listed(tail) and not by_group:
        raise InputError(
            "--tail is only used by --objective min-head-tail-recall, and by requirements on @head "
            "or @tail. Add one of those, or drop it."
        )
    return Goal(name, figure, requirements, (*classes,), in_tail)


def objective_name(text: str) -> str:
    """The usual spelling of an objective. It needs no data, so a typo is caught before reading."""
    text = str(text).strip()
    if match := _ONE_CLASS.fullmatch(text):
        return f"{match[1].lower()}[{match[2].strip()}]"
    name = text.lower().replace("_", "-")
    if name not in OBJECTIVES:
        raise InputError(f"Unknown objective {text!r}. {choices_hint(text, OBJECTIVES)}")
    return name


def _figure(
    name: str, classes: Sequence[str], tail: np.ndarray, costs: np.ndarray | None, n_subgroups: int
) -> figures.Figure:
    codes = np.arange(len(classes))
    members = codes >= 0
    if match := _ONE_CLASS.fullmatch(name):
        name, members = match[1], codes == find_class(match[2], classes, f"The objective {name!r}")
    if name == "cost":
        if costs is None or costs.shape != (len(classes),) * 2:
            raise InputError("The objective 'cost' needs a cost matrix. Give one with --costs.")
        return figures.Cost(costs)
    if name == "min-subgroup-recall":
        if not n_subgroups:
            raise InputError(f"The objective {name!r} needs a column. Name it with --subgroup.")
        return figures.Worst(np.arange(n_subgroups * len(classes)).reshape(n_subgroups, -1))
    named: dict[str, figures.Figure] = {
        "min-recall": figures.Worst(codes[None]),
        "min-head-tail-recall": figures.Worst(tail[None].astype(int)),
        "mean-recall": figures.MeanRecall(members),
        "recall": figures.MeanRecall(members),
        "g-mean": figures.MeanRecall(members, power=0),
        "h-mean": figures.MeanRecall(members, power=-1),
        "q-mean": figures.QMean(),
        "accuracy": figures.Accuracy(),
        "macro-f1": figures.Overlap(members, 0.5, 0.5),
        "f1": figures.Overlap(members, 0.5, 0.5),
        "mean-iou": figures.Overlap(members, 1.0, 1.0),
        "precision": figures.Overlap(members, 0.0, 1.0),
    }
    return named[name]


def _listed(given: Any) -> list[str]:
    """From nothing, one value or several."""
    if given is None:
        return []
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    return [str(one) for one in (given if is_several else [given])]


def _requirements(
    rules: str | Sequence[str], classes: Sequence[str], tail: np.ndarray
) -> tuple[Requirement, ...]:
    parsed = (one for rule in _listed(rules) for one in parse_requirement(rule, classes, tail))
    return tuple({requirement.rule: requirement for requirement in parsed}.values())


def _rarest_tenth(class_sizes: np.ndarray) -> np.ndarray:
    """Rounded up. Among classes of one size, the later name counts as the rarer."""
    rarest_last = np.argsort(-np.asarray(class_sizes, dtype=float), kind="stable")
    return np.isin(np.arange(len(class_sizes)), rarest_last[-math.ceil(len(class_sizes) / 10) :])


def _named_tail(names: str | Sequence[str] | None, classes: Sequence[str]) -> np.ndarray:
    tail = np.zeros(len(classes), dtype=bool)
    for entry in _listed(names):
        for name in [entry] if entry in classes else entry.split(","):
            tail[find_class(name.strip(), classes, "--tail")] = True
    if tail.all():
        raise InputError("--tail names every class, which leaves no head. Name only the rare ones.")
    return tail
