"""Class and subgroup names: spelled as typed, in a stable order."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from everyclass.errors import InputError, counted, listed, quoted
from everyclass.io.cells import as_text, canonical, clean, map_distinct
from everyclass.io.table import MAX_CLASSES, MAX_LABEL_CHARACTERS

UNLABELED = -1
UNKNOWN = -2
EMPTY_SUBGROUP = "(empty)"

_WHOLE = re.compile(r"[+-]?\d+(\.0*)?")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?")
_LOOKS_UNLABELED = {"na", "n/a", "nan", "null", "none", "?", "<na>", "#n/a", "unlabeled"}


def count_names(cells: pa.Array, counts: Counter[str]) -> None:
    """Add the cells to `counts`, trimmed; empty ones count under ''."""
    for entry in as_text(cells).value_counts().to_pylist():
        counts[clean(entry["values"] or "")] += entry["counts"]


def type_of(cells: pa.Array) -> str:
    """pandas holds whole numbers as floats once there is a gap among them."""
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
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


def class_sizes(counts: Counter[str]) -> Counter[str]:
    """Rows per class. When every label is a whole number, 1.0 is 1."""
    names = [name for name in counts if name]
    whole = all(map(_WHOLE.fullmatch, names))
    sizes: Counter[str] = Counter()
    for name in names:
        sizes[name.partition(".")[0] if whole else name] += counts[name]
    return sizes


def check_classes(sizes: Counter[str], where: str) -> None:
    """Refuse a label column that cannot be learned. `where` names it."""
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
    if _fractional(names) and len(names) > max(15, 0.2 * rows):
        raise InputError(
            f"The labels look like a measurement, not classes: {where} has {seen}. "
            "Cut the values into ranges, or name another column with --label."
        )
    share = 0.5 if len(names) > 50 and all(map(_NUMBER.fullmatch, names)) else 0.9
    if len(names) >= 20 and len(names) > share * rows:
        raise InputError(
            f"The labels look like an id or a measurement, not classes: {where} has {seen}. "
            "Name the column of classes with --label."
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
        warnings.append(
            f"Rows labeled {listed(marks)} are read as classes. Only an empty cell means "
            "unlabeled, or being in the data that --unlabeled names."
        )
    if len(sizes) > 15 and _fractional(list(sizes)):
        warnings.append(
            f"The labels look like a measurement; each of its {len(sizes)} values is a class."
        )
    return warnings


def _fractional(names: Sequence[str]) -> bool:
    numeric = all(map(_NUMBER.fullmatch, names))
    return numeric and sum(not _WHOLE.fullmatch(name) for name in names) > len(names) / 3


def _joins_classes(name: str, sizes: Counter[str]) -> bool:
    parts = [part.strip(" '\"") for part in re.split(r"[,;|]", name.strip("[]"))]
    return len(parts) > 1 and all(part in sizes or f"[{part}]" in sizes for part in parts)


class ClassIndex:
    """Finds the class that a label names, even after another program has re-spelled it."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes
        self._codes = {name: code for code, name in enumerate(classes)}
        spellings = Counter(map(canonical, classes))
        for code, name in enumerate(classes):
            if spellings[canonical(name)] == 1:
                self._codes.setdefault(canonical(name), code)

    def code(self, cell: str) -> int:
        name = clean(cell)
        if not name:
            return UNLABELED
        return self._codes.get(name, self._codes.get(canonical(name), UNKNOWN))

    def codes(self, cells: pa.Array) -> np.ndarray:
        return map_distinct(cells, self.code, UNLABELED, np.int64)


def subgroup_of(cell: str) -> str:
    return canonical(clean(cell)) or EMPTY_SUBGROUP


def subgroup_codes(cells: pa.Array, subgroups: Sequence[str]) -> np.ndarray:
    codes = {name: code for code, name in enumerate(subgroups)}
    empty = codes.get(EMPTY_SUBGROUP, -1)
    return map_distinct(cells, lambda cell: codes.get(subgroup_of(cell), -1), empty, np.int64)
