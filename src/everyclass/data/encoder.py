"""Applies a plan to one table: turns its chunks into arrays."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from everyclass.data.columns import Cells
from everyclass.data.labels import subgroup_codes
from everyclass.data.matching import find_columns, require_columns
from everyclass.data.plan import Plan
from everyclass.data.remarks import quoted
from everyclass.data.spelling import Spelling
from everyclass.data.table import Chunk
from everyclass.encoders.progress import Progress


class RowEncoder:
    """`rows` is the size of the table, if it is known."""

    def __init__(
        self, plan: Plan, spelling: Spelling, *, training: bool = False, rows: int | None = None
    ) -> None:
        self.plan, self.spelling, self.training = plan, spelling, training
        self.table = spelling.table
        self.positions = find_columns(plan, self.table)
        require_columns(self.table, [column.name for column in plan.columns], self.positions)
        self.width = len(plan.categories)
        self.rejected = 0
        doing = "Reading" if plan.network_column else "Embedding"
        self._progress = [
            Progress(f"{quoted(column.name)} of {self.table.source}", rows, doing)
            for column in plan.columns
        ]

    def inputs(self, chunk: Chunk) -> np.ndarray:
        return self.encode(chunk)[0]

    def encode(self, chunk: Chunk) -> tuple[np.ndarray, dict[int, str]]:
        """The features, and the reason for each row that turns out to be of no use."""
        # Filled feature by feature and turned once, which is far kinder to the cache.
        features = np.empty((self.width, len(chunk)), dtype=np.float32)
        faults: dict[int, str] = {}
        start = 0
        for column, progress in zip(self.plan.columns, self._progress, strict=True):
            index = self.positions[column.name]
            cells = Cells(
                chunk.columns[index],
                chunk.lines,
                index,
                self.spelling,
                self.training,
                alone=len(self.plan.columns) == 1,
                faults=faults,
                advance=progress,
            )
            block = column.encode(cells)
            features[start : start + block.shape[1]] = block.T
            start += block.shape[1]
        features[:, list(faults)] = np.nan
        return np.ascontiguousarray(features.T), faults

    def usable(self, chunk: Chunk) -> tuple[np.ndarray, Chunk]:
        """The features and the chunk, both without the rows that are of no use."""
        inputs, faults = self.encode(chunk)
        self.rejected += len(faults)
        chunk = replace(chunk, faults=faults)
        return inputs[chunk.sound()] if faults else inputs, chunk.without_faults()

    @property
    def has_subgroups(self) -> bool:
        return self.plan.subgroup in self.positions

    def subgroups(self, chunk: Chunk) -> np.ndarray:
        cells = chunk.columns[self.positions[str(self.plan.subgroup)]]
        return subgroup_codes(cells, self.plan.subgroups)
