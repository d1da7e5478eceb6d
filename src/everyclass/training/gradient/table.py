"""The network learner for tables and embeddings: one small network per fold, side by side."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from everyclass.learners.base import Trained
from everyclass.learners.linear import Dense, Features
from everyclass.learners.rounding import coarsened
from everyclass.nn.device import to_device
from everyclass.nn.networks import FoldNetworks
from everyclass.progress import Clock
from everyclass.settings import Settings
from everyclass.training.blending import Problem
from everyclass.training.gradient.ranks import join
from everyclass.training.gradient.setup import make_loop, run_loop, trained_by
from everyclass.training.record import STRONG_SWAP

_WIDTH = 128
_ROWS_FOR_TWO_LAYERS = 2000
_RAMPS, _MOST_RAMPS = 8, 600
_WEAK_SWAP = 0.05
_NOISE = 0.1  # in standard deviations


def train_on_table(problem: Problem, settings: Settings, clock: Clock) -> Trained:
    rows, ranks = problem.rows, join()
    steps = settings.steps or int(np.clip(len(rows.trained) / 4, 400, 4000))
    settings = settings.or_else(
        steps=steps,
        optimizer="adamw",
        learning_rate=0.01,
        weight_decay=0.5 * min(1, 1000 / len(rows.trained)),  # more labels need less of it
        batch_size=128,
        unlabeled_batch_size=128,
        unlabeled_weight=0.5,
        threshold=0.05,
        update_every=int(np.clip(steps // 40, 5, 100)),
        average_decay=0.98,
    )
    ramps = _RAMPS if rows.categories.count(0) * _RAMPS <= _MOST_RAMPS else 0
    coarse = coarsened(rows.inputs, rows)  # so that the stored edges are no row's values
    features = Features.fit(coarse, rows.categories, ramps, rows.on_one_scale)
    views = TableViews(features(rows.inputs), features.columns, ranks.device)
    hidden = [_WIDTH] * (1 if len(rows.trained) < _ROWS_FOR_TWO_LAYERS else 2)
    widths = [len(features.columns), *hidden, rows.n_classes]
    network = FoldNetworks(rows.n_folds, widths, settings.seed)
    loop = make_loop(
        problem, settings, network, views, ranks, (0.9, 0.95), pool_from=0.4, fewest_steps=60
    )
    run_loop(loop, problem, settings, clock)
    return trained_by(loop, settings, Dense(features, network.layers(rows.shipped)), rows.pool)


class TableViews:
    """A view takes a share of a row's columns from another row, so that every value is one that
    its column really has, and adds a little noise. The strong view swaps more.
    """

    scoring_batch = 2048

    def __init__(self, features: np.ndarray, columns: np.ndarray, device: torch.device) -> None:
        self.features, self.columns = torch.from_numpy(features).to(device), columns
        self._noise = _NOISE * self.features.std(0)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return to_device(array, self.features.device)

    def plain(self, rows: np.ndarray) -> Tensor:
        return self.features[self._tensor(rows)]

    def weak(self, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        return self._noisy(rows, rng, _WEAK_SWAP)

    def strong(self, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        return self._noisy(rows, rng, STRONG_SWAP)

    def _noisy(self, rows: np.ndarray, rng: np.random.Generator, share: float) -> Tensor:
        swapped = rng.random((len(rows), self.columns.max() + 1), dtype=np.float32) < share
        donors = self.plain(rng.integers(len(self.features), size=len(rows)))
        view = torch.where(self._tensor(swapped[:, self.columns]), donors, self.plain(rows))
        return view + self._noise * self._tensor(rng.standard_normal(view.shape, dtype=np.float32))
