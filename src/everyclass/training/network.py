"""The network learner for tables: sets up the gradient loop for a method, and stores the result."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from everyclass.encoders.runtime import best_device
from everyclass.goals.calibration import Recovery, normalised
from everyclass.goals.decision import TRUST_PER_ROW
from everyclass.goals.objective import Steering
from everyclass.model.classifier import Member
from everyclass.model.dense import Dense
from everyclass.model.features import Features
from everyclass.nn import CSSTLoss
from everyclass.nn.table_network import FoldNetworks
from everyclass.training.checkpoints import Checkpoints
from everyclass.training.clock import Clock
from everyclass.training.loop import Loop, Schedule, Watch, fold_outputs
from everyclass.training.problem import Problem
from everyclass.training.rows import Rows
from everyclass.training.settings import Settings
from everyclass.training.sources import TableSource
from everyclass.training.trained import Trained

_WIDTH = 128
_ROWS_FOR_TWO_LAYERS = 2000
_RAMPS, _MOST_RAMPS = 8, 600
_LEARNING_RATE, _WEIGHT_DECAY = 0.01, 0.5
_THRESHOLD, _UNLABELED_WEIGHT = 0.05, 0.5
# The running confusion is noisier than the one that the final rule is tuned on.
_DAMPED = Steering(step=0.5, trust_per_row=TRUST_PER_ROW / 4, anchor=0.6)


def train_network(problem: Problem, settings: Settings, clock: Clock) -> Trained:
    rows, how, device = problem.rows, settings.how, best_device()
    is_paper = settings.steering == "paper"
    uses_pool = how.mask is not None and len(rows.pool) > 0
    schedule = _schedule(rows, settings, uses_pool)
    prior = normalised(np.bincount(rows.labels[schedule.labeled_rows]))
    ramps = _RAMPS if rows.categories.count(0) * _RAMPS <= _MOST_RAMPS else 0
    features = Features.fit(rows.inputs, rows.categories, ramps)
    source = TableSource(features(rows.inputs), features.columns, device)
    hidden = [_WIDTH] * (1 if len(rows.trained) < _ROWS_FOR_TWO_LAYERS else 2)
    widths = [len(features.columns), *hidden, rows.n_classes]
    network = FoldNetworks(rows.n_folds, widths, settings.seed).to(device)
    optimizer = torch.optim.AdamW(
        network.parameters(),
        lr=settings.learning_rate or _LEARNING_RATE,
        betas=(0.9, 0.95),
        # More labels need less of it.
        weight_decay=_WEIGHT_DECAY * min(1, 1000 / len(rows.trained)),
        fused=True,
    )
    # One recovery cannot undo a gain per subgroup, so that is left to the rule where one is tuned.
    is_left = how.gain == "goal" and rows.n_subgroups > 1 and settings.tunes_rule
    loss = CSSTLoss(
        problem.objective("balanced" if is_left else how.gain, prior),
        prior,
        # Plain consistency weighs no class, whatever the pool's mix.
        pool_prior=prior if how.gain == "plain" else problem.pool_shares,
        mask=settings.mask or how.mask or "kl",
        threshold=settings.threshold or _THRESHOLD,
        temperature=how.temperature,
        unlabeled_weight=_UNLABELED_WEIGHT,
        step=_DAMPED if how.gain == "goal" and not is_paper else Steering(),
    ).to(device)
    watch = Watch(
        rows=rows.held[rows.steers] if is_paper else rows.held,
        counts_coverage_on_pool=uses_pool and problem.counts_coverage_on_pool,
        keeps_best=is_paper,
    )
    loop = Loop(network, optimizer, source, rows, loss, schedule, watch, settings.seed)
    with torch.enable_grad():
        loop.run(clock.advance, _checkpoints(problem, settings))
    network.load_state_dict(loop.average.state_dict())
    # The weights are an average over the last steps, and so is the gain that they have learnt.
    recovery = Recovery.of_gain(loop.average_gain.cpu().double().numpy().mean(axis=0), prior)
    return Trained(
        Member("network", Dense(features, network.layers()), recovery),
        rows.held_outputs(fold_outputs(network, source, rows.held), rows.held).astype(float),
        fold_outputs(network, source, rows.pool),
        loop.history,
        uses_pool,
    )


def _checkpoints(problem: Problem, settings: Settings) -> Checkpoints | None:
    if settings.checkpoint is None:
        return None
    rows, given = problem.rows, problem.given_mix
    lasting = replace(settings, time_limit=None, checkpoint=None, resume=False)
    stated = lasting, problem.goal.to_json(), given and given.shares.tolist()
    digest = hashlib.sha256(repr(stated).encode())
    for array in (rows.inputs, rows.labels, rows.subgroups, rows.folds):
        digest.update(array.tobytes())
    return Checkpoints(Path(settings.checkpoint), digest.hexdigest(), settings.resume)


def _schedule(rows: Rows, settings: Settings, uses_pool: bool) -> Schedule:
    """Where the rule is tuned afterwards, rare rows are drawn more often: half way to balance."""
    sizes = rows.class_sizes
    power = 0.5 if settings.tunes_rule and settings.how.gain != "plain" else 0
    repeats = np.round((sizes.max() / sizes) ** power).astype(int)
    steps = settings.steps or int(np.clip(len(rows.trained) / 4, 400, 4000))
    return Schedule(
        labeled_rows=np.repeat(rows.trained, repeats[rows.labels[rows.trained]]),
        steps=steps,
        labeled_batch=128,
        pool_batch=128 * uses_pool,
        steps_between_updates=int(np.clip(steps // 40, 5, 100)),
        average_decay=0.98,
        pool_from=0.4,
    )
