"""The flags of `everyclass fit` that tune training. A recipe or the data sets those not given."""

from __future__ import annotations

from typing import Annotated

import typer

from everyclass.cli.common import text

Steering = Annotated[str | None, text("The multiplier rule: damped or paper.", "NAME")]
Mask = Annotated[str | None, text("Which pseudo-labels count: kl or confidence.", "NAME")]
Threshold = Annotated[float | None, text("The mask's threshold; larger keeps more.", "TAU")]

Steps = Annotated[
    int | None, text("Network: gradient steps. Any such flag adds a network to auto's blend.", "N")
]
Optimizer = Annotated[str | None, text("Network: sgd or adamw.", "NAME")]
LearningRate = Annotated[float | None, text("Network: the first learning rate.", "RATE")]
WeightDecay = Annotated[float | None, text("Network: the weight decay.", "RATE")]
BatchSize = Annotated[int | None, text("Network: labeled rows in a step.", "N")]
UnlabeledBatchSize = Annotated[int | None, text("Network: unlabeled rows in a step.", "N")]
UnlabeledWeight = Annotated[float | None, text("Network: the unlabeled loss's weight.", "X")]
MultiplierStep = Annotated[float | None, text("Network: how far multipliers move.", "OMEGA")]
UpdateEvery = Annotated[int | None, text("Network: steps between their moves.", "N")]
Temperature = Annotated[
    float | None, text("Network: sharpens pseudo-labels; 0 makes them one-hot.", "T")
]
AverageDecay = Annotated[float | None, text("Network: the decay of the weight average.", "X")]
Tensorboard = Annotated[str | None, text("Network: also log to TensorBoard here.", "DIR")]

ImageSize = Annotated[int | None, text("Image network: the side that it sees.", "PIXELS")]
NoFlip = Annotated[
    bool, typer.Option("--no-flip", help="Image network: never mirror, as for digits or signs.")
]
Weights = Annotated[
    str | None, text("Image network: start from a file of weights or an earlier model.", "PATH")
]

MaxTokens = Annotated[int | None, text("Text network: how much of a text it reads.", "N")]
Augment = Annotated[
    str | None, text("Text network: how texts are varied: noise or back-translation.", "NAME")
]
Translator = Annotated[
    str | None, text("Text network: back-translate with OUT,BACK or one T5 model.", "NAME")
]
Paraphrases = Annotated[
    list[str] | None, text("Text network: a column of ready-made paraphrases. Repeatable.", "COL")
]
