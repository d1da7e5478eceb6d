"""Choose the unlabeled rows to learn from: a sample of those that resemble the labeled ones."""

from __future__ import annotations

import numpy as np

from everyclass.goals.confusion import ratio

_LEAST_SAMPLE, _MOST_SAMPLE = 20_000, 100_000
_MOST_CELLS = 10_000_000
_MOST_NEIGHBOURS = 3000
# Of rows like the labeled ones about 5% count as far, and more when rare classes grow common.
_SOME_FOREIGN, _ALL_FOREIGN = 0.4, 0.8
LEAST_POOL = 20


def sample_pool(pool: np.ndarray, n_labeled: int, n_classes: int, seed: int) -> np.ndarray:
    """Past this many rows a larger pool costs time and memory and changes little."""
    most = min(np.clip(5 * n_labeled, _LEAST_SAMPLE, _MOST_SAMPLE), _MOST_CELLS // n_classes)
    return np.random.default_rng([seed, 3]).permutation(pool)[:most]


def familiar(
    labeled: np.ndarray,
    labels: np.ndarray,
    pool: np.ndarray,
    categories: tuple[int, ...],
    on_one_scale: tuple[int, ...] = (),
) -> np.ndarray:
    """Which pool rows to keep. A row is far if it is further from every labeled row than 95% of
    labeled rows are from each other. Far rows only go when there are too many to be chance.
    """
    from sklearn.neighbors import NearestNeighbors

    everything = np.ones(len(pool), dtype=bool)
    if len(pool) < LEAST_POOL or len(labeled) < LEAST_POOL or not categories:
        return everything
    rank = np.empty(len(labels))
    order = np.argsort(labels, kind="stable")
    rank[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    chosen = np.argsort(rank, kind="stable")[:_MOST_NEIGHBOURS]  # the rare classes stay whole
    known, labels = (
        _comparable(labeled[chosen], labeled[chosen], categories, on_one_scale),
        labels[chosen],
    )
    known, distinct = np.unique(known, axis=0, return_index=True)
    if len(known) < LEAST_POOL:
        return everything
    labels, search = labels[distinct], NearestNeighbors(n_neighbors=1, algorithm="brute").fit(known)
    gaps = search.kneighbors()[0][:, 0]
    reach = np.full(labels.max() + 1, np.quantile(gaps, 0.95))
    for code in np.unique(labels):
        reach[code] = max(reach[code], np.quantile(gaps[labels == code], 0.95, method="lower"))
    distances, nearest = search.kneighbors(
        _comparable(pool, labeled[chosen], categories, on_one_scale)
    )
    is_far = distances[:, 0] > reach[labels[nearest[:, 0]]] * 1.001
    if is_far.mean() < _SOME_FOREIGN:
        return everything
    return ~is_far & (is_far.mean() < _ALL_FOREIGN)


def _comparable(
    inputs: np.ndarray, like: np.ndarray, categories: tuple[int, ...], on_one_scale: tuple[int, ...]
) -> np.ndarray:
    """Numbers standardised as in `like`; a category as the log of its rank by frequency."""
    inputs, like = (
        np.where(np.array(categories) > 0, np.log1p(np.abs(part)), part.astype(float))
        for part in (inputs, like)
    )
    present = (~np.isnan(like)).sum(axis=0)
    centre = ratio(np.nansum(like, axis=0), present)
    spread = np.sqrt(ratio(np.nansum((like - centre) ** 2, axis=0), present))
    if alike := list(on_one_scale):
        spread[alike] = np.sqrt(np.mean(spread[alike] ** 2))
    return np.nan_to_num(ratio(inputs - centre, spread)).clip(-1e3, 1e3).astype(np.float32)
