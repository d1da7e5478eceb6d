"""`everyclass predict` and `everyclass evaluate`."""

from __future__ import annotations

import logging
from typing import Annotated

import typer

from everyclass.cli import common
from everyclass.cli.common import text


def predict(
    context: typer.Context,
    model: common.ModelPath,
    data: common.DataPath,
    out: Annotated[
        str | None, text("Where to write; by default CSV to standard output.", "FILE")
    ] = None,
    keep: Annotated[
        list[str] | None, text("Copy a column to the output. Repeatable.", "COL")
    ] = None,
    no_formula_guard: Annotated[
        bool, typer.Option("--no-formula-guard", help="In CSV, put no ' before text such as =1+1.")
    ] = False,
    no_header: common.NoHeader = False,
    separator: common.Separator = None,
    decimal: common.Decimal = None,
    encoding: common.Encoding = None,
    sheet: common.Sheet = None,
    date_order: common.DateOrder = None,
) -> None:
    """Write each row's class and class probabilities."""
    from everyclass.data import ReadOptions, write_predictions
    from everyclass.files import check_output
    from everyclass.model.model import load, stream

    if out not in (None, "-"):
        check_output(out, [data, model])
    loaded = load(model)
    batches = stream(loaded, data, ReadOptions(**common.reading(context)), keep or ())
    rows = write_predictions(out, loaded.classes, batches, guard_formulas=not no_formula_guard)
    if out not in (None, "-"):
        logging.getLogger("everyclass").info(f"Wrote {rows:,} rows to {out}.")


def evaluate(
    context: typer.Context,
    model: common.ModelPath,
    data: common.DataPath,
    label: Annotated[
        str | None, text("The label column, if not named as in training.", "COL")
    ] = None,
    as_json: common.AsJson = False,
    no_header: common.NoHeader = False,
    separator: common.Separator = None,
    decimal: common.Decimal = None,
    encoding: common.Encoding = None,
    sheet: common.Sheet = None,
    date_order: common.DateOrder = None,
) -> None:
    """Judge a model's goal and requirements on labeled rows."""
    from everyclass.model.model import load

    common.finish(load(model).evaluate(data, label, **common.reading(context)), as_json)
