"""The model that users hold: it reads their rows, predicts, evaluates and saves itself."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.metadata import version
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from everyclass.data import (
    Batch,
    Data,
    Dataset,
    Plan,
    ReadOptions,
    read_batches,
    read_labeled,
    sharing,
)
from everyclass.encoders.keyed import StoredNetwork
from everyclass.errors import InputError
from everyclass.files import check_output, check_suffix, replacing_file
from everyclass.goals.gain import decide
from everyclass.goals.goal import Goal
from everyclass.model import folder, packing
from everyclass.model.classifier import GOAL, Classifier
from everyclass.model.graph_inputs import Inputs
from everyclass.model.graph_pixels import Pixels
from everyclass.model.network import network_of, reading_with
from everyclass.model.pool import Pool
from everyclass.model.suggestion import Candidates, Needs, choose
from everyclass.report import page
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
    _trained_on: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.int64))

    def __repr__(self) -> str:
        return f"<everyclass.Model for {self._goal.name}, with {len(self.classes)} classes>"

    def _repr_html_(self) -> str:
        return page.for_notebook(self.report)

    @property
    def classes(self) -> tuple[Any, ...]:
        """In the order of `predict_proba`'s columns. Integer and boolean labels keep their type."""
        return self._plan.typed_classes

    def predict(self, data: Data, **reading: Any) -> np.ndarray:
        """The class that serves the goal best, for each row. It need not be the likeliest one."""
        codes = np.concatenate(
            [codes for _, codes, _ in stream(self, data, ReadOptions.of(reading))]
        )
        if isinstance(self.classes[0], str) or (codes == NO_ANSWER).any():
            return np.array([*self.classes, None], dtype=object)[codes]
        return np.array(self.classes)[codes]

    def predict_proba(self, data: Data, **reading: Any) -> np.ndarray:
        """Calibrated class probabilities, under the class mix that the model was fitted for."""
        return np.concatenate([p for _, _, p in stream(self, data, ReadOptions.of(reading))])

    def evaluate(
        self,
        data: Data,
        label: Any = None,
        *,
        report: folder.Location | None = None,
        **reading: Any,
    ) -> Evaluation:
        """Count the labeled rows of `data`, and judge the goal and the requirements on them.

        `report` names an HTML file to write the result to.
        """
        if report is not None:
            check_output(report, [data])
            check_suffix(report, ".html", ".htm")
        dataset = read_labeled(data, self._plan, label=label, options=ReadOptions.of(reading))
        result = evaluate_dataset(self, dataset)
        for warning in result["warnings"]:
            log.warning(warning)
        if report is not None:
            with replacing_file(report) as temporary:
                temporary.write_bytes(page.as_page(result, self.report))
        return result

    def save(self, path: folder.Location, *, overwrite: bool = False) -> None:
        """Write a folder with the model and its report.

        With `overwrite` it replaces a model there, and keeps any other files.
        """
        folder.check_destination(path, overwrite)
        members, arrays = packing.pack(self._classifier)
        arrays["trained_on"] = np.unique(self._trained_on)
        manifest = {
            "written_by": version("everyclass"),
            "plan": self._plan.to_json(),
            "goal": self._goal.to_json(),
            "members": members,
            # A test file is only ever reported on, so it leaves no trace in the model.
            "report": {name: part for name, part in self.report.items() if name != "test"},
        }
        # The report takes its place last, so a failed save leaves the old one with the old model.
        with replacing_file(page.place_in(Path(path))) as temporary:
            temporary.write_bytes(page.as_page(self.report))
            folder.write_folder(path, manifest, arrays)

    def suggest(
        self, data: Data, n: int = 50, *, label: str | None = None, **reading: Any
    ) -> np.ndarray:
        """The positions, from 0, of the `n` unlabeled rows most worth labeling, the best first."""
        return suggest_rows(self, data, n, label, ReadOptions.of(reading))[1].positions

    def export(self, path: folder.Location) -> None:
        """Write one ONNX file that gives the answers of `predict` and `predict_proba`."""
        from everyclass.model.export import write_onnx

        write_onnx(path, self._classifier, onnx_inputs(self), self._goal.name)

    def export_inputs(self, data: Data, **reading: Any) -> dict[str, np.ndarray]:
        """The rows of `data` as the exported file takes them, by the names of its inputs."""
        inputs, options = onnx_inputs(self), ReadOptions.of(reading)
        if isinstance(inputs, Pixels):
            return inputs.read(data, options)
        batches = _read(self, data, options)
        feeds = [inputs.feed(batch.inputs, batch.subgroups) for batch in batches]
        return {name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]}


def class_names(model: Model) -> tuple[str, ...]:
    return model._plan.classes


def onnx_inputs(model: Model) -> Inputs | Pixels:
    by_subgroup = model._goal.n_subgroups > 1
    if encoder := network_of(model._classifier):
        return Pixels.of(model._plan, encoder, by_subgroup)
    return Inputs.of(model._plan, by_subgroup)


def load(path: folder.Location) -> Model:
    """Open a folder that `Model.save` or `everyclass fit` wrote. No code in it is run."""
    manifest, arrays = folder.read_folder(path)
    plan = Plan.from_json(manifest.get("plan", {}))
    try:
        goal = Goal.from_json(manifest["goal"], plan.classes, len(plan.subgroups))
        classifier = packing.unpack(manifest["members"], arrays)
        plan = reading_with(plan, classifier)
        _try_out(classifier, plan, goal)
        report = Evaluation(manifest["report"])
        if tuple(report["classes"]) != plan.classes or not str(report):
            raise ValueError("its report is of other classes")
        return Model(plan, goal, classifier, report, arrays["trained_on"].astype(np.int64))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"{folder.MANIFEST} does not describe a whole model ({str(error).rstrip('.')})"
        raise folder.damaged(path, cause) from error


def stored_network(path: folder.Location) -> StoredNetwork | None:
    encoder = network_of(load(path)._classifier)
    return encoder.network if encoder else None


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
    for batch in _read(model, data, options, keep):
        codes, probabilities = model._classifier.predict(batch.inputs, batch.subgroups)
        codes[batch.unreadable], probabilities[batch.unreadable] = NO_ANSWER, np.nan
        yield batch.kept, codes, probabilities


def _read(
    model: Model, data: Data, options: ReadOptions, keep: Iterable[str] = ()
) -> Iterator[Batch]:
    by_subgroup = model._goal.n_subgroups > 1
    for batch in read_batches(
        data, model._plan, keep=keep, need_subgroup=by_subgroup, options=options
    ):
        for warning in batch.warnings:
            log.warning(warning)
        yield batch


def suggest_rows(
    model: Model, data: Data, count: int, label: str | None, options: ReadOptions
) -> tuple[Pool, Candidates]:
    if not isinstance(count, Integral) or count < 1:
        raise InputError(f"-n is how many rows to suggest: 1 or more, not {count!r}.")
    pool, by_subgroup = Pool(data, model._plan, label, options), model._goal.n_subgroups > 1
    needs = Needs.of(model._goal, model.report, model._plan.subgroups if by_subgroup else ())
    batches = _read(model, data, options, pool.label_columns)
    rows = choose(pool.candidates(batches, model._classifier, by_subgroup), needs, count)
    if len(rows.positions) < count:
        log.warning(f"The pool has only {len(rows.positions):,} distinct unlabeled rows.")
    return pool, rows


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
    shared = sharing(dataset, "data", model._trained_on, "training data")
    result["notes"] = list(dataset.notes)
    result["warnings"] = [*dataset.warnings, *shared, *result["warnings"]]
    return result


def count_rows(dataset: Dataset) -> dict[str, int]:
    labeled = int((dataset.labels >= 0).sum())
    unlabeled = len(dataset.labels) - labeled
    return {"labeled": labeled, "unlabeled": unlabeled, "rejected": dataset.rejected}
