"""How to train: the methods, and the few knobs that a user can turn."""

from __future__ import annotations

import math
import os
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

from everyclass.errors import InputError, choices_hint


@dataclass(frozen=True)
class Method:
    """`gain` is what the loss is weighted by. `mask` is None for a method that trains on labels
    alone. `tunes_rule` ends training by tuning the decision rule to the goal.
    """

    gain: Literal["plain", "balanced", "goal"]
    mask: str | None = None
    temperature: float = 0.0
    tunes_rule: bool = False
    blends: bool = False


METHODS = {
    "auto": Method("balanced", "kl", tunes_rule=True, blends=True),
    "csst": Method("goal", "kl", tunes_rule=True),
    "csl": Method("goal", tunes_rule=True),
    "la": Method("balanced"),
    "erm": Method("plain"),
    "fixmatch": Method("plain", "confidence"),
    "uda": Method("plain", "confidence", temperature=0.4),
    "posthoc": Method("plain", tunes_rule=True, blends=True),
}
LEARNERS = ("network", "forest", "boosting", "linear")
MASKS = ("kl", "confidence")
STEERINGS = ("damped", "paper")


@dataclass(frozen=True)
class Settings:
    """Whatever is None is chosen from the method and the data."""

    method: str = "auto"
    learner: Any = None
    seed: int = 0
    steps: int | None = None
    time_limit: float | None = None
    steering: str = "damped"
    mask: str | None = None
    threshold: float | None = None
    learning_rate: float | None = None
    checkpoint: str | os.PathLike[str] | None = None
    resume: bool = False

    def __post_init__(self) -> None:
        _check_choice("method", self.method, METHODS)
        _check_choice("steering", self.steering, STEERINGS)
        if isinstance(self.learner, str):
            _check_choice("learner", self.learner, LEARNERS)
        elif self.learner is not None and not hasattr(self.learner, "predict_proba"):
            raise InputError(
                f"The learner {type(self.learner).__name__} has no predict_proba. Give a "
                "scikit-learn classifier that has, or wrap it in CalibratedClassifierCV."
            )
        if self.mask is not None:
            _check_choice("mask", self.mask, MASKS)
        if not isinstance(self.seed, Integral) or not 0 <= self.seed < 2**32:
            raise InputError(f"--seed is a whole number from 0 to {2**32 - 1}, not {self.seed!r}.")
        _check_positive("steps", self.steps, Integral)
        for name in ("time_limit", "threshold", "learning_rate"):
            _check_positive(name, getattr(self, name), Real)
        if METHODS[self.method].mask is None and (self.mask or self.threshold):
            raise InputError(
                f"--mask and --threshold filter pseudo-labels, and --method {self.method} makes "
                "none. Drop them, or use --method csst."
            )
        if self.resume and self.checkpoint is None:
            raise InputError("resume=True needs `checkpoint`, the file that the earlier run wrote.")
        is_network = self.learner is None or self.learner == "network"
        if not is_network and (self.steps or self.learning_rate):
            raise InputError(
                "--steps and --learning-rate are the network's, and another learner was asked "
                "for. Drop them, or use --learner network."
            )
        if self.steering == "paper" and not (METHODS[self.method].gain == "goal" and is_network):
            raise InputError(
                "--steering paper moves a network's multipliers, so it needs --method csst or csl "
                "with the network as learner."
            )

    @property
    def how(self) -> Method:
        return METHODS[self.method]

    @property
    def tunes_rule(self) -> bool:
        """The paper's rule ships its best iterate as it is."""
        return self.how.tunes_rule and self.steering != "paper"


def _check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"Unknown {name} {value!r}. {choices_hint(str(value), choices)}")


def _check_positive(name: str, value: Any, kind: type) -> None:
    if value is not None and not (isinstance(value, kind) and 0 < value < math.inf):  # type: ignore[operator]
        what = "a whole number" if kind is Integral else "a number"
        raise InputError(f"--{name.replace('_', '-')} must be {what} above 0, not {value!r}.")
