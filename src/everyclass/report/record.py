"""The record as users get it."""

from __future__ import annotations

from typing import Any, cast

from everyclass.evaluate import record as _record
from everyclass.evaluate.record import UNSEEN_SUBGROUP, Outcomes, about, estimate, intervals_of
from everyclass.evaluate.schema import Report
from everyclass.report import page, terminal

__all__ = ["UNSEEN_SUBGROUP", "Outcomes", "about", "estimate", "intervals_of"]


class Evaluation(dict[str, Any]):
    """The record that `--json` prints. `print` shows it as tables, a notebook as the report."""

    def __str__(self) -> str:
        return terminal.as_text(cast(Report, self))

    def _repr_html_(self) -> str:
        return page.for_notebook(cast(Report, self))


def evaluate(*arguments: Any, **keywords: Any) -> Evaluation:
    return Evaluation(_record.evaluate(*arguments, **keywords))
