"""Where a sheet goes: checked before its rows are picked, and again before it replaces a file."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from everyclass.data.overwriting import Output
from everyclass.errors import counted
from everyclass.io.cells import as_text
from everyclass.labeling.pool import Picked
from everyclass.labeling.review import Review
from everyclass.labeling.sheets import LABEL_STUDIO, PAGES, Sheet, check_sheet, write_sheet
from everyclass.settings import Location

log = logging.getLogger("everyclass")


@dataclass(frozen=True)
class Destination:
    """With no `output` the sheet goes nowhere."""

    output: Output | None
    made_for: str | None
    guard_formulas: bool

    @classmethod
    def checked(
        cls,
        path: Location | None,
        made_for: str | None,
        count: int | None,
        inputs: list[Any],
        overwrite: bool,
        guard_formulas: bool = True,
    ) -> Destination:
        output = None if path is None else Output.checked(path, inputs, overwrite)
        check_sheet(path, made_for, int(count) if isinstance(count, Integral) else 0)
        return cls(output, made_for, guard_formulas)

    def write(self, rows: Picked) -> Picked:
        if self.output is not None:
            _check_replaceable(self.output, rows.sheet, self.made_for, "labeling page")
            write_sheet(self.output.path, rows.sheet, self.made_for, self.guard_formulas)
            _log_written(self.output.path, len(rows.positions))
        return rows

    def write_review(self, review: Review, count: int | None) -> Review:
        if self.output is not None:
            _check_replaceable(self.output, review.sheet(count), self.made_for, "review page")
            written = review.write(self.output.path, count, self.guard_formulas)
            _log_written(self.output.path, written)
        return review


def _check_replaceable(output: Output, sheet: Sheet, made_for: str | None, page: str) -> None:
    if made_for == LABEL_STUDIO:
        output.check_table(["data", "predictions"], [f"data.{sheet.number}"], labels=())
    elif Path(output.path).suffix.lower() in PAGES:
        output.check_kind(page)
    else:
        # Labels may have been typed into any column that comes out empty.
        empty = [
            name
            for name, cells in sheet.content.items()
            if name not in sheet.images and not pc.any(pc.not_equal(as_text(cells), "")).as_py()
        ]
        output.check_table(sheet.columns(), [sheet.number, sheet.label], [sheet.label, *empty])


def _log_written(path: Location, rows: int) -> None:
    if path != "-":
        log.info(f"Wrote {counted(rows, 'row')} to {path}.")
