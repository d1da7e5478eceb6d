"""`fit`: check what the user asks for, read their data, and train."""

from __future__ import annotations

import inspect
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from everyclass.data import (
    Data,
    Dataset,
    Plan,
    ReadOptions,
    column_remarks,
    fingerprints,
    read_labeled,
    read_training,
    sharing,
)
from everyclass.data.roles import as_names
from everyclass.data.streams import existing_path
from everyclass.data.streams import reading as reading_file
from everyclass.encoders.progress import showing_progress
from everyclass.goals.goal import Goal, ObjectiveLike
from everyclass.model.model import Model, count_rows, evaluate_dataset, require_subgroups
from everyclass.model.network import network_of, reading_with
from everyclass.report.progress import progress_bar
from everyclass.training.clock import Clock
from everyclass.training.fitting import fit_classifier
from everyclass.training.gathering import gathering_column, store_of
from everyclass.training.idle import idle_warnings
from everyclass.training.recipes import RECIPES
from everyclass.training.settings import NAMES as SETTINGS
from everyclass.training.settings import Location, Settings
from everyclass.training.stating import StatedGoal

log = logging.getLogger("everyclass")


def fit(
    data: Data,
    label: Any = "label",
    *,
    objective: ObjectiveLike | None = None,
    require: str | Sequence[str] = (),
    unlabeled: Data | None = None,
    val: Data | None = None,
    test: Data | None = None,
    costs: Any = None,
    class_mix: Any = None,
    tail: str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    subgroup: str | None = None,
    text: str | Sequence[str] = (),
    image: str | Sequence[str] = (),
    encoder: Any = None,
    fine_tune: bool = False,
    method: str = "auto",
    recipe: str | None = None,
    learner: Any = None,
    seed: int = 0,
    time_limit: float | None = None,
    steering: str | None = None,
    mask: str | None = None,
    threshold: float | None = None,
    steps: int | None = None,
    optimizer: str | None = None,
    learning_rate: float | None = None,
    weight_decay: float | None = None,
    batch_size: int | None = None,
    unlabeled_batch_size: int | None = None,
    unlabeled_weight: float | None = None,
    multiplier_step: float | None = None,
    update_every: int | None = None,
    temperature: float | None = None,
    average_decay: float | None = None,
    image_size: int | None = None,
    no_flip: bool = False,
    weights: Location | None = None,
    max_tokens: int | None = None,
    augment: str | None = None,
    translator: str | None = None,
    paraphrases: str | Sequence[str] | None = None,
    checkpoint: Location | None = None,
    resume: bool = False,
    history: Location | None = None,
    tensorboard: Location | None = None,
    progress: bool = False,
    **reading: Any,
) -> Model:
    """Train a classifier for a goal. Rows with an empty label are the unlabeled ones.

    Data is a path, a data frame, an array, or a list of texts or of images; `label` names a column
    or holds one label per row.

    The other arguments are the flags of `everyclass fit`; `reading` takes those on how to read a
    file, such as `separator`. `objective` defaults to "min-recall", or to "cost" when there are
    `costs`. It may also be a differentiable function, to be maximised, of the joint confusion
    matrix: rows are truth, and the entries sum to 1. `encoder` may be a torch module for images, of
    which a copy is trained. `learner` may be a scikit-learn classifier; such a model can be pickled
    but not saved. `checkpoint` and `history` name files for a network's state and its measurements,
    and `resume=True` goes on from the first.

    The figures from held-out rows are in the model's `report`. Bad input raises `InputError`.
    """
    knobs = {name: value for name, value in locals().items() if name in SETTINGS}
    options = ReadOptions.of(reading, others=inspect.signature(fit).parameters)
    settings = Settings.of(**knobs | {"paraphrases": tuple(as_names(paraphrases)) or None})
    require = as_names(require)
    states_goal = objective is not None or costs is not None or bool(require)
    clock, preset = Clock(time_limit), RECIPES.get(recipe or "", {})
    class_mix = preset.get("class_mix") if class_mix is None else class_mix
    if objective is None and costs is None:
        objective = preset.get("objective")
    stated = StatedGoal(objective, require, tail, costs, class_mix, options)
    told: list[str] = []

    def before_embedding(plan: Plan, sizes: np.ndarray) -> None:
        """A slip or a wrong guess should show now, and not after minutes of embedding."""
        stated.goal(plan, sizes)
        for path in (val, test):
            if isinstance(path, str | os.PathLike) and path != "-":
                with reading_file(os.fspath(path)):
                    existing_path(path)
        told.extend(column_remarks(plan)[0])
        _tell(told, [])

    with showing_progress(progress):
        plan, dataset = read_training(
            data,
            label=label,
            unlabeled=unlabeled,
            ignore=ignore,
            subgroup=subgroup,
            text=text,
            image=image,
            encoder=partial(gathering_column, settings) if settings.is_end_to_end else encoder,
            paraphrases=settings.paraphrases or (),
            options=options,
            before_embedding=before_embedding,
        )
    goal, mix = stated.checked(plan, dataset.labels)
    with showing_progress(progress):
        validation = _read_beside(val, "validation data", plan, goal, options)
        testing = _read_beside(test, "test data", plan, goal, options)
    trained_on = fingerprints(dataset)
    if validation:
        validation.warnings.extend(
            sharing(validation, "validation data", trained_on, "training data")
        )
    if testing and validation:
        testing.warnings.extend(
            sharing(testing, "test data", fingerprints(validation), "validation data")
        )
    notes = dataset.notes + (validation.notes if validation else [])
    warnings = dataset.warnings + (validation.warnings if validation else [])
    warnings += idle_warnings(settings, bool((dataset.labels < 0).any()), states_goal)
    _tell([note for note in notes if note not in told], warnings)

    with showing_progress(progress), progress_bar(progress) as clock.listener:
        classifier, report = fit_classifier(plan, dataset, validation, goal, mix, settings, clock)
    _tell([], report["warnings"])
    report |= {
        "rows": count_rows(dataset),
        "notes": notes,
        "warnings": warnings + report["warnings"],
    }
    model = Model(reading_with(plan, classifier), goal, classifier, report, trained_on)
    if testing:
        if (network := network_of(classifier)) and (store := store_of(plan)):
            testing = replace(testing, inputs=network.scored(testing.inputs, store))
        report["test"] = evaluate_dataset(model, testing)
        _tell([], [f"On the test data: {warning}" for warning in report["test"]["warnings"]])
    return model


def _tell(notes: Sequence[str], warnings: Sequence[str]) -> None:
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
    dataset = read_labeled(data, plan, options=options)
    require_subgroups(plan, goal, dataset, role)
    return dataset
