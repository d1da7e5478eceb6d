"""The refitted learners on offer, and which of them suit a data set."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from everyclass.goals.calibration import fit_blend
from everyclass.training.clock import Clock
from everyclass.training.own_estimator import EstimatorRefit
from everyclass.training.refits import BoostingRefit, ForestRefit, LinearRefit, Refit
from everyclass.training.rounds import fit_round
from everyclass.training.rows import Rows

# Boosting grows a tree per class and round, and each node of a forest holds every class.
_MOST_CLASSES = {"forest": 200, "boosting": 30}
_WIDE = 100


@dataclass(frozen=True)
class Candidate:
    """`cost` is its rough share of the time. `for_pool` gives the form that self-trains."""

    name: str
    family: str
    cost: float
    make: Callable[[Rows, Clock], Refit]
    for_pool: Callable[[Rows, Refit], Refit] = lambda rows, refit: refit


def _linear(rows: Rows, clock: Clock) -> Refit:
    """Loosen the penalty for as long as the calibrated held-out loss falls."""
    refit, rows = LinearRefit.of(rows), rows.without_pool()
    labels, best = rows.labels[rows.held], (np.inf, 1.0)
    for looseness in np.array([1.0, 8.0, 64.0, 512.0]) / len(refit.units):
        trained = fit_round("", replace(refit, looseness=looseness), rows, 0, Clock())
        loss = fit_blend(trained.held_support[None], labels, rows.class_sizes).loss
        gain, best = best[0] - loss, min(best, (loss, looseness))
        if gain < 0.5 or clock.is_past(0.3):
            break
    return replace(refit, looseness=best[1])


EXTRA_TREES = Candidate(
    "extra trees",
    "forest",
    1.2,
    lambda rows, _: ForestRefit(rows, is_balanced=False),
    lambda rows, _: ForestRefit(rows, is_balanced=False, n_axes=16),
)
LINEAR = Candidate("linear", "linear", 0.7, _linear)
CANDIDATES = (
    EXTRA_TREES,
    Candidate("randomised boosting", "boosting", 1.0, lambda rows, _: BoostingRefit(rows, True)),
    Candidate("boosting", "boosting", 1.0, lambda rows, _: BoostingRefit(rows, False)),
    LINEAR,
    Candidate("balanced forest", "forest", 1.0, lambda rows, _: ForestRefit(rows, True)),
)


def suited(rows: Rows) -> list[Candidate]:
    """Trees add nothing on embeddings, where no single dimension means much."""
    if rows.is_embedding:
        return [LINEAR]
    return [c for c in CANDIDATES if rows.n_classes <= _MOST_CLASSES.get(c.family, rows.n_classes)]


def asked_for(learner: Any) -> list[Candidate]:
    """A family by name, or a user's own estimator."""
    if isinstance(learner, str):
        return [candidate for candidate in CANDIDATES if candidate.family == learner]
    name = type(learner).__name__
    return [Candidate(name, name, 1.0, lambda rows, _: EstimatorRefit(rows, learner))]


def students(candidates: list[Candidate], rows: Rows) -> list[Candidate]:
    """Those that gain from the pool: extra trees, and a linear model that has many inputs."""
    wanted = [EXTRA_TREES, LINEAR] if len(rows.categories) >= _WIDE else [EXTRA_TREES]
    return [candidate for candidate in candidates if candidate in wanted] or candidates[:1]
