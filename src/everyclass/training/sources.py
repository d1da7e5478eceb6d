"""Plain, weak and strong views of rows by index: the one place where kinds of data differ."""

from __future__ import annotations

from typing import Protocol

import numpy as np
import torch
from torch import Tensor


class Source(Protocol):
    """Views draw from `rng` alone, so that a step is repeated by repeating its seed."""

    def plain(self, rows: np.ndarray) -> Tensor: ...

    def weak(self, rows: np.ndarray, rng: np.random.Generator) -> Tensor: ...

    def strong(self, rows: np.ndarray, rng: np.random.Generator) -> Tensor: ...


class TableSource:
    """The weak view is the row with a little noise; the strong view also takes a share of its
    columns from another row, which keeps every value one that the column really has.
    """

    def __init__(
        self,
        features: np.ndarray,
        columns: np.ndarray,
        device: torch.device,
        swap: float,
        noise: float,
    ) -> None:
        self.features = torch.from_numpy(features).to(device)
        self.columns, self.swap, self.noise = columns, swap, noise

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.features.device)

    def plain(self, rows: np.ndarray) -> Tensor:
        return self.features[self._tensor(rows)]

    def weak(self, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        return self._noisy(rows, rng, self.noise)

    def strong(self, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        return self._noisy(rows, rng, self.swap)

    def _noisy(self, rows: np.ndarray, rng: np.random.Generator, swap: float) -> Tensor:
        swapped = rng.random((len(rows), self.columns.max() + 1), dtype=np.float32) < swap
        donors = self.plain(rng.integers(len(self.features), size=len(rows)))
        return torch.where(self._tensor(swapped[:, self.columns]), donors, self.plain(rows))
