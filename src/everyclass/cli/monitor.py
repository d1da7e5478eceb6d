"""The `monitor` command."""

from __future__ import annotations

import logging
from typing import Annotated, Any

import typer

from everyclass.cli import common


@common.flags("device")
def monitor(
    model: common.ModelPath,
    data: common.DataPath,
    report: Annotated[
        str | None, common.text("Also draw before and after on a web page.", "FILE.html")
    ] = None,
    overwrite: common.OverwriteFile = False,
    as_json: common.AsJson = False,
    **reading: Any,
) -> None:
    """Check new unlabeled rows for drift. Exit 3 on an alarm."""
    from everyclass.api import load
    from everyclass.io.files import check_output
    from everyclass.report.terminal import console

    if report is not None:
        check_output(report, [data, common.model_folder(model)])
    result = load(model).monitor(data, report=report, overwrite=overwrite, **reading)
    if report is not None:
        logging.getLogger("everyclass").info(f"Wrote the report to {report}.")
    if as_json:
        common.print_json(result)
    else:
        result.show(console())
    if result["alarms"]:
        raise typer.Exit(3)
