"""`everyclass suggest`."""

from __future__ import annotations

import logging
from collections import Counter
from typing import Annotated, Any

import typer

from everyclass.cli import common
from everyclass.cli.use import NoFormulaGuard, OtherLabel, Out, model_folder


@common.reads_files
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
    from everyclass.data import ReadOptions, write_predictions
    from everyclass.errors import named
    from everyclass.files import check_output
    from everyclass.model.model import class_names, load, suggest_rows

    if out not in (None, "-"):
        check_output(out, [pool, model_folder(model)])
    loaded, log = load(model), logging.getLogger("everyclass")
    table, rows = suggest_rows(loaded, pool, count, label, ReadOptions(**reading))
    chunk = table.cells(rows.positions), rows.codes, rows.probabilities
    written = write_predictions(
        out, class_names(loaded), [chunk], guard_formulas=not no_formula_guard
    )
    if out not in (None, "-"):
        log.info(f"Wrote {written:,} rows to {out}.")
    predicted = Counter(class_names(loaded)[code] for code in rows.codes).most_common()
    log.info(f"They are predicted as {named([f'{name!r} ({n})' for name, n in predicted])}.")
    log.info(
        "These rows are no random sample: train on them, and judge the new model on other rows."
    )
