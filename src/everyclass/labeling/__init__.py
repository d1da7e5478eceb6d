"""Which unlabeled rows are most worth a label, for a goal.

A row scores Σ need[c] · p[c] · (1 − p[c]): it may well be of a class in need, and the model is not
sure of it already. need = missed · (stake / labels)³, and each pick adds to the labels expected.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from numbers import Integral
from pathlib import Path

import numpy as np
import pyarrow as pa

from everyclass.data.dataset import Batch, find_columns, fingerprints
from everyclass.data.labels import UNLABELED, ClassIndex
from everyclass.data.plan import Plan
from everyclass.errors import InputError
from everyclass.goals import metrics
from everyclass.goals.confusion import Confusion
from everyclass.goals.goal import Goal
from everyclass.io.cells import as_text
from everyclass.io.formats import open_table
from everyclass.io.table import Data, Expected
from everyclass.model import Fitted
from everyclass.model.classifier import Classifier
from everyclass.report.verdicts import MET
from everyclass.report.wording import Record
from everyclass.settings import ReadOptions

# Steep, because a pool holds far more doubtful rows of the common classes than of the rare ones.
_STEEPNESS = 3
# A class's recall is drawn toward the mean as if by this many rows: three labels prove little.
_PRIOR_ROWS = 4
_LEAST_STAKE, _REQUIRED_STAKE = 0.1, 2.0
# A pick counts as at least this much of a label, or a class that the pool lacks would take all.
_LEAST_FIND = 0.25
ROW = "row"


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
    if isinstance(goal.metric, metrics.Worst):
        stakes = goal.metric.cell_weights(np.ones(goal.metric.size))[0]
    elif goal.metric is not None:
        mix = np.array([record["class_mix"][name] for name in goal.classes])
        stakes = np.ptp(goal.metric.gradient(Confusion.of(record["confusion"], mix)), axis=1)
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


class Pool:
    def __init__(self, data: Data, plan: Plan, label: str | None, options: ReadOptions) -> None:
        """`label` names the label column, if it is not named as in training."""
        if isinstance(data, str | os.PathLike) and (data == "-" or Path(data).is_fifo()):
            raise InputError(
                f"The pool {data} is a pipe, and it has to be read twice. Save it to a file first."
            )
        expected = Expected(plan.header, plan.label, not plan.named, every_row=True)
        self._plan, self._table = plan, open_table(data, options, expected)
        position = find_columns(plan, self._table).get(plan.label)
        if label is not None:
            position = self._table.require(str(label), "--label")
        self.label_columns = [] if position is None else [self._table.names[position]]

    def candidates(
        self, batches: Iterable[Batch], classifier: Classifier, by_subgroup: bool
    ) -> Iterator[Candidates]:
        """`batches` are this table's, with `label_columns` kept."""
        start, found, classes = 0, 0, ClassIndex(self._plan.classes)
        for batch in batches:
            is_open = ~batch.unreadable
            for name in self.label_columns:
                is_open &= classes.codes(batch.kept[name]) == UNLABELED
            rows = np.flatnonzero(is_open)
            inputs, subgroups = batch.rows.inputs[rows], np.full(len(rows), -1)
            if by_subgroup and batch.rows.subgroups is not None:
                subgroups = batch.rows.subgroups[rows]
            if len(rows):
                answers = classifier.predict(inputs, subgroups)
                marks = fingerprints(np.column_stack([batch.rows.identity[rows], subgroups]))
                yield Candidates(start + rows, marks, subgroups, *answers)
            start, found = start + len(is_open), found + len(rows)
        if not found:
            raise InputError(
                f"There is nothing to suggest: {self._table.source} has no readable row without a "
                f"label. Give rows whose {self._plan.label!r} is empty, or that lack this column."
            )

    def cells(self, positions: np.ndarray) -> dict[str, pa.Array]:
        """Those rows in that order: their number from 1, their cells, and room for a label."""
        ordered, start, parts = np.sort(positions), 0, []
        for chunk in self._table.chunks():
            own = ordered[(ordered >= start) & (ordered < start + len(chunk))] - start
            if len(own):
                parts.append(pa.table([c.take(own) for c in chunk.columns], self._table.names))
            start += len(chunk)
        rows = _joined(parts).take(np.searchsorted(ordered, positions))
        cells = {name: rows[name].combine_chunks() for name in rows.column_names}
        if not self.label_columns:
            cells.setdefault(self._plan.label, pa.nulls(len(positions), pa.string()))
        number = ROW
        while number in cells:
            number = f"pool_{number}"
        return {number: pa.array(positions + 1)} | cells


def _joined(parts: list[pa.Table]) -> pa.Table:
    """A column whose type changes from one chunk to the next becomes text."""
    columns = {}
    for name in parts[0].column_names:
        pieces = [part[name].combine_chunks() for part in parts]
        is_mixed = len({piece.type for piece in pieces}) > 1
        columns[name] = pa.concat_arrays(list(map(as_text, pieces)) if is_mixed else pieces)
    return pa.table(columns)


def suggest_rows(
    model: Fitted, data: Data, count: int, label: str | None, options: ReadOptions
) -> tuple[Pool, Candidates]:
    if not isinstance(count, Integral) or count < 1:
        raise InputError(f"-n is how many rows to suggest: 1 or more, not {count!r}.")
    pool = Pool(data, model.plan, label, options)
    needs = Needs.of(model.goal, model.record, model.plan.subgroups if model.by_subgroup else ())
    batches = model.read(data, options, pool.label_columns)
    rows = choose(pool.candidates(batches, model.classifier, model.by_subgroup), needs, count)
    if len(rows.positions) < count:
        logging.getLogger("everyclass").warning(
            f"The pool has only {len(rows.positions):,} distinct unlabeled rows."
        )
    return pool, rows
