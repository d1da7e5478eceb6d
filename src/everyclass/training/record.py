"""What a record says of the training: the learners, the pool's part, and what went wrong."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from everyclass.decide import rules
from everyclass.decide.margin import RuleChooser
from everyclass.errors import named
from everyclass.evaluate.schema import Changes, HistoryEntry, PoolSummary, Report, TrainingSummary
from everyclass.goals.calibration import normalised
from everyclass.goals.goal import Goal
from everyclass.learners.base import Trained
from everyclass.model.classifier import Classifier
from everyclass.settings import Settings
from everyclass.training.blending import Blender, Problem

_RESAMPLES = 200
MOST_ROWS = 1000
STRONG_SWAP = 0.15  # the share of a table row's columns that its strong view takes from another


@dataclass(frozen=True)
class PoolUse:
    given: int
    sampled: int
    foreign: int
    used: int


def about_goal(goal: Goal) -> list[str]:
    if goal.requirements:
        return []
    if goal.name == "answered":
        return [
            "Alone, answered is best when every row gets an answer. Add a floor with --require, "
            "such as 'accuracy>=0.95'."
        ]
    if goal.is_one_class and not goal.name.startswith("f1"):
        return [
            f"Alone, {goal.name} is best when the class is predicted almost always or "
            "almost never. Add a floor on the other side with --require."
        ]
    return []


def describe_training(
    report: Report, blender: Blender, classifier: Classifier, settings: Settings, pool: PoolUse
) -> None:
    problem, learners = blender.problem, blender.learners
    rows, classes = problem.rows, problem.goal.classes
    report["measured_on"] = "later rows" if rows.forward else "held-out rows"
    has_val_file = rows.has_validation and not rows.is_lone_fold
    if has_val_file:
        report["measured_on"] = "validation rows"
    report["tries"] = 0
    report["warnings"] += about_goal(problem.goal)
    pool_mix = None if problem.pool_mix is None else by_class(classes, problem.pool_mix.shares)
    report["pool"] = PoolSummary(
        rows=pool.given, used=pool.used, foreign=pool.foreign, mix=pool_mix
    )
    if pool.given and not len(rows.pool):
        report["pool"]["helped"] = False
    weights = {learner.member.name: 0.0 for learner in learners}
    shares = normalised(classifier.blend.weights).tolist()
    weights |= {
        member.name: share for member, share in zip(classifier.members, shares, strict=True)
    }
    labels = np.bincount(rows.labels, minlength=len(classes))
    report["training"] = TrainingSummary(
        method=settings.method,
        recipe=settings.recipe,
        seed=int(settings.seed),
        settings={n: np.array(v).item() for t in learners for n, v in t.settings.items()},
        labels=by_class(classes, rows.class_sizes if has_val_file else labels),
        learners=weights,
        history={t.member.name: list(map(_plain, t.history)) for t in learners if t.history},
        summary=[_about_blend(weights)],
    )


def diagnose(record: Report, blender: Blender, pool: PoolUse, cut_short: Sequence[str]) -> None:
    """What the pool did for the learners, and what went wrong in their training."""
    problem, learners = blender.problem, blender.learners
    rows, classes = problem.rows, problem.goal.classes
    record["training"]["summary"] += _about_pool(record, problem)
    record["warnings"] += [warning for learner in learners for warning in learner.warnings]
    record["warnings"] += _collapses(problem, learners) + _empty_masks(learners, classes)
    if pool.foreign:
        record["warnings"].append(
            f"{pool.foreign / pool.sampled:.0%} of the unlabeled rows are unlike any labeled row "
            f"and were not used{'' if len(rows.pool) else ', so the pool did not help'}. Check "
            "that they come from the same source, in the same units."
        )
    if stages := [name for name in cut_short if name != "decision rule"]:
        record["warnings"].append(f"The time limit shortened or left out: {named(stages)}.")


def compare_with_labels_alone(report: Report, blender: Blender, chooser: RuleChooser) -> None:
    """The goal's held-out value with the pool and without, and with no margin. The pool has helped
    if it wins in nine of ten resamplings of the held-out rows.
    """
    problem = blender.problem
    rows, metric, mix = problem.rows, problem.goal.metric, problem.mix.shares
    if metric is None or not len(rows.held):
        return
    on_labels = [learner for learner in blender.learners if not learner.uses_pool]
    alone = replace(blender, learners=on_labels or blender.learners, pool_is_evidence=False)
    both = chooser.tuned.decisions, rules.tuned_rule(alone.out_of_fold(), problem.goal).decisions

    def values(chosen: np.ndarray) -> list[float]:
        return [
            float(metric.value(rows.confusion(rows.held[chosen], made[chosen], mix)))
            for made in both
        ]

    rng, size = np.random.default_rng(0), len(rows.held)
    with_pool, without = values(np.arange(size))
    if not np.isfinite([with_pool, without]).all():
        return
    n_resamples = _RESAMPLES if rows.n_classes <= 200 else _RESAMPLES // 10
    resampled = np.array([values(rng.integers(size, size=size)) for _ in range(n_resamples)])
    gains = (resampled[:, 0] - resampled[:, 1]) * metric.sign
    report["pool"]["with_pool"], report["pool"]["labels_alone"] = with_pool, without
    report["pool"]["helped"] = bool(np.mean(gains > 0) >= 0.9)


def by_class(classes: Sequence[str], values: np.ndarray) -> dict[str, float]:
    return dict(zip(classes, values.tolist(), strict=True))


def _plain(entry: dict[str, Any]) -> HistoryEntry:
    def rounded(values: np.ndarray) -> list[float | None]:
        return [float(f"{value:.4g}") if np.isfinite(value) else None for value in values]

    plain = {name: value if name == "step" else rounded(value) for name, value in entry.items()}
    return cast(HistoryEntry, plain)


def _about_blend(weights: dict[str, float]) -> str:
    if len(weights) == 1:
        return f"Learner: {next(iter(weights))}."
    ranked = sorted(weights.items(), key=lambda item: -item[1])
    return f"Blend: {', '.join(f'{name} {share:.0%}' for name, share in ranked if share)}."


def _about_pool(record: Report, problem: Problem) -> list[str]:
    pool, sentences = record["pool"], []
    if not pool["rows"]:
        return ["There are no unlabeled rows."]
    if not pool["used"]:
        return [
            f"The pool did not help: its {pool['rows']:,} rows are too few, "
            "or too unlike the labeled ones."
        ]
    if problem.counts_coverage_on_pool:
        sentences.append(
            f"The mix is estimated, and coverage counted, on {len(problem.rows.pool):,} unlabeled "
            "rows."
        )
    elif pool["mix"]:
        shares = [f"{name} {share:.3g}" for name, share in pool["mix"].items()]
        sentences.append(f"The pool's estimated mix: {named(shares)}.")
    if "helped" in pool:
        verdict = "helped" if pool["helped"] else "did not help beyond what chance explains"
        sentences.append(
            f"The pool {verdict}: {problem.goal.name} {pool['with_pool']:.3f} with it, "
            f"{pool['labels_alone']:.3f} on labels alone."
        )
    return sentences


def _collapses(problem: Problem, learners: Sequence[Trained]) -> list[str]:
    """Judged on the learners' own scores: a goal may well ask for one class nearly everywhere."""
    rows = problem.rows
    labels = rows.labels[rows.held]
    measured, sizes = np.unique(labels, return_counts=True)
    if len(sizes) < 2:
        return []
    chance = 1 / len(measured)
    luck = np.sqrt(chance * (1 - chance) * np.sum(1 / sizes)) / len(sizes)
    stuck, best = [], 0.0
    for learner in learners:
        scores = learner.held_support - learner.held_support.mean(axis=0)
        guesses = measured[scores[:, measured].argmax(axis=1)]
        best = max(best, np.nanmean(rows.confusion(rows.held, guesses, rows.prior).recall))
        by_fold = (scores[rows.held_folds == fold] for fold in np.unique(rows.held_folds))
        if len(labels) > 10 and max(np.ptp(fold, axis=0).max() for fold in by_fold) < 1e-3:
            stuck.append(learner.member.name)
    has_network = any(learner.member.name == "network" for learner in learners)
    remedy = "Check that the columns say something about the label"
    remedy += ", train for longer, or lower any --learning-rate." if has_network else "."
    if len(stuck) == len(learners) or best <= chance + min(2.5 * luck, 0.15):
        return [
            f"Training collapsed: held-out rows are classified no better than by chance. {remedy}"
        ]
    if "network" in stuck:
        return [f"Training collapsed for the network: it gives every row the same scores. {remedy}"]
    return []


def _empty_masks(learners: Sequence[Trained], classes: Sequence[str]) -> list[str]:
    histories = [t.history[len(t.history) // 2 :] for t in learners if t.uses_pool]
    if not histories:
        return []
    kept = np.sum([entry["kept"] for history in histories for entry in history], axis=0)
    if kept.all():
        return []
    if not any(sum(entry["pseudo_labeled"]) for history in histories for entry in history):
        return ["The run ended before it came to the unlabeled rows. Train for longer."]
    if not kept.any():
        return ["In the end the mask kept no unlabeled row. Try a larger --threshold."]
    empty = [repr(classes[code]) for code in np.flatnonzero(kept == 0).tolist()]
    return [f"In the end the mask kept no unlabeled row for {named(empty)}."]


def count_changes(blender: Blender, classifier: Classifier) -> dict[str, Changes]:
    """For each class: the pool rows predicted as it, and how many change under augmentation."""
    problem, rows, views = blender.problem, blender.problem.rows, blender.learners[0].views
    if views is None:
        rng, plain = np.random.default_rng(0), rows.inputs[rows.pool[:MOST_ROWS]]
        swapped = rng.random(plain.shape) < STRONG_SWAP
        views = plain, np.where(swapped, rng.permutation(plain), plain)
    subgroups = rows.subgroups[rows.pool[: len(views[0])]]
    before, after = (classifier.predict(view, subgroups)[0] for view in views)
    predicted, changed = (
        np.bincount(codes, minlength=rows.n_classes).tolist()
        for codes in (before, before[before != after])
    )
    return {
        name: Changes(rows=predicted[code], changed=changed[code])
        for code, name in enumerate(problem.goal.classes)
    }


def idle_warnings(settings: Settings, has_pool: bool, states_goal: bool) -> list[str]:
    """These are no errors, so that one command line can be tried with several methods."""
    how, method = settings.how, f"--method {settings.method}"
    of_pool = [name for name, one in Settings.declarations().items() if one.of_pool]
    reasons: dict[str, Sequence[str]] = {}
    if how.mask is None:
        reasons[f"{method} makes no pseudo-labels"] = of_pool
    elif not has_pool:
        reasons["there are no unlabeled rows"] = of_pool
    elif how.gain != "goal":
        reasons[f"under the gain of {method} both masks keep the same rows"] = ("mask",)
    if how.gain != "goal" or not settings.has_network:
        reasons["no network is trained under the goal's gain"] = ("steering", "multiplier_step")
    warnings = [
        f"No effect, since {reason}: {flags}."
        for reason, names in reasons.items()
        if (flags := settings.given_flags(names))
    ]
    if how.gain == "plain" and how.mask and not has_pool:
        warnings.append(f"There are no unlabeled rows, so {method} trains as --method erm does.")
    if states_goal and how.gain != "goal" and not how.tunes_rule:
        warnings.append(f"{method} trains for no goal. The goal is only reported on.")
    return warnings
