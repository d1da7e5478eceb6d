"""A decision rule for another model's scores, and honest figures for it."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from everyclass.data import Dataset, Plan
from everyclass.errors import InputError
from everyclass.goals.calibration import Blend, Recovery, fit_blend, normalised
from everyclass.goals.confusion import Confusion, shares_by_subgroup, tally
from everyclass.goals.decision import Evidence, Scored, tune_rule
from everyclass.goals.goal import Goal
from everyclass.goals.intervals import OUT_OF_FOLD_WORTH
from everyclass.goals.mix import Mix, estimate_mix
from everyclass.model.classifier import GOAL, ORDINARY, Classifier, Member
from everyclass.model.model import count_rows
from everyclass.report.evaluation import Evaluation, Outcomes, evaluate
from everyclass.report.terminal import number
from everyclass.training.pool import LEAST_POOL, sample_pool
from everyclass.training.rows import N_FOLDS, NEVER_HELD, deal

log = logging.getLogger("everyclass")
# How little a probability of 0 is to be believed: a forest says it easily, a linear model never.
_FLOORS = (1e-6, 1e-3, 0.05)
_LOGIT_SPREAD = 2.0


class GivenProbabilities:
    """The predictor of a model whose inputs already are class probabilities."""

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        return inputs


def is_exact_by_default(goal: Goal, labels: np.ndarray) -> bool:
    """Who brings scores and bounds expects the bounds met on those scores. With no bound, or with
    a pool to learn from, only new rows matter, and smoothing does better on those.
    """
    return bool(goal.requirements) and bool((labels >= 0).all())


def logit_scale(scores: np.ndarray) -> float:
    """The factor that gives scores in any unit the spread of logits, for calibration to start from.

    Of one column per class, only the differences within a row count.
    """
    gaps = scores - scores.mean(axis=1, keepdims=True)
    spread = float(np.sqrt(2 * gaps.var(axis=0).mean() * scores.shape[1] / (scores.shape[1] - 1)))
    return _LOGIT_SPREAD / (spread or 1.0)


@dataclass(frozen=True, eq=False)
class Tuning:
    """`data.inputs` holds class probabilities, from a model that never trained on the row.

    `unscored` is given where they come from folds. It marks the labeled rows that no fold scored,
    which only count toward the class mix.
    `exact` takes the labeled rows as they are, with no smoothing and no margin.
    """

    plan: Plan
    data: Dataset
    goal: Goal
    given_mix: Mix | None
    exact: bool
    seed: int
    unscored: np.ndarray | None = None

    @cached_property
    def _held(self) -> np.ndarray:
        is_labeled = self.data.labels >= 0
        return np.flatnonzero(is_labeled if self.unscored is None else is_labeled & ~self.unscored)

    @cached_property
    def _pool(self) -> np.ndarray:
        unlabeled = np.flatnonzero(self.data.labels < 0)
        pool = sample_pool(unlabeled, len(self._held), len(self._sizes), self.seed)
        return pool if len(pool) >= LEAST_POOL else pool[:0]

    @cached_property
    def _sizes(self) -> np.ndarray:
        """A class that the model scores and no row has counts as half a row."""
        labels = self.data.labels[self.data.labels >= 0]
        return np.maximum(np.bincount(labels, minlength=len(self.goal.classes)), 0.5)

    @cached_property
    def _subgroups(self) -> np.ndarray:
        if self.goal.n_subgroups == 1 or self.data.subgroups is None:
            return np.zeros(len(self.data.labels), dtype=np.int64)
        return np.maximum(self.data.subgroups, 0)

    @cached_property
    def _pool_mix(self) -> Mix | None:
        if not len(self._pool):
            return None
        outputs, held, pool = self.data.inputs, self._held, self._pool
        calibration, labels = self._calibration(held), self.data.labels[held]
        scores = self._scored(held, *calibration).scores, self._scored(pool, *calibration).scores
        return estimate_mix(scores, (outputs[held], outputs[pool]), labels, self._sizes)

    @cached_property
    def _mix(self) -> Mix:
        return self.given_mix or self._pool_mix or Mix.sampled(self._sizes)

    def _calibration(self, rows: np.ndarray) -> tuple[Recovery, Blend]:
        outputs, labels = self.data.inputs[rows], self.data.labels[rows]
        undo = _balancing(outputs, labels)
        recoveries = [Recovery(undo, floor) for floor in _FLOORS]
        fits = [(r, fit_blend(r.support(outputs)[None], labels, self._sizes)) for r in recoveries]
        return min(fits, key=lambda fit: fit[1].loss)

    def _scored(self, rows: np.ndarray, recovery: Recovery, blend: Blend) -> Scored:
        scores = blend.scores(recovery.support(self.data.inputs[rows])[None])
        return Scored(scores, self._subgroups[rows])

    def _classifier(self, rows: np.ndarray) -> Classifier:
        recovery, blend = self._calibration(rows)
        labels, mix, n_subgroups = self.data.labels[rows], self._mix.shares, self.goal.n_subgroups
        has_pool = self._pool_mix is not None and not self.exact
        evidence = Evidence(
            self._scored(rows, recovery, blend),
            labels,
            mix,
            n_subgroups,
            self._scored(self._pool, recovery, blend) if has_pool else None,
            None if self._pool_mix is None else self._pool_mix.shares,
            exact=self.exact,
        )
        shares = shares_by_subgroup(labels, len(mix), self._subgroups[rows], n_subgroups)
        rules = {
            GOAL: tune_rule(self.goal, evidence, shares),
            ORDINARY: np.diag(normalised(self._sizes) / mix)[None],
        }
        return Classifier(
            (Member("given scores", GivenProbabilities(), recovery),), blend, mix, rules
        )

    def _outcomes(self, parts: Sequence[tuple[Classifier, np.ndarray]]) -> Outcomes:
        """What each classifier decides on the rows beside it."""
        rows = np.concatenate([own for _, own in parts])

        def decisions(rule: str) -> np.ndarray:
            return np.concatenate(
                [
                    replace(classifier, rules={GOAL: classifier.rules[rule]}).predict(
                        self.data.inputs[own], self._subgroups[own]
                    )[0]
                    for classifier, own in parts
                ]
            )

        subgroups = None if self.data.subgroups is None else self.data.subgroups[rows]
        return Outcomes(self.data.labels[rows], decisions(GOAL), subgroups, decisions(ORDINARY))

    def run(self) -> tuple[Classifier, Evaluation]:
        """The rule from all labeled rows. In the record, each row meets a rule tuned without it."""
        held, pool, goal = self._held, self._pool, self.goal
        if len(np.unique(self.data.labels[held])) < 2:
            raise InputError(
                "A rule needs scores for labeled rows of two classes or more, and there is only "
                "one class or none. Label more rows."
            )
        classifier = self._classifier(held)
        folds = deal(self.data.labels[held], N_FOLDS, self.seed)
        parts = [
            (self._classifier(held[folds != fold]), held[folds == fold])
            for fold in np.setdiff1d(folds, NEVER_HELD)
        ]
        counted = None
        if self._mix is self._pool_mix:
            decisions, _ = classifier.predict(self.data.inputs[pool], self._subgroups[pool])
            counted = np.bincount(decisions, minlength=len(goal.classes))
        outcomes = self._outcomes(parts or [(classifier, held[:0])])
        worth = 1.0 if self.unscored is None else OUT_OF_FOLD_WORTH
        record = evaluate(goal, outcomes, self.plan.subgroups, self._mix, counted, worth)
        for warning in [*self.data.warnings, *record["warnings"]]:
            log.warning(warning)
        record.update(self._account(classifier), warnings=self.data.warnings + record["warnings"])
        return classifier, record

    def _account(self, classifier: Classifier) -> dict[str, Any]:
        def by_class(values: np.ndarray) -> dict[str, Any]:
            return dict(zip(self.goal.classes, values.tolist(), strict=True))

        rows, goal, held = count_rows(self.data), self.goal, self._held
        decisions, _ = classifier.predict(self.data.inputs[held], self._subgroups[held])
        counts = tally(
            self.data.labels[held],
            decisions,
            len(goal.classes),
            self._subgroups[held],
            goal.n_subgroups,
        )
        measured = Confusion.of(counts, self._mix.shares)
        assert goal.figure is not None
        figures = [f"{goal.name} {number(goal.figure.value(measured))}"]
        figures += [
            f"{one.measure}[{one.subject}] {number(one.value(measured))}"
            for one in goal.requirements
        ]
        flattered = f"On the rows it was tuned on, which flatter it: {', '.join(figures[:4])}."
        return {
            "rows": rows,
            "notes": list(self.data.notes),
            "measured_on": "held-out rows",
            "class_mix": by_class(self._mix.shares),
            "pool": {
                "rows": rows["unlabeled"],
                "used": len(self._pool),
                "foreign": 0,
                "mix": self._pool_mix and by_class(self._pool_mix.shares),
            },
            "training": {
                "method": "posthoc",
                "recipe": None,
                "seed": self.seed,
                "settings": {},
                "labels": by_class(self._sizes.astype(int)),
                "learners": {"given scores": 1.0},
                "history": {},
                "summary": ["Only the decision rule was tuned.", flattered],
            },
        }


def _balancing(outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Undoes the class mix that the model was trained under, which nobody tells us: the factors
    under which equally common classes get equal probability on average.
    """
    sizes = np.bincount(labels, minlength=outputs.shape[1])
    seen, weights = sizes > 0, normalised(1 / sizes[labels])
    outputs, undo = outputs[:, seen] + 1e-12, np.ones(len(sizes))
    for _ in range(20):
        undo[seen] /= weights @ normalised(outputs * undo[seen])
        undo[seen] = np.maximum(undo[seen] / undo[seen].max(), 1e-9)
    return undo
