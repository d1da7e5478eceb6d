"""The one gradient loop. It never asks which kind of data, network or goal it has."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from everyclass.data.folds import Rows
from everyclass.goals.confusion import Confusion
from everyclass.nn.device import Views, to_device
from everyclass.nn.losses import SteeredLoss
from everyclass.training.gradient.checkpoints import Checkpoints, History
from everyclass.training.gradient.ranks import Ranks

_POOL_ROWS_COUNTED = 2000


@dataclass(frozen=True, eq=False)
class Schedule:
    """Labeled batches are drawn from `labeled_rows`, where a row may stand more than once.

    Batch sizes count all ranks together. `pool_from` is the share of the run spent on labels alone,
    before the pool joins in. Masked rows fill the kept ones up to a multiple of `pool_multiple`.
    `fewest_steps` are taken however little time is left.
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


@dataclass(frozen=True, eq=False)
class Watch:
    """The held-out rows that move the multipliers, and what else follows from them."""

    rows: np.ndarray
    counts_coverage_on_pool: bool = False
    keeps_best: bool = False


def _finite(scores: Tensor) -> Tensor:
    """A run that diverges still ends, and its record says that it collapsed."""
    return scores.nan_to_num(0).clamp(-1e4, 1e4)


class Loop:
    """Trains a network that maps a batch to scores of shape (folds, rows, classes).

    All folds see the same batches and share the multipliers; each ignores its held-out rows.
    `average`, a running mean of the weights, is what is measured and shipped.
    """

    def __init__(
        self,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        views: Views,
        rows: Rows,
        loss: SteeredLoss,
        schedule: Schedule,
        watch: Watch,
        seed: int,
        ranks: Ranks,
        history: History,
    ) -> None:
        self.network, self.optimizer, self.views, self.rows = network, optimizer, views, rows
        self.loss, self.schedule, self.watch, self.seed = loss, schedule, watch, seed
        self.ranks, self.history, self.device = ranks, history, ranks.device
        self._parallel = ranks.parallel(network.train())
        self.average = copy.deepcopy(network).eval().requires_grad_(False)
        self.average_gain = loss.gain.clone()
        self._rates = [group["lr"] for group in optimizer.param_groups]
        self._pseudo_labeled = torch.zeros(2, rows.n_classes, device=self.device)
        self._loss_sum = torch.zeros((), device=self.device)
        self._best: dict[str, Any] | None = None

    def run(
        self, advance: Callable[[float], float], checkpoints: Checkpoints | None = None
    ) -> None:
        """`advance` is told the share of the steps done, and answers with the share of the run
        that is over. The two differ when time runs out first: the schedule then follows the clock.
        """
        saved = checkpoints.restored() if checkpoints else None
        step = self._restore(saved) if saved else 0
        self.history.start(saved["history"] if saved else [], step)
        done = saved["done"] if saved else 0.0
        fewest = min(self.schedule.fewest_steps, self.schedule.steps)
        with checkpoints.holding_signals() if checkpoints else nullcontext(), closing(self.history):
            while done < 1:
                self.step(step, done)
                step += 1
                over = min(advance(step / self.schedule.steps), step / fewest)
                (done,) = self.ranks.most(max(done, over))
                if step % self.schedule.steps_between_updates == 0 or done >= 1:
                    self._measure(step, is_last=done >= 1)
                if checkpoints and checkpoints.is_due():
                    checkpoints.save(self._state(step) | {"done": done})
        if self._best is not None:
            self.average.load_state_dict(self._best["weights"])
            self.average_gain = self._best["gain"]

    def _parts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("network", "average", "optimizer", "loss")}

    def _state(self, step: int) -> dict[str, Any]:
        """Batches follow from the seed and the step, so no random state is needed."""
        state = {name: part.state_dict() for name, part in self._parts().items()}
        state |= {"average_gain": self.average_gain, "tallies": self._tallies()}
        return state | {"step": step, "history": self.history.entries, "best": self._best}

    def _tallies(self) -> list[list[Tensor]]:
        """Each rank's sums since the last measurement."""
        return self.ranks.gather([self._pseudo_labeled.cpu(), self._loss_sum.cpu()])

    def _restore(self, state: dict[str, Any]) -> int:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.average_gain.copy_(state["average_gain"])
        self._pseudo_labeled, self._loss_sum = (
            tally.to(self.device) for tally in state["tallies"][self.ranks.rank]
        )
        self._best = state["best"]
        return state["step"]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return to_device(array, self.device)

    def follow_schedule(self, done: float) -> None:
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * math.cos(7 * math.pi * done / 16)

    def step(self, step: int, done: float) -> None:
        rng = np.random.default_rng([self.seed, 2, step, self.ranks.rank])
        self.ranks.seed(int(rng.spawn(1)[0].integers(2**63)))  # for dropout
        self.follow_schedule(done)
        rows = self.rows
        size = min(self.ranks.share(self.schedule.labeled_batch), len(self.schedule.labeled_rows))
        batch = rng.choice(self.schedule.labeled_rows, size, replace=False)
        batches = [self.views.weak(batch, rng)]
        uses_pool = self.schedule.pool_batch and len(rows.pool) and done >= self.schedule.pool_from
        if uses_pool:
            pool, targets, keep = self._pseudo_label(rng)
            batches.append(self.views.strong(pool, rng))
        scores = self._parallel(torch.cat(batches))
        trains_on = self._tensor(rows.folds[batch] != np.arange(rows.n_folds)[:, None])
        labels, subgroups = self._tensor(rows.labels[batch]), self._tensor(rows.subgroups[batch])
        per_row = self.loss.labeled(scores[:, :size], labels, subgroups)
        total = ((per_row * trains_on).sum(1) / trains_on.sum(1).clamp(min=1)).sum()
        if uses_pool:
            subgroups = self._tensor(rows.subgroups[pool])
            per_row = self.loss.unlabeled(scores[:, size:], targets, subgroups)
            total = total + (per_row * keep).sum() / self.ranks.share(self.schedule.pool_batch)
        self.optimizer.zero_grad()
        total.backward()
        self.optimizer.step()
        self._loss_sum += total.detach() / rows.n_folds
        self.update_average(step)

    @torch.no_grad()
    def _pseudo_label(self, rng: np.random.Generator) -> tuple[np.ndarray, Tensor, Tensor]:
        pool = rng.choice(self.rows.pool, self.ranks.share(self.schedule.pool_batch))
        weak = _finite(self.network(self.views.weak(pool, rng)))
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
        wanted |= (~wanted).cumsum(0) <= -wanted.sum() % self.schedule.pool_multiple
        return pool[wanted.numpy()], targets[:, wanted], keep[:, wanted]

    @torch.no_grad()
    def update_average(self, step: int) -> None:
        decay = min(self.schedule.average_decay, (1 + step) / (10 + step))
        means = [*self.average.parameters(), self.average_gain]
        torch._foreach_lerp_(means, [*self.network.parameters(), self.loss.gain], 1 - decay)

    @torch.no_grad()
    def outputs(self, rows: np.ndarray, is_augmented: bool = False) -> np.ndarray:
        """The average's softmax, as (folds, rows, classes). Each rank scores a part."""
        own, rng = np.array_split(rows, self.ranks.size)[self.ranks.rank], np.random.default_rng(0)
        parts = [torch.empty(self.rows.n_folds, 0, self.rows.n_classes, device=self.device)]
        for start in range(0, len(own), self.views.scoring_batch):
            batch = own[start : start + self.views.scoring_batch]
            view = self.views.strong(batch, rng) if is_augmented else self.views.plain(batch)
            parts.append(self.average(view))
        outputs = _finite(torch.cat(parts, dim=1)).softmax(-1)
        return np.concatenate(self.ranks.gather(outputs.cpu().numpy()), axis=1)

    def _confusion(self) -> Confusion:
        rows, watched = self.rows, self.watch.rows
        decisions = rows.held_outputs(self.outputs(watched), watched).argmax(1)
        measured = rows.confusion(watched, decisions, self.loss.objective.mix)
        if not self.watch.counts_coverage_on_pool:
            return measured
        sample = rows.pool[:: len(rows.pool) // _POOL_ROWS_COUNTED + 1]
        decisions = self.outputs(sample).mean(0).argmax(1)
        coverage = np.bincount(decisions, minlength=rows.n_classes) / len(sample)
        return replace(measured, counted_coverage=coverage)

    def _measure(self, step: int, is_last: bool) -> None:
        for own, latest in zip(self.average.buffers(), self.network.buffers(), strict=True):
            own.copy_(latest)
        self.ranks.copy_first(self.average.buffers())
        measured = self._confusion()
        counts, losses = map(torch.stack, zip(*self._tallies(), strict=True))
        offered, kept = counts.sum(0).numpy()
        steps = step - (self.history.entries[-1]["step"] if self.history.entries else 0)
        self.history.add(
            {
                "step": step,
                "loss": float(losses.mean()) / steps,
                "recall": measured.recall.tolist(),
                "multipliers": self.loss.multipliers.joined.tolist(),
                "pseudo_labeled": (offered / self.rows.n_folds).tolist(),
                "kept": (kept / self.rows.n_folds).tolist(),
            }
        )
        self._pseudo_labeled.zero_()
        self._loss_sum.zero_()
        if self.watch.keeps_best:
            standing = list(map(float, self.loss.objective.assess(measured)))
            if self._best is None or standing >= self._best["standing"]:
                weights, gain = copy.deepcopy(self.average.state_dict()), self.average_gain.clone()
                self._best = {"standing": standing, "weights": weights, "gain": gain}
        if not is_last:
            self.loss.steer(measured)
