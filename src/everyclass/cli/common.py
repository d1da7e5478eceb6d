"""Flags made from the settings, help in sections, and the output that commands share."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from importlib import import_module
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from everyclass.declaration import Declared, flag_of
from everyclass.errors import InputError
from everyclass.evaluate.schema import MET, NOT_MET, Report
from everyclass.placement import takes_device
from everyclass.settings import (
    EVERYDAY,
    SECTIONS,
    DataSettings,
    ReadOptions,
    Settings,
)

Command = Callable[..., None]
# Their choices come with numpy, so they are looked up only when help is shown.
_LISTS = {"objective": ("goals.metrics", "OBJECTIVES"), "learner": ("learners", "FAMILIES")}


def text(help_text: str, metavar: str, section: str = EVERYDAY) -> Any:
    return typer.Option(
        help=help_text, metavar=metavar, show_default=False, rich_help_panel=section
    )


ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A model's folder, or a project.")]
_DATA = (
    "A table (CSV, Parquet, Excel or JSON Lines; - reads standard input), "
    "or a folder of images or text files with a subfolder for each class."
)
DataPath = Annotated[str, typer.Argument(metavar="DATA", help=_DATA)]
DataOrProject = Annotated[
    str, typer.Argument(metavar="DATA|PROJECT", help=f"{_DATA} Or a project's folder.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON record.")]
Strict = Annotated[bool, typer.Option("--strict", help="Exit 3 unless every requirement is met.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a model at --out.")]
OverwriteFile = Annotated[
    bool,
    typer.Option("--overwrite", help="Replace a file that holds labels, or is of another kind."),
]
ModelOut = Annotated[str, text("The folder to write the model to.", "MODEL")]
Out = Annotated[str | None, text("Where to write; by default CSV to standard output.", "FILE")]
OtherLabel = Annotated[str | None, text("The label column, if not named as in training.", "COL")]
NoFormulaGuard = Annotated[
    bool, typer.Option("--no-formula-guard", help="In CSV, put no ' before text such as =1+1.")
]


def flags(*wanted: type[Declared] | str) -> Callable[[Command], Command]:
    """Gives a command the flags of these settings, whole groups or by name, and those on how to
    read a file. Its `**keywords` get the ones that the user gave.
    """
    chosen = []
    for one in (*wanted, ReadOptions):
        if isinstance(one, str):
            group = next(group for group in (DataSettings, Settings) if one in group.declarations())
            chosen.append(_parameter(one, group))
        else:
            chosen += [_parameter(name, one) for name, d in one.declarations().items() if d.help]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**given: Any) -> None:
            unset = {one.name for one in chosen if given[one.name] is one.default}
            takes_device(command)(**{n: value for n, value in given.items() if n not in unset})

        *named, _ = (signature := inspect.signature(command, eval_str=True)).parameters.values()
        vars(run)["__signature__"] = signature.replace(parameters=named + chosen)
        return run

    return decorate


def _parameter(name: str, group: type[Declared]) -> inspect.Parameter:
    declared, default = group.declarations()[name], getattr(group, name)
    kind: Any = str
    if declared.limits:
        kind = int if declared.limits[0] is Integral else float
    words = declared.help + _one_of(declared.choices) + " Repeatable." * declared.is_repeatable
    if default not in (None, False, ()):
        words += f" By default {default}."
    flag = flag_of(name) + f"/{flag_of(f'no_{name}')}" * declared.is_negatable
    option = typer.Option(flag, help=words, show_default=False, rich_help_panel=declared.section)
    if default is False:
        kind = bool
    elif declared.is_negatable:
        kind = bool | None
    else:
        kind, option.metavar = (
            (list[str] if declared.is_repeatable else kind) | None,
            declared.metavar,
        )
    unset = False if kind is bool else None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=unset, annotation=Annotated[kind, option]
    )


def _one_of(choices: Iterable[str]) -> str:
    return f" One of: {names}." if (names := ", ".join(choices)) else ""


class SectionedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {name: [] for name in ("Arguments", *SECTIONS)}
        for one in self.get_params(ctx):
            if (entry := one.get_help_record(ctx)) is None:
                continue
            if one.name in _LISTS:
                module, name = _LISTS[one.name]
                entry = (
                    entry[0],
                    entry[1] + _one_of(getattr(import_module(f"everyclass.{module}"), name)),
                )
            section = getattr(one, "rich_help_panel", None) or EVERYDAY
            sections["Arguments" if one.param_type_name == "argument" else section].append(entry)
        for title in filter(sections.get, sections):
            with formatter.section(title):
                formatter.write_dl(sections[title])


def as_flags(keywords: dict[str, Any]) -> list[str]:
    """The words that give a command these keywords again."""
    words = []
    for name, given in keywords.items():
        for value in given if isinstance(given, list) else [given]:
            words += [flag_of(name)] if value is True else [flag_of(name), str(value)]
    return words


def model_folder(model: str) -> Path:
    """A model may also be named by its model.json, and all of its folder is then an input."""
    return Path(model).parent if Path(model).is_file() else Path(model)


def print_json(record: object) -> None:
    print(json.dumps(record, allow_nan=False))


def check_strict(strict: bool, requirements: Sequence[Any]) -> None:
    """With no requirement, a gate on `--strict` would let every model through."""
    if strict and list(requirements) in ([], ["none"]):
        raise InputError(
            "--strict judges the requirements, and there is none. Set one with --require on fit "
            "or tune, or drop --strict."
        )


def finish(record: Report, model: str, as_json: bool, strict: bool) -> None:
    """Show an evaluation, and end with status 3 if a requirement is not met."""
    from everyclass.model.versions import is_project
    from everyclass.report import terminal
    from everyclass.report.next_step import judgements

    if as_json:
        print_json(record)
    else:
        terminal.show(record, terminal.console(), model, "training" in record and is_project(model))
    verdicts = {requirement["verdict"] for requirement in judgements(record)}
    if NOT_MET in verdicts or (strict and verdicts - {MET}):
        raise typer.Exit(3)
