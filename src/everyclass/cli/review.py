"""`everyclass review`: the labels that are most likely wrong."""

from __future__ import annotations

import logging
from typing import Annotated, Any

import typer

from everyclass.cli import common
from everyclass.settings import ReadOptions

_COUNT = "How many rows; by default all, and 200 on a page."


@common.flags("device")
def review(
    model: common.ModelPath,
    data: common.DataPath,
    out: common.Out = None,
    count: Annotated[int | None, typer.Option("-n", "--count", help=_COUNT, metavar="N")] = None,
    label: common.OtherLabel = None,
    overwrite: common.OverwriteFile = False,
    no_formula_guard: common.NoFormulaGuard = False,
    **reading: Any,
) -> None:
    """Write the labeled rows, the likeliest wrong label first.

    Correct the label column of the sheet, or click through the .html page, and give the result to
    fit --add-labels.
    """
    from everyclass.errors import counted, named
    from everyclass.labeling.destination import Destination
    from everyclass.labeling.review import check_count, review_labels
    from everyclass.model import Fitted

    check_count(count)
    inputs, log = [data, common.model_folder(model)], logging.getLogger("everyclass")
    sheet = Destination.checked(out or "-", None, count, inputs, overwrite, not no_formula_guard)
    found = review_labels(Fitted.load(model), data, label, ReadOptions(**reading))
    sheet.write_review(found, count)
    pairs = [f"{given!r} as {other!r} ({rows:,})" for given, other, rows in found.confused[:3]]
    log.info(
        f"Another class is likelier for {found.outvoted.sum():,} of "
        f"{counted(len(found.given), 'label')}{f', most often {named(pairs)}' if pairs else ''}."
    )
    log.info(
        "The model errs too, so judge each row yourself. Correct the wrong labels in the sheet, "
        "and fit again with --add-labels SHEET."
    )
