"""The one tuner: blend learners, tune the decision rule, and cross-validate both."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from everyclass.data.dataset import fingerprints
from everyclass.data.folds import Rows
from everyclass.goals.calibration import Blend, fit_blend
from everyclass.goals.decision import Scored, most_pool_rows
from everyclass.goals.goal import Goal, state_goal
from everyclass.goals.intervals import OUT_OF_FOLD_WORTH
from everyclass.goals.lagrangian import Lagrangian
from everyclass.goals.prior import Mix, alignment, estimate_mix
from everyclass.learners.base import Trained
from everyclass.model.classifier import GOAL, ORDINARY, Classifier
from everyclass.model.parts import HeldOut
from everyclass.training.assurance import Choice, choose
from everyclass.training.decider import Decider, Named, Scores, tuning_part

# A learner with less than this share of the blend would only slow prediction down.
_LEAST_SHARE = 0.03
_ROWS_TO_TRUST_A_MIX = 8, 24  # labels of the median class: not at all, and in full


@dataclass(frozen=True, eq=False)
class Problem:
    """`given_mix` is the user's choice of the mix to meet; `pool_mix` is the pool's, once known."""

    rows: Rows
    goal: Goal
    given_mix: Mix | None = None
    pool_mix: Mix | None = None

    @cached_property
    def mix(self) -> Mix:
        """Nothing says what the pool's rows weigh, so under weights it is that of the labels."""
        rows = self.rows
        if rows.weights is not None:
            return self.given_mix or Mix.sampled(rows.prior * len(rows.trained) * rows.independence)
        return self.given_mix or self.pool_mix or Mix.sampled(rows.class_sizes * rows.independence)

    @property
    def pool_shares(self) -> np.ndarray:
        return self.rows.prior if self.pool_mix is None else self.pool_mix.shares

    @property
    def counts_coverage_on_pool(self) -> bool:
        return self.mix is self.pool_mix

    @property
    def pool_has_labeled_mix(self) -> bool:
        return self.pool_mix is not None and np.allclose(self.pool_mix.shares, self.rows.prior)

    def objective(self, gain: str, prior: np.ndarray) -> Lagrangian:
        """For a method's kind of gain. Plain is the identity, balanced is diag(1 / prior)."""
        if gain == "goal":
            return Lagrangian(
                self.goal.always_answering, prior, self.mix.shares, self.rows.subgroup_shares
            )
        name = "accuracy" if gain == "plain" else "mean-recall"
        return Lagrangian(state_goal(name, self.goal.classes, prior), prior, prior)


@dataclass(frozen=True, eq=False)
class Tuner:
    """`part` always selects among the held-out rows.

    A refitted learner weighs classes in its own way, so a method that tunes no rule gives it a
    `fixed_gain` to decide by: "plain" or "balanced". `aligns` corrects the learners' biases on the
    pool. `exact` takes the rows as they are, with no smoothing and no margin. `is_out_of_fold` is
    False where the very model that ships has scored the held-out rows.
    """

    problem: Problem
    learners: Sequence[Trained]
    tunes_rule: bool = True
    pool_is_evidence: bool = True
    fixed_gain: str | None = None
    aligns: bool = True
    exact: bool = False
    is_out_of_fold: bool = True

    def blend(self, part: np.ndarray | slice = slice(None)) -> Blend:
        rows = self.problem.rows
        supports = np.array([learner.held_support[part] for learner in self.learners])
        blend = fit_blend(
            supports, rows.labels[rows.held[part]], rows.class_sizes, rows.evidence(rows.held[part])
        )
        counts = blend.weights >= _LEAST_SHARE * blend.weights.sum()
        blend = replace(blend, weights=blend.weights * counts)
        # A changed mix was estimated from these very scores, so it cannot correct them.
        if not (self.aligns and self.pool_is_evidence and self.problem.pool_has_labeled_mix):
            return blend
        pool = self.pool(blend, as_shipped=False)
        return replace(blend, bias=blend.bias + alignment(pool.scores, self.problem.pool_shares))

    def held(self, blend: Blend, part: np.ndarray | slice = slice(None)) -> Scored:
        rows = self.problem.rows
        supports = np.array([learner.held_support[part] for learner in self.learners])
        return Scored(blend.scores(supports), rows.subgroups[rows.held[part]])

    def pool(self, blend: Blend, as_shipped: bool = True, most: int | None = None) -> Scored:
        rows = self.problem.rows
        supports = [t.pool_support if as_shipped else t.unseen_pool_support for t in self.learners]
        scores = blend.scores(np.array([support[:most] for support in supports]))
        return Scored(scores, rows.subgroups[rows.pool[:most]])

    def _scores(self, blend: Blend, with_whole_pool: bool = False) -> Scores:
        most = most_pool_rows(self.problem.rows.n_classes)
        pool = self.pool(blend, most=None if with_whole_pool else most)
        learnt_pool = any(learner.uses_pool for learner in self.learners)
        return Scores(
            self.held(blend), pool, self.pool(blend, False, most) if learnt_pool else pool
        )

    def _decider(self, scores: Scores, blind: dict[int, Scores]) -> Decider:
        problem, rows = self.problem, self.problem.rows
        fixed = {ORDINARY: np.diag(rows.prior / problem.mix.shares)[None]}
        if self.fixed_gain is not None:
            balanced = np.diag(1 / problem.mix.shares)[None]
            fixed[GOAL] = fixed[ORDINARY] if self.fixed_gain == "plain" else balanced
        worth = OUT_OF_FOLD_WORTH if self.is_out_of_fold and not rows.has_validation else 1.0
        circumstances = fixed, worth, self.pool_is_evidence, self.exact
        return Decider(
            rows, problem.goal, problem.mix, problem.pool_mix, scores, blind, *circumstances
        )

    def rules(self, blend: Blend) -> Named:
        """Under this blend, and with an answer for every row, as pseudo-labels need it."""
        decider = self._decider(self._scores(blend), {})
        return replace(decider, goal=decider.goal.always_answering).rules

    def pool_mix(self) -> Mix:
        """With a handful of rows a class, the learners' biases pass for a change of mix. So the
        estimate is followed only as far as rows support it, and the rest goes into its errors.
        """
        rows, blend = self.problem.rows, self.blend()
        shares = blend.weights / blend.weights.sum()
        found = estimate_mix(
            (self.held(blend).scores, self.pool(blend).scores),
            (
                np.tensordot(shares, [learner.held for learner in self.learners], 1),
                np.tensordot(shares, [learner.pool_outputs for learner in self.learners], 1),
            ),
            rows.labels[rows.held],
            rows.class_sizes,
            rows.independence,
        )
        usual = np.median(rows.class_sizes) * rows.independence
        doubt = np.interp(usual, _ROWS_TO_TRUST_A_MIX, (1, 0)) * (found.shares - rows.prior)
        assert found.errors is not None
        return Mix(found.shares - doubt, np.hypot(found.errors, doubt / 2))

    @cached_property
    def _whole_blend(self) -> Blend:
        return self.blend()

    @cached_property
    def decider(self) -> Decider:
        rows, blind = self.problem.rows, {}
        for number in np.unique(rows.parts).tolist():
            others = tuning_part(rows, number)
            tuner = replace(self, learners=[one.calibrated(others) for one in self.learners])
            blind[number] = tuner._scores(tuner.blend(others))
        return self._decider(self._scores(self._whole_blend, with_whole_pool=True), blind)

    @cached_property
    def choice(self) -> Choice:
        if self.tunes_rule:
            return choose(self.decider)
        fixed = self.decider.fixed
        decisions = {name: self.decider.decide(gain) for name, gain in fixed.items()}
        return Choice(fixed, {GOAL: self.learners[0].held.argmax(axis=1)} | decisions)

    @cached_property
    def classifier(self) -> Classifier:
        """What ships."""
        blend = self._whole_blend
        used = np.flatnonzero(blend.weights)
        members = tuple(self.learners[number].member for number in used.tolist())
        return Classifier(members, blend.only(used), self.problem.mix.shares, self.choice.rules)

    def pool_counts(self) -> np.ndarray | None:
        """Its predictions per class on the pool, if coverage is counted there."""
        if GOAL in self.choice.rules or not self.problem.counts_coverage_on_pool:
            return self.decider.pool_counts(self.choice.rules.get(GOAL))
        rows, decisions = self.problem.rows, self.learners[0].pool_outputs.argmax(axis=1)
        return np.bincount(decisions, minlength=rows.n_classes) * rows.independence

    @property
    def cross_validated(self) -> tuple[np.ndarray, Named]:
        """Each held-out row's scores, and its class under each rule, as blended and tuned on the
        other parts alone: in time, on the earlier ones.
        """
        return self.decider.scores.scores, self.choice.decisions

    def held_out(self) -> HeldOut:
        rows = self.problem.rows
        # Rows with no feature have no fingerprint, and get 0.
        known = np.resize(fingerprints(rows.identity[rows.held]), len(rows.held))
        return self.decider.stored(known)
