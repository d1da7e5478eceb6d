"""Arguments and output that several commands share."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any

import typer


def text(help_text: str, metavar: str) -> Any:
    return typer.Option(help=help_text, metavar=metavar, show_default=False)


ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A folder that fit wrote.")]
DataPath = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A table (CSV, Parquet, Excel or JSON Lines; - reads standard input), "
        "or a folder of images or text files with a subfolder for each class.",
    ),
]
Label = Annotated[
    str, typer.Option(metavar="COL", help="The label column. Empty cells are unlabeled.")
]
Unlabeled = Annotated[str | None, text("More unlabeled rows.", "DATA")]
Ignore = Annotated[list[str] | None, text("Leave a column out. Repeatable.", "COL")]
Subgroup = Annotated[str | None, text("Break every figure down by this column.", "COL")]
Text = Annotated[
    list[str] | None,
    typer.Option("--text", help="Read a column as text. Repeatable.", metavar="COL"),
]
Image = Annotated[
    list[str] | None, text("Read a column as images: paths or bytes. Repeatable.", "COL")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON record.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a model at --out.")]
ModelOut = Annotated[str, text("The folder to write the model to.", "MODEL")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same model.", metavar="N")]
_READING = {
    "no_header": Annotated[bool, typer.Option("--no-header", help="The first line is data.")],
    "separator": Annotated[str | None, text("What separates cells, if it is misjudged.", "CHAR")],
    "decimal": Annotated[str | None, text("The decimal mark: point or comma.", "MARK")],
    "encoding": Annotated[str | None, text("The text encoding, such as cp1252.", "NAME")],
    "sheet": Annotated[str | None, text("The sheet of a workbook.", "NAME")],
    "date_order": Annotated[str | None, text("How to read 01/02/2024: dmy or mdy.", "ORDER")],
}


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the flags on how to read a file, in place of the command's `**reading`."""
    signature = inspect.signature(command, eval_str=True)
    *own, _ = signature.parameters.values()
    flags = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=_unset(kind), annotation=kind)
        for name, kind in _READING.items()
    ]
    command.__signature__ = signature.replace(parameters=own + flags)  # type: ignore[attr-defined]
    return command


def _unset(flag: Any) -> bool | None:
    return False if flag.__origin__ is bool else None


def print_json(record: dict[str, Any]) -> None:
    print(json.dumps(record, allow_nan=False))


def finish(record: dict[str, Any], as_json: bool) -> None:
    """Show an evaluation, and end with status 3 if a requirement is not met."""
    from everyclass.report import terminal
    from everyclass.report.verdicts import NOT_MET

    if as_json:
        print_json(record)
    else:
        terminal.show(record, terminal.console())
    judged = record["requirements"] + record.get("test", {}).get("requirements", [])
    if any(requirement["verdict"] == NOT_MET for requirement in judged):
        raise typer.Exit(3)
