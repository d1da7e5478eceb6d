"""Refuse requirements that no classifier could satisfy together, however good the data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from everyclass.errors import InputError, named
from everyclass.goals.requirements import MEASURES, Requirement

_MOST_NAMED = 6


def check_feasible(
    requirements: Sequence[Requirement], n_classes: int, mix: np.ndarray | None
) -> None:
    """`mix` is None while it is not known; then only what holds under every mix is checked."""
    if not requirements or _can_hold(requirements, n_classes, mix):
        return
    clash = list(requirements)
    if len(clash) <= 50:
        for requirement in requirements:
            others = [other for other in clash if other is not requirement]
            if others and not _can_hold(others, n_classes, mix):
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
    return "No confusion matrix gives these figures under the class mix."


def _can_hold(requirements: Sequence[Requirement], n_classes: int, mix: np.ndarray | None) -> bool:
    """A linear program over each class's recall, precision and coverage."""
    recall, precision, coverage = (n_classes * MEASURES.index(name) for name in MEASURES)
    first = {"recall": recall, "precision": precision, "coverage": coverage}
    at_most: list[tuple[dict[int, float], float]] = []
    for requirement in requirements:
        sign, members, bound = requirement.sign, requirement.members, requirement.bound
        terms = {first[requirement.measure] + code: -sign / len(members) for code in members}
        at_most.append((terms, -sign * bound))
        if mix is not None and requirement.measure == "precision" and len(members) == 1:
            code = members[0]
            at_most.append(({recall + code: -sign * mix[code], coverage + code: sign * bound}, 0))
    if mix is not None:
        for code in range(n_classes):
            at_most.append(({recall + code: mix[code], coverage + code: -1}, 0))
            # A class's false alarms are other classes' misses.
            hits = {recall + other: mix[other] for other in range(n_classes)}
            at_most.append(({**hits, recall + code: -mix[code], coverage + code: 1}, 1 - mix[code]))
    matrix = sparse.lil_array((len(at_most), 3 * n_classes))
    for row, (terms, _) in enumerate(at_most):
        matrix[row, list(terms)] = list(terms.values())
    whole = np.zeros((1, 3 * n_classes))
    whole[0, coverage : coverage + n_classes] = 1
    limits = np.array([limit for _, limit in at_most]) + 1e-9
    result = linprog(np.zeros(3 * n_classes), matrix.tocsr(), limits, whole, [1], bounds=(0, 1))
    return result.status != 2
