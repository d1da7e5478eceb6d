"""Another goal for a stored model, from the scores that it keeps or those of validation rows."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from everyclass.data.dataset import Dataset, fingerprints
from everyclass.data.folds import ALWAYS_HELD
from everyclass.data.stated_goal import StatedGoal
from everyclass.errors import InputError
from everyclass.goals.goal import Goal
from everyclass.goals.prior import Mix
from everyclass.model import Fitted, require_subgroups
from everyclass.model.classifier import GOAL, ORDINARY
from everyclass.model.parts import HeldOut
from everyclass.report.record import Evaluation, about
from everyclass.report.withholding import told, withhold
from everyclass.training.assurance import choose
from everyclass.training.decider import PER_ROW, Decider
from everyclass.training.folding import arrange
from everyclass.training.record import about_goal, measurements
from everyclass.training.trade_off import trade_off

# What a record may say of its rule, beyond the keys that every rule has.
_OF_THE_RULE = (
    "abstention",
    "answered",
    "assurance",
    "corrected",
    "round",
    "sampling",
    "subgroups",
    "subgroups_before",
    "test",
    "tuned_on_val",
    "unanswered",
)
_ON_THE_GOAL = ("with_pool", "labels_alone", "helped", "under_augmentation")


def retune(fitted: Fitted, stated: StatedGoal, validation: Dataset | None) -> Fitted:
    """The learners, their blend and all other parts stay as they are."""
    plan, classifier, held = fitted.plan, fitted.classifier, fitted.part(HeldOut)
    sizes = np.array([fitted.record["training"]["labels"][name] for name in plan.classes])
    prior = classifier.rules[ORDINARY][0].diagonal() * classifier.mix
    mix = _mix(fitted, stated, held, Mix.sampled(prior * sizes.sum()))
    goal = _goal(fitted, stated, sizes, mix)
    if validation is not None:
        require_subgroups(plan, goal, validation, "validation data")
        held = _scored(fitted, validation, goal, held)
    if held is None:
        raise InputError(
            "This model is of format 1, which keeps no out-of-fold scores to tune on. Fit it "
            "again, or give --val with labeled rows that it did not train on."
        )
    if not len(held.labels):
        raise InputError(
            "No labeled row was held out when this model was fitted, so there is nothing to tune "
            "on. Label more rows and fit it again, or give --val with rows that are new to it."
        )
    decider = Decider.restored(held, goal, mix, {ORDINARY: np.diag(prior / mix.shares)[None]})
    choice = choose(decider)
    new = measurements(decider, choice, plan, decider.pool_counts(choice.rules[GOAL]))
    record = _carried_over(fitted, new)
    record["trade_off"] = trade_off(decider)
    if validation is not None:
        found = fitted.check(validation, "validation data")
        record["checks"] = record.get("checks", []) + [one | {"of_the_rule": True} for one in found]
        record["warnings"] += [*validation.warnings, *map(told, found)]
        record.update(measured_on="validation rows", tuned_on_val=True)
    elif decider.worth < 1:
        record["measured_on"] = "later rows" if decider.rows.forward else "held-out rows"
    # The held-out rows of the fit stay, as `review` finds their scores by them.
    fitted = fitted.keeping(replace(fitted.part(HeldOut) or held, mix_errors=mix.errors))
    withhold(record)
    classifier = replace(classifier, mix=mix.shares, rules=choice.rules)
    return replace(fitted, goal=goal, classifier=classifier, record=record)


def _mix(fitted: Fitted, stated: StatedGoal, held: HeldOut | None, labeled: Mix) -> Mix:
    """It is a fact about the rows to come and no part of a goal, so it stays unless it is given."""
    if stated.class_mix is None:
        shares = fitted.classifier.mix
        if held is None:  # how the shares came about is not stored, so take them as estimated
            return Mix.sampled(shares * sum(fitted.record["training"]["labels"].values()))
        return Mix(shares, held.mix_errors)
    of_pool = None if held is None or held.pool_mix is None else Mix(*held.pool_mix)
    return stated.mix(fitted.plan, labeled.shares) or of_pool or labeled


def _goal(fitted: Fitted, stated: StatedGoal, sizes: np.ndarray, mix: Mix) -> Goal:
    goal = fitted.goal
    if stated.objective is not None or stated.require or stated.costs is not None:
        return stated.goal(fitted.plan, sizes, mix)
    if goal.metric is None:
        raise InputError(
            "The model's objective was a Python function, which a stored model does not keep. "
            "Name an objective."
        )
    rules = [one.rule for one in goal.requirements]
    if stated.tail or (stated.assure and not rules):  # these have to be checked against the goal
        again = replace(stated, objective=goal.name, require=rules, costs=goal.costs)
        goal = again.goal(fitted.plan, sizes, mix)
    return replace(goal, assure=fitted.goal.assure or stated.assure)


def _scored(fitted: Fitted, validation: Dataset, goal: Goal, held: HeldOut | None) -> HeldOut:
    """The validation rows in place of the held-out ones, beside the stored sample of the pool."""
    data, classifier = validation.take(validation.labels >= 0), fitted.classifier
    if len(np.unique(data.labels)) < 2:
        raise InputError("--val has labeled rows of only one class. Give rows of every class.")
    rows = arrange(fitted.plan, data, np.full(len(data), ALWAYS_HELD), goal)
    probabilities = classifier.predict(data.inputs, data.subgroups)[1]
    scores = np.log(np.maximum(probabilities, 1e-30) / classifier.mix).astype(np.float32)
    own: dict[str, Any] = {
        "scores": scores,
        "labels": rows.labels,
        "parts": rows.parts,
        "fingerprints": np.resize(fingerprints(data.identity), len(data)),
        "worth": np.ones(1),
        "tuning_scores": None,
        "forward": None,
        **{name: getattr(rows, name) for name in PER_ROW},
    }
    if rows.weights is not None:
        own["pool_is_evidence"] = None
    if held is None:
        return HeldOut(pool_scores=scores[:0], **own)
    return replace(held, **own)


def _carried_over(fitted: Fitted, new: Evaluation) -> Evaluation:
    """The new figures, beside all that the old record says of the data and the training."""
    old = deepcopy(dict(fitted.record))
    outdated = about(old, fitted.plan.subgroups) + about_goal(fitted.goal)
    if "checks" in old:
        outdated += [told(one) for one in old["checks"] if "of_the_rule" in one]
        old["checks"] = [one for one in old["checks"] if "of_the_rule" not in one]
    record = Evaluation({name: old[name] for name in old if name not in _OF_THE_RULE} | new)
    record["warnings"] = [one for one in old["warnings"] if one not in outdated] + new["warnings"]
    record["tries"] = old.get("tries", 0) + 1
    record["pool"] = {name: own for name, own in old["pool"].items() if name not in _ON_THE_GOAL}
    record["training"]["summary"] = old["training"]["summary"][:1]  # the rest is on the old goal
    return record
