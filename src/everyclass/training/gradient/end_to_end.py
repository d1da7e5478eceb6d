"""Trains a network on the texts or images themselves, from scratch or from a pretrained start."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from everyclass.errors import InputError, counted
from everyclass.learners.base import Trained
from everyclass.learners.end_to_end import EndToEnd
from everyclass.modalities.base import Job, Store, TrainedEncoder
from everyclass.modalities.image.network import read_weights
from everyclass.modalities.image.stored import StoredImageNetwork
from everyclass.nn.device import explaining_shortage, uses_bfloat16
from everyclass.progress import Clock
from everyclass.settings import Settings
from everyclass.training import record
from everyclass.training.blending import Problem
from everyclass.training.gradient.loop import Loop
from everyclass.training.gradient.ranks import join
from everyclass.training.gradient.selmix import HEAD_RATE
from everyclass.training.gradient.setup import make_loop, run_loop, trained_by
from everyclass.training.gradient.small import STEPS_FOR_FEW_ROWS, planned, trains_small
from everyclass.training.start import earlier_model

_FROM_SCRATCH: dict[str, Any] = {
    "steps": 2000,
    "optimizer": "sgd",
    "learning_rate": 0.03,
    "weight_decay": 5e-4,
    "batch_size": 64,
    "unlabeled_batch_size": 128,
}
_FINE_TUNING: dict[str, Any] = {
    "steps": 500,
    "optimizer": "adamw",
    "learning_rate": 5e-5,
    "weight_decay": 0.01,
    "batch_size": 16,
    "unlabeled_batch_size": 32,
}
_MUON = {"learning_rate": 0.004, "weight_decay": 0.5}
_POOL_ROWS_SCORED = 200, 5000


class OneFold(nn.Module):
    """A scorer as the loop wants it: with an axis for folds, and in mixed precision."""

    def __init__(self, scorer: nn.Module, device: torch.device) -> None:
        super().__init__()
        self.scorer, self.device_type = scorer, device.type
        self.is_mixed = uses_bfloat16(device)

    def forward(self, batch: Tensor) -> Tensor:
        if not self.is_mixed:
            return self.scorer(batch)[None]
        with torch.autocast(self.device_type, torch.bfloat16):
            return self.scorer(batch).float()[None]

    def with_features(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """What the head takes, its rows in any order, and the scores."""
        taken: list[Tensor] = []
        with self._head.register_forward_pre_hook(lambda _, inputs: taken.extend(inputs)):
            scores = self(batch)
        return taken[0][None], scores

    def head_parameters(self) -> list[nn.Parameter]:
        """A module of one's own may end in its own head."""
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return list(self._head.parameters()) or trained[-2:]

    @property
    def _head(self) -> nn.Module:
        return self.scorer.get_submodule("head")


def train_end_to_end(problem: Problem, settings: Settings, clock: Clock, store: Store) -> Trained:
    ranks = join()
    if not len(problem.rows.held):
        raise InputError(
            "No class has two different labeled rows, so none can be held out to steer training. "
            "Label more rows, or give --val."
        )
    with ranks.forked_rng(), explaining_shortage():
        ranks.seed(settings.seed)
        rows, pacing = problem.rows, dict[str, Any]()
        if trains_small(settings):
            settings, pacing = planned(settings, rows, clock, ranks)
        usual = _completed(settings)
        batch = ranks.share((usual.batch_size or 0) + (usual.unlabeled_batch_size or 0))
        sizes, weights = (rows.n_classes, ranks.device, batch), _first_weights(settings)
        training = store.training(Job(settings, rows.identity, rows.pool, *sizes, weights))
        settings, network = _completed(training.settings), OneFold(training.scorer, ranks.device)
        pacing["pool_multiple"] = training.pool_multiple
        loop = make_loop(problem, settings, network, training.views, ranks, **pacing)
        with training.while_running():
            run_loop(loop, problem, settings, clock, training.extras)
        encoder, warnings = training.finish()
        if "steps" in pacing:  # the time limit set its length
            steps = loop.history.entries[-1]["step"]
            settings = replace(settings, steps=steps)
            clock.cut_short.clear()
            if steps < STEPS_FOR_FEW_ROWS:
                warnings.append(
                    f"The time limit allowed only {counted(steps, 'step')}, and a network from "
                    f"scratch needs {STEPS_FOR_FEW_ROWS:,} or more. Give it longer."
                )
        return _result(loop, settings, encoder, warnings)


def _completed(settings: Settings) -> Settings:
    if settings.how.mixes and settings.weights is not None:
        settings = replace(settings, optimizer="sgd", weight_decay=0.0)
        settings = settings.or_else(learning_rate=HEAD_RATE)
    if settings.optimizer == "muon":
        settings = settings.or_else(**_MUON)
    is_new = (settings.is_built_in or settings.has_module) and not settings.fine_tune
    settings = settings.or_else(**_FROM_SCRATCH if is_new else _FINE_TUNING)
    return settings.or_else(
        unlabeled_weight=1.0,
        threshold=0.05,
        update_every=int(np.clip((settings.steps or 0) // 20, 10, 100)),
        average_decay=0.99,
    )


def _first_weights(settings: Settings) -> dict[str, np.ndarray] | None:
    """Of what --weights names: a file, or the network of an earlier model."""
    if settings.weights is None:
        return None
    if (earlier := earlier_model(settings)) is None:
        return read_weights(settings.weights)
    encoder = earlier.classifier.encoder
    if encoder is None or not isinstance(encoder.network, StoredImageNetwork):
        raise InputError(
            f"The model at {settings.weights} has no image network that was trained end to end. "
            "Give --weights such a model, or a file of weights."
        )
    return encoder.network.weights()


def _result(
    loop: Loop, settings: Settings, encoder: TrainedEncoder, warnings: list[str]
) -> Trained:
    # A short run should not spend longer on scoring the pool than it did on training.
    drawn = loop.history.entries[-1]["step"] * loop.schedule.labeled_batch
    pool = loop.rows.pool[: int(np.clip(drawn // 2, *_POOL_ROWS_SCORED))]
    trained = trained_by(loop, settings, EndToEnd(encoder), pool)
    pool = pool[: record.MOST_ROWS]
    with loop.ranks.together():
        outputs = trained.pool[0, : len(pool)], loop.outputs(pool, is_augmented=True)[0]
    plain, augmented = (np.log(p + 1e-30) for p in outputs)
    return replace(trained, views=(plain, augmented), warnings=warnings)
