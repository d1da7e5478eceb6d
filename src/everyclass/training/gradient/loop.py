"""The one gradient loop. It never asks which kind of data, network or goal it has."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.swa_utils import update_bn

from everyclass.csst.losses import SteeredLoss
from everyclass.data.folds import Rows
from everyclass.goals.calibration import Recovery
from everyclass.goals.confusion import Confusion
from everyclass.nn.device import Views, to_device
from everyclass.training.gradient.checkpoints import Checkpoints, History
from everyclass.training.gradient.ranks import Ranks
from everyclass.training.gradient.rounds import PoolLabels
from everyclass.training.gradient.schedule import Schedule

_POOL_ROWS_COUNTED = 2000
_LEAST_ROWS_A_ROUND = 500
_BATCHES_FOR_NORMS = 8
_FIXMATCH_NORM_DECAY = 0.999
_MEASUREMENTS_PER_ESTIMATE = 4


@dataclass(frozen=True, eq=False)
class Watch:
    """The held-out rows that move the multipliers, and what else follows from them.

    `follow_pool` is called at every few measurements, but with rounds only from the first one on.
    """

    rows: np.ndarray
    counts_coverage_on_pool: bool = False
    keeps_best: bool = False
    follow_pool: Callable[[Loop], None] | None = None


def _finite(scores: Tensor) -> Tensor:
    """A run that diverges still ends, and its record says that it collapsed."""
    return scores.nan_to_num(0).clamp(-1e4, 1e4)


def _warming(decay: float, step: int) -> float:
    """A running mean starts short, or it would long remember the random first weights."""
    return min(decay, (1 + step) / (10 + step))


def batch_norms(network: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in network.modules() if isinstance(layer, _BatchNorm)]


def load_optimizer(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    """The run may have begun on a device that lays weights out otherwise. A fused step goes
    through memory in order, and would pair each weight with another's moments.
    """
    optimizer.load_state_dict(optimizer.state_dict() | {"state": saved["state"]})
    for weight, state in optimizer.state.items():
        for name in state.keys() - {"step"}:
            state[name] = torch.empty_like(weight).copy_(state[name])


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
        self._norms = batch_norms(network)
        self._rates = [group["lr"] for group in optimizer.param_groups]
        self._pseudo_labeled = torch.zeros(2, rows.n_classes, device=self.device)
        self._loss_sum = torch.zeros((), device=self.device)
        self._best: dict[str, Any] | None = None
        self.pool_labels: PoolLabels | None = None

    def run(
        self, advance: Callable[[float], float], checkpoints: Checkpoints | None = None
    ) -> None:
        """`advance` is told the share of the steps done, and answers with the share of the run
        that is over. The two differ when time runs out first: the schedule then follows the clock.
        """
        saved = checkpoints.restored() if checkpoints else None
        step = self._restore(saved) if saved else 0
        self.history.start(saved["history"] if saved else [], step)
        done = start = saved["done"] if saved else 0.0
        fewest = min(self.schedule.fewest_steps, self.schedule.steps)
        with checkpoints.holding_signals() if checkpoints else nullcontext(), closing(self.history):
            while done < 1:
                self.step(step, done)
                step += 1
                over = share = step / self.schedule.steps
                if (of_time := advance(share)) > share:  # the time given is for what was left
                    over = min(1 - (1 - start) * (1 - of_time), step / fewest)
                (done,) = self.ranks.most(max(done, over))
                if step % self.schedule.steps_between_updates == 0 or done >= 1:
                    self._measure(step, done)
                if checkpoints and (checkpoints.is_due() or done >= 1):
                    checkpoints.save(self._state(step) | {"done": done})
        self._take_best()

    def _take_best(self) -> None:
        if self._best is not None:
            self.average.load_state_dict(self._best["weights"])
            self.average_gain = self._best["gain"].to(self.device, copy=True)

    def _state(self, step: int) -> dict[str, Any]:
        """Batches follow from the seed and the step, so no random state is needed."""
        names = "network", "average", "optimizer", "loss"
        state = {name: getattr(self, name).state_dict() for name in names}
        state |= {"average_gain": self.average_gain, "tallies": self._tallies()}
        state["mixes"] = [self.loss.pool_prior.tolist(), self.loss.objective.mix.tolist()]
        if self.pool_labels:
            state["pool_labels"] = list(map(torch.from_numpy, astuple(self.pool_labels)))
        return state | {"step": step, "history": self.history.entries, "best": self._best}

    def _tallies(self) -> list[list[Tensor]]:
        """Each rank's sums since the last measurement."""
        return self.ranks.gather([self._pseudo_labeled.cpu(), self._loss_sum.cpu()])

    def _restore(self, state: dict[str, Any]) -> int:
        for name in ("network", "average", "loss"):
            getattr(self, name).load_state_dict(state[name])
        load_optimizer(self.optimizer, state["optimizer"])
        self.average_gain.copy_(state["average_gain"])
        self._pseudo_labeled, self._loss_sum = (
            tally.to(self.device) for tally in state["tallies"][self.ranks.rank]
        )
        self._best = state["best"]
        self.loss.expect(*map(np.array, state["mixes"]))
        if "pool_labels" in state:
            self.pool_labels = PoolLabels(*map(Tensor.numpy, state["pool_labels"]))
        return state["step"]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return to_device(array, self.device)

    def follow_schedule(self, step: int, done: float) -> None:
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * self.schedule.rate(done)
        for layer in self._norms if self.schedule.is_exact else ():
            layer.momentum = 1 - _warming(_FIXMATCH_NORM_DECAY, step)

    def step(self, step: int, done: float) -> None:
        rng = np.random.default_rng([self.seed, 2, step, self.ranks.rank])
        self.ranks.seed(int(rng.spawn(1)[0].integers(2**63)))  # for dropout
        self.follow_schedule(step, done)
        total = self._batch_loss(rng, step, done)
        self.optimizer.zero_grad()
        total.backward()
        self.optimizer.step()
        self._loss_sum += total.detach() / self.rows.n_folds
        self.update_average(step)

    def _batch_loss(self, rng: np.random.Generator, step: int, done: float) -> Tensor:
        rows, schedule = self.rows, self.schedule
        has_pool = schedule.pool_batch and len(rows.pool) and done >= schedule.pool_from
        size = schedule.labeled_batch
        if schedule.steps_a_round and not has_pool:
            size += schedule.pool_batch
        passes = step * schedule.labeled_batch / len(rows.trained)
        size = min(self.ranks.share(size), len(schedule.labeled_rows))
        batch = rng.choice(schedule.labeled_rows, size, replace=False)
        labeled, share = schedule.mixing(self._labeled_views(batch, rng), rng, passes)
        if not has_pool:
            scores, total = self._parallel(labeled), torch.zeros((), device=self.device)
        elif schedule.is_exact and self._norms:
            scores, total = self._in_one_pass(labeled, rng)
        else:
            strong, targets, subgroups = (
                self._from_round(rng, step, done) if schedule.steps_a_round else self._masked(rng)
            )
            strong, own = schedule.mixing(strong, rng, passes)
            targets = targets.roll(1, 1).lerp(targets, own)
            scores = self._parallel(torch.cat([labeled, strong]))
            total = self._pool_loss(scores[:, size:], targets, subgroups)
        total = total + share * self._labeled_loss(scores[:, :size], batch)
        if share < 1:
            total = total + (1 - share) * self._labeled_loss(scores[:, :size], np.roll(batch, 1))
        return total

    def _labeled_views(self, batch: np.ndarray, rng: np.random.Generator) -> Tensor:
        if not (count := int(self.schedule.strong_share * len(batch))):
            return self.views.weak(batch, rng)
        strong, weak = np.split(batch, [count])
        return torch.cat([self.views.strong(strong, rng), self.views.weak(weak, rng)])

    def _pool_loss(self, scores: Tensor, targets: Tensor, subgroups: Tensor) -> Tensor:
        """The loss is linear in the targets, so those of masked rows are 0."""
        drawn = self.ranks.share(self.schedule.pool_batch)
        return self.loss.unlabeled(scores, targets, subgroups).sum() / drawn

    def _in_one_pass(self, labeled: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """FixMatch's step: the labeled rows' scores, and the pool's loss."""
        pool = rng.choice(self.rows.pool, self.ranks.share(self.schedule.pool_batch))
        weak, subgroups = self.views.weak(pool, rng), self._tensor(self.rows.subgroups[pool])
        scores = self._parallel(torch.cat([labeled, self.views.strong(pool, rng), weak]))
        scores, strong, weak = scores.split([len(labeled), len(pool), len(pool)], dim=1)
        targets, keep = self._pseudo_label(weak, pool, subgroups)
        return scores, self._pool_loss(strong, targets * keep[..., None], subgroups)

    def _masked(self, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """Strong views, targets and subgroups of the drawn rows whose weak views pass the mask."""
        pool = rng.choice(self.rows.pool, self.ranks.share(self.schedule.pool_batch))
        weak, subgroups = self.views.weak(pool, rng), self._tensor(self.rows.subgroups[pool])
        with torch.no_grad():
            targets, keep = self._pseudo_label(self.network(weak), pool, subgroups)
        strong, chosen, keep = self._without_masked(pool, keep, rng)
        return strong, targets[:, chosen] * keep[..., None], subgroups[chosen]

    def _from_round(
        self, rng: np.random.Generator, step: int, done: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The same of rows that the latest round kept. No step is spent on the others."""
        if self.pool_labels is None or step % self.schedule.steps_a_round == 0:
            self.pool_labels = self._label_pool(step, done)
        labels, size = self.pool_labels, self.ranks.share(self.schedule.pool_batch)
        drawn = rng.choice(len(labels.rows), size, p=labels.chances)
        self._pseudo_labeled += self._tensor(size * labels.counts)
        pool, targets = labels.rows[drawn], self._tensor(labels.targets[None, drawn])
        return self.views.strong(pool, rng), targets, self._tensor(self.rows.subgroups[pool])

    def _label_pool(self, step: int, done: float) -> PoolLabels:
        """A pool that is too large to score in each round is taken a part at a time."""
        loss, schedule, pool = self.loss, self.schedule, self.rows.pool
        most = max(_LEAST_ROWS_A_ROUND, schedule.steps_a_round * schedule.pool_batch // 2)
        parts = np.array_split(pool, -(-len(pool) // most))
        rows = parts[step // schedule.steps_a_round % len(parts)]
        self._share_buffers()
        if self.watch.follow_pool and self.history.entries and not self.pool_labels:
            self.watch.follow_pool(self)
        support = self.recovery().support(self.outputs(rows)[0].astype(float))
        if self.pool_labels and len(parts) == 1:
            support = (support + self.pool_labels.support) / 2
        priors = loss.pool_prior, loss.drawn_prior
        return PoolLabels.of(rows, support, *priors, loss.temperature, done)

    def recovery(self) -> Recovery:
        """The weights are an average over the last steps, and so is the gain that they learnt."""
        gain = self.average_gain.cpu().double().numpy().mean(axis=0)
        return Recovery.of_gain(gain, self.loss.objective.prior)

    def _labeled_loss(self, scores: Tensor, batch: np.ndarray) -> Tensor:
        rows = self.rows
        labels, subgroups = self._tensor(rows.labels[batch]), self._tensor(rows.subgroups[batch])
        per_row = self.loss.labeled(scores, labels, subgroups)
        return self._over_folds(per_row, rows.training_weights(batch))

    def _over_folds(self, per_row: Tensor, weights: np.ndarray) -> Tensor:
        """The sum of each fold's mean over the rows that it trains on."""
        counts = self._tensor(weights)
        return ((per_row * counts).sum(1) / (counts > 0).sum(1).clamp(min=1)).sum()

    @torch.no_grad()
    def _pseudo_label(
        self, weak: Tensor, pool: np.ndarray, subgroups: Tensor
    ) -> tuple[Tensor, Tensor]:
        targets, keep = self.loss.select(_finite(weak), subgroups)
        self._pseudo_labeled[0] += targets.sum((0, 1))
        self._pseudo_labeled[1] += (targets * keep.unsqueeze(-1)).sum((0, 1))
        return targets, keep & self._tensor(self._takes_from_pool(pool))

    def _takes_from_pool(self, pool: np.ndarray) -> np.ndarray:
        """As (folds, rows). Each of several folds leaves out its turn of the pool's rows."""
        n_folds = self.rows.n_folds
        turns = (pool - len(self.rows.labels)) % n_folds
        return (turns != np.arange(n_folds)[:, None]) | (n_folds == 1)

    def _without_masked(
        self, pool: np.ndarray, keep: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor | slice, Tensor]:
        """Strong views of the rows that are worth a pass, their places, and their weights.

        Counting the kept rows would wait for a GPU, which therefore takes them all. BatchNorm
        would notice, so there every device takes as many as were kept lately, the kept ones first.
        """
        wanted = keep.any(0)
        if self._norms:
            chosen = wanted.byte().argsort(descending=True, stable=True)[: self._quota(len(pool))]
            left_over = (wanted.sum() / len(chosen)).clamp(min=1)
            return self.views.strong(pool, rng)[chosen], chosen, keep[:, chosen] * left_over
        if self.device.type != "cpu":
            return self.views.strong(pool, rng), slice(None), keep
        wanted |= (~wanted).cumsum(0) <= -wanted.sum() % self.schedule.pool_multiple
        return self.views.strong(pool[wanted.numpy()], rng), wanted, keep[:, wanted]

    def _quota(self, drawn: int) -> int:
        entries, multiple = self.history.entries, self.schedule.pool_multiple
        if not (entries and (offered := sum(entries[-1]["pseudo_labeled"]))):
            return drawn
        return multiple * max(1, math.ceil(drawn * sum(entries[-1]["kept"]) / offered / multiple))

    @torch.no_grad()
    def update_average(self, step: int) -> None:
        decay = _warming(self.schedule.average_decay, step)
        means = [*self.average.parameters(), self.average_gain]
        torch._foreach_lerp_(means, [*self.network.parameters(), self.loss.gain], 1 - decay)

    @torch.no_grad()
    def outputs(self, rows: np.ndarray, is_augmented: bool = False) -> np.ndarray:
        """The average's softmax, as (folds, rows, classes). Each rank scores a part."""
        share = np.array_split(rows, self.ranks.size)[self.ranks.rank]
        rng = np.random.default_rng(0)
        scores = [torch.empty(self.rows.n_folds, 0, self.rows.n_classes, device=self.device)]
        for start in range(0, len(share), self.views.scoring_batch):
            batch = share[start : start + self.views.scoring_batch]
            view = self.views.strong(batch, rng) if is_augmented else self.views.plain(batch)
            scores.append(self.average(view))
        outputs = _finite(torch.cat(scores, dim=1)).softmax(-1)
        return np.concatenate(self.ranks.gather(outputs.cpu().numpy()), axis=1)

    def _confusion(self) -> Confusion:
        rows, watched = self.rows, self.watch.rows
        decisions = rows.held_outputs(self.outputs(watched), watched).argmax(1)
        measured = rows.confusion(watched, decisions, self.loss.objective.mix)
        if not self.watch.counts_coverage_on_pool:
            return measured
        sample = rows.pool[:: len(rows.pool) // _POOL_ROWS_COUNTED + 1]
        decisions = self.outputs(sample)[rows.shipped].mean(0).argmax(1)
        coverage = np.bincount(decisions, minlength=rows.n_classes) / len(sample)
        return replace(measured, counted_coverage=coverage)

    def _share_buffers(self) -> None:
        for buffer, latest in zip(self.average.buffers(), self.network.buffers(), strict=True):
            buffer.copy_(latest)
        # At a high rate the average is far from the latest weights, and their statistics misfit it.
        if self.schedule.renews_norms and self._norms[0].training:
            rng, schedule = np.random.default_rng(0), self.schedule
            shape = _BATCHES_FOR_NORMS, schedule.labeled_batch + schedule.pool_batch
            batches = rng.choice(schedule.labeled_rows, shape)
            update_bn((self.views.weak(batch, rng) for batch in batches), self.average)
        self.ranks.copy_first(self.average.buffers())

    def _measure(self, step: int, done: float) -> None:
        self._share_buffers()
        measured = self._confusion()
        self._note(step, measured.recall.tolist())
        if self.watch.keeps_best:
            self._keep_if_best(measured)
        if done < 1:
            self._steer(measured)

    def _keep_if_best(self, measured: Confusion) -> None:
        standing = list(map(float, self.loss.objective.assess(measured)))
        if self._best is None or standing >= self._best["standing"]:
            weights, gain = copy.deepcopy(self.average.state_dict()), self.average_gain.clone()
            self._best = {"standing": standing, "weights": weights, "gain": gain}

    def _steer(self, measured: Confusion) -> None:
        self.loss.steer(measured)
        step, schedule = self.history.entries[-1]["step"], self.schedule
        every = _MEASUREMENTS_PER_ESTIMATE * schedule.steps_between_updates
        has_begun = self.pool_labels or not schedule.steps_a_round
        if self.watch.follow_pool and has_begun and step % every == 0:
            self.watch.follow_pool(self)

    def _note(self, step: int, recall: list[float]) -> None:
        counts, losses = map(torch.stack, zip(*self._tallies(), strict=True))
        offered, kept = counts.sum(0).numpy()
        steps = step - (self.history.entries[-1]["step"] if self.history.entries else 0)
        self.history.add(
            {
                "step": step,
                "loss": float(losses.mean()) / steps,
                "recall": recall,
                "multipliers": self.loss.multipliers.joined.tolist(),
                "pseudo_labeled": (offered / self.rows.n_folds).tolist(),
                "kept": (kept / self.rows.n_folds).tolist(),
            }
        )
        self._pseudo_labeled.zero_()
        self._loss_sum.zero_()
