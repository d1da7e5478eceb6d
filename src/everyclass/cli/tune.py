"""`everyclass tune`."""

from __future__ import annotations

import logging
from typing import Annotated

import typer

from everyclass.cli import common
from everyclass.cli.common import text

_SCORE = (
    "A class's score column, as CLASS=COL. Repeatable; of two classes, one COL is enough. "
    "By default: columns named after the classes, such as p_CLASS, or one named score."
)
_EXACT = (
    "Tune to exactly these rows, or smooth them and leave a margin at each bound, which holds up "
    "better on new rows. By default exact if there are requirements and no unlabeled rows."
)


def tune(
    context: typer.Context,
    data: common.DataPath,
    out: Annotated[str, text("The folder to write the model to.", "MODEL")],
    label: common.Label = "label",
    score: Annotated[list[str] | None, text(_SCORE, "CLASS=COL")] = None,
    objective: Annotated[
        str | None, text("What to make best, as in fit; by default min-recall.", "NAME")
    ] = None,
    require: Annotated[
        list[str] | None, text("A bound such as 'recall[fraud]>=0.9'. Repeatable.", "RULE")
    ] = None,
    unlabeled: common.Unlabeled = None,
    costs: Annotated[
        str | None, text("Costs: true classes down, predicted across.", "FILE")
    ] = None,
    class_mix: Annotated[
        str, typer.Option(help="unlabeled, labeled, balanced, or a file.", metavar="MIX")
    ] = "unlabeled",
    tail: Annotated[
        list[str] | None,
        text("A class of the tail; by default the rarest tenth. Repeatable.", "CLASS"),
    ] = None,
    subgroup: common.Subgroup = None,
    exact: Annotated[
        bool | None, typer.Option("--exact/--smooth", help=_EXACT, show_default=False)
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same model.", metavar="N")] = 0,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a model at --out.")
    ] = False,
    as_json: common.AsJson = False,
    no_header: common.NoHeader = False,
    separator: common.Separator = None,
    decimal: common.Decimal = None,
    encoding: common.Encoding = None,
    sheet: common.Sheet = None,
    date_order: common.DateOrder = None,
) -> None:
    """Tune a decision rule for a goal on another model's scores.

    Give scores of rows that the other model did not train on. The result is a model that predict
    and evaluate apply to new scores.
    """
    from everyclass.data import ReadOptions
    from everyclass.estimators.score_file import tune_scores
    from everyclass.model.folder import check_destination

    check_destination(out, overwrite)
    model = tune_scores(
        data,
        label,
        scores=score or (),
        unlabeled=unlabeled,
        subgroup=subgroup,
        exact=exact,
        seed=seed,
        options=ReadOptions(**common.reading(context)),
        objective=objective,
        require=require or (),
        tail=tail or (),
        costs=costs,
        class_mix=class_mix,
    )
    model.save(out, overwrite=overwrite)
    logging.getLogger("everyclass").info(f"Wrote the model to {out}.")
    common.finish(model.report, as_json)
