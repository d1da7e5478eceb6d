"""`everyclass fit`."""

from __future__ import annotations

import logging
import time
from pathlib import Path
from typing import Annotated

import typer

from everyclass.cli import common
from everyclass.cli.common import text
from everyclass.errors import InputError

_OBJECTIVES = (
    "What to make best: min-recall (the default), mean-recall, min-head-tail-recall, accuracy, "
    "macro-f1, g-mean, h-mean, q-mean, mean-iou, min-subgroup-recall, cost, recall[CLASS], "
    "precision[CLASS] or f1[CLASS]."
)
_REQUIRE = (
    "A floor or cap on recall, precision or coverage, such as 'recall[fraud]>=0.9'. "
    "In the brackets: a class, * for each class, @head or @tail. Repeatable."
)
_METHODS = "auto, csst, csl, la, erm, fixmatch, uda or posthoc."
_ENCODER = (
    "What embeds text or images: a name on the Hugging Face hub, a folder, "
    "or tfidf, which needs no download."
)
_MIX = (
    "The class mix that the model will meet: unlabeled (estimated), labeled, balanced, or a file."
)


def fit(
    context: typer.Context,
    data: common.DataPath,
    out: Annotated[str, text("The folder to write the model to.", "MODEL")],
    label: common.Label = "label",
    objective: Annotated[str | None, text(_OBJECTIVES, "NAME")] = None,
    require: Annotated[list[str] | None, text(_REQUIRE, "RULE")] = None,
    unlabeled: common.Unlabeled = None,
    val: Annotated[str | None, text("Labeled rows to steer on, in place of folds.", "DATA")] = None,
    test: Annotated[str | None, text("Labeled rows that are only reported on.", "DATA")] = None,
    costs: Annotated[
        str | None, text("Costs: true classes down, predicted across.", "FILE")
    ] = None,
    class_mix: Annotated[str, typer.Option(help=_MIX, metavar="MIX")] = "unlabeled",
    tail: Annotated[
        list[str] | None,
        text("A class of the tail; by default the rarest tenth. Repeatable.", "CLASS"),
    ] = None,
    ignore: common.Ignore = None,
    subgroup: common.Subgroup = None,
    text_columns: common.Text = None,
    image: common.Image = None,
    encoder: Annotated[str | None, text(_ENCODER, "NAME")] = None,
    method: Annotated[str, typer.Option(help=_METHODS, metavar="NAME")] = "auto",
    learner: Annotated[str | None, text("network, forest, boosting or linear.", "NAME")] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same model.", metavar="N")] = 0,
    steps: Annotated[int | None, text("Gradient steps for the network.", "N")] = None,
    time_limit: Annotated[float | None, text("Finish in about this time.", "SECONDS")] = None,
    steering: Annotated[
        str, typer.Option(help="The multiplier rule: damped or paper.", metavar="NAME")
    ] = "damped",
    mask: Annotated[
        str | None, text("Which pseudo-labels count: kl or confidence.", "NAME")
    ] = None,
    threshold: Annotated[
        float | None, text("The mask's threshold; larger keeps more.", "TAU")
    ] = None,
    learning_rate: Annotated[float | None, text("The network's learning rate.", "RATE")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a model at --out.")
    ] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the checkpoint at --out.")
    ] = False,
    as_json: common.AsJson = False,
    no_header: common.NoHeader = False,
    separator: common.Separator = None,
    decimal: common.Decimal = None,
    encoding: common.Encoding = None,
    sheet: common.Sheet = None,
    date_order: common.DateOrder = None,
) -> None:
    """Train a model for a goal on partly labeled rows, texts or images."""
    started = time.monotonic()
    from everyclass import api
    from everyclass.model.folder import CHECKPOINT, check_destination

    check_destination(out, overwrite)
    checkpoint = Path(out) / CHECKPOINT
    if checkpoint.exists() and not (resume or overwrite):
        raise InputError(
            f"{out} holds the checkpoint of an unfinished run. Add --resume to go on from it, "
            "or --overwrite to start again."
        )
    if resume and not checkpoint.exists():
        logging.getLogger("everyclass").info(f"{out} holds no checkpoint, so this is a new run.")
    if time_limit is not None and time_limit > 0:
        time_limit = max(time_limit - (time.monotonic() - started), 1e-3)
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
        encoder=encoder,
        method=method,
        learner=learner,
        seed=seed,
        steps=steps,
        time_limit=time_limit,
        steering=steering,
        mask=mask,
        threshold=threshold,
        learning_rate=learning_rate,
        checkpoint=checkpoint,
        resume=resume,
        progress=True,
        **common.reading(context),
    )
    model.save(out, overwrite=overwrite)
    checkpoint.unlink(missing_ok=True)
    logging.getLogger("everyclass").info(f"Wrote the model to {out}.")
    common.finish(model.report, as_json)
