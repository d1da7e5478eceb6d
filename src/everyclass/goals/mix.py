"""Estimate the class mix of unlabeled rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from everyclass.goals.calibration import normalised, softmax
from everyclass.goals.confusion import ratio

LEAST_SHARE = 1e-6
_ALIGNMENT = 0.5


@dataclass(frozen=True, eq=False)
class Mix:
    """Class shares, and their standard errors where they are estimated."""

    shares: np.ndarray
    errors: np.ndarray | None = None

    @classmethod
    def given(cls, weights: np.ndarray) -> Mix:
        return cls(normalised(np.maximum(normalised(weights), LEAST_SHARE)))

    @classmethod
    def sampled(cls, class_sizes: np.ndarray) -> Mix:
        """The mix of the population that these rows were drawn from."""
        shares = normalised(class_sizes)
        return cls(shares, np.sqrt(shares * (1 - shares) / class_sizes.sum()))


def likeliest_mix(scores: np.ndarray, start: np.ndarray) -> np.ndarray:
    """EM on calibrated log likelihoods, with half a row per class so that none vanishes."""
    likelihoods, mix = softmax(scores), start
    for _ in range(1000):
        expected = mix * (1 / (likelihoods @ mix) @ likelihoods)
        mix, before = normalised(expected + 0.5), mix
        if np.abs(mix / before - 1).max() < 1e-4:
            break
    return mix


def alignment(scores: np.ndarray, mix: np.ndarray) -> np.ndarray:
    """A bias per class that moves the pool's mean probabilities toward the pool's mix.

    A learner that has seen five rows of a class finds too little of it, and held-out rows are too
    few to say how much too little. It goes part of the way, as the mix is only an estimate.
    """
    likelihoods, weights = softmax(scores), mix
    for _ in range(30):
        weights = normalised(mix / (1 / (likelihoods @ weights) @ likelihoods + 1e-12))
    bias = np.log(weights / mix)
    bias -= np.median(bias)
    if np.mean(np.abs(bias) > 2) > 0.1:  # no learner is that far off: the mix must be wrong
        return np.zeros(len(mix))
    return _ALIGNMENT * np.clip(bias, -1.5, 1.5)


def estimate_mix(
    pool_scores: np.ndarray,
    pool_outputs: np.ndarray,
    held_outputs: np.ndarray,
    labels: np.ndarray,
    class_sizes: np.ndarray,
) -> Mix:
    """Start from the labeled rows' mix, and leave it as far as the pool shows a real change.

    EM is precise but trusts the calibration. So a test that does not decides how much to believe
    it: under an unchanged mix, a learner's mean output is the same on the pool as on held-out rows.
    """
    labeled = Mix.sampled(class_sizes)
    assert labeled.errors is not None
    prior, n_classes = labeled.shares, len(class_sizes)
    sizes = np.bincount(labels, minlength=n_classes)
    means, squares = np.zeros((2, n_classes, n_classes))
    np.add.at(means, labels, held_outputs / sizes[labels, None])
    np.add.at(squares, labels, held_outputs**2 / sizes[labels, None])
    means[sizes == 0] = np.eye(n_classes)[sizes == 0] / 2
    variances = np.maximum(squares - means**2, 0) / np.maximum(sizes - 1, 1)[:, None]
    variances += np.diag(0.25 / (sizes + 1) ** 2)  # a few rows can agree by luck

    def errors_under(mix: np.ndarray) -> np.ndarray:
        return np.sqrt(mix**2 @ variances + pool_outputs.var(axis=0) / len(pool_outputs))

    surprise = np.sum(((pool_outputs.mean(axis=0) - prior @ means) / errors_under(prior)) ** 2)
    by_chance = n_classes + 2 * np.sqrt(2 * n_classes)
    belief = max(0.0, 1 - (by_chance / max(surprise, 1e-9)) ** 2)
    shares = prior + belief * (likeliest_mix(pool_scores, prior) - prior) if belief else prior
    own = means.diagonal()
    contrast = own - ratio(shares @ means - shares * own, 1 - shares)
    errors = np.minimum(errors_under(shares) / np.maximum(contrast, 1e-3), np.sqrt(shares) / 2)
    return Mix(shares, belief * errors + (1 - belief) * np.minimum(errors, labeled.errors))
