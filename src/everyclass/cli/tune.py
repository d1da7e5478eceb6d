"""`everyclass tune`."""

from __future__ import annotations

import logging
from typing import Annotated, Any

import typer

from everyclass.cli import common, goal
from everyclass.cli.common import text

_SCORE = (
    "A class's score column, as CLASS=COL. Repeatable; of two classes, one COL is enough. "
    "By default: columns named after the classes, such as p_CLASS, or one named score."
)
_EXACT = (
    "Tune to exactly these rows, or smooth them and leave a margin at each bound, which holds up "
    "better on new rows. By default exact if there are requirements and no unlabeled rows."
)


@common.reads_files
def tune(
    data: common.DataPath,
    out: common.ModelOut,
    label: common.Label = "label",
    score: Annotated[list[str] | None, text(_SCORE, "CLASS=COL")] = None,
    objective: goal.Objective = None,
    require: goal.Require = None,
    unlabeled: common.Unlabeled = None,
    costs: goal.Costs = None,
    class_mix: goal.ClassMix = None,
    tail: goal.Tail = None,
    subgroup: common.Subgroup = None,
    exact: Annotated[
        bool | None, typer.Option("--exact/--smooth", help=_EXACT, show_default=False)
    ] = None,
    seed: common.Seed = 0,
    overwrite: common.Overwrite = False,
    as_json: common.AsJson = False,
    **reading: Any,
) -> None:
    """Tune a decision rule for a goal on another model's scores.

    Give scores of rows that the other model did not train on. The result is a model that predict
    and evaluate apply to new scores.
    """
    from everyclass.data import ReadOptions
    from everyclass.estimators.score_file import tune_scores
    from everyclass.model.folder import check_destination
    from everyclass.training.stating import StatedGoal

    check_destination(out, overwrite)
    model = tune_scores(
        data,
        label,
        StatedGoal(objective, require, tail, costs, class_mix, ReadOptions(**reading)),
        scores=score or (),
        unlabeled=unlabeled,
        subgroup=subgroup,
        exact=exact,
        seed=seed,
    )
    model.save(out, overwrite=overwrite)
    logging.getLogger("everyclass").info(f"Wrote the model to {out}.")
    common.finish(model.report, as_json)
