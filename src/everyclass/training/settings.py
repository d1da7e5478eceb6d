"""How to train: the methods, and the knobs that a user can turn."""

from __future__ import annotations

import math
import os
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from importlib.util import find_spec
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal

from everyclass.encoders.source import BUILT_IN
from everyclass.errors import InputError, choices_hint
from everyclass.goals.gain import MASKS
from everyclass.model.network import MOST_SIDE
from everyclass.training.recipes import RECIPES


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
_CHOICES: dict[str, Collection[str]] = {
    "method": METHODS,
    "recipe": RECIPES,
    "steering": ("damped", "paper"),
    "mask": MASKS,
    "optimizer": ("sgd", "adamw"),
    "augment": ("noise", "back-translation"),
}
# The kind of each number, the least that it may be, and what it stays below.
_ABOVE_0 = math.ulp(0)
_NUMBERS: dict[str, tuple[type, float, float]] = {
    "seed": (Integral, 0, 2**32),
    "steps": (Integral, 1, math.inf),
    "time_limit": (Real, _ABOVE_0, math.inf),
    "threshold": (Real, _ABOVE_0, math.inf),
    "learning_rate": (Real, _ABOVE_0, math.inf),
    "weight_decay": (Real, 0, math.inf),
    "batch_size": (Integral, 2, math.inf),
    "unlabeled_batch_size": (Integral, 2, math.inf),
    "unlabeled_weight": (Real, 0, math.inf),
    "multiplier_step": (Real, _ABOVE_0, math.inf),
    "update_every": (Integral, 1, math.inf),
    "temperature": (Real, 0, math.inf),
    "average_decay": (Real, 0, 1),
    "image_size": (Integral, 8, MOST_SIDE + 1),
    "max_tokens": (Integral, 4, math.inf),
}
OF_A_NETWORK = (
    *("steps", "optimizer", "learning_rate", "weight_decay", "batch_size", "unlabeled_batch_size"),
    *("unlabeled_weight", "multiplier_step", "update_every", "temperature", "average_decay"),
    "tensorboard",
)
OF_IMAGES = ("image_size", "no_flip", "weights")
OF_TEXTS = ("max_tokens", "augment", "translator", "paraphrases")
Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Settings:
    """Whatever is None is chosen from the recipe, the method and the data."""

    method: str = "auto"
    recipe: str | None = None
    learner: Any = None
    encoder: Any = None
    fine_tune: bool = False
    seed: int = 0
    time_limit: float | None = None
    steering: str | None = None
    mask: str | None = None
    threshold: float | None = None
    steps: int | None = None
    optimizer: str | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    batch_size: int | None = None
    unlabeled_batch_size: int | None = None
    unlabeled_weight: float | None = None
    multiplier_step: float | None = None
    update_every: int | None = None
    temperature: float | None = None
    average_decay: float | None = None
    image_size: int | None = None
    no_flip: bool = False
    weights: Location | None = None
    max_tokens: int | None = None
    augment: str | None = None
    translator: str | None = None
    paraphrases: tuple[str, ...] | None = None
    checkpoint: Location | None = None
    resume: bool = False
    history: Location | None = None
    tensorboard: Location | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if name == "method" or getattr(self, name) is not None:
                _check_choice(name, getattr(self, name), choices)
        for name, limits in _NUMBERS.items():
            if name == "seed" or getattr(self, name) is not None:
                _check_number(name, getattr(self, name), *limits)
        if isinstance(self.learner, str):
            _check_choice("learner", self.learner, LEARNERS)
        elif self.learner is not None and not hasattr(self.learner, "predict_proba"):
            raise InputError(
                f"The learner {type(self.learner).__name__} has no predict_proba. Give a "
                "scikit-learn classifier that has, or wrap it in CalibratedClassifierCV. "
                "A torch module for images is given as `encoder`."
            )
        if not (
            self.encoder is None or self.has_module or isinstance(self.encoder, str | os.PathLike)
        ):
            raise InputError(
                f"The encoder is a {type(self.encoder).__name__}. Give a name, a folder, or a "
                "torch module for images."
            )

    @classmethod
    def of(cls, **given: Any) -> Settings:
        """What the user asks for, checked as a whole and completed by their recipe."""
        settings = cls(**given)
        if settings.is_end_to_end and settings.method == "auto":
            settings = replace(settings, method="csst")
        settings._check_together()
        recipe = dict(RECIPES.get(settings.recipe or "", {}))
        if settings.how.gain != "goal":
            recipe.pop("steering", None)
        if settings.paraphrases:
            recipe.pop("augment", None)
        return settings.or_else(**{name: recipe[name] for name in recipe.keys() & NAMES})

    def or_else(self, **defaults: Any) -> Settings:
        return replace(self, **{n: v for n, v in defaults.items() if getattr(self, n) is None})

    def stated(self, names: Collection[str]) -> str:
        """The flags among these that were given, and do not just follow from the recipe."""
        values, recipe = {n: getattr(self, n) for n in names}, RECIPES.get(self.recipe or "", {})
        given = (n for n, v in values.items() if v is not False and v not in (None, recipe.get(n)))
        return ", ".join(map(_flag, given))

    def _check_together(self) -> None:
        if self.tensorboard is not None and Path(self.tensorboard).is_file():
            raise InputError(f"--tensorboard {self.tensorboard} is a file. Name a folder.")
        if self.tensorboard is not None and find_spec("tensorboard") is None:
            raise InputError(
                "--tensorboard needs tensorboard, which is not installed. Install everyclass with "
                "its extra 'tensorboard', as in pip install '.[tensorboard]'."
            )
        if self.resume and self.checkpoint is None:
            raise InputError("resume=True needs `checkpoint`, the file that the earlier run wrote.")
        is_network = self.learner is None or self.learner == "network"
        if not is_network and self.asks_for_network:
            raise InputError(
                f"{self.stated(OF_A_NETWORK) or 'Training end to end'} is for a network, and "
                "another learner was asked for. Drop one, or use --learner network."
            )
        if self.steering == "paper" and not (self.how.gain == "goal" and is_network):
            raise InputError(
                "--steering paper moves a network's multipliers, so it needs --method csst or csl "
                "with the network as learner."
            )
        if not self.is_end_to_end and (flags := self.stated(OF_IMAGES + OF_TEXTS)):
            raise InputError(
                f"{flags} is for training end to end, and the encoder is frozen. "
                "Add --fine-tune, --recipe or a network such as --encoder small, or drop it."
            )
        ways = [self.paraphrases, self.augment == "noise"]
        if sum(map(bool, [*ways, self.translator or self.augment == "back-translation"])) > 1:
            flags = self.stated(("augment", "translator", "paraphrases"))
            raise InputError(f"{flags} ask for different ways to vary a text. Keep one.")

    @property
    def how(self) -> Method:
        return METHODS[self.method]

    @property
    def has_module(self) -> bool:
        return hasattr(self.encoder, "state_dict")

    @property
    def is_built_in(self) -> bool:
        return isinstance(self.encoder, str) and self.encoder in BUILT_IN

    @property
    def is_end_to_end(self) -> bool:
        return bool(self.fine_tune or self.recipe or self.has_module or self.is_built_in)

    @property
    def asks_for_network(self) -> bool:
        return self.is_end_to_end or bool(self.stated(OF_A_NETWORK))

    @property
    def has_network(self) -> bool:
        if self.learner is not None:
            return bool(self.learner == "network")
        return self.asks_for_network or not self.how.blends

    @property
    def tunes_rule(self) -> bool:
        """The paper's rule ships its best iterate as it is."""
        return self.how.tunes_rule and self.steering != "paper"


NAMES = frozenset(field.name for field in fields(Settings))


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"Unknown {name} {value!r}. {choices_hint(str(value), choices)}")


def _check_number(name: str, value: Any, kind: type, least: float, above: float) -> None:
    if isinstance(value, kind) and least <= value < above:  # type: ignore[operator]
        return
    what = "a whole number" if kind is Integral else "a number"
    limits = "above 0" if least in (_ABOVE_0, 1) else f"of at least {least}"
    limits += f" and below {above}" * (above < math.inf)
    raise InputError(f"{_flag(name)} must be {what} {limits}, not {value!r}.")
