"""Each setting once: its name, default, limits and help. Flags and keywords follow from these."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

from everyclass.declaration import Declared, flag_of, real, setting, whole
from everyclass.errors import InputError, choices_hint, require_extra
from everyclass.recipes import BUILT_IN, MASKS, METHODS, MOST_SIDE, RECIPES, Method

Location = str | os.PathLike[str]
Names = str | Sequence[str]
# The sections of a command's help, in their order.
EVERYDAY, GOAL, DATA, METHOD = "Options", "The goal", "The data", "The method"
NETWORK = "A network (any of these adds one to auto's blend)"
IMAGE_NETWORK, TEXT_NETWORK = "An image network", "A text network"
READING = "How to read a file"
SECTIONS = (EVERYDAY, GOAL, DATA, METHOD, NETWORK, IMAGE_NETWORK, TEXT_NETWORK, READING)
PRECISION = "EVERYCLASS_PRECISION"  # a variable of the environment
# The encoder and the weights are matched by their content, not by their path.
_PASSING = (
    "encoder",
    "weights",
    "time_limit",
    "device",
    "checkpoint",
    "resume",
    "history",
    "tensorboard",
)
_SEPARATOR_NAMES = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "\\t": "\t",
    "pipe": "|",
    "space": " ",
}


@dataclass(frozen=True)
class ReadOptions(Declared):
    """Settles what a file leaves open. Whatever is None is worked out from the file."""

    no_header: bool = setting(READING, "The first line is data.", default=False)
    separator: str | None = setting(READING, "What separates cells, if it is misjudged.", "CHAR")
    decimal: str | None = setting(READING, "The decimal mark: point or comma.", "MARK")
    encoding: str | None = setting(READING, "The text encoding, such as cp1252.")
    sheet: str | None = setting(READING, "The sheet of a workbook.")
    date_order: str | None = setting(READING, "How to read 01/02/2024: dmy or mdy.", "ORDER")

    @classmethod
    def of(cls, keywords: Mapping[str, Any], others: Iterable[str] = ()) -> ReadOptions:
        """From the keywords that a function did not take itself. `others` are those it does."""
        if unknown := keywords.keys() - cls.declarations().keys():
            hint = choices_hint(min(unknown), [*others, *cls.declarations()])
            raise InputError(f"There is no keyword {min(unknown)!r}. {hint}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(separator) != 1 or separator in '"\r\n\0':
                raise InputError(
                    f"--separator {self.separator!r} cannot separate cells. "
                    "Give one character, or comma, semicolon, tab, pipe or space."
                )
            object.__setattr__(self, "separator", separator)
        if self.decimal is not None:
            decimal = {"point": ".", "comma": ","}.get(self.decimal, self.decimal)
            if decimal not in (".", ","):
                raise InputError(f"--decimal is point or comma, not {self.decimal!r}.")
            object.__setattr__(self, "decimal", decimal)
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"--date-order is dmy or mdy, not {self.date_order!r}.")
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except (LookupError, ValueError):
                raise InputError(
                    f"--encoding {self.encoding!r} is unknown. Try utf-8, cp1252 or shift-jis."
                ) from None


DEFAULT_OPTIONS = ReadOptions()


class Reading(TypedDict, total=False):
    """`ReadOptions` as the keywords of a public function, for editors and type checkers."""

    no_header: bool
    separator: str | None
    decimal: str | None
    encoding: str | None
    sheet: str | None
    date_order: str | None


class ReadingOnDevice(Reading, total=False):
    device: Any


@dataclass(frozen=True)
class DataSettings(Declared):
    """What the user says about the training data and its columns."""

    label: Any = setting(
        EVERYDAY, "The label column. Empty cells are unlabeled.", "COL", default="label"
    )
    unlabeled: Any = setting(EVERYDAY, "More unlabeled rows.", "DATA")
    add_labels: Any = setting(
        EVERYDAY, "A filled sheet, or a tool's export of one.", "FILE", default=()
    )
    descriptions: Any = setting(
        DATA, "A CSV class,description. For texts, a described class needs no label.", "FILE"
    )
    ignore: Names = setting(EVERYDAY, "Leave a column out.", "COL", default=())
    subgroup: str | None = setting(DATA, "Break every metric down by this column.", "COL")
    group: Any = setting(
        DATA,
        "Rows with one value here are one case, such as a patient. By default it is guessed; "
        "none: the rows are independent.",
        "COL|none",
    )
    split_by_time: Any = setting(
        DATA,
        "Measure later rows with a model of earlier ones. By default a date by which the pool is "
        "later than the labels; none: never.",
        "COL|none",
    )
    sample_weight: Any = setting(
        DATA,
        "What each row counts for, in training and metrics. none: the rows weigh the same.",
        "COL|none",
    )
    text: Names = setting(DATA, "Read a column as text.", "COL", default=())
    image: Names = setting(DATA, "Read a column as images: paths or bytes.", "COL", default=())
    category: Names = setting(
        DATA, "A column holds codes that look like numbers.", "COL", default=()
    )
    unlabeled_mark: Any = setting(DATA, "A label that means unlabeled, such as -1.", "TEXT")
    classes: Any = setting(DATA, "The classes there are. Any other label is refused.", "A,B,C")
    feature: Names = setting(
        DATA, "A column is a feature, whatever it looks like.", "COL", default=()
    )

    def __post_init__(self) -> None:
        sheets = () if self.add_labels is None else self.add_labels  # frames, not only names
        super().__post_init__()
        several = tuple(sheets) if isinstance(sheets, list | tuple) else (sheets,)
        object.__setattr__(self, "add_labels", several)


@dataclass(frozen=True)
class GoalSettings(Declared):
    objective: Any = setting(EVERYDAY, "What to make best; by default min-recall.")
    require: Names = setting(
        EVERYDAY,
        "A floor or cap on recall, precision or coverage, such as 'recall[fraud]>=0.9'. "
        "In the brackets: a class, * for each class, @head or @tail. Or one on accuracy or on the "
        "share answered, such as 'accuracy>=0.95'. Naming answered lets the model abstain. "
        "With tune, none drops a model's requirements.",
        "RULE",
        default=(),
    )
    costs: Any = setting(GOAL, "Costs: true classes down, predicted across.", "FILE")
    class_mix: Any = setting(
        GOAL,
        "The class prior that the model will meet: unlabeled (estimated; the default), labeled, "
        "balanced, or a file.",
        "MIX",
    )
    tail: Names = setting(
        GOAL, "A class of the tail; by default the rarest tenth.", "CLASS", default=()
    )
    assure: bool | None = setting(
        GOAL,
        "Leave the margin that the verdict met needs whatever it costs, or leave none. By default "
        "it is that margin, or where that costs too much, one that holds nine times in ten.",
        is_negatable=True,
    )
    reject_novel: float | None = setting(
        GOAL,
        "Give no answer to rows that are unlike any class, giving up at most this share of "
        "ordinary rows. By default 0.01 for a goal that names answered, and else 0.",
        "SHARE",
        limits=real(0, 1),
    )


@dataclass(frozen=True)
class Settings(Declared):
    """How to train. Whatever is None is chosen from the recipe, the method and the data."""

    method: str = setting(METHOD, "How to train.", default="auto", choices=METHODS)
    recipe: str | None = setting(METHOD, "The paper's settings.", choices=RECIPES)
    learner: Any = setting(METHOD, "One kind of learner, in place of a blend.")
    encoder: Any = setting(
        METHOD,
        "What embeds text or images: a name on the Hugging Face hub, a folder, static, which is "
        "far faster on texts, or tfidf, which needs no download. "
        f"Or an image network to train from scratch: {', '.join(BUILT_IN)}.",
    )
    fine_tune: bool = setting(METHOD, "Train the encoder too. This wants a GPU.", default=False)
    seed: int = setting(
        METHOD, "The same seed gives the same model.", "N", default=0, limits=whole(0, 2**32)
    )
    time_limit: float | None = setting(
        EVERYDAY, "Finish in about this time.", "SECONDS", limits=real()
    )
    steering: str | None = setting(METHOD, "The multiplier rule.", choices=("damped", "paper"))
    mask: str | None = setting(METHOD, "Which pseudo-labels count.", choices=MASKS, of_pool=True)
    threshold: float | None = setting(
        METHOD, "The mask's threshold; larger keeps more.", "TAU", limits=real(), of_pool=True
    )
    steps: int | None = setting(NETWORK, "Gradient steps.", "N", limits=whole(1))
    optimizer: str | None = setting(NETWORK, "The optimiser.", choices=("sgd", "adamw", "muon"))
    learning_rate: float | None = setting(NETWORK, "The first rate.", "RATE", limits=real())
    weight_decay: float | None = setting(NETWORK, "The weight decay.", "RATE", limits=real(0))
    batch_size: int | None = setting(NETWORK, "Labeled rows in a step.", "N", limits=whole(2))
    unlabeled_batch_size: int | None = setting(
        NETWORK, "Unlabeled rows in a step.", "N", limits=whole(2), of_pool=True
    )
    unlabeled_weight: float | None = setting(
        NETWORK, "The unlabeled loss's weight.", "X", limits=real(0), of_pool=True
    )
    multiplier_step: float | None = setting(
        NETWORK, "How far the Lagrange multipliers move.", "OMEGA", limits=real()
    )
    update_every: int | None = setting(NETWORK, "Steps between their moves.", "N", limits=whole(1))
    temperature: float | None = setting(
        NETWORK, "Sharpens pseudo-labels; 0 makes them one-hot.", "T", limits=real(0), of_pool=True
    )
    average_decay: float | None = setting(
        NETWORK, "The decay of the weight average.", "X", limits=real(0, 1)
    )
    image_size: int | None = setting(
        IMAGE_NETWORK,
        "The side that it, or a frozen encoder, sees.",
        "PIXELS",
        limits=whole(8, MOST_SIDE + 1),
    )
    no_flip: bool = setting(IMAGE_NETWORK, "Never mirror, as for digits or signs.", default=False)
    weights: Location | None = setting(
        IMAGE_NETWORK, "Start from a file of weights or an earlier model.", "PATH"
    )
    max_tokens: int | None = setting(
        TEXT_NETWORK, "How much of a text it reads.", "N", limits=whole(4)
    )
    augment: str | None = setting(
        TEXT_NETWORK, "How texts are varied.", choices=("noise", "back-translation"), of_pool=True
    )
    translator: str | None = setting(
        TEXT_NETWORK, "Back-translate with OUT,BACK or one T5 model.", of_pool=True
    )
    paraphrases: Names | None = setting(
        TEXT_NETWORK, "A column of ready-made paraphrases.", "COL", is_repeatable=True
    )
    checkpoint: Location | None = setting()
    resume: bool = setting(METHOD, "Go on from the checkpoint at --out.", default=False)
    history: Location | None = setting()
    tensorboard: Location | None = setting(NETWORK, "Also log to TensorBoard here.", "DIR")
    device: Any = setting(METHOD, "Where PyTorch runs: auto, cpu, cuda, cuda:1 or mps.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (
            self.encoder is None or self.has_module or isinstance(self.encoder, str | os.PathLike)
        ):
            raise InputError(
                f"The encoder is a {type(self.encoder).__name__}. Give a name, a folder, or a "
                "torch module for images."
            )

    def completed(self) -> Settings:
        """Checked as a whole, and filled in by the recipe."""
        is_csst = self.is_end_to_end and self.method == "auto"
        settings = replace(self, method="csst") if is_csst else self
        settings._check_together()
        recipe = dict(RECIPES.get(settings.recipe or "", {}))
        if settings.how.gain != "goal":
            recipe.pop("steering", None)
        if settings.paraphrases:
            recipe.pop("augment", None)
        return settings.or_else(**{n: recipe[n] for n in recipe.keys() & self.declarations()})

    def or_else(self, **defaults: Any) -> Settings:
        return replace(self, **{n: v for n, v in defaults.items() if getattr(self, n) is None})

    def given_flags(self, names: Collection[str]) -> str:
        """The flags among these that were given, and do not just follow from the recipe."""
        values, recipe = {n: getattr(self, n) for n in names}, RECIPES.get(self.recipe or "", {})
        given = (n for n, v in values.items() if v is not False and v not in (None, recipe.get(n)))
        return ", ".join(map(flag_of, given))

    def lasting(self) -> dict[str, str]:
        """What a checkpoint must match. Where a run happens, and for how long, may change."""
        return {name: repr(value) for name, value in vars(self).items() if name not in _PASSING}

    def _check_together(self) -> None:
        if self.tensorboard is not None and Path(self.tensorboard).is_file():
            raise InputError(f"--tensorboard {self.tensorboard} is a file. Name a folder.")
        if self.tensorboard is not None:
            require_extra("tensorboard", "tensorboard", "--tensorboard")
        # A pretrained encoder names its own extra, which includes this one.
        if self.has_network and (self.is_built_in or not self.is_end_to_end):
            require_extra("torch", "torch", "Training a network")
        if self.resume and self.checkpoint is None:
            raise InputError("resume=True needs `checkpoint`, the file that the earlier run wrote.")
        if self.checkpoint is not None and Path(self.checkpoint).is_dir():
            raise InputError(
                f"The checkpoint {self.checkpoint} is a folder. Name a file; the command's is "
                "everyclass-checkpoint.pt in its --out."
            )
        is_network = self.learner is None or self.learner == "network"
        if not is_network and self.asks_for_network:
            cause = self.given_flags(in_sections(NETWORK)) or "Training end to end"
            raise InputError(
                f"{cause} is for a network, and another learner was asked for. "
                "Drop one, or use --learner network."
            )
        if self.how.mixes and not is_network:
            raise InputError(
                f"--method {self.method} fine-tunes a network, and another learner was asked for. "
                "Drop --learner, or use --method csst."
            )
        if self.steering == "paper" and not (self.how.gain == "goal" and is_network):
            raise InputError(
                "--steering paper moves a network's multipliers, so it needs --method csst or csl "
                "with the network as learner."
            )
        trained = [n for n in in_sections(IMAGE_NETWORK, TEXT_NETWORK) if n != "image_size"]
        if not self.is_end_to_end and (flags := self.given_flags(trained)):
            raise InputError(
                f"{flags} is for training end to end, and the encoder is frozen. "
                "Add --fine-tune, --recipe or a network such as --encoder small, or drop it."
            )
        ways = [self.paraphrases, self.augment == "noise"]
        if sum(map(bool, [*ways, self.translator or self.augment == "back-translation"])) > 1:
            flags = self.given_flags(("augment", "translator", "paraphrases"))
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
        return self.is_end_to_end or bool(self.given_flags(in_sections(NETWORK)))

    @property
    def has_network(self) -> bool:
        if self.learner is not None:
            return bool(self.learner == "network")
        return self.asks_for_network or not self.how.blends

    @property
    def tunes_rule(self) -> bool:
        """The paper's rule ships its best iterate as it is."""
        return self.how.tunes_rule and self.steering != "paper"


def in_sections(*sections: str) -> list[str]:
    return [name for name, one in Settings.declarations().items() if one.section in sections]
