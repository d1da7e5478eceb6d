"""Cost-sensitive self-training for learners that are refitted rather than stepped."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from everyclass.goals.calibration import Recovery, normalised
from everyclass.goals.gain import condition
from everyclass.model.classifier import Member
from everyclass.training.clock import Clock
from everyclass.training.refits import Lesson, Refit
from everyclass.training.rows import Rows
from everyclass.training.trained import Trained

DEFAULT_THRESHOLD = 0.7
# A class takes at most this share of the pool rows that it is expected to have: past that, rows
# that a cost-sensitive rule gives to a rare class are mostly not its own.
_QUOTA = 0.6
_MOST_PER_CLASS = 200
_PSEUDO_LABEL_WEIGHT = 0.25


@dataclass(frozen=True, eq=False)
class PseudoLabels:
    """Pool rows (as positions in the pool) and their classes, for one fold."""

    rows: np.ndarray
    labels: np.ndarray
    offered: np.ndarray

    def outside(self, fold: int, n_folds: int) -> PseudoLabels:
        kept = self.rows % n_folds != fold
        return replace(self, rows=self.rows[kept], labels=self.labels[kept])


def pseudo_label(
    probabilities: np.ndarray,
    gain: np.ndarray,
    subgroups: np.ndarray,
    pool_mix: np.ndarray,
    mask: str,
    threshold: float,
    rng: np.random.Generator,
) -> PseudoLabels:
    """Decide by argmax Gᵀp and keep what passes the mask, the nearest first, up to each quota."""
    import torch

    from everyclass.nn import losses

    n_classes, gain = len(pool_mix), condition(gain, pool_mix)
    labels, distance = np.empty(len(subgroups), dtype=np.int64), np.empty(len(subgroups))
    for subgroup, own in enumerate(gain):
        rows = subgroups == subgroup
        scores = torch.from_numpy(np.log(normalised(probabilities[rows] @ own) + 1e-300))
        # With the identity for a gain, the KL mask is the confidence mask.
        wanted = torch.from_numpy(own if mask == "kl" else np.eye(n_classes))
        distance[rows] = losses.gain_divergence(
            scores, losses.pseudo_labels(scores), wanted
        ).numpy()
        labels[rows] = scores.argmax(-1).numpy()
    kept = []
    for code in range(n_classes):
        passing = np.flatnonzero((labels == code) & (distance <= threshold))
        nearest = passing[np.argsort(distance[passing], kind="stable")]
        quota = int(_QUOTA * pool_mix[code] * len(labels))
        kept.append(rng.permutation(nearest[:quota])[:_MOST_PER_CLASS])
    chosen = np.concatenate(kept)
    return PseudoLabels(chosen, labels[chosen], np.bincount(labels, minlength=n_classes))


def fit_round(
    name: str,
    refit: Refit,
    rows: Rows,
    seed: int,
    clock: Clock,
    pseudo_labels: list[PseudoLabels] | None = None,
) -> Trained:
    """Fit each fold on its labeled rows, and on the pool rows that its own teacher labeled."""
    held = np.zeros((rows.n_folds, len(rows.held), rows.n_classes), dtype=np.float32)
    pool = np.empty((rows.n_folds, len(rows.pool), rows.n_classes), dtype=np.float32)
    pool_inputs = rows.inputs[len(rows.labels) :]
    predictors, mixes = [], []
    for fold in range(rows.n_folds):
        chosen = rows.trained[rows.folds[rows.trained] != fold]
        labels, weights = rows.labels[chosen], np.ones(len(chosen))
        if pseudo_labels:
            extra = pseudo_labels[fold].outside(fold, rows.n_folds)
            chosen = np.concatenate([chosen, rows.pool[extra.rows]])
            labels = np.concatenate([labels, extra.labels])
            weights = np.concatenate([weights, np.full(len(extra.rows), _PSEUDO_LABEL_WEIGHT)])
        is_late = partial(clock.is_past, (fold + 0.6) / rows.n_folds)
        lesson = Lesson(rows.inputs[chosen], labels, weights, seed * rows.n_folds + fold, is_late)
        predictor = refit.fit(lesson)
        own = ((rows.folds == fold) | rows.asks_all_folds)[rows.held]
        outputs = predictor.probabilities(
            np.concatenate([rows.inputs[rows.held[own]], pool_inputs])
        )
        held[fold, own], pool[fold] = np.split(outputs, [own.sum()])
        predictors.append(predictor)
        mixes.append(normalised(lesson.class_sizes))
        clock.advance((fold + 1) / rows.n_folds)
    undo = np.ones(rows.n_classes) if refit.is_balanced else 1 / np.mean(mixes, axis=0)
    member = Member(name, refit.merge(predictors), Recovery(undo, refit.floor))
    trained = Trained(member, rows.held_outputs(held, rows.held).astype(float), pool)
    if not pseudo_labels:
        return trained
    return replace(trained, uses_pool=True, history=[_round_entry(trained, rows, pseudo_labels)])


def _round_entry(trained: Trained, rows: Rows, pseudo_labels: list[PseudoLabels]) -> dict[str, Any]:
    decisions = trained.held_support.argmax(axis=1)
    kept = [np.bincount(fold.labels, minlength=rows.n_classes) for fold in pseudo_labels]
    return {
        "step": 1,
        "recall": rows.confusion(rows.held, decisions, rows.prior).recall,
        "multipliers": np.empty(0),
        "pseudo_labeled": np.mean([fold.offered for fold in pseudo_labels], axis=0),
        "kept": np.mean(kept, axis=0),
    }
