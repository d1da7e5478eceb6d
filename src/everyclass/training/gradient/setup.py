"""Sets up the gradient loop for a method, whatever the network, and hands back the result."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from everyclass.csst.losses import SteeredLoss
from everyclass.csst.multipliers import TRUST_PER_ROW, DampedRule, PaperRule
from everyclass.data.folds import Rows
from everyclass.errors import InputError
from everyclass.goals.calibration import normalised
from everyclass.learners.base import Member, Predictor, Trained
from everyclass.nn.device import Views
from everyclass.nn.muon import Muon
from everyclass.nn.networks import Whitening
from everyclass.progress import Clock
from everyclass.settings import NETWORK, Settings, in_sections
from everyclass.training.blending import Blender, Problem
from everyclass.training.gradient.checkpoints import Checkpoints, History
from everyclass.training.gradient.loop import Loop, Watch
from everyclass.training.gradient.ranks import Ranks
from everyclass.training.gradient.schedule import Schedule
from everyclass.training.gradient.selmix import MixupLoop
from everyclass.training.gradient.small import trains_small

# The running confusion is noisier than the one that the final rule is tuned on.
_DAMPED = DampedRule(step=0.5, trust_per_row=TRUST_PER_ROW / 4)
_ANCHOR = 0.6
_TILT, _SMALL_TILT = 0.5, 0.3  # rows are drawn by their class's size to minus this power
_ROWS_WATCHED, _LEAST_PER_CELL = 1000, 20
_POOL_ROWS_FOR_A_PRIOR = 200, 2000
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
    rows = problem.rows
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
        is_exact=settings.recipe is not None,
    )
    schedule, watch = replace(schedule, **pacing), _watch(problem, settings, uses_pool)
    weights = None if rows.weights is None else rows.weights[schedule.labeled_rows]
    prior = normalised(np.bincount(rows.labels[schedule.labeled_rows], weights))
    loss = _loss(problem, settings, prior, _SMALL_TILT * bool(schedule.steps_a_round)).to(
        ranks.device
    )
    optimizer = _optimizer(network.to(ranks.device), settings, betas)
    outputs = (settings.history, settings.tensorboard) if ranks.rank == 0 else ()
    history = History(problem.goal.classes, *outputs)
    common = network, optimizer, views, rows, loss, schedule, watch, settings.seed, ranks, history
    with ranks.together():
        if settings.how.mixes:
            return MixupLoop(
                *common, head_rate=settings.learning_rate if settings.weights else None
            )
        return Loop(*common)


def _watch(problem: Problem, settings: Settings, uses_pool: bool) -> Watch:
    rows, is_paper = problem.rows, settings.steering == "paper"
    watched = rows.held[rows.steers] if is_paper or settings.how.mixes else rows.held
    watch = Watch(watched, uses_pool and problem.counts_coverage_on_pool, keeps_best=is_paper)
    if not settings.is_end_to_end or settings.recipe or is_paper:
        return watch
    # Scoring thousands of rows at every update would take a large share of the run.
    cells = rows.labels[watched] * rows.n_subgroups + rows.subgroups[watched]
    most = max(_ROWS_WATCHED // len(np.unique(cells)), _LEAST_PER_CELL)
    rng = np.random.default_rng([settings.seed, 6])
    chosen = [rng.permutation(watched[cells == cell])[:most] for cell in np.unique(cells)]
    follows_pool = uses_pool and settings.how.gain != "plain"
    return replace(
        watch,
        rows=np.sort(np.concatenate(chosen)),
        follow_pool=partial(_follow_pool, problem, settings) if follows_pool else None,
    )


def _follow_pool(problem: Problem, settings: Settings, loop: Loop) -> None:
    """Estimates the pool's class prior from the network as it is now, and moves half way there.

    It goes all the way before a first round of pseudo-labels, which would confirm a wrong prior.
    """
    drawn = loop.schedule.steps_between_updates * loop.schedule.pool_batch
    rows = loop.rows.without_pool(but=int(np.clip(drawn, *_POOL_ROWS_FOR_A_PRIOR)))
    so_far = trained_by(loop, settings, Predictor(), rows.pool)
    estimate = Blender(replace(problem, rows=rows), [so_far]).pool_mix()
    is_untaught = loop.schedule.steps_a_round and not loop.pool_labels
    prior = estimate.shares if is_untaught else (loop.loss.pool_prior + estimate.shares) / 2
    follows = problem.given_mix is None and rows.weights is None
    loop.loss.expect(prior, prior if follows else loop.loss.objective.mix)


def run_loop(
    loop: Loop, problem: Problem, settings: Settings, clock: Clock, texts: Iterable[str] = ()
) -> None:
    """Leaves the average in the network. `texts` are any that it trains on besides the rows."""
    fingerprint = _fingerprint(loop, problem, settings, texts)
    checkpoints = Checkpoints(settings, fingerprint, loop.ranks) if settings.checkpoint else None
    with loop.ranks.together(), loop.ranks.forked_rng(), torch.enable_grad():
        if len(set(loop.ranks.gather(fingerprint))) > 1:
            raise InputError(
                "The processes have different data or settings. "
                "Give each machine the same files and the same command."
            )
        loop.run(clock.advance, checkpoints)
    loop.network.load_state_dict(loop.average.state_dict())


def trained_by(loop: Loop, settings: Settings, predictor: Predictor, pool: np.ndarray) -> Trained:
    rows = loop.rows
    shown = {n: v for n in _SHOWN if (v := getattr(settings, n)) is not None}
    if loop.schedule.steps_a_round:
        del shown["threshold"]
    with loop.ranks.together():
        return Trained(
            Member("network", predictor, loop.recovery()),
            rows.held_outputs(loop.outputs(rows.held), rows.held).astype(float),
            loop.outputs(pool),
            loop.history.for_report(),
            uses_pool=loop.schedule.pool_batch > 0,
            settings=shown,
            shipped=rows.shipped,
        )


def _labeled_rows(rows: Rows, settings: Settings) -> np.ndarray:
    """Where the rule is tuned afterwards, rare rows are drawn more often."""
    tilt = _SMALL_TILT if trains_small(settings) else _TILT
    power = tilt if settings.tunes_rule and settings.how.gain != "plain" else 0
    repeats = np.round((rows.class_sizes.max() / rows.class_sizes) ** power).astype(int)
    return np.repeat(rows.trained, repeats[rows.labels[rows.trained]])


def _loss(problem: Problem, settings: Settings, prior: np.ndarray, tilt: float) -> SteeredLoss:
    how = settings.how
    knobs: Any = settings.or_else(temperature=how.temperature)
    # One recovery cannot undo a gain per subgroup, so that is left to the rule where one is tuned.
    is_left = how.gain == "goal" and problem.rows.n_subgroups > 1 and settings.tunes_rule
    is_damped = how.gain == "goal" and settings.steering != "paper"
    steering, anchor = (_DAMPED, _ANCHOR) if is_damped else (PaperRule(), 0.0)
    return SteeredLoss(
        problem.objective("balanced" if is_left else how.gain, prior),
        replace(steering, step=settings.multiplier_step or steering.step),
        # Plain consistency weighs no class, whatever the pool's mix.
        pool_prior=prior if how.gain == "plain" else problem.pool_shares,
        mask=settings.mask or how.mask or "kl",
        threshold=knobs.threshold,
        temperature=knobs.temperature,
        unlabeled_weight=knobs.unlabeled_weight,
        anchor=anchor,
        tilt=tilt,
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
    if knobs.optimizer == "muon":
        return Muon(groups, knobs.learning_rate, betas)
    # The fused step goes through memory in order, and so needs one layout throughout.
    is_plain = all(parameter.is_contiguous() for parameter in trained)
    return torch.optim.AdamW(groups, knobs.learning_rate, betas, fused=is_plain or None)


def _fingerprint(loop: Loop, problem: Problem, settings: Settings, texts: Iterable[str]) -> str:
    """The first weights stand for the encoder, wherever its files are. Whitening's follow from the
    rows, but not to the last bit on every machine.
    """
    rows, given = problem.rows, problem.given_mix
    aim = problem.goal.to_json(), given and given.shares.tolist(), loop.ranks.size
    digest = hashlib.sha256(repr((settings.lasting(), aim)).encode())
    fitted = {layer.weight for layer in loop.network.modules() if isinstance(layer, Whitening)}
    first = (parameter for parameter in loop.network.parameters() if parameter not in fitted)
    weights = (parameter.detach().float().cpu().numpy() for parameter in first)
    for array in (rows.identity, rows.labels, rows.subgroups, rows.folds, *weights):
        digest.update(array.tobytes())
    if rows.weights is not None:
        digest.update(rows.weights.tobytes())
    for text in texts:
        digest.update(text.encode() + b"\0")
    return digest.hexdigest()
