"""`everyclass inspect`."""

from __future__ import annotations

import logging
from typing import Any

from everyclass.cli import common


@common.reads_files
def inspect(
    data: common.DataPath,
    label: common.Label = "label",
    unlabeled: common.Unlabeled = None,
    ignore: common.Ignore = None,
    subgroup: common.Subgroup = None,
    text: common.Text = None,
    image: common.Image = None,
    as_json: common.AsJson = False,
    **reading: Any,
) -> None:
    """Show how data will be read. Trains nothing and loads no encoder."""
    from everyclass.data import ReadOptions, describe, read_training

    plan, dataset = read_training(
        data,
        label=label,
        unlabeled=unlabeled,
        ignore=ignore or (),
        subgroup=subgroup,
        text=text or (),
        image=image or (),
        options=ReadOptions(**reading),
        need_features=False,
    )
    for warning in dataset.warnings:
        logging.getLogger("everyclass").warning(warning)
    description = describe(plan, dataset)
    if as_json:
        common.print_json(description)
    else:
        _show(description)


def _show(description: dict[str, Any]) -> None:
    from everyclass.report.terminal import console, plain, table

    target = console()
    counts = ", ".join(f"{count:,} {kind}" for kind, count in description["rows"].items())
    for sentence in (f"Rows: {counts}.", *description["notes"]):
        target.print(plain(sentence), soft_wrap=True)
    columns = table("column", "read as", "missing", names=2)
    for column in description["columns"]:
        if (kind := column["kind"]) == "dimension":
            continue  # hundreds of them, and a note has said so
        if "levels" in column:
            kind += f" of {column['levels']:,}: {', '.join(column['examples'])}"
        if "dimensions" in column:
            kind += f" of {column['dimensions']:,} numbers"
        columns.add_row(plain(column["name"]), plain(kind), f"{column['missing']:,}")
    for column in description["left_out"]:
        columns.add_row(plain(column["name"]), plain(f"left out: {column['reason']}"), "")
    classes = table("class", "labels")
    for name, count in sorted(description["labels"].items(), key=lambda item: -item[1]):
        classes.add_row(plain(name), f"{count:,}")
    target.print("", columns, "", classes)
