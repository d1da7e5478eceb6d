"""Labels that were picked for being hard, and written into the data as if they were random.

Their recalls are then far below the pool's, and not alike in every class, so a rule that evens them
out is lopsided on new rows. Importance weights make them stand for the pool again.
"""

from __future__ import annotations

import numpy as np

from everyclass.goals.calibration import normalised

_CLEARLY = 3.0  # standard errors
_MOST_POOL_ROWS, _MOST_MARGIN = 2000, 8.0


def _margins(probabilities: np.ndarray) -> np.ndarray:
    second, first = np.log(np.partition(probabilities, -2, axis=1)[:, -2:] + 1e-300).T
    return first - second


def are_harder(held: np.ndarray, pool: np.ndarray, weights: np.ndarray) -> bool:
    """A rank test on the margins of class probabilities. `weights` give `held` the pool's mix."""
    ordered, shares = np.sort(_margins(pool)), normalised(weights)
    ranks = sum(np.searchsorted(ordered, _margins(held), side) for side in ("left", "right"))
    error = np.sqrt((shares @ shares + 1 / len(pool)) / 12)
    return bool(0.5 - shares @ ranks / (2 * len(pool)) > _CLEARLY * error)


def like_pool(held: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """For each held-out row, one over the chance that a row with such probabilities was labeled."""
    from sklearn.linear_model import LogisticRegression

    both = np.vstack([held, pool[:_MOST_POOL_ROWS]])
    margins = np.minimum(_margins(both), _MOST_MARGIN)[:, None]
    is_top = both == both.max(axis=1, keepdims=True)
    features = np.hstack([margins / 2, np.minimum(margins, 2), both, is_top * margins / 4])
    fitted = LogisticRegression(max_iter=1000).fit(features, np.arange(len(both)) >= len(held))
    return 1 / fitted.predict_proba(features[: len(held)])[:, 0]
