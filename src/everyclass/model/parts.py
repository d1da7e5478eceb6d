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
        values = {f"{self.name}/{one.name}": getattr(self, one.name) for one in fields(self)}
        return {name: np.atleast_1d(value) for name, value in values.items() if value is not None}

    @classmethod
    def among(cls, arrays: dict[str, np.ndarray]) -> Self | None:
        start = f"{cls.name}/"
        found = {n.removeprefix(start): array for n, array in arrays.items() if n.startswith(start)}
        scalars = {one.name for one in fields(cls) if isinstance(one.default, int | float)}
        values = {name: array.item() if name in scalars else array for name, array in found.items()}
        return cls(**values) if values else None


@dataclass(frozen=True, eq=False)
class Groups(Part):
    """The hashes of the groups that the model has learnt from."""

    name: ClassVar[str] = "groups"

    hashes: np.ndarray
