"""The flags that state a goal, for `fit` and `tune`."""

from __future__ import annotations

from typing import Annotated

from everyclass.cli.common import text

_OBJECTIVES = (
    "What to make best: min-recall (the default), mean-recall, min-head-tail-recall, accuracy, "
    "macro-f1, g-mean, h-mean, q-mean, mean-iou, min-subgroup-recall, cost, recall[CLASS], "
    "precision[CLASS] or f1[CLASS]."
)
_REQUIRE = (
    "A floor or cap on recall, precision or coverage, such as 'recall[fraud]>=0.9'. "
    "In the brackets: a class, * for each class, @head or @tail. Repeatable."
)
_MIX = (
    "The class mix that the model will meet: unlabeled (estimated; the default), labeled, "
    "balanced, or a file."
)

Objective = Annotated[str | None, text(_OBJECTIVES, "NAME")]
Require = Annotated[list[str] | None, text(_REQUIRE, "RULE")]
Costs = Annotated[str | None, text("Costs: true classes down, predicted across.", "FILE")]
ClassMix = Annotated[str | None, text(_MIX, "MIX")]
Tail = Annotated[
    list[str] | None, text("A class of the tail; by default the rarest tenth. Repeatable.", "CLASS")
]
