"""A fit from the user's words to a model: read the data, say what it shows, and train."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from everyclass.data.dataset import Dataset, labeled_fingerprints, sharing
from everyclass.data.inspection import column_remarks
from everyclass.data.plan import Plan
from everyclass.data.rationing import Ration
from everyclass.data.scoring import read_labeled
from everyclass.data.stated_goal import StatedGoal
from everyclass.data.training import TrainingData
from everyclass.errors import listed
from everyclass.goals.goal import Goal
from everyclass.io import streams
from everyclass.io.table import Data
from everyclass.labeling.rounds import after_round
from everyclass.learners import asked_for
from everyclass.learners.estimator import weight_keyword
from everyclass.modalities.cache import remembering
from everyclass.model import Fitted, require_subgroups
from everyclass.progress import Clock, progress_bar, showing_progress
from everyclass.recipes import RECIPES
from everyclass.report.record import Evaluation
from everyclass.report.withholding import withhold
from everyclass.settings import DataSettings, GoalSettings, ReadOptions, Settings
from everyclass.training import train
from everyclass.training.pool import most_of_pool
from everyclass.training.record import idle_warnings

log = logging.getLogger("everyclass")


def fit_model(
    data: Data,
    val: Data | None,
    test: Data | None,
    said: DataSettings,
    asked: GoalSettings,
    settings: Settings,
    options: ReadOptions,
    progress: bool,
) -> Fitted:
    if settings.learner is not None:
        asked_for(settings.learner)  # a slip should show before the data is read
    clock, stated = Clock(settings.time_limit), _stated_goal(asked, settings, options)
    with showing_progress(progress), remembering(clock.is_limited):
        source = TrainingData(data, said, options, settings.paraphrases or ())
        plan, told = source.guessed(), []
        if any(plan.embedded):  # a slip or a wrong guess should not wait for minutes of embedding
            stated.goal(plan, source.class_sizes)
            for path in (p for p in (val, test) if isinstance(p, str | os.PathLike) and p != "-"):
                with streams.reading(os.fspath(path)):
                    streams.existing_path(path)
            tell(told := column_remarks(plan)[0], [])
        most = most_of_pool(int(source.class_sizes.sum()), len(plan.classes))
        ration = Ration(most, settings, clock, (val, test), options)
        plan, dataset = source.read(source.equipped(plan, settings), ration)
        goal, mix = stated.checked(plan, dataset.labels, dataset.weights)
        validation = _read_beside(val, "validation data", plan, goal, options)
        testing = _read_beside(test, "test data", plan, goal, options)
    notes, warnings = _remarks(dataset, validation, testing, said, asked, settings)
    tell([note for note in notes if note not in told], warnings)

    with showing_progress(progress), progress_bar(progress) as clock.listener:
        fitted = train(plan, dataset, validation, goal, mix, settings, clock)
        if source.added and source.added.round:
            again = partial(train, plan, validation=validation, goal=goal, mix=mix)
            fitted = after_round(fitted, dataset, source.added.round, again, settings, clock)
    classifier, record = fitted.classifier, fitted.record
    _doubt_described(record, plan, dataset)
    tell([], record["warnings"])
    record.update(rows=dataset.row_counts, notes=notes, warnings=warnings + record["warnings"])
    if testing is not None:
        if classifier.encoder and plan.store is not None:
            scores = classifier.encoder.stored_scores(plan.store, testing.identity)
            testing = replace(testing, inputs=scores)
        record["test"] = fitted.evaluate(testing)
        tell([], [f"On the test data: {warning}" for warning in record["test"]["warnings"]])
    return fitted


def _doubt_described(record: Evaluation, plan: Plan, dataset: Dataset) -> None:
    """Nothing bounds the share of a class that was described and never labeled."""
    sizes = np.bincount(dataset.labels[dataset.labels >= 0], minlength=len(plan.classes))
    described = dict(plan.descriptions)
    if names := [
        n for n, size in zip(plan.classes, sizes, strict=True) if n in described and not size
    ]:
        finding = {"kind": "described", "columns": [], "stray": 1.0, "of_no_class": True}
        cause = f"No row is labeled {listed(names)}, so its share and its mistakes are unknown."
        remedy = "Label a random sample of the pool, and measure on that."
        record.setdefault("checks", []).append(finding | {"cause": cause, "remedy": remedy})
        withhold(record)


def _remarks(
    dataset: Dataset,
    validation: Dataset | None,
    testing: Dataset | None,
    said: DataSettings,
    asked: GoalSettings,
    settings: Settings,
) -> tuple[list[str], list[str]]:
    """Notes and warnings from before training. Those on the test data join its own."""
    trained_on, notes, warnings = labeled_fingerprints(dataset), dataset.notes, dataset.warnings
    if validation is not None:
        notes += validation.notes
        warnings += validation.warnings
        warnings += sharing(validation, "validation data", trained_on, "training data")
        if said.split_by_time is not None:
            warnings.append("No effect, since --val gives the rows that measure: --split-by-time.")
        if testing is not None:
            known = labeled_fingerprints(validation)
            testing.warnings.extend(sharing(testing, "test data", known, "validation data"))
    if (
        dataset.weights is not None
        and hasattr(settings.learner, "fit")
        and not weight_keyword(settings.learner)
    ):
        warnings.append(
            "The learner takes no sample_weight, so weights count only in the rule and the metrics."
        )
    states_goal = asked.objective is not None or asked.costs is not None or bool(asked.require)
    warnings += idle_warnings(settings, bool((dataset.labels < 0).any()), states_goal)
    return notes, warnings


def _stated_goal(asked: GoalSettings, settings: Settings, options: ReadOptions) -> StatedGoal:
    preset = RECIPES.get(settings.recipe or "", {})
    if asked.class_mix is None:
        asked = replace(asked, class_mix=preset.get("class_mix"))
    if asked.objective is None and asked.costs is None:
        asked = replace(asked, objective=preset.get("objective"))
    return StatedGoal(**vars(asked), options=options)


def tell(notes: Sequence[str], warnings: Sequence[str]) -> None:
    for note in notes:
        log.info(note)
    for warning in warnings:
        log.warning(warning)


def _read_beside(
    data: Data | None, role: str, plan: Plan, goal: Goal, options: ReadOptions
) -> Dataset | None:
    """Validation or test data."""
    if data is None:
        return None
    dataset = read_labeled(data, plan, options=options, keep_unknown=role == "test data")
    require_subgroups(plan, goal, dataset, role)
    return dataset
