"""A record as one offline HTML page, or as a part of a notebook."""

from __future__ import annotations

import logging
import os
import platform
import re
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING

from everyclass.errors import counted
from everyclass.report import charts, terminal, wording
from everyclass.report.origin import command_line
from everyclass.report.wording import Record

if TYPE_CHECKING:
    import jinja2


FILE_NAME = "report.html"
_FIT_MARK = b'<meta name="generator" content="everyclass fit">'
_LIBRARIES = (
    "everyclass",
    "numpy",
    "scipy",
    "scikit-learn",
    "lightgbm",
    "torch",
    "transformers",
    "onnxruntime",
)
# Control characters, lone surrogates, and marks that would reverse the text after them.
_UNSHOWABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def as_page(record: Record, fitted: Record | None = None) -> bytes:
    """`fitted` is the model's own record, where `record` judges the model on other rows."""
    return _render("page.html", record, fitted).encode()


def for_notebook(record: Record) -> str:
    return _render("notebook.html", record, None)


def place_in(folder: Path) -> Path:
    """Where a model's report goes: over an earlier fit's, and never over any other file."""
    path, number = folder / FILE_NAME, 1
    while os.path.lexists(path) and not _is_from_fit(path):
        number += 1
        path = folder / f"report-{number}.html"
    if number > 1:
        logging.getLogger("everyclass").warning(
            f"{folder / FILE_NAME} is not a model's report and is kept. The report is {path}."
        )
    return path


def _is_from_fit(path: Path) -> bool:
    if path.is_file() and not path.is_symlink():
        with suppress(OSError), path.open("rb") as page:
            return _FIT_MARK in page.read(200)
    return False


def _render(template: str, record: Record, fitted: Record | None) -> str:
    is_fit = "training" in record
    made = _templates().get_template(template)
    text = made.render(
        record=record,
        is_fit=is_fit,
        fitted=record if is_fit else fitted,
        command=command_line.get(),
        versions=_versions(),
    )
    return _UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], text)


@cache
def _templates() -> jinja2.Environment:
    import jinja2  # here, because predicting imports this module and needs no template

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("everyclass.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(charts=charts, terminal=terminal, wording=wording)
    templates.filters.update(
        amount=wording.amount,
        counted=counted,
        percent=wording.percent,
        span=wording.span,
        whole="{:,.0f}".format,
    )
    return templates


@cache
def _versions() -> dict[str, str]:
    found = {}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found | {"Python": platform.python_version()}
