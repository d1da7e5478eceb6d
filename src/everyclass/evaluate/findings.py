"""What a check of the data found, as it stands in a record's `checks`."""

from __future__ import annotations

from typing import NotRequired, TypedDict

SKIPPED = "skipped"  # the kind for rows of an audit that were passed over
UNLABELED_CLASSES = "unlabeled classes"  # and for those of --classes that the model lacks


class Finding(TypedDict):
    """`cause` and `remedy` are sentences. The optional keys give its size, by which the judge
    withholds a `met` that it could overturn. A finding with no size withholds nothing.
    """

    kind: str
    columns: list[str]
    cause: str
    remedy: str
    # The share of new rows that the labels say nothing about. All of them may be errors.
    stray: NotRequired[float]
    # Whether the stray rows are known to be of no class of the model's, and so in no recall.
    of_no_class: NotRequired[bool]
    # For each class, the share of the stray rows that look like it.
    resemble: NotRequired[dict[str, float]]
    # For each class, the share of its rows that may be right only through a twin.
    leak: NotRequired[dict[str, float]]
    # For each class, the share of an independent row that each of its rows is.
    worth: NotRequired[dict[str, float]]
    # It is about the rows that `tune --val` measured on, and goes with the next retuning.
    of_the_rule: NotRequired[bool]


def as_warning(finding: Finding) -> str:
    return f"{finding['cause']} {finding['remedy']}"
