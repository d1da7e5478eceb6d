"""The flags of `split`, and the proportions of the paper's splits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from everyclass.declaration import Declared, real, setting, whole
from everyclass.settings import EVERYDAY


@dataclass(frozen=True)
class Proportions:
    """Of one recipe."""

    imbalance: float = 10
    pool_ratio: float | None = None  # unlabeled rows per labeled row; None takes all that fit
    labels: int | None = None  # over all classes
    classes: int | None = None
    unused_columns: tuple[str, ...] = ()


PROPORTIONS = {
    "cifar10": Proportions(100, 4),
    "cifar100": Proportions(10, 4),
    "imagenet100": Proportions(10, 4, classes=100),
    # The official IMDb folder has a third subfolder, `unsup`, which is no class.
    "imdb10": Proportions(10, 13.8, labels=1000, classes=2),
    "imdb100": Proportions(100, 12.6, labels=1000, classes=2),
    "dbpedia14": Proportions(100, 133, unused_columns=("title",)),
}


@dataclass(frozen=True)
class SplitSettings(Declared):
    """What is None follows the recipe, or else the data."""

    label: str = setting(EVERYDAY, "The label column.", "COL", default="label")
    unlabeled_mark: str | None = setting(EVERYDAY, "A label that means none, such as -1.", "TEXT")
    classes: Any = setting(EVERYDAY, "Keep only the first N classes; or name all.", "N|A,B,C")
    recipe: str | None = setting(EVERYDAY, "The paper's proportions.", choices=PROPORTIONS)
    imbalance: float | None = setting(
        EVERYDAY,
        "Rows of the head class per row of the last; by default 10.",
        "RATIO",
        limits=real(1),
    )
    labeled_rows: int | None = setting(
        EVERYDAY,
        "Those of the head class; by default a fifth of what fits.",
        "N",
        limits=whole(1, 2**32),
    )
    unlabeled_rows: int | None = setting(
        EVERYDAY, "Those of the head class; by default all that fit.", "N", limits=whole(0, 2**32)
    )
    val_rows: int | None = setting(
        EVERYDAY,
        "For each class; by default a tenth of the smallest, up to 500.",
        "N",
        limits=whole(0),
    )
    seed: int = setting(EVERYDAY, "Decides which rows go where.", "N", default=0, limits=whole(0))

    @property
    def proportions(self) -> Proportions:
        return PROPORTIONS[self.recipe] if self.recipe else Proportions()

    @property
    def ratio(self) -> float:
        return self.imbalance or self.proportions.imbalance

    @property
    def first_classes(self) -> int | None:
        return int(self.classes) if str(self.classes).isdecimal() else None
