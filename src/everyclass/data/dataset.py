"""What the readers return."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class Dataset:
    inputs: np.ndarray  # float32 (rows, features); finite or NaN; a category is its level's code
    labels: np.ndarray  # int64 codes into plan.classes, -1 for unlabeled
    subgroups: np.ndarray | None = None  # int64 codes into plan.subgroups, -1 for unseen
    rejected: int = 0
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Batch:
    """Consecutive rows to predict. Unreadable ones keep their place, with every input NaN."""

    inputs: np.ndarray
    subgroups: np.ndarray | None
    kept: dict[str, pa.Array]
    warnings: list[str]
    unreadable: np.ndarray


def shared_rows(a: Dataset, b: Dataset) -> int:
    """How many rows of `b` have the same inputs as some labeled row of `a`."""
    if a.inputs.shape[1] == 0:
        return 0
    known = _row_bytes(a.inputs[a.labels >= 0])
    return int(np.isin(_row_bytes(b.inputs), known).sum())


def _row_bytes(inputs: np.ndarray) -> np.ndarray:
    # Equal numbers must have equal bytes: -0.0 becomes 0.0, and every NaN the same infinity.
    rows = np.ascontiguousarray(inputs + np.float32(0))
    rows[np.isnan(rows)] = np.inf
    return rows.view(np.dtype((np.void, rows.itemsize * rows.shape[1]))).ravel()
