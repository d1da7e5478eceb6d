"""Class and subgroup names: spelled as typed, in a stable order."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from everyclass.errors import InputError, counted, listed, quoted
from everyclass.io.cells import SPREADSHEET_ERRORS, as_text, canonical, clean, is_list, map_distinct
from everyclass.io.table import MAX_CLASSES, MAX_LABEL_CHARACTERS

UNLABELED = -1
UNKNOWN = -2
EMPTY_SUBGROUP = "(empty)"

_WHOLE = re.compile(r"[+-]?\d+(\.0*)?")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?")
_LOOKS_UNLABELED = {"na", "n/a", "nan", "null", "none", "?", "<na>", "#n/a", "unlabeled"}
_LOOKS_UNLABELED |= {"unlabelled", *SPREADSHEET_ERRORS}
_CATEGORY_HINT = "If they are classes, also name this column with --category."


def label_names(cells: pa.Array) -> pa.Array:
    """Labeling tools write a list: one of a single label is that label, and [] is none."""
    if not is_list(cells):
        return as_text(cells)
    lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
    firsts = pa.array(np.cumsum(lengths) - lengths, mask=lengths != 1)
    names = as_text(pc.list_flatten(cells)).take(firsts)
    return (
        pc.if_else(pa.array(lengths > 1), as_text(cells), names)
        if lengths.max(initial=0) > 1
        else names
    )


def is_mark(name: str, mark: str | None) -> bool:
    """Whether a trimmed label means unlabeled."""
    return not name or (mark is not None and canonical(name) == canonical(clean(mark)))


def count_names(cells: pa.Array, counts: Counter[str], is_label: bool = False) -> None:
    """Add the cells to `counts`, trimmed; empty ones count under ''."""
    for entry in (label_names if is_label else as_text)(cells).value_counts().to_pylist():
        counts[clean(entry["values"] or "")] += entry["counts"]


def type_of(cells: pa.Array) -> str:
    """pandas holds whole numbers as floats once there is a gap among them."""
    kind = getattr(cells.type, "value_type", cells.type)  # of a categorical or a list
    if pa.types.is_boolean(kind):
        return "bool"
    return "int" if pa.types.is_integer(kind) or pa.types.is_floating(kind) else "str"


def label_type(types: set[str], classes: Iterable[str]) -> str:
    """`types` are those of the chunks that held labels."""
    if types == {"int"} and all(re.fullmatch(r"0|-?[1-9]\d*", name) for name in classes):
        return "int"
    return "bool" if types == {"bool"} else "str"


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sorted by value if all are numbers, else as text."""
    ordered = sorted(names)
    if all(map(_NUMBER.fullmatch, ordered)):
        ordered.sort(key=lambda name: float(name.replace(",", ".")))
    return tuple(ordered)


def class_sizes(counts: Counter[str], mark: str | None = None) -> Counter[str]:
    """Rows per class. When every label is a whole number, 1.0 is 1."""
    names = [name for name in counts if not is_mark(name, mark)]
    whole = all(map(_WHOLE.fullmatch, names))
    sizes: Counter[str] = Counter()
    for name in names:
        sizes[name.partition(".")[0] if whole else name] += counts[name]
    return sizes


def check_classes(sizes: Counter[str], where: str, are_codes: bool = False) -> None:
    """Refuse a label column that cannot be learned. `where` names it, and `are_codes` is the
    user's word that it holds classes.
    """
    rows, names = sizes.total(), list(sizes)
    if not names:
        raise InputError(
            f"There is no labeled row: {where} is empty. Label some rows of each class, "
            "or name another column with --label."
        )
    if len(names) == 1:
        raise InputError(
            f"There is only one class, {quoted(names[0])}, in {where}. "
            "Label rows of at least two classes, or name another column with --label."
        )
    seen = f"{len(names):,} different values in {rows:,} labeled rows, such as {listed(names, 3)}"
    if not are_codes and _fractional(names) and len(names) > max(15, 0.2 * rows):
        raise InputError(
            f"The labels look like a measurement, not classes: {where} has {seen}. "
            f"Cut the values into ranges, or name another column with --label. {_CATEGORY_HINT}"
        )
    are_amounts = len(names) > 50 and all(map(_NUMBER.fullmatch, names)) and not _numbered(names)
    if not are_codes and len(names) >= 20 and len(names) > (0.5 if are_amounts else 0.9) * rows:
        raise InputError(
            f"The labels look like an id or a measurement, not classes: {where} has {seen}. "
            f"Name the column of classes with --label. {_CATEGORY_HINT}"
        )
    if len(names) > MAX_CLASSES:
        raise InputError(
            f"There are too many classes: {where} has {seen}, and the limit is {MAX_CLASSES:,}. "
            "Merge some, or name another column with --label."
        )
    if len(longest := max(names, key=len)) > MAX_LABEL_CHARACTERS:
        raise InputError(
            f"The label {quoted(longest)} in {where} is longer than {MAX_LABEL_CHARACTERS:,} "
            "characters. Name the column of classes with --label."
        )


def class_warnings(sizes: Counter[str]) -> list[str]:
    warnings = []
    alike: dict[str, list[str]] = {}
    for name in sorted(sizes):
        alike.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), []).append(
            name
        )
    for group in [group for group in alike.values() if len(group) > 1][:10]:
        by_case = len({name.casefold() for name in group}) == 1
        warnings.append(
            f"The classes {listed(group)} {'differ only in case' if by_case else 'look alike'}. "
            "They are kept apart; spell them the same if they are one class."
        )
    if several := [name for name in sizes if _joins_classes(name, sizes)]:
        rows = counted(sum(sizes[name] for name in several), "row")
        warnings.append(
            f"Cells such as {listed(several, 3)} ({rows}) look like several labels, which is not "
            "supported. Each combination is treated as a class of its own."
        )
    if marks := [name for name in sizes if name.lower() in _LOOKS_UNLABELED]:
        rows = counted(sum(sizes[name] for name in marks), "row")
        warnings.append(
            f"Rows labeled {listed(marks)} are read as classes ({rows}). Only an empty cell means "
            "unlabeled, or the label that --unlabeled-mark names."
        )
    if len(sizes) > 15 and _fractional(list(sizes)):
        warnings.append(
            f"The labels look like a measurement; each of its {len(sizes)} values is a class."
        )
    return warnings


def mark_notes(counts: Counter[str], mark: str | None) -> list[str]:
    """What became of the rows that have the mark, or that look marked."""
    if mark:
        rows = counted(sum(counts[name] for name in counts if name and is_mark(name, mark)), "row")
        return [f"Read {rows} with the label {quoted(mark)} as unlabeled."]
    sizes = class_sizes(counts)
    if [name for name in sizes if name.startswith("-")] != ["-1"] or set(sizes) == {"-1", "1"}:
        return []
    return [
        f"The label '-1' ({counted(sizes['-1'], 'row')}) is read as a class. "
        "If it means unlabeled, pass --unlabeled-mark -1."
    ]


def _numbered(names: Sequence[str]) -> bool:
    """Classes are counted off without a gap, or from near 0. Ages and prices are not."""
    if not all(map(_WHOLE.fullmatch, names)):
        return False
    low, *_, high = sorted(map(float, names))
    return high - low < len(names) or (low <= high / 10 and high - low < 3 * len(names))


def _fractional(names: Sequence[str]) -> bool:
    numeric = all(map(_NUMBER.fullmatch, names))
    return numeric and sum(not _WHOLE.fullmatch(name) for name in names) > len(names) / 3


def _joins_classes(name: str, sizes: Counter[str]) -> bool:
    parts = [part.strip(" '\"") for part in re.split(r"[,;|]", name.strip("[]"))]
    return len(parts) > 1 and all(part in sizes or f"[{part}]" in sizes for part in parts)


class ClassIndex:
    """Finds the class that a label names, even after another program has re-spelled it."""

    def __init__(self, classes: Sequence[str], mark: str | None = None) -> None:
        self.classes, self.mark = classes, mark
        self._codes = {name: code for code, name in enumerate(classes)}
        spellings = Counter(map(canonical, classes))
        for code, name in enumerate(classes):
            if spellings[canonical(name)] == 1:
                self._codes.setdefault(canonical(name), code)

    def code(self, cell: str) -> int:
        name = clean(cell)
        if is_mark(name, self.mark):
            return UNLABELED
        return self._codes.get(name, self._codes.get(canonical(name), UNKNOWN))

    def codes(self, cells: pa.Array) -> np.ndarray:
        # A model of format 1 that was trained on lists has classes such as "['cat']".
        has_lists = all(name.startswith("[") for name in self.classes)
        codes = map_distinct(label_names(cells), self.code, UNLABELED, np.int64)
        if has_lists and is_list(cells):
            spelled = map_distinct(cells, self.code, UNLABELED, np.int64)
            return np.where(spelled >= 0, spelled, codes)
        return codes


def subgroup_of(cell: str) -> str:
    return canonical(clean(cell)) or EMPTY_SUBGROUP


def subgroup_codes(cells: pa.Array, subgroups: Sequence[str]) -> np.ndarray:
    codes = {name: code for code, name in enumerate(subgroups)}
    empty = codes.get(EMPTY_SUBGROUP, -1)
    return map_distinct(cells, lambda cell: codes.get(subgroup_of(cell), -1), empty, np.int64)
