"""Blend trained learners, tune the decision rule, and predict held-out rows without flattery."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from everyclass.goals.calibration import Blend, fit_blend
from everyclass.goals.decision import Evidence, Scored, tune_rule
from everyclass.goals.gain import decide
from everyclass.goals.goal import state_goal
from everyclass.goals.mix import alignment
from everyclass.model.classifier import GOAL, ORDINARY, SHARED, Classifier
from everyclass.training.problem import Problem
from everyclass.training.trained import Trained

# A learner with less than this share of the blend would only slow prediction down.
_LEAST_SHARE = 0.03


@dataclass(frozen=True, eq=False)
class Finisher:
    """`part` always selects among the held-out rows.

    A refitted learner weighs classes in its own way, so a method that tunes no rule gives it a
    `fixed_gain` to decide by: "plain" or "balanced".
    """

    problem: Problem
    learners: Sequence[Trained]
    tunes_rule: bool = True
    pool_is_evidence: bool = True
    fixed_gain: str | None = None

    def blend(self, part: np.ndarray | slice = slice(None)) -> Blend:
        rows = self.problem.rows
        supports = np.array([learner.held_support[part] for learner in self.learners])
        blend = fit_blend(supports, rows.labels[rows.held[part]], rows.class_sizes)
        counts = blend.weights >= _LEAST_SHARE * blend.weights.sum()
        blend = replace(blend, weights=blend.weights * counts)
        # A changed mix was estimated from these very scores, so it cannot correct them.
        if not (self.pool_is_evidence and self.problem.pool_has_labeled_mix):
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
        evidence = Evidence(held, labels, mix, rows.n_subgroups, pool, problem.pool_shares)
        rules[GOAL] = tune_rule(problem.goal, evidence, rows.subgroup_shares)
        if rows.n_subgroups > 1:
            worst = state_goal("min-recall", problem.goal.classes, rows.prior)
            alike = replace(worst, requirements=problem.goal.requirements)
            rules[SHARED] = tune_rule(alike, evidence)
        return rules

    def classifier(self) -> tuple[Classifier, np.ndarray]:
        """What ships, and its predictions per class on the pool."""
        blend, mix = self.blend(), self.problem.mix.shares
        rules, used = self.rules(blend), np.flatnonzero(blend.weights)
        members = tuple(self.learners[number].member for number in used.tolist())
        if GOAL not in rules:
            decisions = self.learners[0].pool_outputs.argmax(axis=1)
        elif len(self.problem.rows.pool):
            pool = self.pool(blend)
            decisions = decide(pool.probabilities(mix), rules[GOAL], pool.subgroups)
        else:
            decisions = np.empty(0, dtype=np.int64)
        classifier = Classifier(members, blend.only(used), mix, rules)
        return classifier, np.bincount(decisions, minlength=len(mix))

    def held_out_decisions(self) -> dict[str, np.ndarray]:
        """Each held-out row under each rule, as blended and tuned on the other parts alone."""
        rows, mix = self.problem.rows, self.problem.mix.shares
        decisions = {GOAL: self.learners[0].held.argmax(axis=1)}
        decisions |= {ORDINARY: np.zeros_like(decisions[GOAL])}
        for number in np.unique(rows.parts):
            own = rows.parts == number
            blend = self.blend(~own)
            held = self.held(blend, own)
            for name, gain in self.rules(blend, ~own).items():
                made = decisions.setdefault(name, np.zeros_like(decisions[GOAL]))
                made[own] = decide(held.probabilities(mix), gain, held.subgroups)
        return decisions
