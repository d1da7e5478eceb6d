"""Which columns of a table hold another model's scores, and for which classes."""

from __future__ import annotations

import re
from collections.abc import Sequence

from everyclass.data.labels import ClassIndex
from everyclass.data.remarks import listed, quoted
from everyclass.data.table import Table
from everyclass.errors import InputError, choices_hint

_LONE_SCORE = re.compile(
    r"(y[\W_]?)?(p|prob|proba|probability|score|logit|margin)s?", re.IGNORECASE
)
_HOW = "Name them with --score CLASS=COL for each class, or for two classes with one --score COL."

# The position of each class's column. A lone column whose class is not said is under None.
ScoreColumns = dict[int | None, int]


def find_scores(
    table: Table, classes: Sequence[str], asked: Sequence[str], taken: Sequence[int | None]
) -> ScoreColumns:
    """`asked` holds the values of --score; `taken` the label's and the subgroup's positions."""
    free = {name: at for at, name in enumerate(table.names) if at not in taken}
    found = _named(table, classes, asked) if asked else _guessed(table, classes, free)
    if any(at in taken for at in found.values()) or len(set(found.values())) < len(found):
        raise InputError("--score names a column that has another use. Give each its own column.")
    if len(classes) == 2 and len(found) == 1:
        return found
    if absent := [name for code, name in enumerate(classes) if code not in found]:
        raise InputError(
            f"Cannot tell which columns of {table.source} score {listed(absent)}: it has "
            f"{listed(list(free)) or 'only labels'}. {_HOW}"
        )
    return found


def _named(table: Table, classes: Sequence[str], asked: Sequence[str]) -> ScoreColumns:
    index = ClassIndex(classes)
    found: ScoreColumns = {}
    for entry in asked:
        if len(asked) == 1 and (table.find(entry) is not None or "=" not in entry):
            return {None: table.require(entry, "--score")}
        # Class and column names may hold "=" themselves, as "<=50K" does.
        cuts = [(entry[: m.start()], entry[m.end() :]) for m in re.finditer("=", entry)]
        if not cuts:
            raise InputError(f"--score {entry} does not say which class it scores. {_HOW}")
        name, column = next((cut for cut in cuts if index.code(cut[0]) >= 0), cuts[0])
        if (code := index.code(name)) < 0:
            raise InputError(
                f"--score {entry} names {quoted(name)}, which no row of {table.source} is "
                f"labeled. {choices_hint(name, classes)}"
            )
        if code in found:
            raise InputError(f"--score names the class {quoted(name)} twice. Remove one.")
        found[code] = table.require(column, "--score")
    return found


def _guessed(table: Table, classes: Sequence[str], free: dict[str, int]) -> ScoreColumns:
    """Columns named after the classes, with one prefix such as `p_`, or else a lone score."""
    index = ClassIndex(classes)
    by_prefix: dict[str, ScoreColumns] = {}
    for name, at in free.items() if table.named else ():
        for cut in [0, *(mark.end() for mark in re.finditer(r"[_ .:]", name))]:
            if (code := index.code(name[cut:])) >= 0:
                by_prefix.setdefault(name[:cut], {})[code] = at
    most = max(map(len, by_prefix.values()), default=0)
    prefixes = [prefix for prefix, found in by_prefix.items() if len(found) == most]
    # One column of two is too easily a coincidence, such as `feature_1`.
    if most == 1:
        prefixes = [p for p in prefixes if not p or _LONE_SCORE.fullmatch(p[:-1])]
    if len(prefixes) > 1:
        raise InputError(
            f"{table.source} has sets of scores that start with {listed(prefixes)}. {_HOW}"
        )
    if prefixes:
        prefix, found = prefixes[0], by_prefix[prefixes[0]]
        extra = [n for n, at in free.items() if n.startswith(prefix) and at not in found.values()]
        if prefix and extra:
            raise InputError(
                f"{table.source} scores classes that no row is labeled: {listed(extra)}. Label "
                "rows of every class, or name the columns to use with --score CLASS=COL."
            )
        return found
    lone = [name for name in free if len(free) == 1 or _LONE_SCORE.fullmatch(name)]
    return {None: free[lone[0]]} if len(lone) == 1 else {}
