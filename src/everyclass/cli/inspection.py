"""What `inspect` shows of a model."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Any

from everyclass.cli import common
from everyclass.errors import counted, named


def is_model(path: str) -> bool:
    from everyclass.model.folder import MANIFEST

    return Path(path).name == MANIFEST or (Path(path).expanduser() / MANIFEST).is_file()


def inspect_model(folder: str, as_json: bool) -> None:
    from everyclass.api import load

    found = load(folder).inspect()
    if as_json:
        common.print_json(found)
    else:
        show_model(found, folder)


def show_model(found: dict[str, Any], folder: str) -> None:
    from everyclass.model.versions import is_project
    from everyclass.report import terminal

    target = terminal.console()
    for line in _origin(found):
        target.print(terminal.plain(line), soft_wrap=True)
    target.print()
    terminal.show(found["report"], target, folder, is_project(folder))


def _origin(found: dict[str, Any]) -> list[str]:
    if found["fitted_at"]:
        flags = shlex.join(common.as_flags(found["settings"])) or "the defaults"
        fitted = "Fitted at {fitted_at} from {data}, by everyclass {version}.".format(**found)
        lines = [fitted, f"Settings: {flags}"]
    else:
        saved = f"Saved by everyclass {found['version']}. " if found["version"] else ""
        lines = [f"{saved}Its format did not keep when it was fitted, or from what."]
    if found["tuned_at"]:
        lines.append(f"Tuned for its present goal at {found['tuned_at']}.")
    columns = [f"{one['name']} ({one['encoder'] or one['kind']})" for one in found["columns"]]
    classes = counted(len(found["classes"]), "class")
    return [*lines, f"It tells {classes} of {found['label']!r} from {named(columns, 20)}."]
