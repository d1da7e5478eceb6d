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

    The fields from `tuning_scores` on let another rule be tuned as the first was. Those scores are
    under the shipped blend, and `unseen_pool_scores` from folds that did not train on the row.
    `mix_errors` go with the classifier's mix, and `pool_mix` has the pool's shares and errors.
    The last four hold one value each, as the `Decider` and its `Rows` have it.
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
    tuning_scores: np.ndarray | None = None
    unseen_pool_scores: np.ndarray | None = None
    pool_subgroups: np.ndarray | None = None
    mix_errors: np.ndarray | None = None
    pool_mix: np.ndarray | None = None
    worth: np.ndarray | None = None
    forward: np.ndarray | None = None
    exact: np.ndarray | None = None
    pool_is_evidence: np.ndarray | None = None

    def __post_init__(self) -> None:
        (rows, size), pool = self.scores.shape, len(self.pool_scores)
        codes = ("labels", "parts", "fingerprints", "first_labels", "shown_subgroups", "groups")
        expected = {
            **dict.fromkeys(codes, ("iu", (rows,))),
            **dict.fromkeys(("scores", "tuning_scores"), ("f", (rows, size))),
            **dict.fromkeys(("pool_scores", "unseen_pool_scores"), ("f", (pool, size))),
            **dict.fromkeys(("forward", "exact", "pool_is_evidence"), ("b", (1,))),
            "weights": ("f", (rows,)),
            "measures": ("b", (rows,)),
            "pool_subgroups": ("iu", (pool,)),
            "mix_errors": ("f", (size,)),
            "pool_mix": ("f", (2, size)),
            "worth": ("f", (1,)),
        }
        for name, (kinds, shape) in expected.items():
            own = getattr(self, name)
            if own is not None and (own.dtype.kind not in kinds or own.shape != shape):
                raise ValueError(f"its {name} do not fit its scores")
            if own is not None and not np.isfinite(own).all():
                raise ValueError(f"its {name} are not all finite")
        if rows and not 0 <= self.labels.min() <= self.labels.max() < size:
            raise ValueError("its labels are of other classes")


@dataclass(frozen=True, eq=False)
class Groups(Part):
    """The hashes of the groups that the model has learnt from."""

    name: ClassVar[str] = "groups"

    hashes: np.ndarray
