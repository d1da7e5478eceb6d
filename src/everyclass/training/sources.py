"""Plain, weak and strong views of rows by index: the one place where kinds of data differ."""

from __future__ import annotations

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

_WEAK_SWAP, _STRONG_SWAP = 0.05, 0.15
_NOISE = 0.1  # in standard deviations


class Source(Protocol):
    """Views draw from `rng` alone, so that a step is repeated by repeating its seed."""

    def plain(self, rows: np.ndarray) -> Tensor: ...

    def weak(self, rows: np.ndarray, rng: np.random.Generator) -> Tensor: ...

    def strong(self, rows: np.ndarray, rng: np.random.Generator) -> Tensor: ...


class TableSource:
    """A view takes a share of a row's columns from another row, so that every value is one that
    its column really has, and adds a little noise. The strong view swaps more.
    """

    def __init__(self, features: np.ndarray, columns: np.ndarray, device: torch.device) -> None:
        self.features, self.columns = torch.from_numpy(features).to(device), columns
        self._noise = _NOISE * self.features.std(0)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.features.device)

    def plain(self, rows: np.ndarray) -> Tensor:
        return self.features[self._tensor(rows)]

    def weak(self, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        return self._noisy(rows, rng, _WEAK_SWAP)

    def strong(self, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        return self._noisy(rows, rng, _STRONG_SWAP)

    def _noisy(self, rows: np.ndarray, rng: np.random.Generator, share: float) -> Tensor:
        swapped = rng.random((len(rows), self.columns.max() + 1), dtype=np.float32) < share
        donors = self.plain(rng.integers(len(self.features), size=len(rows)))
        view = torch.where(self._tensor(swapped[:, self.columns]), donors, self.plain(rows))
        return view + self._noise * self._tensor(rng.standard_normal(view.shape, dtype=np.float32))
