"""Small networks for tables and embeddings: one per fold, side by side in batched products."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

_SCALE_PACE = 3.0


class FoldNetworks(nn.Module):
    """Maps (rows, features) to scores of shape (folds, rows, classes)."""

    def __init__(self, n_folds: int, widths: Sequence[int], seed: int) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        self.weights = nn.ParameterList(
            torch.randn(n_folds, width, next_width, generator=generator) / (3 * width) ** 0.5
            for width, next_width in pairwise(widths)
        )
        self.biases = nn.ParameterList(torch.zeros(n_folds, 1, width) for width in widths[1:])
        # A learnt scale per feature lets a network drop a useless column in a few steps.
        self.log_scales = nn.Parameter(torch.zeros(n_folds, widths[0], 1))

    def _weights(self) -> list[Tensor]:
        first, *rest = self.weights
        return [first * (_SCALE_PACE * self.log_scales).exp(), *rest]

    def forward(self, features: Tensor) -> Tensor:
        hidden = features.expand(len(self.log_scales), -1, -1)
        for depth, (weight, bias) in enumerate(zip(self._weights(), self.biases, strict=True)):
            hidden = torch.baddbmm(bias, hidden.relu() if depth else hidden, weight)
        return hidden

    def layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [
            (_stored(weight), _stored(bias))
            for weight, bias in zip(self._weights(), self.biases, strict=True)
        ]


def _stored(values: Tensor) -> np.ndarray:
    """A run that diverged still stores finite weights; the report then says that it collapsed."""
    return values.detach().nan_to_num(0, 0, 0).cpu().numpy()
