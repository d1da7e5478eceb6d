"""A record as lines and tables for a terminal."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Iterator
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from everyclass.evaluate.schema import WORST_FIRST, ClassFigures, Figure, Judgement, Report
from everyclass.report import wording
from everyclass.report.next_step import next_step
from everyclass.report.wording import worst_first

MOST_CLASSES_SHOWN = 30
_MOST_OF_MANY, _MOST_TRADE_OFFS = 10, 4
_VERDICT_STYLES = {"not met": "red", "cannot tell": "yellow", "met": "green"}
_BEFORE = {"ordinary": "the ordinary rule", "shared": "one rule for all subgroups"}


def plain(text: str) -> Text:
    """Users' text as it is: no markup, and no control characters for the terminal to obey."""
    return Text("".join(c if c.isprintable() or c == "\u3000" else repr(c)[1:-1] for c in text))


def number(value: float | None, interval: list[float] | None = None) -> str:
    if value is None:
        return "n/a"
    digits = 4 if 0 < abs(value) < 0.01 else 3
    if interval is None:
        return f"{value:.{digits}f}"
    return f"{value:.{digits}f} ({interval[0]:.{digits - 1}f}-{interval[1]:.{digits - 1}f})"


def figure(entry: Figure) -> str:
    return number(entry["value"], entry["interval"])


def table(*headers: str, names: int = 1) -> Table:
    """Its first `names` columns hold text, the others figures."""
    made = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for position, header in enumerate(headers):
        is_name = position < names
        made.add_column(
            header, justify="left" if is_name else "right", overflow="fold", no_wrap=not is_name
        )
    return made


def _renderables(
    record: Report, model: str = "MODEL", in_project: bool = False
) -> Iterator[RenderableType]:
    yield from _figures(record)
    step = next_step(record, model, in_project)
    yield Text()
    yield Text.assemble((step.lead, "bold"), plain(str(step).removeprefix(step.lead)))


def _figures(record: Report) -> Iterator[RenderableType]:
    objective = record["objective"]
    yield Text.assemble((plain(f"{objective['name']}: {figure(objective)}").plain, "bold"))
    yield plain(f"Measured on {wording.measured_on(record, 'rows')}; 95% intervals in brackets.")
    yield from map(plain, wording.sampling(record))
    yield from _requirements(record["requirements"])
    yield from map(plain, wording.remarks(record))
    yield Text()
    yield _classes(record)
    yield Text()
    yield plain(
        f"Mean recall {figure(record['mean_recall'])}, accuracy {figure(record['accuracy'])}."
    )
    if "answered" in record:
        yield plain(
            f"Answered {figure(record['answered'])}. Accuracy and precision are over the answers, "
            "and a row without one is a miss for recall."
        )
    if ordinary := record.get("ordinary"):
        values = {objective["name"]: ordinary["objective"], "accuracy": ordinary["accuracy"]}
        listed = ", ".join(f"{name} {number(entry['value'])}" for name, entry in values.items())
        yield plain(f"The ordinary rule (the likeliest class, as labeled) would give {listed}.")
    for moved, points in wording.trade_offs(record)[:_MOST_TRADE_OFFS]:
        listed = ", ".join(f"{number(one['objective'])} at {one['bound']:g}" for one in points)
        yield plain(f"With another bound in {moved.rule}, {objective['name']} would be {listed}.")
    if "subgroups" in record:
        yield Text()
        yield _subgroups(record)
    if "training" in record:
        yield from map(plain, record["training"]["summary"])
    if "test" in record:
        yield Text("\nOn the test file", "bold")
        yield from _figures(record["test"])


def _requirements(requirements: list[Judgement]) -> Iterator[Text]:
    """Of a long list, only those furthest from `met`."""
    shown, others = requirements, []
    if len(requirements) > MOST_CLASSES_SHOWN:
        ranked = sorted(requirements, key=lambda one: WORST_FIRST.index(one["verdict"]))
        shown, others = ranked[:_MOST_OF_MANY], ranked[_MOST_OF_MANY:]
    for requirement in shown:
        line = plain(f"{requirement['rule']}: {figure(requirement)}, ")
        line.append(requirement["verdict"], _VERDICT_STYLES[requirement["verdict"]])
        if advice := wording.advice(requirement):
            line += plain(f". {advice}")
        yield line
    if others:
        counts = Counter(one["verdict"] for one in others)
        listed = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())
        yield plain(f"And {len(others):,} more requirements: {listed}.")


def _recall_and_precision(entry: ClassFigures) -> tuple[str, str]:
    recall = number(entry["recall"], entry["recall_interval"])
    return recall, number(entry["precision"], entry["precision_interval"])


def _classes(record: Report) -> Table:
    mix = record.get("class_mix")
    share_name = "answered" if "answered" in record else "coverage"
    made = table("class", "rows", *["mix"] * bool(mix), "recall", "precision", share_name)
    names = worst_first(record)
    for name in names[:MOST_CLASSES_SHOWN]:
        entry, prior = record["per_class"][name], [number(mix[name])] if mix else []
        share = number(entry["coverage"], entry["coverage_interval"])
        if "answered" in record:
            share = number(entry["answered"], entry["answered_interval"])
        made.add_row(plain(name), f"{entry['n']:,}", *prior, *_recall_and_precision(entry), share)
    if len(names) > MOST_CLASSES_SHOWN:
        made.caption = f"The worst {MOST_CLASSES_SHOWN} of {len(names):,} classes; --json has all."
    return made


def _subgroups(record: Report) -> Table:
    made = table("subgroup", "class", "rows", "before", "recall", "precision", names=2)
    made.caption = f"Before: the recall with {_BEFORE[record['subgroups_before']]}."
    shown = max(2, MOST_CLASSES_SHOWN // max(len(record["subgroups"]), 1))
    for name, subgroup in record["subgroups"].items():
        title = name + " (got worse)" * subgroup.get("got_worse", False)
        entries, earlier = subgroup["per_class"], subgroup.get("before")
        for one in [one for one in worst_first(subgroup) if entries[one]["n"]][:shown]:
            before = number(earlier["per_class"][one]["recall"] if earlier else None)
            figures = f"{entries[one]['n']:,}", before, *_recall_and_precision(entries[one])
            made.add_row(plain(title), plain(one), *figures)
            title = ""
    return made


def console(**options: Any) -> Console:
    """Wide enough for the tables when the output goes to a file."""
    made = Console(highlight=False, markup=False, emoji=False, **options)
    if not made.is_terminal:
        made.width = 160
    return made


def show(record: Report, target: Console, model: str = "MODEL", in_project: bool = False) -> None:
    for shown in _renderables(record, model, in_project):
        target.print(shown, soft_wrap=isinstance(shown, Text))


def as_text(record: Report) -> str:
    text = io.StringIO()
    show(record, console(file=text, force_terminal=False, force_jupyter=False))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
