"""The commands that make a model: `fit` and `tune`."""

from __future__ import annotations

import logging
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from everyclass.cli import common
from everyclass.cli.common import text
from everyclass.cli.project import fit_project
from everyclass.declaration import flag_of
from everyclass.errors import InputError
from everyclass.settings import DATA, GOAL, DataSettings, GoalSettings, ReadOptions, Settings

_SCORE = (
    "A class's score column, as CLASS=COL. Repeatable; of two classes, one COL is enough. "
    "By default: columns named after the classes, such as p_CLASS, or one named score."
)
_EXACT = (
    "Meet the bounds on exactly these rows, with no margin unless --assure; or smooth the scores "
    "even where there is no margin."
)


@common.flags(DataSettings, GoalSettings, Settings)
def fit(
    data: common.DataOrProject,
    out: Annotated[
        str | None, text("The folder to write the model to; a project needs none.", "MODEL")
    ] = None,
    val: Annotated[
        str | None, text("Labeled rows to tune and measure on, in place of folds.", "DATA", DATA)
    ] = None,
    test: Annotated[str | None, text("Labeled rows that are only reported on.", "DATA")] = None,
    overwrite: common.Overwrite = False,
    strict: common.Strict = False,
    as_json: common.AsJson = False,
    **keywords: Any,
) -> None:
    """Train a model for a goal on partly labeled data."""
    started = time.monotonic()
    from everyclass import api
    from everyclass.labeling.rounds import require_earlier_sheets
    from everyclass.model.folder import CHECKPOINT, HISTORY, claimed
    from everyclass.model.versions import is_project
    from everyclass.training.gradient import is_first_rank, sharing_rows

    if is_project(data):
        return fit_project(data, out, overwrite, strict, as_json, val=val, test=test, **keywords)
    if out is None:
        raise InputError("Give --out, the folder to write the model to.")
    common.check_strict(strict, keywords.get("require", ()))
    log, resume = logging.getLogger("everyclass"), keywords.get("resume", False)
    checkpoint, history = Path(out) / CHECKPOINT, Path(out) / HISTORY
    overwrite |= resume and checkpoint.exists()  # the run that left it was allowed to write there
    with claimed(out) if is_first_rank() else nullcontext(), sharing_rows():
        if is_first_rank():
            _check_out(out, checkpoint, overwrite, resume)
            require_earlier_sheets(out, keywords.get("add_labels", ()))
        if keywords.get("time_limit", 0) > 0:
            spent = time.monotonic() - started
            keywords["time_limit"] = max(round(keywords["time_limit"] - spent, 1), 1e-3)
        keywords |= {"checkpoint": checkpoint, "history": history}
        model = api.fit(data, val=val, test=test, progress=is_first_rank(), **keywords)
        if not is_first_rank():  # under torchrun the first process writes for all
            return
        common.offer(out, model.inspect(), model.report)
        model.save(out, overwrite=overwrite)
        checkpoint.unlink(missing_ok=True)
        if not Settings.among(keywords).completed().has_network:
            history.unlink(missing_ok=True)  # it was the replaced model's
    log.info(f"Wrote the model to {out}.")
    common.finish(model.report, out, as_json, strict)


def _check_out(out: str, checkpoint: Path, overwrite: bool, resume: bool) -> None:
    from everyclass.model.folder import check_destination

    if resume and not overwrite and common.is_model(out):
        raise InputError(
            f"The run in {out} has finished, so there is nothing to resume. To train its image "
            f"network further, give --weights {out} and another --out. --overwrite starts again."
        )
    check_destination(out, overwrite)
    if checkpoint.exists() and not (resume or overwrite):
        raise InputError(
            f"{out} holds the checkpoint of an unfinished run. Add --resume to go on from it, "
            "or --overwrite to start again."
        )
    if resume and not checkpoint.exists():
        logging.getLogger("everyclass").info(f"{out} holds no checkpoint, so this is a new run.")


@common.flags(
    GoalSettings,
    "label",
    "unlabeled",
    "subgroup",
    "group",
    "sample_weight",
    "unlabeled_mark",
    "classes",
    "feature",
    "seed",
)
def tune(
    data: Annotated[
        str,
        typer.Argument(
            metavar="MODEL|DATA",
            help="A folder that fit wrote, or a table of labels and another model's scores.",
        ),
    ],
    out: common.ModelOut,
    val: Annotated[
        str | None, text("For a MODEL: labeled rows to tune and measure on.", "DATA")
    ] = None,
    score: Annotated[list[str] | None, text(_SCORE, "CLASS=COL")] = None,
    exact: Annotated[
        bool | None,
        typer.Option("--exact/--smooth", help=_EXACT, show_default=False, rich_help_panel=GOAL),
    ] = None,
    overwrite: common.Overwrite = False,
    strict: common.Strict = False,
    as_json: common.AsJson = False,
    **keywords: Any,
) -> None:
    """Set another goal on a model, or on any classifier's scores.

    A MODEL needs no data. What is named changes, and the rest is kept: --objective keeps its
    requirements, and --require keeps its objective and replaces the requirements. --require none
    drops them.

    In DATA, give scores of rows that the other model did not train on. The result is a model that
    predict and evaluate apply to new scores.
    """
    from everyclass.api import Model, load
    from everyclass.data.goal_request import GoalRequest
    from everyclass.data.training import TrainingData
    from everyclass.model.folder import check_destination
    from everyclass.model.origin import origin_of
    from everyclass.model.versions import is_project
    from everyclass.training.scores import tune_table

    check_destination(out, overwrite)
    if common.is_model(data) or is_project(data):
        given = keywords | {"score": score, "exact": exact}
        of_a_model = GoalSettings.declarations() | ReadOptions.declarations()
        idle = [flag_of(n) for n in given if n not in of_a_model and given[n] is not None]
        if idle:
            raise InputError(f"{idle[0]} is for a table of scores, and {data} is a model. Drop it.")
        loaded = load(data)
        common.check_strict(strict, keywords.get("require") or loaded.report["requirements"])
        tuned = loaded.tune(val=val, **keywords)
    elif val is not None:
        raise InputError(f"--val is for retuning a model, and {data} is none. Drop it.")
    else:
        common.check_strict(strict, keywords.get("require", ()))
        options, settings = ReadOptions.among(keywords), Settings.among(keywords)
        goal_settings, columns = GoalSettings.among(keywords), DataSettings(**keywords)
        goal = GoalRequest(**vars(goal_settings), options=options)
        source = TrainingData(data, columns, options)
        origin = origin_of(data, columns, goal_settings, settings, options)
        model = tune_table(source, score or (), goal, exact, settings)
        tuned = Model(replace(model, origin=origin))
    # Its page names only the paths that were typed now. The terminal may name the fit's too.
    common.offer(out, tuned.inspect(), tuned.report)
    tuned.save(out, overwrite=overwrite)
    logging.getLogger("everyclass").info(f"Wrote the model to {out}.")
    common.offer(out, tuned.inspect(), tuned.report)
    common.finish(tuned.report, out, as_json, strict)
