"""The record as users get it."""

from __future__ import annotations

from typing import Any, cast

from everyclass.evaluate.schema import Report
from everyclass.report import page, terminal


class Evaluation(dict[str, Any]):
    """The record that `--json` prints. `print` shows it as tables, a notebook as the report."""

    def __str__(self) -> str:
        return terminal.as_text(cast(Report, self))

    def _repr_html_(self) -> str:
        return page.for_notebook(cast(Report, self))


def for_users(record: Report) -> Report:
    """The same keys, in a dictionary that prints as tables. No TypedDict can have such methods."""
    shown = Evaluation(record)
    if "test" in record:
        shown["test"] = for_users(record["test"])
    return cast(Report, shown)
