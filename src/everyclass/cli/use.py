"""`everyclass predict` and `everyclass evaluate`."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from everyclass.cli import common
from everyclass.cli.common import text

Out = Annotated[str | None, text("Where to write; by default CSV to standard output.", "FILE")]
OtherLabel = Annotated[str | None, text("The label column, if not named as in training.", "COL")]
NoFormulaGuard = Annotated[
    bool, typer.Option("--no-formula-guard", help="In CSV, put no ' before text such as =1+1.")
]


@common.reads_files
def predict(
    model: common.ModelPath,
    data: common.DataPath,
    out: Out = None,
    keep: Annotated[
        list[str] | None, text("Copy a column to the output. Repeatable.", "COL")
    ] = None,
    no_formula_guard: NoFormulaGuard = False,
    **reading: Any,
) -> None:
    """Write each row's class and class probabilities."""
    from everyclass.data import ReadOptions, write_predictions
    from everyclass.files import check_output
    from everyclass.model.model import class_names, load, stream

    if out not in (None, "-"):
        check_output(out, [data, model_folder(model)])
    loaded = load(model)
    batches = stream(loaded, data, ReadOptions(**reading), keep or ())
    rows = write_predictions(out, class_names(loaded), batches, guard_formulas=not no_formula_guard)
    if out not in (None, "-"):
        logging.getLogger("everyclass").info(f"Wrote {rows:,} rows to {out}.")


@common.reads_files
def evaluate(
    model: common.ModelPath,
    data: common.DataPath,
    label: OtherLabel = None,
    report: Annotated[str | None, text("Also write the result as a web page.", "FILE.html")] = None,
    as_json: common.AsJson = False,
    **reading: Any,
) -> None:
    """Judge a model's goal and requirements on labeled rows."""
    from everyclass.files import check_output
    from everyclass.model.model import load

    if report is not None:
        check_output(report, [data, model_folder(model)])
    result = load(model).evaluate(data, label, report=report, **reading)
    if report is not None:
        logging.getLogger("everyclass").info(f"Wrote the report to {report}.")
    common.finish(result, as_json)


def model_folder(model: str) -> Path:
    """A model may also be named by its model.json, and all of its folder is then an input."""
    return Path(model).parent if Path(model).is_file() else Path(model)
