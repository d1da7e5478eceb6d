"""The commands on a model: `predict`, `evaluate`, `suggest` and `export`."""

from __future__ import annotations

import logging
from collections import Counter, deque
from typing import Annotated, Any

import typer

from everyclass.cli import common
from everyclass.cli.common import NoFormulaGuard, OtherLabel, Out, model_folder, text
from everyclass.settings import ReadOptions


@common.flags("device")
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
    from everyclass.io.files import check_output
    from everyclass.io.writing import write_predictions
    from everyclass.model import Fitted
    from everyclass.training.gradient import is_first_rank, sharing_rows

    if out not in (None, "-"):
        check_output(out, [data, model_folder(model)])
    loaded = Fitted.load(model)
    batches = loaded.predict(data, ReadOptions(**reading), keep or ())
    with sharing_rows():
        if not is_first_rank():  # under torchrun the others do their part, and the first writes
            deque(batches if any(loaded.plan.embedded) else (), maxlen=0)
            return
        guard = not no_formula_guard
        rows = write_predictions(out, loaded.plan.classes, batches, guard_formulas=guard)
    if out not in (None, "-"):
        logging.getLogger("everyclass").info(f"Wrote {rows:,} rows to {out}.")


@common.flags("device")
def evaluate(
    model: common.ModelPath,
    data: common.DataPath,
    label: OtherLabel = None,
    report: Annotated[str | None, text("Also write the result as a web page.", "FILE.html")] = None,
    strict: common.Strict = False,
    as_json: common.AsJson = False,
    **reading: Any,
) -> None:
    """Judge a model's goal and requirements on labeled rows."""
    from everyclass.api import load
    from everyclass.io.files import check_output
    from everyclass.training.gradient import is_first_rank, sharing_rows

    if report is not None:
        check_output(report, [data, model_folder(model)])
    with sharing_rows():
        report = report if is_first_rank() else None
        result = load(model).evaluate(data, label, report=report, **reading)
    if not is_first_rank():
        return
    if report is not None:
        logging.getLogger("everyclass").info(f"Wrote the report to {report}.")
    common.finish(result, as_json, strict)


@common.flags("device")
def suggest(
    model: common.ModelPath,
    pool: Annotated[
        str, typer.Argument(metavar="POOL", help="A table or folder. Labeled rows are skipped.")
    ],
    count: Annotated[int, typer.Option("-n", "--count", help="How many rows.", metavar="N")] = 50,
    out: Out = None,
    label: OtherLabel = None,
    no_formula_guard: NoFormulaGuard = False,
    **reading: Any,
) -> None:
    """Write the rows most worth labeling next, the best first."""
    from everyclass.errors import named
    from everyclass.io.files import check_output
    from everyclass.io.writing import write_predictions
    from everyclass.labeling import suggest_rows
    from everyclass.model import Fitted

    if out not in (None, "-"):
        check_output(out, [pool, model_folder(model)])
    loaded, log = Fitted.load(model), logging.getLogger("everyclass")
    table, rows = suggest_rows(loaded, pool, count, label, ReadOptions(**reading))
    chunk = table.cells(rows.positions), rows.codes, rows.probabilities
    written = write_predictions(
        out, loaded.plan.classes, [chunk], guard_formulas=not no_formula_guard
    )
    if out not in (None, "-"):
        log.info(f"Wrote {written:,} rows to {out}.")
    predicted = Counter(loaded.plan.classes[code] for code in rows.codes).most_common()
    log.info(f"They are predicted as {named([f'{name!r} ({n})' for name, n in predicted])}.")
    log.info(
        "These rows are no random sample: train on them, and judge the new model on other rows."
    )


def export(
    model: common.ModelPath, out: Annotated[str, text("The file to write.", "FILE.onnx")]
) -> None:
    """Write a model as one ONNX file.

    The learners, the decision rule and the class names are inside, and so is an image network that
    was trained end to end. Reading files, turning dates into numbers, and frozen encoders stay
    outside.
    """
    from everyclass.api import Model
    from everyclass.errors import listed
    from everyclass.io.files import check_output
    from everyclass.model import Fitted

    check_output(out, [model_folder(model)])
    loaded, log = Fitted.load(model), logging.getLogger("everyclass")
    Model(loaded).export(out)
    log.info(f"Wrote {out}, which gives 'prediction' and 'probabilities'.")
    for name, columns in loaded.onnx_inputs.describe().items():
        if columns:
            log.info(f"Its input {name!r} takes {listed(list(columns))}.")
