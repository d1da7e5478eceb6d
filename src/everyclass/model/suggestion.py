"""Which unlabeled rows are most worth a label, for a goal.

A row scores Σ need[c] · p[c] · (1 − p[c]): it may well be of a class in need, and the model is not
sure of it already. need = missed · (stake / labels)³, and each pick adds to the labels expected.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np

from everyclass.goals import figures
from everyclass.goals.confusion import Confusion
from everyclass.goals.goal import Goal
from everyclass.report.verdicts import MET
from everyclass.report.wording import Record

# Steep, because a pool holds far more doubtful rows of the common classes than of the rare ones.
_STEEPNESS = 3
# A class's recall is drawn toward the mean as if by this many rows: three labels prove little.
_PRIOR_ROWS = 4
_LEAST_STAKE, _REQUIRED_STAKE = 0.1, 2.0
# A pick counts as at least this much of a label, or a class that the pool lacks would take all.
_LEAST_FIND = 0.25


@dataclass(frozen=True, eq=False)
class Candidates:
    """Unlabeled rows. Those with equal `fingerprints` are copies of each other."""

    positions: np.ndarray
    fingerprints: np.ndarray
    subgroups: np.ndarray
    codes: np.ndarray
    probabilities: np.ndarray

    def take(self, rows: np.ndarray) -> Candidates:
        return Candidates(*(getattr(self, field.name)[rows] for field in fields(self)))

    def joined(self, other: Candidates) -> Candidates:
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return Candidates(*map(np.concatenate, pairs))

    @property
    def doubt(self) -> np.ndarray:
        return self.probabilities * (1 - self.probabilities)


@dataclass(frozen=True, eq=False)
class Needs:
    """`missed` and `labels` are (subgroups, classes). Their last row is for all subgroups."""

    stakes: np.ndarray
    missed: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, goal: Goal, record: Record, subgroups: tuple[str, ...]) -> Needs:
        """From a fit's record. `subgroups` names those that have a decision rule of their own."""
        nothing = {"confusion": np.zeros_like(record["confusion"])}
        parts = [record.get("subgroups", {}).get(name, nothing) for name in subgroups]
        counts = np.array([part["confusion"] for part in [*parts, record]], dtype=float)
        rows, hits = counts.sum(axis=2), counts.diagonal(axis1=1, axis2=2)
        usual = np.mean((hits[-1] + 0.5) / (rows[-1] + 1))
        missed = 1 - (hits + _PRIOR_ROWS * usual) / (rows + _PRIOR_ROWS)
        trained_on = [record["training"]["labels"][name] for name in goal.classes]
        return cls(_stakes(goal, record), missed, np.vstack([rows[:-1] + 1, trained_on]))


def _stakes(goal: Goal, record: Record) -> np.ndarray:
    """How much the goal and the open requirements depend on each class."""
    stakes = np.ones(len(goal.classes))
    if isinstance(goal.figure, figures.Worst):
        stakes = goal.figure.cell_weights(np.ones(goal.figure.size))[0]
    elif goal.figure is not None:
        mix = np.array([record["class_mix"][name] for name in goal.classes])
        stakes = np.ptp(goal.figure.gradient(Confusion.of(record["confusion"], mix)), axis=1)
    stakes = np.maximum(stakes / (stakes.max() or 1), _LEAST_STAKE)
    for requirement, judged in zip(goal.requirements, record["requirements"], strict=True):
        if judged["verdict"] != MET and requirement.measure != "coverage":
            stakes[requirement.members] = _REQUIRED_STAKE
    return stakes


def choose(batches: Iterable[Candidates], needs: Needs, count: int) -> Candidates:
    """The best rows first; fewer than `count` if the pool has no more distinct ones."""
    rows = None
    for batch in batches:
        rows = _shortlist(batch if rows is None else rows.joined(batch), 2 * count)
    assert rows is not None
    doubt, labels = rows.doubt, needs.labels.copy()
    scores, chosen = np.empty(len(doubt)), list[int]()
    members = {one: np.flatnonzero(rows.subgroups == one) for one in np.unique(rows.subgroups)}
    doubts = {one: doubt[own] for one, own in members.items()}

    def need(subgroup: int) -> np.ndarray:
        return needs.missed[subgroup] * (needs.stakes / labels[subgroup]) ** _STEEPNESS

    stale = list(members)
    for _ in range(min(count, len(doubt))):
        for subgroup in stale:
            scores[members[subgroup]] = doubts[subgroup] @ need(subgroup)
        scores[chosen] = -1
        best = int(scores.argmax())
        subgroup, found = rows.subgroups[best], rows.probabilities[best].copy()
        wanted = (doubt[best] * need(subgroup)).argmax()
        found[wanted] = max(found[wanted], _LEAST_FIND)
        labels[subgroup] += found
        chosen.append(best)
        stale = [subgroup]
    return rows.take(np.array(chosen, dtype=int))


def _shortlist(rows: Candidates, most: int) -> Candidates:
    """Each class's most doubtful rows in each subgroup, so that memory is not the pool's size."""
    rows = rows.take(np.sort(np.unique(rows.fingerprints, return_index=True)[1]))
    doubt, stays = rows.doubt, np.zeros(len(rows.positions), dtype=bool)
    for subgroup in np.unique(rows.subgroups):
        own = np.flatnonzero(rows.subgroups == subgroup)
        stays[own[np.argpartition(-doubt[own], min(most, len(own)) - 1, axis=0)[:most]]] = True
    return rows.take(stays)
