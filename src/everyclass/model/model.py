"""The model that users hold: it reads their rows, predicts, evaluates and saves itself."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from everyclass.data import Data, Dataset, Plan, ReadOptions, read_batches, read_labeled
from everyclass.errors import InputError
from everyclass.goals.gain import decide
from everyclass.goals.goal import Goal
from everyclass.model import folder, packing
from everyclass.model.classifier import GOAL, Classifier
from everyclass.report.evaluation import Evaluation, Outcomes, evaluate

log = logging.getLogger("everyclass")
NO_ANSWER = -1


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Made by `everyclass.fit` and `everyclass.load`.

    `report` holds the figures from rows held out of training. Wherever data is taken, it is a
    path, a data frame or an array, and keywords such as `separator` say how to read a file.
    """

    _plan: Plan
    _goal: Goal
    _classifier: Classifier
    report: Evaluation

    def __repr__(self) -> str:
        return f"<everyclass.Model for {self._goal.name}, with {len(self.classes)} classes>"

    @property
    def classes(self) -> tuple[str, ...]:
        """In the order of `predict_proba`'s columns."""
        return self._plan.classes

    def predict(self, data: Data, **reading: Any) -> np.ndarray:
        """The class that serves the goal best, for each row. It need not be the likeliest one."""
        codes = np.concatenate(
            [codes for _, codes, _ in stream(self, data, ReadOptions(**reading))]
        )
        return np.array([*self.classes, None], dtype=object)[codes]

    def predict_proba(self, data: Data, **reading: Any) -> np.ndarray:
        """Calibrated class probabilities, under the class mix that the model was fitted for."""
        return np.concatenate([p for _, _, p in stream(self, data, ReadOptions(**reading))])

    def evaluate(self, data: Data, label: Any = None, **reading: Any) -> Evaluation:
        """Count the labeled rows of `data`, and judge the goal and the requirements on them."""
        dataset = read_labeled(data, self._plan, label=label, options=ReadOptions(**reading))
        result = evaluate_dataset(self, dataset)
        for warning in result["warnings"]:
            log.warning(warning)
        return result

    def save(self, path: folder.Location, *, overwrite: bool = False) -> None:
        """Write a folder. With `overwrite` it replaces a model there, and keeps any other files."""
        folder.check_destination(path, overwrite)
        members, arrays = packing.pack(self._classifier)
        manifest = {
            "written_by": version("everyclass"),
            "plan": self._plan.to_json(),
            "goal": self._goal.to_json(),
            "members": members,
            # A test file is only ever reported on, so it leaves no trace in the model.
            "report": {name: part for name, part in self.report.items() if name != "test"},
        }
        folder.write_folder(path, manifest, arrays)


def load(path: folder.Location) -> Model:
    """Open a folder that `Model.save` or `everyclass fit` wrote. No code in it is run."""
    manifest, arrays = folder.read_folder(path)
    try:
        plan = Plan.from_json(manifest["plan"])
        goal = Goal.from_json(manifest["goal"], plan.classes, len(plan.subgroups))
        classifier = packing.unpack(manifest["members"], arrays)
        _try_out(classifier, plan, goal)
        return Model(plan, goal, classifier, Evaluation(manifest["report"]))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"{folder.MANIFEST} does not describe a whole model ({str(error).rstrip('.')})"
        raise folder.damaged(path, cause) from error


def _try_out(classifier: Classifier, plan: Plan, goal: Goal) -> None:
    """One empty row shows whether the parts fit together."""
    _, probabilities = classifier.predict(np.full((1, len(plan.categories)), np.nan, np.float32))
    n_classes = len(plan.classes)
    shapes = {(1, n_classes, n_classes), (goal.n_subgroups, n_classes, n_classes)}
    if probabilities.shape != (1, n_classes) or not np.isfinite(probabilities).all():
        raise ValueError("its weights give no probability for each class")
    if any(gain.shape not in shapes for gain in classifier.rules.values()):
        raise ValueError("its decision rule does not fit its classes")


def stream(
    model: Model, data: Data, options: ReadOptions, keep: Iterable[str] = ()
) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
    """Kept columns, class codes and probabilities, batch by batch."""
    by_subgroup = model._goal.n_subgroups > 1
    for batch in read_batches(
        data, model._plan, keep=keep, need_subgroup=by_subgroup, options=options
    ):
        for warning in batch.warnings:
            log.warning(warning)
        codes, probabilities = model._classifier.predict(batch.inputs, batch.subgroups)
        codes[batch.unreadable], probabilities[batch.unreadable] = NO_ANSWER, np.nan
        yield batch.kept, codes, probabilities


def require_subgroups(plan: Plan, goal: Goal, dataset: Dataset, role: str) -> None:
    if goal.n_subgroups > 1 and dataset.subgroups is None:
        raise InputError(
            f"The {role} has no column {plan.subgroup!r}, which the objective {goal.name!r} "
            "decides by. Add that column."
        )


def evaluate_dataset(model: Model, dataset: Dataset) -> Evaluation:
    require_subgroups(model._plan, model._goal, dataset, "data to evaluate")
    labeled, classifier = dataset.labels >= 0, model._classifier
    subgroups = None if dataset.subgroups is None else dataset.subgroups[labeled]
    codes, probabilities = classifier.predict(dataset.inputs[labeled], subgroups)
    others = {
        name: decide(probabilities, gain, subgroups)
        for name, gain in classifier.rules.items()
        if name != GOAL
    }
    outcomes = Outcomes(dataset.labels[labeled], codes, subgroups, **others)
    result = evaluate(model._goal, outcomes, model._plan.subgroups)
    result["rows"] = count_rows(dataset)
    result["notes"] = list(dataset.notes)
    result["warnings"] = [*dataset.warnings, *result["warnings"]]
    return result


def count_rows(dataset: Dataset) -> dict[str, int]:
    labeled = int((dataset.labels >= 0).sum())
    unlabeled = len(dataset.labels) - labeled
    return {"labeled": labeled, "unlabeled": unlabeled, "rejected": dataset.rejected}
