"""The methods, the built-in networks and the paper's settings.

The paper gives no run length and no temperature, so those are our choices.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

_SHARED = {"steering": "paper", "class_mix": "balanced", "average_decay": 0.999}
_IMAGES = _SHARED | {
    "reads": "image",
    "steps": 2**18,
    "optimizer": "sgd",
    "batch_size": 64,
    "unlabeled_batch_size": 256,
    "threshold": 0.05,
    "unlabeled_weight": 1.0,
}
_TEXTS = _SHARED | {
    "reads": "text",
    "encoder": "distilbert/distilbert-base-uncased",
    "steps": 10_000,
    "optimizer": "adamw",
    "learning_rate": 1e-5,
    "weight_decay": 1e-2,
    "batch_size": 32,
    "unlabeled_batch_size": 128,
    "threshold": 0.1,
    "unlabeled_weight": 0.1,
    "multiplier_step": 0.5,
    "augment": "back-translation",
}
MASKS = ("kl", "confidence")  # whether a pseudo-label is held against its gain, or against itself
# Image networks with no weights yet, and the side of the images that each was made for.
BUILT_IN = {"small": 32, "wrn-28-2": 32, "wrn-28-8": 32, "resnet-50": 224}
MOST_SIDE = 2048


def _images(encoder: str, rate: float, decay: float, step: float, every: int) -> dict[str, Any]:
    network = {"encoder": encoder, "learning_rate": rate, "weight_decay": decay}
    return _IMAGES | network | {"multiplier_step": step, "update_every": every}


_HEAD_AND_TAIL = {"objective": "min-head-tail-recall"}
RECIPES: dict[str, dict[str, Any]] = {
    "cifar10": _images("wrn-28-2", 3e-3, 1e-4, 0.25, 32),
    "cifar100": _images("wrn-28-8", 3e-3, 1e-3, 0.25, 100) | _HEAD_AND_TAIL,
    "imagenet100": _images("resnet-50", 0.1, 1e-4, 0.1, 500) | _HEAD_AND_TAIL,
    "imdb10": _TEXTS | {"update_every": 50},
    "imdb100": _TEXTS | {"update_every": 50},
    "dbpedia14": _TEXTS | {"update_every": 100},
}


@dataclass(frozen=True)
class Method:
    """`gain` is what the loss is weighted by. `mask` is None for a method that trains on labels
    alone. `tunes_rule` ends training by tuning the decision rule to the goal, and `mixes` ends a
    network's with selective mixup.
    """

    gain: Literal["plain", "balanced", "goal"]
    mask: str | None = None
    temperature: float = 0.0
    tunes_rule: bool = False
    blends: bool = False
    mixes: bool = False


METHODS = {
    "auto": Method("balanced", "kl", tunes_rule=True, blends=True),
    "csst": Method("goal", "kl", tunes_rule=True),
    "selmix": Method("goal", "kl", tunes_rule=True, mixes=True),
    "csl": Method("goal", tunes_rule=True),
    "la": Method("balanced"),
    "erm": Method("plain"),
    "fixmatch": Method("plain", "confidence"),
    "uda": Method("plain", "confidence", temperature=0.4),
    "posthoc": Method("plain", tunes_rule=True, blends=True),
}
