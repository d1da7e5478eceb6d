"""`everyclass split`."""

from __future__ import annotations

import logging
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from everyclass.cli import common
from everyclass.cli.common import text


@common.reads_files
def split(
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA",
            help="A labeled table or folder; a folder with a train and a test or val part, as "
            "ImageNet's; or an official CIFAR archive.",
        ),
    ],
    out: Annotated[str, text("The folder for the Parquet files.", "FOLDER")],
    label: Annotated[str, typer.Option(metavar="COL", help="The label column.")] = "label",
    recipe: Annotated[
        str | None,
        text(
            "The paper's proportions: cifar10, cifar100, imagenet100, imdb10, imdb100 or "
            "dbpedia14.",
            "NAME",
        ),
    ] = None,
    imbalance: Annotated[
        float | None, text("Rows of the head class per row of the last; by default 10.", "RATIO")
    ] = None,
    labeled_rows: Annotated[
        int | None, text("Labeled rows of the head class; by default a fifth of what fits.", "N")
    ] = None,
    unlabeled_rows: Annotated[
        int | None, text("Unlabeled rows of the head class; by default all that fit.", "N")
    ] = None,
    val_rows: Annotated[
        int | None,
        text("Validation rows per class; by default a tenth of the smallest, up to 500.", "N"),
    ] = None,
    classes: Annotated[int | None, text("Keep only the first N classes.", "N")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Decides which rows go where.")] = 0,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a split at --out.")
    ] = False,
    **reading: Any,
) -> None:
    """Cut a long-tailed split from labeled data."""
    from everyclass.data import ReadOptions
    from everyclass.data.long_tail import Request
    from everyclass.data.splitting import TEST, TRAIN, VAL, write_split
    from everyclass.report import terminal

    request = Request(recipe, imbalance, labeled_rows, unlabeled_rows, val_rows, classes, seed)
    options = ReadOptions(**reading)
    made = write_split(data, out, request, label=label, options=options, overwrite=overwrite)
    log = logging.getLogger("everyclass")
    for note in made.notes:
        log.info(note)
    for warning in made.warnings:
        log.warning(warning)

    headers = ["labeled", "unlabeled", "validation", *["test"] * (TEST in made.files)]
    table = terminal.table("class", *headers)
    for name, counts in made.counts.items():
        table.add_row(name, *(f"{count:,}" for count in counts[: len(headers)]))
    totals = [sum(column) for column in zip(*made.counts.values(), strict=True)]
    table.add_section()
    table.add_row("all", *(f"{total:,}" for total in totals[: len(headers)]), style="bold")
    terminal.console().print(table)

    flags = {TRAIN: [], VAL: ["--val"], TEST: ["--test"]}
    words = [w for name in made.files for w in (*flags[name], str(Path(out).expanduser() / name))]
    log.info(f"Wrote the split to {out}. Try:\n  everyclass fit {shlex.join(words)} --out model")
