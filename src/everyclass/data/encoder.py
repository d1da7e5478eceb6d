"""Applies a plan to one table: finds its columns there and turns chunks into arrays."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from everyclass.data.columns import Cells
from everyclass.data.labels import subgroup_codes
from everyclass.data.plan import Plan
from everyclass.data.remarks import counted, listed
from everyclass.data.spelling import Spelling
from everyclass.data.table import NO_HEADER_HINT, Chunk, Table
from everyclass.errors import InputError, choices_hint


def locate(table: Table, header: Sequence[str], label: str, named: bool) -> dict[str, int]:
    """Where each of the training table's columns is in `table`; absent ones are left out.

    Columns go by name. Where either side has no names, they go by position.
    """
    by_name = {name: index for name in header if (index := table.find(name)) is not None}
    features = [name for name in header if name != label]
    if table.named and (named or any(name in by_name for name in features)):
        return by_name
    width = len(table.names)
    if width == len(header) + 1 and label not in header:
        header = [*header, label]
    for names in (header, features):
        if len(names) == width:
            return {name: index for index, name in enumerate(names)}
    raise InputError(
        f"{table.source} has {counted(width, 'column')}, but training had "
        f"{len(features)} besides the label. Without names on both sides, columns are matched by "
        "position: give the same columns in the same order."
    )


def require_columns(table: Table, names: Sequence[str], positions: dict[str, int]) -> None:
    missing = [name for name in names if name not in positions]
    if not missing:
        return
    unused = [name for index, name in enumerate(table.names) if index not in positions.values()]
    hint = choices_hint(missing[0], unused)
    hint = hint if hint.startswith("Did") else f"It has {listed(table.names)}."
    if not positions and table.header_line:
        hint += f" {NO_HEADER_HINT}"
    raise InputError(
        f"{table.source} lacks the column{'s' if len(missing) > 1 else ''} {listed(missing)}, "
        f"which the model needs. {hint} A column whose values are unknown may be left empty."
    )


class Encoder:
    def __init__(self, plan: Plan, spelling: Spelling, *, training: bool = False) -> None:
        self.plan, self.spelling, self.training = plan, spelling, training
        self.table = spelling.table
        self.positions = locate(self.table, plan.header, plan.label, plan.named)
        require_columns(self.table, [column.name for column in plan.columns], self.positions)
        self.width = len(plan.categories)

    def inputs(self, chunk: Chunk) -> np.ndarray:
        # Filled feature by feature and turned once, which is far kinder to the cache.
        features = np.empty((self.width, len(chunk)), dtype=np.float32)
        start = 0
        for column in self.plan.columns:
            index = self.positions[column.name]
            cells = Cells(chunk.columns[index], chunk.lines, index, self.spelling, self.training)
            block = column.encode(cells)
            features[start : start + block.shape[1]] = block.T
            start += block.shape[1]
        return np.ascontiguousarray(features.T)

    @property
    def has_subgroups(self) -> bool:
        return self.plan.subgroup in self.positions

    def subgroups(self, chunk: Chunk) -> np.ndarray:
        cells = chunk.columns[self.positions[str(self.plan.subgroup)]]
        return subgroup_codes(cells, self.plan.subgroups)
