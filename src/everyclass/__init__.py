"""Train a classifier that works for every class, from few labels and many unlabeled rows."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from everyclass.errors import InputError

if TYPE_CHECKING:
    from everyclass.api import fit
    from everyclass.estimators.classifier import CSSTClassifier
    from everyclass.estimators.scorer import GoalScorer
    from everyclass.estimators.splitter import LabeledKFold
    from everyclass.estimators.tuner import GoalTuner
    from everyclass.model.model import Model, load

__all__ = [
    "CSSTClassifier",
    "GoalScorer",
    "GoalTuner",
    "InputError",
    "LabeledKFold",
    "Model",
    "fit",
    "load",
]

# Imported on first use, so that `--help` starts at once and predicting never loads torch.
_HOMES = {
    "fit": "api",
    "load": "model.model",
    "Model": "model.model",
    "CSSTClassifier": "estimators.classifier",
    "GoalScorer": "estimators.scorer",
    "GoalTuner": "estimators.tuner",
    "LabeledKFold": "estimators.splitter",
}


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
