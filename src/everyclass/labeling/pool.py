"""The unlabeled rows of a table, read in batches, and the cells of those that were picked."""

from __future__ import annotations

import itertools
import logging
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from everyclass.data.dataset import find_columns, fingerprints
from everyclass.data.labels import UNLABELED, ClassIndex, in_order
from everyclass.data.sheets import AT_RANDOM, ROW, joined, number_column, open_sheet
from everyclass.errors import InputError, counted
from everyclass.io import folders
from everyclass.io.cells import as_text, clean, is_string, to_mask
from everyclass.io.files import check_output, replacing_file
from everyclass.io.formats import open_table
from everyclass.io.table import MAX_CLASSES, Data, Expected, Table
from everyclass.labeling.sheets import PAGES, Sheet, check_sheet, write_sheet
from everyclass.model import Fitted
from everyclass.settings import DEFAULT_OPTIONS, Location, ReadOptions

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger("everyclass")


@dataclass(frozen=True, eq=False)
class PerRow:
    """Arrays with an entry for each row. `positions` count the pool's rows from 0."""

    positions: np.ndarray

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def joined(self, other: Self | None) -> Self:
        """Those of `other` come first."""
        if other is None:
            return self
        pairs = ((getattr(other, f.name), getattr(self, f.name)) for f in fields(self))
        return type(self)(*map(np.concatenate, pairs))


@dataclass(frozen=True, eq=False)
class PoolRows(PerRow):
    """Readable rows. Those with equal `fingerprints` are copies of each other."""

    fingerprints: np.ndarray
    inputs: np.ndarray
    subgroups: np.ndarray
    has_label: np.ndarray


@dataclass(frozen=True, eq=False)
class Picked:
    positions: np.ndarray
    sheet: Sheet

    def frame(self) -> pd.DataFrame:
        """With a label column that takes labels of any type."""
        frame = pa.table(self.sheet.columns()).to_pandas().set_axis(self.positions)
        return frame.astype({self.sheet.label: object})


@dataclass(frozen=True)
class Destination:
    """Where a sheet goes, and for whom. With no path it goes nowhere."""

    path: Location | None
    made_for: str | None
    guard_formulas: bool

    @classmethod
    def checked(
        cls,
        path: Location | None,
        made_for: str | None,
        count: int,
        inputs: list[Any],
        guard_formulas: bool = True,
    ) -> Destination:
        """A slip shows before the pool is read."""
        if path is not None and path != "-":
            check_output(path, inputs)
        check_sheet(path, made_for, count if isinstance(count, Integral) else 0)
        return cls(path, made_for, guard_formulas)

    def write(self, rows: Picked) -> Picked:
        if self.path is not None:
            keep_if_filled(self.path, rows.sheet.label)
            write_sheet(self.path, rows.sheet, self.made_for, self.guard_formulas)
        if self.path not in (None, "-"):
            log.info(f"Wrote {counted(len(rows.positions), 'row')} to {self.path}.")
        return rows


def keep_if_filled(path: Location, label: str, only_numbered: bool = False) -> None:
    """Labels are paid for, so a sheet that has any is copied aside before it is written over."""
    old = Path(path)
    if not old.is_file() or old.suffix.lower() in PAGES:
        return
    try:
        table = open_sheet(old, DEFAULT_OPTIONS, Expected([label], label))
        at = table.require(label, "--label")
        if only_numbered and number_column(table) is None:
            return
        if not any(
            (ClassIndex(()).codes(c.columns[at]) != UNLABELED).any() for c in table.chunks()
        ):
            return
    except InputError:  # then it is no sheet
        return
    names = (old.with_name(f"filled-{number}-{old.name}") for number in itertools.count(1))
    with replacing_file(kept := next(name for name in names if not name.exists())) as temporary:
        shutil.copyfile(old, temporary)
    log.warning(f"{path} had labels in it. They are now in {kept}, so use that name for them.")


class Pool:
    def __init__(self, model: Fitted, data: Data, label: str | None, options: ReadOptions) -> None:
        """`label` names the label column, if it is not named as in training."""
        plan, self._model, self._data, self._options = model.plan, model, data, options
        expected = Expected(plan.header, plan.label, not plan.named, every_row=True)
        self.table = _open_twice(data, options, expected)
        self.label_at = find_columns(plan, self.table).get(plan.label)
        if label is not None:
            self.label_at = self.table.require(str(label), "--label")

    def rows(self) -> Iterator[PoolRows]:
        model, start, classes = self._model, 0, self._model.plan.class_index
        names = [] if self.label_at is None else [self.table.names[self.label_at]]
        for batch in model.read(self._data, self._options, names):
            count, subgroups = len(batch.unreadable), batch.rows.subgroups
            if subgroups is None or not model.by_subgroup:
                subgroups = np.full(count, -1)
            has_label = np.zeros(count, dtype=bool)
            for name in names:
                has_label = classes.codes(batch.kept[name]) != UNLABELED
            known_by = fingerprints(batch.rows.identity)
            rows = PoolRows(
                start + np.arange(count), known_by, batch.rows.inputs, subgroups, has_label
            )
            start += count
            yield rows.take(~batch.unreadable)

    def nothing_left(self, verb: str) -> InputError:
        return InputError(
            f"There is nothing to {verb}: {self.table.source} has no readable row without a label "
            f"that is new to the model. Give rows whose {self._model.plan.label!r} is empty, or "
            "that lack this column."
        )

    def picked(self, positions: np.ndarray, **more: Any) -> Picked:
        """`more` are fields of the sheet."""
        plan = self._model.plan
        label = plan.label if self.label_at is None else self.table.names[self.label_at]
        sheet = _sheet(self.table, positions, label)
        return Picked(positions, replace(sheet, classes=plan.classes, **more))


def labeled_before(model: Fitted) -> np.ndarray:
    """The fingerprints of rows that need no label, whatever the pool's label column says."""
    return np.union1d(model.trained_on, model.parts.get("labeling/fingerprints", model.trained_on))


def check_draw(count: int, verb: str, seed: int = 0) -> None:
    if not isinstance(count, Integral) or count < 1:
        raise InputError(f"-n is how many rows to {verb}: 1 or more, not {count!r}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"--seed is a whole number, 0 or more, not {seed!r}.")


def sample_rows(data: Data, count: int, label: str, seed: int, options: ReadOptions) -> Picked:
    """Every unlabeled row has the same chance, so these labels can measure as well as train."""
    check_draw(count, "sample", seed)
    table = _open_twice(data, options, Expected(label=str(label), every_row=True))
    label_at = folders.LABEL_AT if table.files else table.find(str(label))
    if label_at is None:
        log.info(f"{table.source} has no column {label!r}, so all rows are unlabeled; see --label.")
    random, start, classes = np.random.default_rng([seed, 9]), 0, set[str]()
    positions, keys = np.empty(0, dtype=np.int64), np.empty(0)
    for chunk in table.chunks():
        table.report_faults(chunk, "are left out")
        is_open = chunk.sound() & ~_is_blank(chunk.columns)
        if label_at is not None:
            has_label = ClassIndex(()).codes(chunk.columns[label_at]) != UNLABELED
            names = as_text(chunk.columns[label_at]).filter(pa.array(has_label & is_open))
            classes.update(map(clean, names.unique().to_pylist()[: MAX_CLASSES - len(classes)]))
            is_open &= ~has_label
        positions = np.r_[positions, start + np.flatnonzero(is_open)]
        keys = np.r_[keys, random.random(is_open.sum())]
        first = np.argsort(keys)[:count]
        positions, keys, start = positions[first], keys[first], start + len(chunk)
    if not start:
        raise table.no_rows()
    for warning in table.remarks.new_warnings():
        log.warning(warning)
    if not len(positions):
        raise InputError(
            f"There is nothing to sample: {table.source} has no readable row without a label. "
            f"Give rows whose {label!r} is empty, or that lack this column."
        )
    if len(positions) < count:
        log.warning(f"The pool has only {counted(len(positions), 'unlabeled row')}.")
    sheet = _sheet(table, positions, str(label) if label_at is None else table.names[label_at])
    return Picked(positions, replace(sheet, classes=in_order(classes), drawn=AT_RANDOM))


def _is_blank(columns: list[pa.Array]) -> np.ndarray:
    is_blank = np.ones(len(columns[0]), dtype=bool)
    for cells in columns:
        if is_blank.any():
            is_empty = pc.equal(cells, "") if is_string(cells) else cells.is_null(nan_is_null=True)
            is_blank &= to_mask(is_empty.fill_null(True))
    return is_blank


def _open_twice(data: Data, options: ReadOptions, expected: Expected) -> Table:
    if isinstance(data, str | os.PathLike) and (data == "-" or Path(data).is_fifo()):
        raise InputError(
            f"The pool {data} is a pipe, and it has to be read twice. Save it to a file first."
        )
    return open_table(data, options, expected)


def _sheet(table: Table, positions: np.ndarray, label: str) -> Sheet:
    """Those rows in that order: their number from 1, their cells, and room for a label."""
    ordered, start, parts = np.sort(positions), 0, []
    for chunk in table.chunks():
        own = ordered[(ordered >= start) & (ordered < start + len(chunk))] - start
        if len(own):
            parts.append([cells.take(own) for cells in chunk.columns])
        start += len(chunk)
    places, columns = np.searchsorted(ordered, positions), zip(*parts, strict=True)
    cells = dict(zip(table.names, (joined(one).take(places) for one in columns), strict=True))
    cells.setdefault(label, pa.nulls(len(positions), pa.string()))
    number = ROW
    while number in cells:
        number = f"pool_{number}"
    return Sheet({number: pa.array(positions + 1)} | cells, label, folder=table.folder)
