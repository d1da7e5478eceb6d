"""Sets up the gradient loop for a method, whatever the network, and hands back the result."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from everyclass.data.folds import Rows
from everyclass.errors import InputError
from everyclass.goals.calibration import Recovery, normalised
from everyclass.goals.decision import TRUST_PER_ROW
from everyclass.goals.lagrangian import Steering
from everyclass.learners.base import Member, Predictor, Trained
from everyclass.nn.device import Views
from everyclass.nn.losses import SteeredLoss
from everyclass.progress import Clock
from everyclass.settings import NETWORK, Settings, in_sections
from everyclass.training.gradient.checkpoints import Checkpoints, History
from everyclass.training.gradient.loop import Loop, Schedule, Watch
from everyclass.training.gradient.ranks import Ranks
from everyclass.training.tuner import Problem

# The running confusion is noisier than the one that the final rule is tuned on.
_DAMPED = Steering(step=0.5, trust_per_row=TRUST_PER_ROW / 4, anchor=0.6)
_SHOWN = (
    *(name for name in in_sections(NETWORK) if name != "tensorboard"),
    "threshold",
    "image_size",
)


def make_loop(
    problem: Problem,
    settings: Settings,
    network: nn.Module,
    views: Views,
    ranks: Ranks,
    betas: tuple[float, float] = (0.9, 0.999),
    **pacing: Any,
) -> Loop:
    """`settings` has a value for each of the loop's knobs, and `pacing` is for its `Schedule`."""
    rows, is_paper = problem.rows, settings.steering == "paper"
    ranks = replace(ranks, finds_unused=settings.has_module)
    knobs: Any = settings
    uses_pool = settings.how.mask is not None and len(rows.pool) > 0
    schedule = Schedule(
        _labeled_rows(rows, settings),
        knobs.steps,
        knobs.batch_size,
        knobs.unlabeled_batch_size * uses_pool,
        knobs.update_every,
        knobs.average_decay,
        **pacing,
    )
    watch = Watch(
        rows=rows.held[rows.steers] if is_paper else rows.held,
        counts_coverage_on_pool=uses_pool and problem.counts_coverage_on_pool,
        keeps_best=is_paper,
    )
    prior = normalised(np.bincount(rows.labels[schedule.labeled_rows]))
    loss = _loss(problem, settings, prior).to(ranks.device)
    optimizer = _optimizer(network.to(ranks.device), settings, betas)
    outputs = (settings.history, settings.tensorboard) if ranks.rank == 0 else ()
    history = History(problem.goal.classes, *outputs)
    with ranks.together():
        return Loop(
            network, optimizer, views, rows, loss, schedule, watch, settings.seed, ranks, history
        )


def run_loop(
    loop: Loop, problem: Problem, settings: Settings, clock: Clock, texts: Iterable[str] = ()
) -> None:
    """Leaves the average in the network. `texts` are any that it trains on besides the rows."""
    fingerprint = _fingerprint(loop, problem, settings, texts)
    checkpoints = None
    if settings.checkpoint is not None:
        checkpoints = Checkpoints(
            Path(settings.checkpoint), fingerprint, settings.resume, loop.ranks
        )
    with loop.ranks.together(), loop.ranks.own_randomness(), torch.enable_grad():
        if len(set(loop.ranks.gather(fingerprint))) > 1:
            raise InputError(
                "The processes have different data or settings. "
                "Give each machine the same files and the same command."
            )
        loop.run(clock.advance, checkpoints)
    loop.network.load_state_dict(loop.average.state_dict())


def trained_by(loop: Loop, settings: Settings, predictor: Predictor, pool: np.ndarray) -> Trained:
    rows = loop.rows
    # The weights are an average over the last steps, and so is the gain that they have learnt.
    gain = loop.average_gain.cpu().double().numpy().mean(axis=0)
    with loop.ranks.together():
        return Trained(
            Member("network", predictor, Recovery.of_gain(gain, loop.loss.objective.prior)),
            rows.held_outputs(loop.outputs(rows.held), rows.held).astype(float),
            loop.outputs(pool),
            loop.history.for_report(),
            uses_pool=loop.schedule.pool_batch > 0,
            settings={n: v for n in _SHOWN if (v := getattr(settings, n)) is not None},
        )


def _labeled_rows(rows: Rows, settings: Settings) -> np.ndarray:
    """Where the rule is tuned afterwards, rare rows are drawn more often: half way to balance."""
    power = 0.5 if settings.tunes_rule and settings.how.gain != "plain" else 0
    repeats = np.round((rows.class_sizes.max() / rows.class_sizes) ** power).astype(int)
    return np.repeat(rows.trained, repeats[rows.labels[rows.trained]])


def _loss(problem: Problem, settings: Settings, prior: np.ndarray) -> SteeredLoss:
    how = settings.how
    knobs: Any = settings.or_else(temperature=how.temperature)
    # One recovery cannot undo a gain per subgroup, so that is left to the rule where one is tuned.
    is_left = how.gain == "goal" and problem.rows.n_subgroups > 1 and settings.tunes_rule
    steering = _DAMPED if how.gain == "goal" and settings.steering != "paper" else Steering()
    return SteeredLoss(
        problem.objective("balanced" if is_left else how.gain, prior),
        replace(steering, step=settings.multiplier_step or steering.step),
        # Plain consistency weighs no class, whatever the pool's mix.
        pool_prior=prior if how.gain == "plain" else problem.pool_shares,
        mask=settings.mask or how.mask or "kl",
        threshold=knobs.threshold,
        temperature=knobs.temperature,
        unlabeled_weight=knobs.unlabeled_weight,
    )


def _optimizer(network: nn.Module, knobs: Any, betas: tuple[float, float]) -> torch.optim.Optimizer:
    """Biases and the scales of normalising layers do not decay."""
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": knobs.weight_decay},
        {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
    ]
    if knobs.optimizer == "sgd":
        return torch.optim.SGD(groups, knobs.learning_rate, 0.9, nesterov=True, foreach=True)
    # The fused step goes through memory in order, and so needs one layout throughout.
    is_plain = all(parameter.is_contiguous() for parameter in trained)
    return torch.optim.AdamW(groups, knobs.learning_rate, betas, fused=is_plain or None)


def _fingerprint(loop: Loop, problem: Problem, settings: Settings, texts: Iterable[str]) -> str:
    """The first weights stand for the encoder, wherever its files are."""
    rows, given = problem.rows, problem.given_mix
    stated = problem.goal.to_json(), given and given.shares.tolist(), loop.ranks.size
    digest = hashlib.sha256(f"({settings.lasting()}, {repr(stated)[1:]}".encode())
    weights = (parameter.detach().float().cpu().numpy() for parameter in loop.network.parameters())
    for array in (rows.identity, rows.labels, rows.subgroups, rows.folds, *weights):
        digest.update(array.tobytes())
    for text in texts:
        digest.update(text.encode() + b"\0")
    return digest.hexdigest()
