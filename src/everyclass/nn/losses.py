"""The losses and masks of cost-sensitive self-training. Each returns one value per row.

`scores` and `targets` end in a class axis. `gain` is one K×K matrix, or one per row.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor


def _gain_rows(targets: Tensor, gain: Tensor) -> Tensor:
    """Gᵀt."""
    return targets @ gain if gain.ndim == 2 else (targets.unsqueeze(-1) * gain).sum(-2)


def weighted_loss(scores: Tensor, targets: Tensor, gain: Tensor) -> Tensor:
    """−Σᵢ (Gᵀt)ᵢ log softmax(s)ᵢ."""
    return -(_gain_rows(targets, gain) * scores.log_softmax(-1)).sum(-1)


def hybrid_loss(scores: Tensor, targets: Tensor, gain: Tensor) -> Tensor:
    """−Σᵢ (Mᵀt)ᵢ log softmax(s − log D)ᵢ, where G = MD and D = diag(G)."""
    diagonal = gain.diagonal(dim1=-2, dim2=-1)
    return weighted_loss(scores - diagonal.log(), targets, gain / diagonal.unsqueeze(-2))


def pseudo_labels(scores: Tensor, temperature: float = 0.0) -> Tensor:
    """softmax(s / T), which at T = 0 is one-hot."""
    if temperature > 0:
        return (scores / temperature).softmax(-1)
    return torch.zeros_like(scores).scatter_(-1, scores.argmax(-1, keepdim=True), 1.0)


def gain_divergence(scores: Tensor, targets: Tensor, gain: Tensor) -> Tensor:
    """KL(normalise(Gᵀt) ‖ softmax(s))."""
    wanted = _gain_rows(targets, gain)
    wanted = wanted / wanted.sum(-1, keepdim=True)
    return (torch.xlogy(wanted, wanted) - wanted * scores.log_softmax(-1)).sum(-1)


def kl_mask(scores: Tensor, targets: Tensor, gain: Tensor, threshold: float) -> Tensor:
    """Keep a row whose prediction is within τ of what its pseudo-label's gain asks for."""
    return gain_divergence(scores, targets, gain) <= threshold


def confidence_mask(scores: Tensor, threshold: float) -> Tensor:
    """FixMatch's mask: max softmax(s) ≥ exp(−τ)."""
    return scores.softmax(-1).amax(-1) >= math.exp(-threshold)
