"""A table to pick rows from: which rows still lack a label, and the cells of those picked."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from everyclass.data import Batch, Data, Plan, ReadOptions
from everyclass.data.cells import as_text
from everyclass.data.formats import open_table
from everyclass.data.labels import UNLABELED, ClassIndex
from everyclass.data.matching import find_columns
from everyclass.data.table import Expected
from everyclass.errors import InputError
from everyclass.model.classifier import Classifier
from everyclass.model.suggestion import Candidates

ROW = "row"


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
            inputs, subgroups = batch.inputs[rows], np.full(len(rows), -1)
            if by_subgroup and batch.subgroups is not None:
                subgroups = batch.subgroups[rows]
            if len(rows):
                answers = classifier.predict(inputs, subgroups)
                marks = _fingerprints(inputs[:, self._plan.identifying], subgroups)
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


def _fingerprints(inputs: np.ndarray, subgroups: np.ndarray) -> np.ndarray:
    rows = np.column_stack([inputs, subgroups.astype(inputs.dtype)])
    digests = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in rows)
    return np.frombuffer(b"".join(digests), dtype=np.uint64)


def _joined(parts: list[pa.Table]) -> pa.Table:
    """A column whose type changes from one chunk to the next becomes text."""
    columns = {}
    for name in parts[0].column_names:
        pieces = [part[name].combine_chunks() for part in parts]
        is_mixed = len({piece.type for piece in pieces}) > 1
        columns[name] = pa.concat_arrays(list(map(as_text, pieces)) if is_mixed else pieces)
    return pa.table(columns)
