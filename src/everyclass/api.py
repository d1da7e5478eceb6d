"""`fit`, `load` and the `Model` that users hold: check what they ask for, and hand it on."""

from __future__ import annotations

import inspect
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from everyclass.data.dataset import Dataset, labeled_fingerprints, sharing
from everyclass.data.inspection import column_remarks
from everyclass.data.plan import Plan
from everyclass.data.rationing import Ration
from everyclass.data.scoring import AUDIT, labeled_rows, open_labeled, read_labeled
from everyclass.data.stated_goal import StatedGoal
from everyclass.data.training import TrainingData
from everyclass.declaration import as_names, with_keywords
from everyclass.goals.goal import Goal
from everyclass.io import streams
from everyclass.io.files import check_output, check_suffix, replacing_file
from everyclass.io.table import Data
from everyclass.io.writing import prediction_table
from everyclass.labeling.audit import audit_rows
from everyclass.labeling.audit_record import evaluate_audit
from everyclass.labeling.pool import Destination, sample_rows
from everyclass.labeling.review import check_count, review_labels
from everyclass.labeling.rounds import after_round
from everyclass.labeling.suggest import suggest_rows
from everyclass.learners import asked_for
from everyclass.learners.estimator import weight_keyword
from everyclass.modalities.cache import remembering
from everyclass.model import NO_ANSWER, Fitted, require_subgroups
from everyclass.model.monitor import monitor
from everyclass.model.onnx_inputs import Pixels
from everyclass.placement import takes_device
from everyclass.progress import Clock, progress_bar, showing_progress
from everyclass.recipes import RECIPES
from everyclass.report import page
from everyclass.report.monitoring import Monitoring
from everyclass.report.record import Evaluation
from everyclass.settings import DataSettings, GoalSettings, Location, Names, ReadOptions, Settings
from everyclass.training import train
from everyclass.training.pool import sample_pool
from everyclass.training.record import idle_warnings
from everyclass.training.retuning import retune

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger("everyclass")


class Model:
    """Made by `everyclass.fit` and `everyclass.load`.

    `report` holds the metrics from rows held out of training. Wherever data is taken, it is a
    path, a data frame or an array, and keywords such as `separator` say how to read a file.
    The keyword `device` says where an encoder runs.
    """

    def __init__(self, fitted: Fitted) -> None:
        self._fitted, self.report = fitted, fitted.record

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_fitted" not in state:  # a pickle of format 1
            plan = state["_plan"].reading_with((classifier := state["_classifier"]).encoder)
            parts = plan, state["_goal"], classifier, state["report"], state["_trained_on"]
            state = vars(Model(Fitted(*parts)))
        vars(self).update(state)

    def __repr__(self) -> str:
        return f"<everyclass.Model for {self._fitted.goal.name}, with {len(self.classes)} classes>"

    def _repr_html_(self) -> str:
        return page.for_notebook(self.report)

    @property
    def classes(self) -> tuple[Any, ...]:
        """In the order of `predict_proba`'s columns. Integer and boolean labels keep their type."""
        return self._fitted.plan.typed_classes

    @takes_device
    def predict(self, data: Data, **reading: Any) -> np.ndarray:
        """The class that serves the goal best, for each row. It need not be the likeliest one.

        It is None for a row that cannot be read, or that the model abstains on.
        """
        batches = self._fitted.predict(data, ReadOptions.of(reading))
        codes = np.concatenate([codes for _, codes, _ in batches])
        if isinstance(self.classes[0], str) or np.isin(codes, (NO_ANSWER, len(self.classes))).any():
            return np.array([*self.classes, None], dtype=object)[codes]
        return np.array(self.classes)[codes]

    @takes_device
    def predict_proba(self, data: Data, **reading: Any) -> np.ndarray:
        """Calibrated class probabilities, under the class prior that the model was fitted for."""
        batches = self._fitted.predict(data, ReadOptions.of(reading))
        return np.concatenate([probabilities for _, _, probabilities in batches])

    @takes_device
    def predict_frame(self, data: Data, *, keep: Names = (), **reading: Any) -> pd.DataFrame:
        """What `everyclass predict` writes, on the index of `data` if it has one.

        The columns are `prediction`, `p_CLASS` for each class, those that `keep` names, and the
        `reason` why a row has no answer.
        """
        import pandas as pd

        names, parts = self._fitted.plan.classes, []
        for batch in self._fitted.predict(data, ReadOptions.of(reading), as_names(keep)):
            parts.append(prediction_table(names, *batch).to_pandas())
        frame = pd.concat(parts, ignore_index=True)
        typed = dict(zip(names, self.classes, strict=True))
        answers = pd.Series([typed.get(name) for name in frame["prediction"]], dtype=object)
        is_typed = answers.notna().all() and not isinstance(self.classes[0], str)
        frame["prediction"] = answers.infer_objects() if is_typed else answers
        if isinstance(data, pd.DataFrame | pd.Series):
            frame.index = data.index
        return frame

    @takes_device
    def evaluate(
        self, data: Data, label: Any = None, *, report: Location | None = None, **reading: Any
    ) -> Evaluation:
        """Count the labeled rows of `data`, and judge the goal and the requirements on them.

        A filled audit is weighted, and stands for its whole pool. `report` names an HTML file to
        write the result to.
        """
        if report is not None:
            check_output(report, [data])
            check_suffix(report, ".html", ".htm")
        options, fitted = ReadOptions.of(reading), self._fitted
        table, label_at = open_labeled(data, fitted.plan, label, options)
        if AUDIT in table.names:
            result = evaluate_audit(fitted, table, label_at, options)
        else:
            result = fitted.evaluate(labeled_rows(table, label_at, fitted.plan, options, True))
        _tell([], result["warnings"])
        if report is not None:
            with replacing_file(report) as temporary:
                temporary.write_bytes(page.as_page(result, self.report))
        return result

    @with_keywords(GoalSettings)
    def tune(self, *, val: Data | None = None, **reading: Any) -> Model:
        """A new model with the same learners, and a decision rule for another goal.

        With `objective`, `require` or `costs` the goal is wholly the new one, and otherwise it is
        the stored one. It needs no data. `val` gives labeled rows that the model did not train on,
        to tune and measure on in place of its stored out-of-fold scores.
        """
        asked, fitted = GoalSettings.among(reading), self._fitted
        options = ReadOptions.of(reading, others=inspect.signature(Model.tune).parameters)
        stated = StatedGoal(**vars(asked), options=options)
        rows = None if val is None else read_labeled(val, fitted.plan, options=options)
        tuned = retune(fitted, stated, rows)
        _tell([], tuned.record["warnings"])
        return Model(tuned)

    @takes_device
    def monitor(self, data: Data, *, report: Location | None = None, **reading: Any) -> Monitoring:
        """Check new rows for drift. They need no labels. The result's `alarms` name the causes.

        `report` names an HTML file to draw before and after in.
        """
        if report is not None:
            check_output(report, [data])
            check_suffix(report, ".html", ".htm")
        result = monitor(self._fitted, data, ReadOptions.of(reading))
        if report is not None:
            with replacing_file(report) as temporary:
                temporary.write_bytes(result.as_page())
        return result

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write a folder with the model and its report.

        With `overwrite` it replaces a model there, and keeps any other files.
        """
        self._fitted.save(path, overwrite)

    @takes_device
    def suggest(
        self,
        data: Data,
        n: int = 50,
        *,
        label: str | None = None,
        labeled: Data | None = None,
        out: Location | None = None,
        for_: str | None = None,
        **reading: Any,
    ) -> np.ndarray:
        """The positions, from 0, of the `n` unlabeled rows most worth labeling, the best first.

        `labeled` gives the labeled rows, if `data` does not hold them. `out` names a sheet to write
        the rows to, `for_` "person" or "label-studio".
        """
        sheet, options = Destination.checked(out, for_, n, [data, labeled]), ReadOptions.of(reading)
        return sheet.write(suggest_rows(self._fitted, data, n, label, labeled, options)).positions

    @takes_device
    def review(
        self,
        data: Data,
        n: int | None = None,
        *,
        label: str | None = None,
        out: Location | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """The labeled rows, the likeliest wrong label first, on their positions from 0.

        Correct the label column and give it to `fit` as `add_labels`. `out` names a sheet to write.
        """
        check_count(n)
        if out is not None:
            check_output(out, [data])
        found = review_labels(self._fitted, data, label, ReadOptions.of(reading))
        if out is not None:
            found.write(out, n)
        return found.frame(n)

    @takes_device
    def audit(
        self,
        data: Data,
        n: int = 200,
        *,
        label: str | None = None,
        seed: int = 0,
        out: Location | None = None,
        for_: str = "person",
        **reading: Any,
    ) -> pd.DataFrame:
        """The `n` unlabeled rows that best settle the open verdicts, indexed by position from 0.

        Fill in its label column and give it to `evaluate`. `out` names a sheet to write it to,
        `for_` "person" or "label-studio".
        """
        sheet, options = Destination.checked(out, for_, n, [data]), ReadOptions.of(reading)
        return sheet.write(audit_rows(self._fitted, data, n, label, seed, options)).frame()

    def export(self, path: Location) -> None:
        """Write one ONNX file that gives the answers of `predict` and `predict_proba`."""
        from everyclass.model.export import write_onnx

        write_onnx(path, self._fitted.classifier, self._fitted.onnx_inputs, self._fitted.goal.name)

    @takes_device
    def export_inputs(self, data: Data, **reading: Any) -> dict[str, np.ndarray]:
        """The rows of `data` as the exported file takes them, by the names of its inputs."""
        inputs, options = self._fitted.onnx_inputs, ReadOptions.of(reading)
        if isinstance(inputs, Pixels):
            return inputs.read(data, options)
        batches = (batch.rows for batch in self._fitted.read(data, options))
        feeds = [inputs.feed(rows.inputs, rows.subgroups) for rows in batches]
        return {name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]}


def load(path: Location) -> Model:
    """Open a folder that `Model.save` or `everyclass fit` wrote. No code in it is run."""
    return Model(Fitted.load(path))


def sample(
    data: Data,
    n: int = 100,
    *,
    label: str = "label",
    seed: int = 0,
    out: Location | None = None,
    for_: str = "person",
    **reading: Any,
) -> np.ndarray:
    """The positions, from 0, of `n` random unlabeled rows: a first batch, before there is a model.

    `out` names a sheet to write them to, `for_` "person" or "label-studio".
    """
    sheet = Destination.checked(out, for_, n, [data])
    return sheet.write(sample_rows(data, n, label, seed, ReadOptions.of(reading))).positions


@takes_device
@with_keywords(DataSettings, GoalSettings, Settings)
def fit(
    data: Data,
    label: Any = "label",
    *,
    val: Data | None = None,
    test: Data | None = None,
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

    The metrics from held-out rows are in the model's `report`. Bad input raises `InputError`.
    """
    said, asked = DataSettings.among(reading), GoalSettings.among(reading)
    settings = Settings.among(reading).completed()
    options = ReadOptions.of(reading, others=inspect.signature(fit).parameters)
    if settings.learner is not None:
        asked_for(settings.learner)  # a slip should show before the data is read
    clock, stated = Clock(settings.time_limit), _stated_goal(asked, settings, options)
    with showing_progress(progress), remembering(clock.is_limited):
        source = TrainingData(data, replace(said, label=label), options, settings.paraphrases or ())
        plan, told = source.guessed(), []
        if any(plan.embedded):  # a slip or a wrong guess should not wait for minutes of embedding
            stated.goal(plan, source.class_sizes)
            for path in (p for p in (val, test) if isinstance(p, str | os.PathLike) and p != "-"):
                with streams.reading(os.fspath(path)):
                    streams.existing_path(path)
            _tell(told := column_remarks(plan)[0], [])
        most = len(sample_pool(np.arange(10**6), source.class_sizes.sum(), len(plan.classes), 0))
        ration = Ration(most, settings, clock, (val, test), options)
        plan, dataset = source.read(source.equipped(plan, settings), ration)
        goal, mix = stated.checked(plan, dataset.labels, dataset.weights)
        validation = _read_beside(val, "validation data", plan, goal, options)
        testing = _read_beside(test, "test data", plan, goal, options)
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
    _tell([note for note in notes if note not in told], warnings)

    with showing_progress(progress), progress_bar(progress) as clock.listener:
        fitted = train(plan, dataset, validation, goal, mix, settings, clock)
        if source.added and source.added.round:
            again = partial(train, plan, validation=validation, goal=goal, mix=mix)
            fitted = after_round(fitted, dataset, source.added.round, again, settings, clock)
    classifier, record = fitted.classifier, fitted.record
    _tell([], record["warnings"])
    record.update(rows=dataset.row_counts, notes=notes, warnings=warnings + record["warnings"])
    if testing is not None:
        if classifier.encoder and plan.store is not None:
            scores = classifier.encoder.stored_scores(plan.store, testing.identity)
            testing = replace(testing, inputs=scores)
        record["test"] = fitted.evaluate(testing)
        _tell([], [f"On the test data: {warning}" for warning in record["test"]["warnings"]])
    return Model(fitted)


def _stated_goal(asked: GoalSettings, settings: Settings, options: ReadOptions) -> StatedGoal:
    preset = RECIPES.get(settings.recipe or "", {})
    if asked.class_mix is None:
        asked = replace(asked, class_mix=preset.get("class_mix"))
    if asked.objective is None and asked.costs is None:
        asked = replace(asked, objective=preset.get("objective"))
    return StatedGoal(**vars(asked), options=options)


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
    dataset = read_labeled(data, plan, options=options, keep_unknown=role == "test data")
    require_subgroups(plan, goal, dataset, role)
    return dataset
