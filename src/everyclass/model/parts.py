"""What a model keeps beside its classifier. None of it is a feature or a text of any row."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import ClassVar, Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Part:
    """Arrays that are stored under `name`. A field that is None is left out.

    A subclass checks in `__post_init__` that they fit together, and raises ValueError if not.
    """

    name: ClassVar[str]

    def arrays(self) -> dict[str, np.ndarray]:
        values = {one.name: getattr(self, one.name) for one in fields(self)}
        return {f"{self.name}/{n}": own for n, own in values.items() if own is not None}

    @classmethod
    def among(cls, arrays: dict[str, np.ndarray]) -> Self | None:
        start = f"{cls.name}/"
        own = {n.removeprefix(start): array for n, array in arrays.items() if n.startswith(start)}
        return cls(**own) if own else None


@dataclass(frozen=True, eq=False)
class HeldOut(Part):
    """Out-of-fold log likelihoods of the held-out rows, up to a constant per row, and those of the
    shipped model on a sample of the pool. The other arrays are those of `Rows`, for these rows.
    """

    name: ClassVar[str] = "held_out"

    scores: np.ndarray
    labels: np.ndarray
    parts: np.ndarray
    fingerprints: np.ndarray
    pool_scores: np.ndarray
    first_labels: np.ndarray | None = None
    shown_subgroups: np.ndarray | None = None
    groups: np.ndarray | None = None
    weights: np.ndarray | None = None
    measures: np.ndarray | None = None
