"""Train a classifier that works for every class, from few labels and many unlabeled rows."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from everyclass import migrations
from everyclass.errors import InputError

if TYPE_CHECKING:
    from everyclass.api import Model, fit, load, sample
    from everyclass.estimators.classifier import CSSTClassifier
    from everyclass.estimators.selection import GoalScorer, LabeledKFold
    from everyclass.estimators.tuner import GoalTuner
    from everyclass.project import Project

__all__ = [
    "CSSTClassifier",
    "GoalScorer",
    "GoalTuner",
    "InputError",
    "LabeledKFold",
    "Model",
    "Project",
    "fit",
    "load",
    "sample",
]

# Imported on first use, so that `--help` starts at once and predicting never loads torch.
_HOMES = {
    "fit": "api",
    "load": "api",
    "sample": "api",
    "Model": "api",
    "Project": "project",
    "CSSTClassifier": "estimators.classifier",
    "GoalScorer": "estimators.selection",
    "GoalTuner": "estimators.tuner",
    "LabeledKFold": "estimators.selection",
}
migrations.install()


def __getattr__(name: str) -> Any:
    if name == "nn":
        return importlib.import_module("everyclass.nn")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("everyclass")
    if name in _HOMES:
        return getattr(importlib.import_module(f"everyclass.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'everyclass' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
