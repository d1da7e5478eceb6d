"""The one tuner: blend learners, tune the decision rule, and cross-validate both."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from everyclass.data.dataset import fingerprints
from everyclass.data.folds import Rows
from everyclass.goals.calibration import Blend, fit_blend
from everyclass.goals.decision import Evidence, Scored, decide, tune_rule
from everyclass.goals.goal import Goal, state_goal
from everyclass.goals.lagrangian import Lagrangian
from everyclass.goals.prior import Mix, alignment, estimate_mix
from everyclass.learners.base import Trained
from everyclass.model.classifier import GOAL, ORDINARY, SHARED, Classifier
from everyclass.model.parts import HeldOut

# A learner with less than this share of the blend would only slow prediction down.
_LEAST_SHARE = 0.03
_MOST_POOL_CELLS = 400_000  # that a model stores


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
            return Lagrangian(self.goal, prior, self.mix.shares, self.rows.subgroup_shares)
        name = "accuracy" if gain == "plain" else "mean-recall"
        return Lagrangian(state_goal(name, self.goal.classes, prior), prior, prior)


@dataclass(frozen=True, eq=False)
class Tuner:
    """`part` always selects among the held-out rows.

    A refitted learner weighs classes in its own way, so a method that tunes no rule gives it a
    `fixed_gain` to decide by: "plain" or "balanced". `aligns` corrects the learners' biases on the
    pool. `exact` takes the rows as they are, with no smoothing and no margin.
    """

    problem: Problem
    learners: Sequence[Trained]
    tunes_rule: bool = True
    pool_is_evidence: bool = True
    fixed_gain: str | None = None
    aligns: bool = True
    exact: bool = False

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

    def pool(self, blend: Blend, as_shipped: bool = True) -> Scored:
        rows = self.problem.rows
        supports = [t.pool_support if as_shipped else t.unseen_pool_support for t in self.learners]
        return Scored(blend.scores(np.array(supports)), rows.subgroups[rows.pool])

    def rules(self, blend: Blend, part: np.ndarray | slice = slice(None)) -> dict[str, np.ndarray]:
        problem, rows = self.problem, self.problem.rows
        mix = problem.mix.shares
        rules = {ORDINARY: np.diag(rows.prior / mix)[None]}
        if self.fixed_gain is not None:
            rules[GOAL] = rules[ORDINARY] if self.fixed_gain == "plain" else np.diag(1 / mix)[None]
        if not self.tunes_rule:
            return rules
        held, labels = self.held(blend, part), rows.labels[rows.held[part]]
        counts_coverage = any(one.measure == "coverage" for one in problem.goal.requirements)
        pool = (
            self.pool(blend, counts_coverage) if self.pool_is_evidence and len(rows.pool) else None
        )
        evidence = Evidence(
            held,
            labels,
            mix,
            rows.n_subgroups,
            pool,
            problem.pool_shares,
            self.exact,
            rows.evidence(rows.held[part]),
        )
        rules[GOAL] = tune_rule(problem.goal, evidence, rows.subgroup_shares)
        if rows.n_subgroups > 1:
            worst = state_goal("min-recall", problem.goal.classes, rows.prior)
            alike = replace(worst, requirements=problem.goal.requirements)
            rules[SHARED] = tune_rule(alike, evidence)
        return rules

    def pool_mix(self) -> Mix:
        rows, blend = self.problem.rows, self.blend()
        shares = blend.weights / blend.weights.sum()
        return estimate_mix(
            (self.held(blend).scores, self.pool(blend).scores),
            (
                np.tensordot(shares, [learner.held for learner in self.learners], 1),
                np.tensordot(shares, [learner.pool_outputs for learner in self.learners], 1),
            ),
            rows.labels[rows.held],
            rows.class_sizes,
            rows.independence,
        )

    @cached_property
    def _whole_blend(self) -> Blend:
        return self.blend()

    @cached_property
    def classifier(self) -> Classifier:
        """What ships."""
        blend = self._whole_blend
        used = np.flatnonzero(blend.weights)
        members = tuple(self.learners[number].member for number in used.tolist())
        return Classifier(members, blend.only(used), self.problem.mix.shares, self.rules(blend))

    def pool_counts(self) -> np.ndarray:
        """Its predictions per class on the pool."""
        rules, mix = self.classifier.rules, self.classifier.mix
        decisions = self.learners[0].pool_outputs.argmax(axis=1)
        if GOAL in rules:
            pool = self.pool(self._whole_blend)
            decisions = decide(pool.probabilities(mix), rules[GOAL], pool.subgroups)
        return np.bincount(decisions, minlength=len(mix))

    @cached_property
    def cross_validated(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Each held-out row's scores, and its class under each rule, as blended and tuned on the
        other parts alone: in time, on the earlier ones.
        """
        rows, mix = self.problem.rows, self.problem.mix.shares
        scores, decisions = (
            np.zeros(self.learners[0].held.shape),
            {GOAL: self.learners[0].held.argmax(axis=1)},
        )
        decisions |= {ORDINARY: np.zeros_like(decisions[GOAL])}
        for number in np.unique(rows.parts):
            own = rows.parts == number
            others = rows.parts < number if rows.forward else ~own
            blind = replace(
                self, learners=[learner.calibrated(others) for learner in self.learners]
            )
            blend = blind.blend(others)
            scores[own] = (held := blind.held(blend, own)).scores
            for name, gain in blind.rules(blend, others).items():
                made = decisions.setdefault(name, np.zeros_like(decisions[GOAL]))
                made[own] = decide(held.probabilities(mix), gain, held.subgroups)
        return scores, decisions

    @property
    def held_out_decisions(self) -> dict[str, np.ndarray]:
        return self.cross_validated[1]

    def held_out(self) -> HeldOut:
        rows, pool = self.problem.rows, self.pool(self._whole_blend)
        per_row = {
            name: getattr(rows, name)
            for name in (
                "labels",
                "first_labels",
                "shown_subgroups",
                "groups",
                "weights",
                "measures",
            )
        }
        return HeldOut(
            scores=self.cross_validated[0].astype(np.float32),
            parts=rows.parts,
            fingerprints=fingerprints(rows.identity[rows.held]),
            pool_scores=pool.scores[: _MOST_POOL_CELLS // rows.n_classes].astype(np.float32),
            **{name: own[rows.held] for name, own in per_row.items() if own is not None},
        )
