"""The one gradient loop. It never asks which kind of data, network or goal it has."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from everyclass.goals.confusion import Confusion
from everyclass.nn import CSSTLoss
from everyclass.training.checkpoints import Checkpoints
from everyclass.training.rows import Rows
from everyclass.training.sources import Source

_SCORING_BATCH = 2048
_FEWEST_STEPS = 60  # however little time is left
_POOL_ROWS_COUNTED = 2000


@dataclass(frozen=True, eq=False)
class Schedule:
    """Labeled batches are drawn from `labeled_rows`, where a row may stand more than once.

    `pool_from` is the share of the run spent on labels alone, before the pool joins in.
    """

    labeled_rows: np.ndarray
    steps: int
    labeled_batch: int
    pool_batch: int
    steps_between_updates: int
    average_decay: float
    pool_from: float = 0.0


@dataclass(frozen=True, eq=False)
class Watch:
    """The held-out rows that move the multipliers, and what else follows from them."""

    rows: np.ndarray
    counts_coverage_on_pool: bool = False
    keeps_best: bool = False


@torch.no_grad()
def fold_outputs(network: nn.Module, source: Source, indices: np.ndarray) -> np.ndarray:
    batches = np.array_split(indices, len(indices) // _SCORING_BATCH + 1)
    scores = torch.cat([network(source.plain(batch)).float() for batch in batches], dim=1)
    return scores.nan_to_num(0, 1e4, -1e4).softmax(-1).cpu().numpy()


class Loop:
    """Trains a network that maps a batch to scores of shape (folds, rows, classes).

    All folds see the same batches and share the multipliers; each ignores its held-out rows.
    `average`, a running mean of the weights, is what is measured and shipped.
    """

    def __init__(
        self,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        source: Source,
        rows: Rows,
        loss: CSSTLoss,
        schedule: Schedule,
        watch: Watch,
        seed: int,
    ) -> None:
        self.network, self.optimizer, self.source, self.rows = network, optimizer, source, rows
        self.loss, self.schedule, self.watch, self.seed = loss, schedule, watch, seed
        self.average = copy.deepcopy(network).eval().requires_grad_(False)
        self.average_gain = loss.gain.clone()
        self.device = next(network.parameters()).device
        self.history: list[dict[str, Any]] = []
        self._rates = [group["lr"] for group in optimizer.param_groups]
        self._pseudo_labeled = torch.zeros(2, rows.n_classes, device=self.device)
        self._best: dict[str, Any] | None = None

    def run(
        self, advance: Callable[[float], float], checkpoints: Checkpoints | None = None
    ) -> None:
        """`advance` is told the share of the steps done, and answers with the share of the run
        that is over. The two differ when time runs out first: the schedule then follows the clock.
        """
        step = self._restore(saved) if checkpoints and (saved := checkpoints.restored()) else 0
        done, fewest = step / self.schedule.steps, min(_FEWEST_STEPS, self.schedule.steps)
        with checkpoints.holding_signals() if checkpoints else nullcontext():
            while done < 1:
                self._step(step, done)
                step += 1
                done = min(advance(step / self.schedule.steps), step / fewest)
                if step % self.schedule.steps_between_updates == 0 or done >= 1:
                    self._measure(step, is_last=done >= 1)
                if checkpoints and checkpoints.is_due:
                    checkpoints.save(self._state(step))
        if self._best is not None:
            self.average.load_state_dict(self._best["weights"])
            self.average_gain = self._best["gain"]

    def _parts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("network", "average", "optimizer", "loss")}

    def _state(self, step: int) -> dict[str, Any]:
        """Batches follow from the seed and the step, so no random state is needed."""
        state = {name: part.state_dict() for name, part in self._parts().items()}
        tallies = {"average_gain": self.average_gain, "pseudo_labeled": self._pseudo_labeled}
        return state | tallies | {"step": step, "history": self.history, "best": self._best}

    def _restore(self, state: dict[str, Any]) -> int:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.average_gain.copy_(state["average_gain"])
        self._pseudo_labeled.copy_(state["pseudo_labeled"])
        self.history, self._best = state["history"], state["best"]
        return state["step"]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _step(self, step: int, done: float) -> None:
        rng = np.random.default_rng([self.seed, 2, step])
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * math.cos(7 * math.pi * done / 16)
        rows = self.rows
        size = min(self.schedule.labeled_batch, len(self.schedule.labeled_rows))
        batch = rng.choice(self.schedule.labeled_rows, size, replace=False)
        views = [self.source.weak(batch, rng)]
        uses_pool = self.schedule.pool_batch and len(rows.pool) and done >= self.schedule.pool_from
        if uses_pool:
            pool, targets, keep = self._pseudo_label(rng)
            views.append(self.source.strong(pool, rng))
        scores = self.network(torch.cat(views))
        trains_on = self._tensor(rows.folds[batch] != np.arange(rows.n_folds)[:, None])
        labels, subgroups = self._tensor(rows.labels[batch]), self._tensor(rows.subgroups[batch])
        per_row = self.loss.labeled(scores[:, :size], labels, subgroups)
        total = ((per_row * trains_on).sum(1) / trains_on.sum(1).clamp(min=1)).sum()
        if uses_pool:
            subgroups = self._tensor(rows.subgroups[pool])
            per_row = self.loss.unlabeled(scores[:, size:], targets, subgroups)
            total = total + (per_row * keep).sum() / self.schedule.pool_batch
        self.optimizer.zero_grad()
        total.backward()
        self.optimizer.step()
        self._update_average(step)

    @torch.no_grad()
    def _pseudo_label(self, rng: np.random.Generator) -> tuple[np.ndarray, Tensor, Tensor]:
        pool = rng.choice(self.rows.pool, self.schedule.pool_batch)
        weak = self.network(self.source.weak(pool, rng))
        targets, keep = self.loss.select(weak, self._tensor(self.rows.subgroups[pool]))
        self._pseudo_labeled[0] += targets.sum((0, 1))
        self._pseudo_labeled[1] += (targets * keep.unsqueeze(-1)).sum((0, 1))
        if (n_folds := self.rows.n_folds) > 1:
            keep &= self._tensor(
                (pool - self.rows.pool[0]) % n_folds != np.arange(n_folds)[:, None]
            )
        if self.device.type != "cpu":  # dropping rows would wait for the device at every step
            return pool, targets, keep
        wanted = keep.any(0)
        return pool[wanted.numpy()], targets[:, wanted], keep[:, wanted]

    @torch.no_grad()
    def _update_average(self, step: int) -> None:
        decay = min(self.schedule.average_decay, (1 + step) / (10 + step))
        for mean, now in zip(self.average.parameters(), self.network.parameters(), strict=True):
            mean.lerp_(now, 1 - decay)
        self.average_gain.lerp_(self.loss.gain, 1 - decay)
        for kept, latest in zip(self.average.buffers(), self.network.buffers(), strict=True):
            kept.copy_(latest)

    def _confusion(self) -> Confusion:
        rows, watched = self.rows, self.watch.rows
        outputs = fold_outputs(self.average, self.source, watched)
        decisions = rows.held_outputs(outputs, watched).argmax(1)
        measured = rows.confusion(watched, decisions, self.loss.objective.mix)
        if not self.watch.counts_coverage_on_pool:
            return measured
        sample = rows.pool[:: len(rows.pool) // _POOL_ROWS_COUNTED + 1]
        decisions = fold_outputs(self.average, self.source, sample).mean(0).argmax(1)
        coverage = np.bincount(decisions, minlength=rows.n_classes) / len(sample)
        return replace(measured, counted_coverage=coverage)

    def _measure(self, step: int, is_last: bool) -> None:
        measured = self._confusion()
        offered, kept = self._pseudo_labeled.cpu().numpy()
        multipliers = self.loss.multipliers
        self.history.append(
            {
                "step": step,
                "recall": measured.recall.tolist(),
                "multipliers": np.concatenate([multipliers.worst, multipliers.required]).tolist(),
                "pseudo_labeled": (offered / self.rows.n_folds).tolist(),
                "kept": (kept / self.rows.n_folds).tolist(),
            }
        )
        self._pseudo_labeled.zero_()
        if self.watch.keeps_best:
            standing = list(map(float, self.loss.objective.assess(measured)))
            if self._best is None or standing >= self._best["standing"]:
                weights, gain = copy.deepcopy(self.average.state_dict()), self.average_gain.clone()
                self._best = {"standing": standing, "weights": weights, "gain": gain}
        if not is_last:
            self.loss.steer(measured)
