"""What the readers return."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from everyclass.errors import counted


@dataclass(frozen=True)
class Dataset:
    inputs: np.ndarray  # float32 (rows, features); finite or NaN; a category is its level's code
    labels: np.ndarray  # int64 codes into plan.classes, -1 for unlabeled
    subgroups: np.ndarray | None = None  # int64 codes into plan.subgroups, -1 for unseen
    rejected: int = 0
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    identifying: slice = field(default_factory=lambda: slice(None))  # as in the plan


@dataclass(frozen=True)
class Batch:
    """Consecutive rows to predict. Unreadable ones keep their place, with every input NaN."""

    inputs: np.ndarray
    subgroups: np.ndarray | None
    kept: dict[str, pa.Array]
    warnings: list[str]
    unreadable: np.ndarray


def fingerprints(dataset: Dataset) -> np.ndarray:
    """64 bits for each labeled row's inputs, by which a model knows its training rows again."""
    # Equal numbers must have equal bytes: -0.0 becomes 0.0, and every NaN the same infinity.
    inputs = dataset.inputs[dataset.labels >= 0, dataset.identifying]
    rows = np.ascontiguousarray(inputs + np.float32(0), dtype="<f4")
    rows[np.isnan(rows)] = np.inf
    digests = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in rows if len(row))
    return np.frombuffer(b"".join(digests), dtype="<i8")


def sharing(dataset: Dataset, role: str, known: np.ndarray, other: str) -> list[str]:
    """A warning if labeled rows of `dataset` are among the fingerprints `known`."""
    count = int(np.isin(fingerprints(dataset), known).sum())
    rows = f"{counted(count, 'row')} of the {role} {'is' if count == 1 else 'are'}"
    return [f"{rows} also in the {other}, which flatters its figures."] if count else []
