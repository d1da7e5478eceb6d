"""`--add-labels`: the labels of filled sheets, laid over the training data as it is read."""

from __future__ import annotations

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from everyclass.data import sheets
from everyclass.data.dataset import Dataset
from everyclass.data.labels import UNLABELED, ClassIndex, class_sizes, is_mark, label_names
from everyclass.data.matching import Likenesses, Search
from everyclass.errors import InputError, choices_hint, counted, listed, quoted
from everyclass.io.cells import canonical, clean
from everyclass.io.formats import is_column_name, open_table, open_with_labels
from everyclass.io.parsing import parse_numbers
from everyclass.io.table import MAX_CLASSES, Chunk, Data, Expected, Table, name_key
from everyclass.settings import DataSettings, ReadOptions

MOST_SHEET_ROWS = 200_000
_MOST_SLIPS = 2  # rows; a spelling that more have is taken to be meant
_POOL = 1 << 40  # added to the number of a row of the unlabeled data, which makes its place


def open_training(
    data: Data, said: DataSettings, options: ReadOptions, expected: Expected
) -> tuple[Table, int]:
    """Like `open_with_labels`. DATA may be a filled sheet, or get all its labels from sheets."""
    if not is_column_name(said.label):
        return open_with_labels(data, said.label, options, expected)
    label = str(said.label)
    wanted = replace(expected, names=[label, *expected.names], label=label)
    table = open_table(data, options, wanted)
    if not table.named:  # a pipe cannot be opened again, and an array can
        is_file = isinstance(data, str | os.PathLike)
        label = "last" if is_file and label == "label" else label
        return open_with_labels(table if is_file else data, label, options, expected)
    if sheets.is_sheet(table, Expected()):
        table = sheets.restored(table, wanted)
        if sheets.stated(table, sheets.DRAWN) != sheets.AT_RANDOM:
            table.remarks.warn("its rows are no plain random sample, so their figures may mislead.")
        table = sheets.bare(table)
    if said.add_labels and not table.files and table.find(label) is None:
        given = table.chunks
        table = replace(
            table,
            names=[*table.names, label],
            chunks=lambda: (_appended(c, pa.nulls(len(c), pa.string())) for c in given()),
        )
    try:
        return open_with_labels(table, label, options, expected)
    except InputError as error:
        if table.find(label) is not None or label != "label":
            raise
        raise InputError(f"{error} With no labels yet, start with `everyclass sample`.") from error


def _appended(chunk: Chunk, cells: pa.Array) -> Chunk:
    return replace(chunk, columns=[*chunk.columns, cells])


@dataclass
class _Row:
    """A row that some sheet holds. Its labels are in the order given, and "" is none."""

    in_data: str
    first: str
    before_last: str
    label: str
    is_random: bool


@dataclass(frozen=True, eq=False)
class Round:
    """The rows of a `Dataset` that sheets hold, and their labels without the `last` sheet."""

    rows: np.ndarray
    before: np.ndarray
    last: str


class AddedLabels:
    """`tables` are the labeled table and any unlabeled one. Later sheets win."""

    def __init__(
        self,
        said: DataSettings,
        tables: Sequence[Table],
        label_at: int,
        counts: Counter[str],
        options: ReadOptions,
    ) -> None:
        """`counts` has the rows of each label in the data, and is brought up to date."""
        self._tables, self._label_at, self._options = tables, label_at, options
        self._label, self._rows = tables[0].names[label_at], dict[int, _Row]()
        self._spare = {*said.ignore, "id"}  # labeling tools write their own over it
        self._mark = None if said.unlabeled_mark is None else str(said.unlabeled_mark)
        self.notes, self.warnings = list[str](), list[str]()
        self.round: Round | None = None
        filled = [self._open(one, at) for at, one in enumerate(said.add_labels, 1)]
        typed = Counter(label for _, _, labels in filled for label in labels if label)
        meant = self._meant(typed, class_sizes(counts, self._mark))
        for sheet, rows, labels in filled:
            self._add(sheet, rows, [meant.get(label, "") for label in labels])
            self._last = sheet.source
            self.notes += sheet.remarks.notes
            self.warnings += sheet.remarks.new_warnings()
        self._keep_classes(counts)
        counts.update(row.label for row in self._rows.values())
        counts -= Counter(row.in_data for row in self._rows.values())
        self._places = np.array(sorted(self._rows), dtype=np.int64)

    def _names(self, table: Table) -> list[str]:
        """The columns that a sheet cut from this table has."""
        names = table.names[: len(table.names) - table.appended]
        return [name for name in names if name_key(name) != name_key(self._label)]

    def _labels(self, cells: pa.Array) -> list[str]:
        names = (clean(cell or "") for cell in label_names(cells).to_pylist())
        return ["" if is_mark(name, self._mark) else name for name in names]

    def _open(self, data: Data, number: int) -> tuple[Table, Chunk, list[str]]:
        """The sheet, its rows that say something, and their labels."""
        names = dict.fromkeys(name for table in self._tables for name in self._names(table))
        expected = Expected([*names, self._label], self._label)
        # The flags on how to read a file are about DATA: a sheet is ours, or a tool's.
        opened = open_table(data, ReadOptions(), expected, f"sheet {number}")
        sheet, parts = sheets.restored(opened, expected), []
        at = sheet.require(self._label, "the labels, which --label names")
        for chunk in sheet.chunks():
            sheet.report_faults(chunk, "are left out")
            if (given := sheet.find(sheets.GIVEN)) is not None:  # only what was changed counts
                old, new = (map(canonical, self._labels(chunk.columns[one])) for one in (given, at))
                is_changed = [b not in (a, "") for a, b in zip(old, new, strict=True)]
                chunk = chunk.select(np.array(is_changed, dtype=bool))
            parts.append(chunk.without_faults())
            if sum(map(len, parts)) > MOST_SHEET_ROWS:
                raise InputError(
                    f"{sheet.source} has more than the {MOST_SHEET_ROWS:,} rows that a sheet may "
                    "have. Put its labels into the data itself."
                )
        if not parts:
            raise sheet.no_rows()
        pieces = zip(*(part.columns for part in parts), strict=True)
        rows = Chunk(
            list(map(sheets.joined, pieces)), np.concatenate([part.lines for part in parts])
        )
        return sheet, rows, self._labels(rows.columns[at])

    def _meant(self, typed: Counter[str], sizes: Counter[str]) -> dict[str, str]:
        """The class for each label as it was typed. Likely slips have none."""
        meant, known = {}, list(sizes)
        if len(typed) > MAX_CLASSES:
            raise InputError(
                f"The sheets have {len(typed):,} different labels, and the limit is "
                f"{MAX_CLASSES:,}. Check their column {quoted(self._label)}."
            )
        for name, count in typed.most_common():
            if (code := ClassIndex(known).code(name)) >= 0:
                meant[name] = known[code]
                continue
            rows = f"The label {quoted(name)} ({counted(count, 'row')})"
            if len(same := [one for one in known if _folded(one) == _folded(name)]) == 1:
                self.notes.append(f"{rows} is read as {quoted(same[0])}.")
                meant[name] = same[0]
                continue
            near = [one for one in known if _is_slip(name, one)]
            if near and count <= _MOST_SLIPS:
                self.warnings.append(
                    f"{rows} is no class, and is left out. Did you mean {quoted(near[0])}? Correct "
                    f"the sheet; if it is a new class, give it {_MOST_SLIPS + 1} rows or more."
                )
                continue
            if sizes or near:
                hint = choices_hint(name, near or sizes, otherwise="Check its spelling.")
                self.warnings.append(f"{rows} is a new class. {hint}")
            known.append(meant.setdefault(name, canonical(name)))
        return meant

    def _add(self, sheet: Table, rows: Chunk, labels: list[str]) -> None:
        for row in self._rows.values():
            row.before_last = row.label
        is_random = sheets.stated(sheet, sheets.DRAWN) == sheets.AT_RANDOM
        added, corrected, overruled = 0, 0, []
        for at, (place, in_data) in self._match(sheet, rows).items():
            row = self._rows.setdefault(
                place, _Row(in_data, in_data, in_data, in_data, bool(in_data))
            )
            if not (label := labels[at]):
                continue
            row.is_random |= is_random
            if canonical(label) != canonical(row.label):
                added, corrected = added + (not row.label), corrected + bool(row.label)
                overruled += [rows.lines[at]] * (row.label != row.in_data)
                row.first, row.label = row.first or label, label
        if not added + corrected:
            sheet.remarks.warn("it adds no label and corrects none.")
        if added:
            use = "train and measure" if is_random else "train, and do not measure"
            empty = f" It leaves {counted(labels.count(''), 'row')} empty." * ("" in labels)
            sheet.remarks.note(f"{counted(added, 'label')} added, which {use}.{empty}")
        if corrected:
            sheet.remarks.note(
                f"{counted(corrected, 'label')} corrected. Figures go by the labels as first given."
            )
        if overruled:
            sheet.remarks.note(
                f"it disagrees with an earlier sheet on {counted(len(overruled), 'row')}, such as "
                f"{sheet.remarks.unit} {min(overruled)}. The later sheet wins."
            )

    def _keep_classes(self, counts: Counter[str]) -> None:
        """Without its hardest class a model looks better, so corrections may not remove one."""
        rows = self._rows.values()
        left = counts + Counter(row.label for row in rows) - Counter(row.in_data for row in rows)
        for name, size in Counter(row.first for row in rows if row.is_random).items():
            own = [row for row in rows if row.first == name] if name not in left else []
            if size > 1 and any(not _is_slip(name, row.label) for row in own):
                for row in own:
                    row.label = row.before_last = name
                self.warnings.append(
                    f"The corrections of all {size:,} rows of {quoted(name)} are left out. To drop "
                    "or merge a class, change its labels where they were first given."
                )

    def _match(self, sheet: Table, rows: Chunk) -> dict[int, tuple[int, str]]:
        """For each row of the sheet that is found: its place, and its label in the data."""
        if not len(rows):
            return {}
        searches = [
            Search(sheet, rows, table, self._names(table), self._spare, self._options)
            for table in self._tables
        ]
        # A sheet that has lost a column may still fit, but not if it has others instead.
        own = [n for n in sheets.bare(sheet).names if not sheets.is_guess(n) and n != self._label]
        fitting = {
            index * _POOL: search.likenesses(None if index else self._label_at, self._labels)
            for index, (search, table) in enumerate(zip(searches, self._tables, strict=True))
            if not search.lacking or all(table.find(name) is not None for name in own)
        }
        hints, expected = np.zeros(len(rows)), [""] * len(rows)
        if (name := sheets.number_column(sheet)) is not None:
            hints = np.nan_to_num(parse_numbers(rows.columns[sheet.names.index(name)])[0])
        if (given := sheet.find(sheets.GIVEN)) is not None:
            expected = self._labels(rows.columns[given])
        is_whole = not any(searches[start // _POOL].lacking for start in fitting)
        found, taken = {}, set[int]()
        for at, parts in enumerate(zip(*fitting.values(), strict=True)):
            placed = zip(parts, fitting, strict=True)
            like = Likenesses.joined([replace(p, numbers=p.numbers + start) for p, start in placed])
            if (best := _best(like, hints[at], expected[at], is_whole, taken)) is not None:
                found[at] = int(like.numbers[best]), like.labels[best]
                taken.add(found[at][0])
        if len(lost := np.setdiff1d(np.arange(len(rows)), list(found))):
            where = " or ".join(table.source for table in self._tables)
            why = _why_lost(searches[-1], lost, len(own), len(self._tables) > 1)
            if len(lost) >= len(found):
                raise InputError(
                    f"{sheet.source} does not match the data: {len(lost):,} of its "
                    f"{counted(len(rows), 'row')} cannot be found in {where}. {why}"
                )
            sheet.remarks.flag(
                f"rows that cannot be found in {where} are left out. {why}", rows.lines[lost]
            )
        return found

    def holds(self, numbers: np.ndarray, in_pool: bool) -> np.ndarray:
        """Which of these rows are in a sheet, even if they were left empty there."""
        return np.isin(numbers + _POOL * in_pool, self._places)

    def laid_over(
        self, chunk: Chunk, numbers: np.ndarray, label_at: int | None
    ) -> tuple[Chunk, int]:
        """With the labels in a new last column. No `label_at` means the unlabeled data."""
        places = numbers + _POOL * (label_at is None)
        is_added = self.holds(numbers, label_at is None)
        labels = pa.nulls(len(chunk), pa.string())
        if label_at is not None:
            labels = label_names(chunk.columns[label_at])
        added = pa.array([self._rows[place].label for place in places[is_added]], pa.string())
        labels = pc.replace_with_mask(labels, pa.array(is_added), added)
        return _appended(chunk, labels), len(chunk.columns)

    def marked(self, dataset: Dataset, pool_start: int, classes: Sequence[str]) -> Dataset:
        """Which of its labels do not measure, and which were corrected. This sets `round`."""
        places = np.asarray(dataset.numbers) + _POOL * (np.arange(len(dataset)) >= pool_start)
        at, index = np.flatnonzero(np.isin(places, self._places)), ClassIndex(classes)
        rows, now = [self._rows[place] for place in places[at]], dataset.labels[at]

        def codes(labels: list[str]) -> np.ndarray:
            found = np.array(list(map(index.code, labels)), dtype=np.int64)
            return np.where(found < UNLABELED, now, found)  # its class was corrected away

        chosen, first = np.zeros(len(dataset), dtype=bool), dataset.labels.copy()
        chosen[at] = [not row.is_random for row in rows]
        if lost := {row.first for row in rows if index.code(row.first) < UNLABELED}:
            chosen[at] |= [row.first in lost for row in rows]
            self.warnings.append(
                f"Every row of {listed(sorted(lost))} was corrected to another class, so the model "
                "has no such class, and the figures leave those rows out."
            )
        chosen &= (is_labeled := dataset.labels >= 0)
        if dataset.times is not None and (is_labeled & np.isnan(dataset.times) & ~chosen).any():
            chosen |= is_labeled & np.isnan(dataset.times)
            self.notes.append("Under --split-by-time, rows of the unlabeled data do not measure.")
        first[at] = codes([row.first for row in rows])
        self.round = Round(at, codes([row.before_last for row in rows]), self._last)
        return replace(
            dataset,
            chosen=chosen if chosen.any() else None,
            first_labels=first if (first != dataset.labels).any() else None,
            notes=dataset.notes + self.notes,
            warnings=dataset.warnings + self.warnings,
        )


def _best(like: Likenesses, hint: float, label: str, is_whole: bool, taken: set[int]) -> Any:
    """Among copies, the one at the row's number, then one labeled as the sheet expects, then the
    nearest. None where the sheet leaves open which of several different rows is meant.
    """
    rows = np.flatnonzero(like.exact) if like.exact.any() else np.arange(len(like.exact))
    away = abs(like.numbers[rows] % _POOL - hint)
    differ = (like.contents[rows] != like.contents[rows[:1]]).any()
    if differ and not (is_whole and (away == 0).any()):
        return None
    ranked = rows[np.lexsort((away, like.labels[rows] != label, away > 0))]
    return next((row for row in ranked if like.numbers[row] not in taken), None)


def _why_lost(search: Search, lost: np.ndarray, columns: int, has_pool: bool) -> str:
    if search.lacking:
        return (
            f"It lacks {listed(search.lacking)}: rows are found by their cells, so keep them all."
        )
    if 0 < len(strange := search.strange_columns(lost)) <= columns / 3:
        return (
            f"They differ in {listed(strange)}. If a spreadsheet has changed those cells, delete "
            "that column from the sheet."
        )
    return f"Give the file that it was cut from{'' if has_pool else ', as DATA or as --unlabeled'}."


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def _is_slip(typed: str, name: str) -> bool:
    """Whether they differ in case, or in one letter or one swap of letters of a word."""
    one, other = _folded(typed), _folded(name)
    if one == other or min(len(one), len(other)) < 3 or max(len(one), len(other)) < 4:
        return one == other
    while one and one[:1] == other[:1]:
        one, other = one[1:], other[1:]
    while one and one[-1:] == other[-1:]:
        one, other = one[:-1], other[:-1]
    is_small = max(len(one), len(other)) == 1 or (len(one) == 2 and one == other[::-1])
    return is_small and (one + other).isalpha()
