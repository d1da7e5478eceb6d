"""The quantities in the paper's Theorem 5, computed on a labeled sample.

P_i is the distribution of class i, and `weights` is a matrix w ≥ 0 of classes by classes.
"""

from __future__ import annotations

import numpy as np
from scipy.special import ndtr, ndtri

from everyclass.errors import InputError

LEAST_EXPANSION = 3.0


def weighted_error(weights: np.ndarray, truth: np.ndarray, predicted: np.ndarray) -> float:
    """Err(F) = Σ_ij w_ij P_i(F(x) ≠ j)."""
    row_weights = _per_row(weights, truth)
    return float(row_weights.sum() - row_weights[np.arange(len(truth)), predicted].sum())


def weighted_inconsistency(weights: np.ndarray, truth: np.ndarray, changes: np.ndarray) -> float:
    """Rc(F) = Σ_ij w_ij P_i(F changes under some augmentation of x); `changes` marks those x."""
    return float(_per_row(weights, truth).sum(axis=1) @ np.asarray(changes, dtype=bool))


def weighted_disagreement(
    weights: np.ndarray, truth: np.ndarray, predicted: np.ndarray, pseudo_labels: np.ndarray
) -> float:
    """L(F, F_pl) = Σ_ij w_ij P_i(F(x) ≠ F_pl(x))."""
    return weighted_inconsistency(weights, truth, np.not_equal(predicted, pseudo_labels))


def gaussian_expansion(mass: float, radius: float, dimension: int) -> float:
    """c(p) = Φ(Φ⁻¹(p) + h) / p with h = 2r√d, for N(m, I/d) and augmentation within radius r."""
    if not (0 < mass <= 1 and radius >= 0 and dimension >= 1):
        raise InputError(
            f"There is no expansion for mass {mass}, radius {radius} and dimension {dimension}. "
            "Give a mass in (0, 1], a radius from 0 up and a dimension from 1 up."
        )
    return float(ndtr(ndtri(mass) + 2 * radius * np.sqrt(dimension)) / mass)


def objective_weights(expansion: float) -> tuple[float, float]:
    """What multiplies L(F, F_pl) and Rc(F) in the objective: (γ+1)/(γ−1) and 2γ/(γ−1)."""
    if not expansion > 1:
        raise InputError(f"The objective needs an expansion above 1, not {expansion}.")
    return (expansion + 1) / (expansion - 1), 2 * expansion / (expansion - 1)


def error_bound(
    expansion: float, pseudo_error: float, best_error: float, best_inconsistency: float
) -> float | None:
    """Theorem 5's bound on the error of the objective's minimiser, or None unless γ > 3.

    2/(γ−1) Err(F_pl) + (γ+1)/(γ−1) Err(F*) + 4γ/(γ−1) Rc(F*), where the `expansion` is
    γ = c((Err(F_pl) + Err(F*)) / Σw).
    """
    if not expansion > LEAST_EXPANSION:
        return None
    total = 2 * pseudo_error + (expansion + 1) * best_error + 4 * expansion * best_inconsistency
    return total / (expansion - 1)


def _per_row(weights: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """w[i] / n_i for each row of class i, so that a sum over rows is one over the P_i."""
    weights = np.asarray(weights, dtype=float)
    sizes = np.bincount(truth, minlength=len(weights))
    if weights.shape != (len(sizes), len(sizes)) or not (weights >= 0).all():
        raise InputError(f"Give weights from 0 up, as a {len(sizes)} by {len(sizes)} matrix.")
    if (absent := np.flatnonzero((sizes == 0) & weights.any(axis=1))).size:
        raise InputError(f"Class {absent[0]} has weight but no row. Add rows of it to the sample.")
    return np.asarray((weights / np.maximum(sizes, 1)[:, None])[truth])
