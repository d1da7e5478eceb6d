"""From out-of-fold scores to a decision rule, and to its honest figures. It needs no learner."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from everyclass.data.folds import N_FOLDS, Rows
from everyclass.goals.decision import Evidence, Scored, Tuned, decide, tune_rule
from everyclass.goals.goal import Goal, state_goal
from everyclass.goals.intervals import OUT_OF_FOLD_WORTH, Intervals
from everyclass.goals.metrics import Metric
from everyclass.goals.prior import Mix
from everyclass.model.classifier import GOAL, SHARED
from everyclass.model.parts import HeldOut
from everyclass.report.record import Outcomes, intervals_of
from everyclass.training.reweighting import are_harder, like_pool

Named = dict[str, np.ndarray]
_MOST_POOL_CELLS = 400_000  # that a model stores
PER_ROW = ("first_labels", "shown_subgroups", "groups", "weights", "measures")


@dataclass(frozen=True, eq=False)
class Scores:
    """Under one blend: of all held-out rows, and of the pool by the model that ships and by the
    folds that did not train on each row.
    """

    held: Scored
    pool: Scored
    unseen_pool: Scored


def tuning_part(rows: Rows, number: int) -> np.ndarray:
    """The held-out rows that may tune what predicts this part: in time, only earlier ones."""
    return rows.parts < number if rows.forward else rows.parts != number


@dataclass(frozen=True, eq=False)
class Decider:
    """`whole` has the scores under the blend that ships, and `blind` those under a blend that did
    not see the part of that number. The rules in `fixed` need no tuning. `worth` is what a row
    counts for in the intervals. `exact` takes the rows as they are, with no smoothing or margin.
    """

    rows: Rows
    goal: Goal
    mix: Mix
    pool_mix: Mix | None
    whole: Scores
    blind: Mapping[int, Scores] = field(default_factory=dict)
    fixed: Named = field(default_factory=dict)
    worth: float = 1.0
    pool_is_evidence: bool = True
    exact: bool = False

    @property
    def pool_shares(self) -> np.ndarray:
        return self.rows.prior if self.pool_mix is None else self.pool_mix.shares

    def evidence_pool(self, scores: Scores) -> Scored | None:
        if not (self.pool_is_evidence and len(scores.pool.scores)):
            return None
        counts_coverage = any(one.measure == "coverage" for one in self.goal.requirements)
        return scores.pool if counts_coverage else scores.unseen_pool

    def evidence(self, scores: Scores, part: np.ndarray | slice = slice(None)) -> Evidence:
        rows, held = self.rows, self.rows.held[part]
        own, pool = scores.held.take(part), self.evidence_pool(scores)
        if pool is not None and len(held) and self._has_hard_labels:
            weights = np.zeros(len(rows.labels))
            weights[held] = like_pool(own.probabilities(rows.prior), pool.probabilities(rows.prior))
            rows = replace(rows, weights=weights)
        return Evidence(
            own,
            rows.labels[held],
            self.mix.shares,
            rows.n_subgroups,
            pool,
            self.pool_shares,
            self.exact,
            rows.evidence(held),
        )

    @cached_property
    def _has_hard_labels(self) -> bool:
        """A requirement is judged on the labels as they are, so it is also tuned on them so."""
        rows, whole = self.rows, self.whole
        if self.goal.requirements or rows.weights is not None:
            return False
        held, pool = (one.probabilities(rows.prior) for one in (whole.held, whole.unseen_pool))
        return are_harder(held, pool, (self.pool_shares / rows.prior)[rows.labels[rows.held]])

    def tune(self, goal: Goal, evidence: Evidence) -> Tuned:
        return tune_rule(goal, evidence, self.rows.subgroup_shares)

    @cached_property
    def _evidence(self) -> Evidence:
        return self.evidence(self.whole)

    @cached_property
    def tuned(self) -> Tuned:
        """On all held-out rows."""
        return self.tune(self.goal, self._evidence)

    def _with_others(self, gain: np.ndarray, evidence: Evidence) -> Named:
        rules, goal = self.fixed | {GOAL: gain}, self.goal
        if self.rows.n_subgroups > 1:
            worst = state_goal("min-recall", goal.classes, self.rows.prior)
            rules[SHARED] = tune_rule(replace(worst, requirements=goal.requirements), evidence).gain
        return rules

    @cached_property
    def rules(self) -> Named:
        """The goal's, and those that reports compare it with."""
        return self._with_others(self.tuned.gain, self._evidence)

    @cached_property
    def scores(self) -> Scored:
        """Of each held-out row, under the blend that did not see it."""
        scores = np.zeros(self.whole.held.scores.shape)
        for number, blind in self.blind.items():
            own = self.rows.parts == number
            scores[own] = blind.held.scores[own]
        return Scored(scores, self.whole.held.subgroups)

    @cached_property
    def _probabilities(self) -> np.ndarray:
        return self.scores.probabilities(self.mix.shares)

    def decide(self, gain: np.ndarray, part: np.ndarray | slice = slice(None)) -> np.ndarray:
        return decide(self._probabilities[part], gain, self.scores.subgroups[part])

    @cached_property
    def decisions(self) -> Named:
        """Each held-out row's class under each rule, as tuned without its part."""
        decisions = {name: np.zeros(len(self.rows.held), dtype=np.int64) for name in self.rules}
        for number, blind in self.blind.items():
            own = self.rows.parts == number
            evidence = self.evidence(blind, tuning_part(self.rows, number))
            rules = self._with_others(self.tune(self.goal, evidence).gain, evidence)
            for name, gain in rules.items():
                decisions[name][own] = self.decide(gain, own)
        return decisions

    def pool_counts(self, gain: np.ndarray | None) -> np.ndarray | None:
        """The rule's predictions per class on the pool, if coverage is counted there."""
        if gain is None or self.mix is not self.pool_mix:
            return None
        pool = self.whole.pool
        decisions = decide(pool.probabilities(self.mix.shares), gain, pool.subgroups)
        return np.bincount(decisions, minlength=gain.shape[-1]) * self.rows.independence

    def outcomes(self, decisions: Named, as_corrected: bool = False) -> Outcomes:
        """Of the rows that measure. Corrected labels agree with the model by selection, so the
        labels as first given judge it.
        """
        rows = self.rows
        counts = slice(None) if rows.measures is None else rows.measures[rows.held]
        made, held = {name: own[counts] for name, own in decisions.items()}, rows.held[counts]
        labels = rows.labels if as_corrected or rows.first_labels is None else rows.first_labels
        shown, weights, groups = (
            None if own is None else own[held]
            for own in (rows.shown_subgroups, rows.weights, rows.groups)
        )
        periods = rows.folds[held] if rows.forward else None
        return Outcomes(
            labels[held],
            made.pop(GOAL),
            shown,
            weights=weights,
            groups=groups,
            periods=periods,
            **made,
        )

    def measure(
        self, decisions: np.ndarray, gain: np.ndarray | None
    ) -> tuple[Intervals, Metric | None]:
        """The figures of these decisions, which the rule `gain` would go on making."""
        counts_coverage = any(one.measure == "coverage" for one in self.goal.requirements)
        counted = self.pool_counts(gain) if counts_coverage else None
        outcomes = self.outcomes({GOAL: decisions})
        return intervals_of(self.goal, outcomes, self.mix, counted, self.worth)

    def stored(self, fingerprints: np.ndarray) -> HeldOut:
        rows, pool = self.rows, slice(_MOST_POOL_CELLS // self.rows.n_classes)
        per_row = {name: getattr(rows, name) for name in PER_ROW}
        shown, unseen, mix = rows.shown_subgroups, self.whole.unseen_pool, self.pool_mix
        return HeldOut(
            scores=self.scores.scores.astype(np.float32),
            labels=rows.labels[rows.held],
            parts=rows.parts,
            fingerprints=fingerprints,
            pool_scores=self.whole.pool.scores[pool].astype(np.float32),
            tuning_scores=self.whole.held.scores.astype(np.float32),
            unseen_pool_scores=(
                None if unseen is self.whole.pool else unseen.scores[pool].astype(np.float32)
            ),
            pool_subgroups=None if shown is None else shown[rows.pool[pool]],
            mix_errors=self.mix.errors,
            pool_mix=None if mix is None else np.array([mix.shares, mix.errors]),
            worth=np.array([self.worth]),
            forward=np.array([rows.forward]),
            exact=np.array([self.exact]),
            pool_is_evidence=np.array([self.pool_is_evidence]),
            **{name: own[rows.held] for name, own in per_row.items() if own is not None},
        )

    @classmethod
    def restored(cls, held: HeldOut, goal: Goal, mix: Mix, fixed: Named) -> Decider:
        """For any goal. Each part is predicted from its stored scores, which no blend that saw it
        made, by a rule tuned on the others.
        """

        def value(stored: np.ndarray | None, otherwise: Any) -> Any:
            return otherwise if stored is None else stored.item()

        n_held, n_rows = len(held.labels), len(held.labels) + len(held.pool_scores)
        subgroups = np.zeros(n_rows, dtype=np.int64)
        shown = [own for own in (held.shown_subgroups, held.pool_subgroups) if own is not None]
        if goal.n_subgroups > 1 and shown:
            subgroups[: sum(map(len, shown))] = np.concatenate(shown).clip(0, goal.n_subgroups - 1)
        rows = Rows(
            inputs=np.empty((n_rows, 0)),
            categories=(),
            labels=held.labels,
            subgroups=subgroups,
            folds=held.parts,
            n_folds=N_FOLDS,
            n_classes=len(goal.classes),
            n_subgroups=goal.n_subgroups,
            forward=value(held.forward, False),
            **{name: getattr(held, name) for name in PER_ROW},
        )

        def scored(scores: np.ndarray | None, otherwise: np.ndarray, part: slice) -> Scored:
            return Scored((otherwise if scores is None else scores).astype(float), subgroups[part])

        pools = [
            scored(own, held.pool_scores, slice(n_held, None))
            for own in (None, held.unseen_pool_scores)
        ]
        whole, blind = (
            Scores(scored(own, held.scores, slice(n_held)), *pools)
            for own in (held.tuning_scores, None)
        )
        pool_mix = None if held.pool_mix is None else Mix(*held.pool_mix)
        if pool_mix is not None and np.array_equal(pool_mix.shares, mix.shares):
            pool_mix = mix if mix.errors is not None else pool_mix
        return cls(
            rows,
            goal,
            mix,
            pool_mix,
            whole,
            dict.fromkeys(np.unique(held.parts).tolist(), blind),
            fixed,
            value(held.worth, OUT_OF_FOLD_WORTH),
            value(held.pool_is_evidence, False),
            value(held.exact, False),
        )
