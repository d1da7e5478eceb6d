"""`everyclass fit`."""

from __future__ import annotations

import logging
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from everyclass.cli import common, goal, knobs
from everyclass.cli.common import text
from everyclass.errors import InputError

_METHODS = "auto, csst, csl, la, erm, fixmatch, uda or posthoc."
_ENCODER = (
    "What embeds text or images: a name on the Hugging Face hub, a folder, or tfidf, which needs "
    "no download. Or an image network to train from scratch: small, wrn-28-2, wrn-28-8, resnet-50."
)
_RECIPES = "The paper's settings: cifar10, cifar100, imagenet100, imdb10, imdb100 or dbpedia14."


@common.reads_files
def fit(
    context: typer.Context,
    data: common.DataPath,
    out: common.ModelOut,
    label: common.Label = "label",
    objective: goal.Objective = None,
    require: goal.Require = None,
    unlabeled: common.Unlabeled = None,
    val: Annotated[str | None, text("Labeled rows to steer on, in place of folds.", "DATA")] = None,
    test: Annotated[str | None, text("Labeled rows that are only reported on.", "DATA")] = None,
    costs: goal.Costs = None,
    class_mix: goal.ClassMix = None,
    tail: goal.Tail = None,
    ignore: common.Ignore = None,
    subgroup: common.Subgroup = None,
    text_columns: common.Text = None,
    image: common.Image = None,
    encoder: Annotated[str | None, text(_ENCODER, "NAME")] = None,
    fine_tune: Annotated[
        bool, typer.Option("--fine-tune", help="Train the encoder too. This wants a GPU.")
    ] = False,
    method: Annotated[str, typer.Option(help=_METHODS, metavar="NAME")] = "auto",
    recipe: Annotated[str | None, text(_RECIPES, "NAME")] = None,
    learner: Annotated[str | None, text("network, forest, boosting or linear.", "NAME")] = None,
    seed: common.Seed = 0,
    time_limit: Annotated[float | None, text("Finish in about this time.", "SECONDS")] = None,
    overwrite: common.Overwrite = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the checkpoint at --out.")
    ] = False,
    as_json: common.AsJson = False,
    steering: knobs.Steering = None,
    mask: knobs.Mask = None,
    threshold: knobs.Threshold = None,
    steps: knobs.Steps = None,
    optimizer: knobs.Optimizer = None,
    learning_rate: knobs.LearningRate = None,
    weight_decay: knobs.WeightDecay = None,
    batch_size: knobs.BatchSize = None,
    unlabeled_batch_size: knobs.UnlabeledBatchSize = None,
    unlabeled_weight: knobs.UnlabeledWeight = None,
    multiplier_step: knobs.MultiplierStep = None,
    update_every: knobs.UpdateEvery = None,
    temperature: knobs.Temperature = None,
    average_decay: knobs.AverageDecay = None,
    tensorboard: knobs.Tensorboard = None,
    image_size: knobs.ImageSize = None,
    no_flip: knobs.NoFlip = False,
    weights: knobs.Weights = None,
    max_tokens: knobs.MaxTokens = None,
    augment: knobs.Augment = None,
    translator: knobs.Translator = None,
    paraphrases: knobs.Paraphrases = None,
    **reading: Any,
) -> None:
    """Train a model for a goal on partly labeled data."""
    started = time.monotonic()
    from everyclass import api
    from everyclass.model.folder import CHECKPOINT, HISTORY
    from everyclass.training.launch import is_first_rank
    from everyclass.training.settings import NAMES, Settings

    log = logging.getLogger("everyclass")
    checkpoint, history = Path(out) / CHECKPOINT, Path(out) / HISTORY
    overwrite |= resume and checkpoint.exists()  # the run that left it was allowed to write there
    if is_first_rank():
        _check_out(out, checkpoint, overwrite, resume)
    else:  # under torchrun the first process speaks and writes for all
        log.setLevel(logging.ERROR)
    settings = {name: context.params[name] for name in context.params.keys() & NAMES}
    settings["paraphrases"] = paraphrases or None
    if time_limit is not None and time_limit > 0:
        settings["time_limit"] = max(time_limit - (time.monotonic() - started), 1e-3)
    model = api.fit(
        data,
        label,
        objective=objective,
        require=require or (),
        unlabeled=unlabeled,
        val=val,
        test=test,
        costs=costs,
        class_mix=class_mix,
        tail=tail or (),
        ignore=ignore or (),
        subgroup=subgroup,
        text=text_columns or (),
        image=image or (),
        checkpoint=checkpoint,
        history=history,
        progress=is_first_rank(),
        **settings,
        **reading,
    )
    if not is_first_rank():
        return
    model.save(out, overwrite=overwrite)
    checkpoint.unlink(missing_ok=True)
    if not Settings.of(**settings, checkpoint=checkpoint).has_network:
        history.unlink(missing_ok=True)  # it was the replaced model's
    log.info(f"Wrote the model to {out}.")
    common.finish(model.report, as_json)


def _check_out(out: str, checkpoint: Path, overwrite: bool, resume: bool) -> None:
    from everyclass.model.folder import check_destination

    check_destination(out, overwrite)
    if checkpoint.exists() and not (resume or overwrite):
        raise InputError(
            f"{out} holds the checkpoint of an unfinished run. Add --resume to go on from it, "
            "or --overwrite to start again."
        )
    if resume and not checkpoint.exists():
        logging.getLogger("everyclass").info(f"{out} holds no checkpoint, so this is a new run.")
