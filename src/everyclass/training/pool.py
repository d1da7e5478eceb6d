"""Choose the unlabeled rows to learn from: a sample of those that resemble the labeled ones."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from everyclass.data.checks.sample import Scale, evenly
from everyclass.data.dataset import Dataset
from everyclass.data.plan import Plan
from everyclass.data.sampling import cases

_LEAST_SAMPLE, _MOST_SAMPLE = 20_000, 100_000
_MOST_CELLS = 10_000_000
_MOST_NEIGHBOURS = 3000
# Of rows like the labeled ones about 5% count as far, and more when rare classes grow common.
_SOME_FOREIGN, _ALL_FOREIGN = 0.4, 0.8
LEAST_POOL = 20


def most_of_pool(n_labeled: int, n_classes: int) -> int:
    """Past this many rows a larger pool costs time and memory and changes little."""
    return int(min(np.clip(5 * n_labeled, _LEAST_SAMPLE, _MOST_SAMPLE), _MOST_CELLS // n_classes))


def sample_pool(pool: np.ndarray, n_labeled: int, n_classes: int, seed: int) -> np.ndarray:
    return np.random.default_rng([seed, 3]).permutation(pool)[: most_of_pool(n_labeled, n_classes)]


def familiar(plan: Plan, labeled: Dataset, pool: np.ndarray) -> np.ndarray:
    """Which pool rows to keep. A row is far if it is further from every labeled row than 95% of
    labeled rows are from each other. Far rows only go when there are too many to be chance.
    """
    from sklearn.neighbors import NearestNeighbors

    everything = np.ones(len(pool), dtype=bool)
    if len(pool) < LEAST_POOL or len(labeled) < LEAST_POOL or not plan.categories:
        return everything
    labeled = labeled.take(evenly(labeled.labels, _MOST_NEIGHBOURS))
    # A scale taken from a few labeled rows alone would draw them together, and the pool apart.
    own = Scale.of(plan, labeled.inputs)
    scale = Scale.of(plan, np.vstack([labeled.inputs, pool[:_MOST_NEIGHBOURS]]))
    scale = replace(scale, spread=np.minimum(scale.spread, 3 * own.spread))
    known, distinct = np.unique(scale.apply(labeled.inputs), axis=0, return_index=True)
    if len(known) < LEAST_POOL:
        return everything
    labels = labeled.labels[distinct]
    search = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(known)
    if labeled.groups is None:
        gaps = search.kneighbors()[0][:, 0]
    else:  # to the nearest row of another case
        case = cases(labeled.groups)[distinct]
        distances, nearest = search.kneighbors(n_neighbors=min(len(known) - 1, 50))
        is_other = case[nearest] != case[:, None]
        gaps = np.where(is_other, distances, distances[:, -1:]).min(axis=1)
    reach = np.full(labels.max() + 1, np.quantile(gaps, 0.95))
    for code in np.unique(labels):
        reach[code] = max(reach[code], np.quantile(gaps[labels == code], 0.95, method="lower"))
    distances, nearest = search.kneighbors(scale.apply(pool))
    is_far = distances[:, 0] > reach[labels[nearest[:, 0]]] * 1.001
    if is_far.mean() < _SOME_FOREIGN:
        return everything
    return ~is_far & (is_far.mean() < _ALL_FOREIGN)
