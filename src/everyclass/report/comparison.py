"""The record of `compare`, for a terminal and as a page."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

from rich.console import Console, RenderableType
from rich.text import Text

from everyclass.errors import counted
from everyclass.report import page, terminal
from everyclass.report.terminal import number, plain

_HEADLINES = {
    "better": "NEW is better",
    "worse": "NEW is worse",
    "cannot tell": "No difference beyond chance",
}


class Comparison(dict[str, Any]):
    """The record that `compare --json` prints. `objections` is empty if NEW may replace OLD."""

    def __str__(self) -> str:
        text = io.StringIO()
        self.show(terminal.console(file=text, force_terminal=False, force_jupyter=False))
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def show(self, target: Console) -> None:
        for shown in self._renderables():
            target.print(shown, soft_wrap=isinstance(shown, Text))

    def as_page(self, cells: dict[int, dict[str, str]]) -> bytes:
        """`cells` are those of the changed rows."""
        words = {"headline": _HEADLINES[self["verdict"]], "summary": self._summary()}
        values = {"record": self, "classes": self._classes(), "cells": cells}
        return page.render("compare.html", **words, **values).encode()

    def _summary(self) -> list[str]:
        objective, difference = self["objective"], self["difference"]
        change = "n/a" if difference["value"] is None else f"{difference['value']:+.3f}"
        if difference["interval"]:
            change += " (95% interval {:+.3f} to {:+.3f})".format(*difference["interval"])
        return [
            f"{objective['name']}: {number(objective['old'])} for OLD and "
            f"{number(objective['new'])} for NEW, a difference of {change}.",
            f"Of {counted(difference['n'], 'row')}, {self['changed']:,} get another answer: "
            f"{self['mended']:,} are now right, and {self['broken']:,} no longer.",
        ]

    def _classes(self) -> list[dict[str, Any]]:
        """The class that lost most comes first. A model has no figures for one that it lacks."""
        found = []
        for name, counts in self["per_class"].items():
            entries = [self[side]["per_class"].get(name, {}) for side in ("old", "new")]
            figures = {key: [one.get(key) for one in entries] for key in ("recall", "precision")}
            found.append({"name": name, **counts, **figures})
        return sorted(found, key=lambda one: (one["mended"] - one["broken"]) / max(one["n"], 1))

    def _renderables(self) -> Iterator[RenderableType]:
        most, classes = terminal.MOST_CLASSES_SHOWN, self._classes()
        yield Text(f"{_HEADLINES[self['verdict']]}.", "bold")
        yield from map(plain, self._summary())
        for one in self["new"]["requirements"][:most]:
            yield plain(f"{one['rule']}: {terminal.figure(one)} for NEW, {one['verdict']}")
        figures = "recall OLD", "NEW", "precision OLD", "NEW"
        table = terminal.table("class", "rows", "now right", "no longer", *figures)
        for entry in classes[:most]:
            counts = (f"{entry[key]:,}" for key in ("n", "mended", "broken"))
            values = map(number, entry["recall"] + entry["precision"])
            table.add_row(plain(entry["name"]), *counts, *values)
        if classes[most:]:
            table.caption = f"The {most} of {len(classes):,} that lost most; --json has all."
        yield from (Text(), table)
        for objection in self["objections"][:most]:
            yield Text(plain(objection).plain, "red")
