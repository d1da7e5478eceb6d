"""A gain matrix: made safe to train with, and applied to decide."""

from __future__ import annotations

import numpy as np

MASKS = ("kl", "confidence")  # whether a pseudo-label is held against its gain, or against itself
_LEAST_DIAGONAL = 1e-3
_WIDEST_RANGE = 1e-8


def condition(gain: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """A gain with no negative entry, a positive diagonal and a fixed scale.

    Adding a constant to a row and scaling the whole leave the best decision alone. The floor on
    the diagonal does not, but only binds for a class that the gain has all but given up.
    Leading axes hold one matrix per subgroup.
    """
    gain = gain - np.minimum(gain.min(axis=-1, keepdims=True), 0)
    columns = np.einsum("i,...ij->...j", prior, gain)
    total = columns.sum(axis=-1, keepdims=True)
    total = np.where(total > 0, total, 1.0)
    floor = np.maximum(_LEAST_DIAGONAL * columns, _WIDEST_RANGE * total) / prior
    diagonal = np.arange(len(prior))
    gain[..., diagonal, diagonal] = np.maximum(gain[..., diagonal, diagonal], floor)
    return gain / np.einsum("i,...ij->...", prior, gain)[..., None, None]


def decide(probabilities: np.ndarray, gain: np.ndarray, subgroups: np.ndarray | None) -> np.ndarray:
    """argmax Gᵀp for each row, with `gain[subgroup]`. An unknown subgroup takes their mean."""
    if len(gain) == 1 or subgroups is None:
        return _best(probabilities, gain.mean(axis=0))
    decisions = np.empty(len(probabilities), dtype=np.int64)
    for subgroup in np.unique(subgroups):
        rows = subgroups == subgroup
        own = gain[subgroup] if subgroup >= 0 else gain.mean(axis=0)
        decisions[rows] = _best(probabilities[rows], own)
    return decisions


def _best(probabilities: np.ndarray, gain: np.ndarray) -> np.ndarray:
    if np.count_nonzero(gain) == np.count_nonzero(gain.diagonal()):
        return (probabilities * gain.diagonal()).argmax(axis=1)
    return (probabilities @ gain).argmax(axis=1)
