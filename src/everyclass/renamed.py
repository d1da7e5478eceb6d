"""Pickles name the module of each class. This lets those of earlier releases find them again."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# For each former module: where its classes are now, and the new name of any that has another.
_MOVED: dict[str, tuple[tuple[str, ...], dict[str, str]]] = {
    "data.embedded": (("data.columns", "modalities.text", "modalities.image"), {}),
    "encoders": ((), {}),
    "encoders.keyed": (("modalities.base",), {}),
    "encoders.stored_image": (("modalities.image.stored",), {}),
    "encoders.stored_text": (("modalities.text.stored",), {}),
    "encoders.tfidf": (("modalities.text.tfidf",), {}),
    "estimators.rule": (("learners.base",), {"GivenProbabilities": "Predictor"}),
    "estimators.scorer": (("estimators.selection",), {}),
    "estimators.splitter": (("estimators.selection",), {}),
    "goals.figures": (("goals.metrics", "goals.custom"), {"MeanRecall": "PowerMean"}),
    "goals.lagrangian": (("csst.gain", "csst.multipliers"), {"Steering": "PaperRule"}),
    "goals.objective": (
        ("csst.gain", "csst.multipliers"),
        {"Objective": "Lagrangian", "Steering": "PaperRule"},
    ),
    "model.dense": (("learners.linear",), {}),
    "model.features": (("learners.linear",), {}),
    "model.model": (("api",), {}),
    "model.network": (("learners.end_to_end",), {"Network": "EndToEnd"}),
    "model.trees": (("learners.trees", "learners.boosting"), {}),
    "nn.losses": (("csst.losses",), {}),
    "nn.steered_loss": (("csst.losses",), {}),
    "report.evaluation": (("report.record",), {}),
    "training.own_estimator": (("learners.estimator",), {}),
}


class _FormerModules:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_moved = name.startswith("everyclass.") and name.partition(".")[2] in _MOVED
        return ModuleSpec(name, self, is_package=True) if is_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        homes, new_names = _MOVED[module.__name__.partition(".")[2]]

        def find(name: str) -> Any:
            for home in () if name.startswith("__") else homes:
                found = vars(importlib.import_module(f"everyclass.{home}"))
                if (new := new_names.get(name, name)) in found:
                    return found[new]
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        vars(module)["__getattr__"] = find


def install() -> None:
    sys.meta_path.append(_FormerModules())
