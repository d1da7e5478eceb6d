"""The losses and masks of cost-sensitive self-training, one value per row, and the module that
holds the multipliers and the gain that follows from them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from everyclass.errors import InputError
from everyclass.goals.confusion import Confusion
from everyclass.goals.decision import condition
from everyclass.goals.lagrangian import Lagrangian, Multipliers, Steering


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


class SteeredLoss(nn.Module):
    """What our own loop and the public `CSSTLoss` share. It checks none of its input."""

    gain: Tensor
    pool_gain: Tensor

    def __init__(
        self,
        objective: Lagrangian,
        steering: Steering,
        pool_prior: np.ndarray,
        *,
        mask: str,
        threshold: float,
        temperature: float,
        unlabeled_weight: float,
    ) -> None:
        super().__init__()
        self.objective, self.steering, self.pool_prior = objective, steering, pool_prior
        self.mask, self.threshold, self.temperature = mask, threshold, temperature
        self.unlabeled_weight = unlabeled_weight
        self.register_buffer("gain", torch.empty(0), persistent=False)
        self.register_buffer("pool_gain", torch.empty(0), persistent=False)
        self._adopt(objective.start())

    @torch.inference_mode(False)  # a gain made during evaluation is trained with afterwards
    def _adopt(self, multipliers: Multipliers) -> None:
        self.multipliers = multipliers
        prior = self.objective.prior
        gain = self.objective.gain(multipliers)
        self.gain, self._scale = self._ready(gain, prior)
        rescaled = gain * (prior / self.pool_prior)[:, None]
        self.pool_gain, self._pool_scale = self._ready(rescaled, self.pool_prior)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow a model to its device but not to half precision, where small gains are 0."""
        super()._apply(fn, recurse)
        if self.gain.dtype != torch.float32:
            self._adopt(self.multipliers)
        return self

    def _ready(self, gain: np.ndarray, prior: np.ndarray) -> tuple[Tensor, float]:
        """The gain, and the factor that gives a row a mean weight of 1 as in cross-entropy."""
        anchor, balanced = self.steering.anchor, np.diag(1 / prior / len(prior))
        gain = (1 - anchor) * condition(gain, prior) + anchor * balanced
        weight = np.mean((prior @ gain / gain.diagonal(axis1=1, axis2=2)).sum(-1))
        return torch.tensor(gain, dtype=torch.float32, device=self.gain.device), 1 / float(weight)

    @staticmethod
    def _per_row(gain: Tensor, scores: Tensor, subgroups: Tensor | None) -> Tensor:
        gain = gain.to(scores.device, torch.float32)
        return gain[0] if len(gain) == 1 or subgroups is None else gain[subgroups]

    def labeled(self, scores: Tensor, labels: Tensor, subgroups: Tensor | None = None) -> Tensor:
        """The loss of each labeled row."""
        with torch.autocast(scores.device.type, enabled=False):
            targets = nn.functional.one_hot(labels.long(), scores.shape[-1]).float()
            gain = self._per_row(self.gain, scores, subgroups)
            return self._scale * hybrid_loss(scores.float(), targets, gain)

    def select(self, weak: Tensor, subgroups: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each unlabeled row's pseudo-label, and whether the mask keeps it."""
        with torch.autocast(weak.device.type, enabled=False):
            weak = weak.detach().float()
            targets = pseudo_labels(weak, self.temperature)
            if self.mask == "confidence":
                return targets, confidence_mask(weak, self.threshold)
            gain = self._per_row(self.pool_gain, weak, subgroups)
            return targets, kl_mask(weak, targets, gain, self.threshold)

    def unlabeled(self, strong: Tensor, targets: Tensor, subgroups: Tensor | None = None) -> Tensor:
        """The weighted loss of each unlabeled row, before the mask."""
        with torch.autocast(strong.device.type, enabled=False):
            gain = self._per_row(self.pool_gain, strong, subgroups)
            loss = hybrid_loss(strong.float(), targets, gain)
            return self.unlabeled_weight * self._pool_scale * loss

    def steer(self, measured: Confusion) -> None:
        self._adopt(self.objective.update(self.multipliers, measured, self.steering))

    def expect(self, pool_prior: np.ndarray, mix: np.ndarray) -> None:
        """Go on with another class prior for the unlabeled rows, and for those to be met."""
        self.pool_prior, self.objective = pool_prior, replace(self.objective, mix=mix)
        self._adopt(self.multipliers)

    def get_extra_state(self) -> Tensor:
        """One tensor, so that the state survives `weights_only` loading and safetensors."""
        return torch.from_numpy(np.concatenate([part.ravel() for part in self._parts()]))

    def set_extra_state(self, state: Any) -> None:
        parts = self._parts()
        ends = np.cumsum([part.size for part in parts])
        if len(state) != ends[-1]:
            raise InputError("These multipliers were saved for another goal or other classes.")
        flat = np.split(state.double().cpu().numpy().copy(), ends[:-1])
        worst, required, counts, pace, last_move = flat
        average = Confusion(counts.reshape(parts[2].shape), self.objective.mix)
        self._adopt(Multipliers(worst, required, average, pace, last_move))

    def _parts(self) -> list[np.ndarray]:
        state = self.multipliers
        return [state.worst, state.required, state.average.counts, state.pace, state.last_move]
