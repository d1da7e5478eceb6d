"""Stratified folds of the labeled rows."""

from __future__ import annotations

import numpy as np

from everyclass.training.rows import NEVER_HELD


def deal(codes: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """Each row's fold. Unlabeled rows, and a class's only row, are never held out."""
    shuffled = np.random.default_rng(seed).permutation(len(codes))
    can_be_held = (codes >= 0) & (np.bincount(codes + 1)[codes + 1] > 1)
    rows = shuffled[can_be_held[shuffled]]
    folds = np.full(len(codes), NEVER_HELD)
    folds[rows[np.argsort(codes[rows], kind="stable")]] = np.arange(len(rows)) % n_folds
    return folds
