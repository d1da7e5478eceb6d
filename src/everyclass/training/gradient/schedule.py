"""What each step of the gradient loop trains on, and at what rate."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor


def cosine(done: float) -> float:
    """FixMatch's share of the learning rate, which falls to a fifth."""
    return math.cos(7 * math.pi * done / 16)


def unmixed(views: Tensor, rng: np.random.Generator, passes: float) -> tuple[Tensor, float]:
    return views, 1.0


@dataclass(frozen=True, eq=False)
class Schedule:
    """Labeled batches are drawn from `labeled_rows`, where a row may stand more than once.

    Batch sizes count all ranks together. `pool_from` is the share of the run spent on labels alone,
    before the pool joins in. Masked rows fill the kept ones up to a multiple of `pool_multiple`.
    `fewest_steps` are taken however little time is left. `is_exact` gives BatchNorm the batches
    and the momentum that it has in FixMatch.

    The rest is not the paper's. `strong_share` of the labeled rows get strong views. `mixing` may
    mix each view with the one before it. With `steps_a_round`, pseudo-labels are made in rounds,
    and until the first, labeled rows take the pool's place in a batch. `renews_norms` measures
    BatchNorm's statistics for the average, in place of copying them.
    """

    labeled_rows: np.ndarray
    steps: int
    labeled_batch: int
    pool_batch: int
    steps_between_updates: int
    average_decay: float
    pool_from: float = 0.0
    pool_multiple: int = 1
    fewest_steps: int = 1
    is_exact: bool = False
    rate: Callable[[float], float] = cosine
    strong_share: float = 0.0
    mixing: Callable[[Tensor, np.random.Generator, float], tuple[Tensor, float]] = unmixed
    steps_a_round: int = 0
    renews_norms: bool = False
