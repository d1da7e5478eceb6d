"""A trained model: what it holds, how it predicts and how it is stored. It never needs torch."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any, TypeVar

import numpy as np
import pyarrow.compute as pc

from everyclass.data.checks import Finding, picked
from everyclass.data.checks.overlap import shared_groups, shared_rows
from everyclass.data.dataset import Batch, Dataset
from everyclass.data.labels import UNKNOWN, UNLABELED
from everyclass.data.plan import Plan
from everyclass.data.sampling import cases
from everyclass.data.scoring import REASON, read_batches
from everyclass.errors import InputError
from everyclass.goals.decision import decide
from everyclass.goals.goal import Goal
from everyclass.io.table import Data
from everyclass.model import folder
from everyclass.model.classifier import GOAL, Classifier, pack, unpack
from everyclass.model.onnx_inputs import Inputs, Pixels
from everyclass.model.parts import Groups, HeldOut, Part
from everyclass.model.reference import Reference, watched
from everyclass.report import page
from everyclass.report.record import Evaluation, Outcomes, evaluate
from everyclass.report.withholding import told, withhold
from everyclass.settings import Location, ReadOptions

log = logging.getLogger("everyclass")
NO_ANSWER = -1  # for a row that could not be read
UNSURE = "not sure enough to answer"
_PARTS = "parts/"
Kept = TypeVar("Kept", bound=Part)


@dataclass(frozen=True, eq=False)
class Fitted:
    """All that a model folder holds. `trained_on` are the fingerprints of its labeled rows, and
    `parts` the arrays of each `Part`. A model of format 1 has none of those.
    """

    plan: Plan
    goal: Goal
    classifier: Classifier
    record: Evaluation
    trained_on: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    parts: dict[str, np.ndarray] = field(default_factory=dict)

    def part(self, kind: type[Kept]) -> Kept | None:
        try:
            return kind.among(self.parts)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"The model's part {kind.name!r} is damaged ({error}). "
                "Restore the model from a copy, or fit it again."
            ) from error

    def keeping(self, *parts: Part) -> Fitted:
        """With these in place of any of their kinds."""
        starts = tuple(f"{part.name}/" for part in parts)
        kept = {name: array for name, array in self.parts.items() if not name.startswith(starts)}
        return replace(
            self, parts=kept | {n: a for part in parts for n, a in part.arrays().items()}
        )

    @property
    def by_subgroup(self) -> bool:
        return self.goal.n_subgroups > 1

    def read(self, data: Data, options: ReadOptions, keep: Iterable[str] = ()) -> Iterator[Batch]:
        for batch in read_batches(
            data,
            self.plan,
            keep=keep,
            need_subgroup=self.by_subgroup,
            with_reasons=self.goal.abstains,
            options=options,
        ):
            for warning in batch.rows.warnings:
                log.warning(warning)
            yield batch

    def predict(
        self, data: Data, options: ReadOptions, keep: Iterable[str] = ()
    ) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
        """Kept columns, class codes and probabilities, batch by batch.

        A row that the model abstains on has the code past the last class, and its probabilities.
        """
        for batch in watched(self.read(data, options, keep), self.plan, self.part(Reference)):
            rows, kept = batch.rows, batch.kept
            codes, probabilities = self.classifier.predict(
                rows.inputs, rows.subgroups, may_abstain=True
            )
            codes[batch.unreadable], probabilities[batch.unreadable] = NO_ANSWER, np.nan
            if self.goal.abstains:
                is_unsure = codes == len(self.plan.classes)
                kept = kept | {REASON: pc.if_else(is_unsure, UNSURE, kept[REASON])}
            yield kept, codes, probabilities

    def check(self, dataset: Dataset, role: str) -> list[Finding]:
        """Why these rows may not measure the model."""
        labels, groups = sum(self.record["training"]["labels"].values()), self.part(Groups)
        # After Good and Turing, new rows repeat the training rows as often as those do each other.
        recurring = 2 * (1 - len(np.unique(self.trained_on)) / max(labels, 1))
        if any(one["kind"] == "copies" for one in self.record.get("checks", ())):
            recurring = 0.0
        found = shared_groups(self.plan, dataset, role, groups.hashes if groups else None)
        found = found or shared_rows(
            self.plan, dataset, role, self.trained_on, np.clip(recurring, 0, 0.9)
        )
        return found + picked(dataset, role)

    def evaluate(self, dataset: Dataset) -> Evaluation:
        require_subgroups(self.plan, self.goal, dataset, "data to evaluate")
        rows, rules = dataset.take(dataset.labels != UNLABELED), self.classifier.rules
        labels = np.where(rows.labels == UNKNOWN, len(self.plan.classes), rows.labels)
        codes, probabilities = self.classifier.predict(
            rows.inputs, rows.subgroups, may_abstain=True
        )
        others = {n: decide(probabilities, rules[n], rows.subgroups) for n in rules if n != GOAL}
        groups = None if rows.groups is None else cases(rows.groups)
        outcomes = Outcomes(
            labels, codes, rows.subgroups, weights=rows.weights, groups=groups, **others
        )
        result = evaluate(self.goal, outcomes, self.plan.subgroups)
        if found := self.check(dataset, "data"):
            result["checks"] = found
            withhold(result)
        warnings = [*dataset.warnings, *map(told, found), *result["warnings"]]
        result.update(rows=dataset.row_counts, notes=list(dataset.notes), warnings=warnings)
        return result

    @property
    def onnx_inputs(self) -> Inputs | Pixels:
        if encoder := self.classifier.encoder:
            return Pixels.of(self.plan, encoder, self.by_subgroup)
        return Inputs.of(self.plan, self.by_subgroup)

    def save(self, path: Location, overwrite: bool) -> None:
        folder.check_destination(path, overwrite)
        members, arrays = pack(self.classifier)
        arrays["trained_on"] = np.unique(self.trained_on)
        arrays |= {_PARTS + name: array for name, array in self.parts.items()}
        manifest = {
            "written_by": version("everyclass"),
            "plan": self.plan.to_json(),
            "goal": self.goal.to_json(),
            "members": members,
            # A test file is only ever reported on, so it leaves no trace in the model.
            "report": {name: part for name, part in self.record.items() if name != "test"},
        }
        folder.write_folder(path, manifest, arrays, page.as_page(self.record), overwrite)

    @classmethod
    def load(cls, path: Location) -> Fitted:
        manifest, arrays = folder.read_folder(path)
        plan = Plan.from_json(manifest.get("plan", {}))
        try:
            goal = Goal.from_json(manifest["goal"], plan.classes, len(plan.subgroups))
            classifier = unpack(manifest["members"], arrays)
            plan = plan.reading_with(classifier.encoder)
            _try_out(classifier, plan, goal)
            record = Evaluation(manifest["report"])
            if tuple(record["classes"]) != plan.classes or not str(record):
                raise ValueError("its report is of other classes")
            if manifest["format_version"] == 1:
                _check_counts(record, goal)
            parts = {n.removeprefix(_PARTS): a for n, a in arrays.items() if n.startswith(_PARTS)}
            if (held := HeldOut.among(parts)) and held.scores.shape[1] != len(plan.classes):
                raise ValueError("its held-out scores are of other classes")
            return cls(plan, goal, classifier, record, arrays["trained_on"].astype(np.int64), parts)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            cause = f"{folder.MANIFEST} does not describe a whole model ({str(error).rstrip('.')})"
            raise folder.damaged(path, cause) from error


def _try_out(classifier: Classifier, plan: Plan, goal: Goal) -> None:
    """One empty row shows whether the parts fit together."""
    row, n_classes = np.full((1, len(plan.categories)), np.nan, np.float32), len(plan.classes)
    # The blend would broadcast a single output over all classes.
    if any(m.predictor.probabilities(row).shape != (1, n_classes) for m in classifier.members):
        raise ValueError("a learner does not have one output for each class")
    _, probabilities = classifier.predict(row)
    widths = n_classes, n_classes + goal.abstains
    shapes = {(size, n_classes, width) for size in (1, goal.n_subgroups) for width in widths}
    if probabilities.shape != (1, n_classes) or not np.isfinite(probabilities).all():
        raise ValueError("its weights give no probability for each class")
    if any(gain.shape not in shapes for gain in classifier.rules.values()):
        raise ValueError("its decision rule does not fit its classes")


def _check_counts(record: Evaluation, goal: Goal) -> None:
    """What `suggest` computes with. Format 1 has no checksum that would vouch for it."""
    by_class = record["class_mix"], record["training"]["labels"]
    rows = [*record["confusion"], *([one[name] for name in goal.classes] for one in by_class)]
    counts, n_classes = np.array(rows), len(goal.classes)
    is_whole = counts.shape == (n_classes + 2, n_classes) and counts.dtype.kind in "if"
    if not is_whole or len(record["requirements"]) != len(goal.requirements):
        raise ValueError("its report does not fit its classes and requirements")


def require_subgroups(plan: Plan, goal: Goal, dataset: Dataset, role: str) -> None:
    if goal.n_subgroups > 1 and dataset.subgroups is None:
        raise InputError(
            f"The {role} has no column {plan.subgroup!r}, which the objective {goal.name!r} "
            "decides by. Add that column."
        )
