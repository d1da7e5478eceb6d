"""The network learner for tables: sets up the gradient loop for a method, and stores the result."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from everyclass.goals.calibration import Recovery
from everyclass.goals.decision import TRUST_PER_ROW
from everyclass.goals.objective import Steering
from everyclass.model.classifier import Member
from everyclass.model.dense import Dense
from everyclass.model.features import Features
from everyclass.nn import CSSTLoss
from everyclass.nn.table_network import FoldNetworks
from everyclass.training.clock import Clock
from everyclass.training.loop import Loop, Schedule, Watch, fold_outputs
from everyclass.training.problem import Problem
from everyclass.training.runtime import best_device
from everyclass.training.settings import Settings
from everyclass.training.sources import TableSource
from everyclass.training.trained import Trained

_WIDTH = 128
_RAMPS = 8
_MOST_RAMPS = 600
_LEARNING_RATE = 4e-3
_WEIGHT_DECAY = 0.05
_THRESHOLD = 0.05
_DAMPED = Steering(step=0.5, trust_per_row=TRUST_PER_ROW / 4)


def default_steps(n_labeled: int) -> int:
    return int(np.clip(n_labeled / 4, 400, 4000))


def train_network(problem: Problem, settings: Settings, clock: Clock) -> Trained:
    rows, how, device = problem.rows, settings.how, best_device()
    ramps = _RAMPS if rows.categories.count(0) * _RAMPS <= _MOST_RAMPS else 0
    features = Features.fit(rows.inputs, rows.categories, ramps)
    source = TableSource(features(rows.inputs), features.columns, device, 0.2, 0.0)
    widths = [len(features.columns), _WIDTH, _WIDTH, rows.n_classes]
    network = FoldNetworks(rows.n_folds, widths, settings.seed).to(device)
    optimizer = torch.optim.AdamW(
        network.parameters(),
        lr=settings.learning_rate or _LEARNING_RATE,
        betas=(0.9, 0.95),
        weight_decay=_WEIGHT_DECAY,
        fused=True,
    )
    is_paper = settings.steering == "paper"
    loss = CSSTLoss(
        problem.objective(how.gain),
        rows.prior,
        # Plain consistency weighs no class, whatever the pool's mix.
        pool_prior=rows.prior if how.gain == "plain" else problem.pool_shares,
        mask=settings.mask or how.mask or "kl",
        threshold=settings.threshold or _THRESHOLD,
        temperature=how.temperature,
        step=Steering() if is_paper else _DAMPED,
    ).to(device)
    uses_pool = how.mask is not None and len(rows.pool) > 0
    schedule = Schedule(
        steps=settings.steps or default_steps(len(rows.trained)),
        labeled_batch=128,
        pool_batch=128 * uses_pool,
        steps_between_updates=25,
        average_decay=0.98,
        pool_from=0.2,
    )
    schedule = replace(schedule, steps_between_updates=max(10, schedule.steps // 25))
    watch = Watch(
        rows=rows.held[rows.steers] if is_paper else rows.held,
        counts_coverage_on_pool=uses_pool and problem.counts_coverage_on_pool,
        keeps_best=is_paper,
    )
    loop = Loop(network, optimizer, source, rows, loss, schedule, watch, settings.seed)
    with torch.enable_grad():
        loop.run(clock.advance)
    # The weights are an average over the last steps, and so is the gain that they have learnt.
    recovery = Recovery.of_gain(loop.average_gain.cpu().double().numpy().mean(axis=0), rows.prior)
    network.load_state_dict(loop.average.state_dict())
    return Trained(
        Member("network", Dense(features, network.layers()), recovery),
        rows.held_outputs(fold_outputs(loop.average, source, rows.held), rows.held).astype(float),
        fold_outputs(loop.average, source, rows.pool),
        loop.history,
        uses_pool,
    )
