"""Which rows a fit embeds: the labeled ones, and as much of the pool as it can use and wait for."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from everyclass.data.dataset import find_columns, require_columns
from everyclass.data.labels import UNLABELED
from everyclass.data.plan import Plan
from everyclass.data.scoring import read_labeled
from everyclass.errors import InputError
from everyclass.io.table import Chunk, Data, Table
from everyclass.modalities.base import PretrainedColumn
from everyclass.placement import shared
from everyclass.progress import Clock, Progress
from everyclass.settings import ReadOptions, Settings

log = logging.getLogger("everyclass")
# Of the time limit, this share is left for training. So are these seconds, or half of what is left.
_SHARE_TO_TRAIN, _SECONDS_TO_TRAIN = 0.15, 8.0
_SECONDS_PER_BLOCK, _MOST_ROWS = 1.0, 128


@dataclass(frozen=True)
class Ration:
    """`most` is how many unlabeled rows training takes. `beside` are validation and test data."""

    most: int
    settings: Settings
    clock: Clock
    beside: Sequence[Data | None]
    options: ReadOptions

    def rows(
        self, plan: Plan, tables: list[Table], sizes: list[int], label_at: int
    ) -> list[np.ndarray]:
        """For each table, which of its sound rows to read. Under a time limit they are embedded
        here, in the order of their worth, so the caller should be `remembering` embeddings.
        """
        wanted = np.ones(sum(sizes), bool)
        masks = np.split(wanted, np.cumsum(sizes)[:-1])  # views of `wanted`
        if not any(isinstance(column, PretrainedColumn) for column in plan.columns):
            return masks
        classes, is_labeled = plan.class_index, np.zeros_like(wanted)
        for _, chunk, rows in _chunks(tables[:1], sizes[:1]):
            is_labeled[rows] = classes.codes(chunk.columns[label_at]) != UNLABELED
        pool = np.random.default_rng([self.settings.seed, 3]).permutation(
            np.flatnonzero(~is_labeled)
        )
        wanted[pool[self.most :]] = False
        reason = "training uses no more"
        if self.clock.is_limited:
            self._embed_labeled(plan, _chunks(tables[:1], sizes[:1]), is_labeled)
            if late := self._embed_pool(
                plan, _chunks(tables, sizes), pool[: self.most], len(wanted)
            ):
                self.clock.cut_short.append("embedding the unlabeled rows")
                wanted[late], reason = False, "the time limit allows no more"
        if (count := int(wanted[pool].sum())) < len(pool):
            tables[-1].remarks.note(
                f"{count:,} of the {len(pool):,} unlabeled rows are embedded, drawn at random, "
                f"since {reason}."
            )
        return masks

    def _embed_labeled(
        self, plan: Plan, chunks: Iterator[tuple[Table, Chunk, np.ndarray]], is_labeled: np.ndarray
    ) -> None:
        progress = Progress("the labeled rows", int(is_labeled.sum()))
        for table, chunk, rows in chunks:
            _embed(plan, table, chunk, np.flatnonzero(is_labeled[rows]), progress)
        for data in self.beside:
            is_path = isinstance(data, str | os.PathLike)
            # A pipe cannot be read twice. What is wrong with the data is said when it is read.
            if data is not None and (not is_path or _is_on_disk(Path(str(data)).expanduser())):
                with suppress(InputError):
                    read_labeled(data, plan, options=self.options)
        if self.clock.left < 0:
            log.warning("Embedding the labeled rows has used up --time-limit. Allow more time.")

    def _embed_pool(
        self,
        plan: Plan,
        chunks: Iterator[tuple[Table, Chunk, np.ndarray]],
        pool: np.ndarray,
        n_rows: int,
    ) -> list[int]:
        """Returns the rows that there was no time for. Each chunk gets its share of the time, and
        spends it in random order, since a table may be sorted.
        """
        turns, left = np.full(n_rows, -1), self.clock.left
        turns[pool] = np.arange(len(pool))
        to_train = max(
            _SHARE_TO_TRAIN * (self.settings.time_limit or 0), min(_SECONDS_TO_TRAIN, left / 2)
        )
        end, waiting, size = time.monotonic() + left - to_train, len(pool), 4
        progress, late = Progress("the unlabeled rows, while time allows"), []
        for table, chunk, rows in chunks:
            places = np.flatnonzero(turns[rows] >= 0)
            places, now = places[np.argsort(turns[rows][places])], time.monotonic()
            due, waiting = now + (end - now) * len(places) / max(1, waiting), waiting - len(places)
            while len(places):
                # The first rank decides for all.
                is_late, size = shared(lambda own: own, [(time.monotonic() > due, size)])[0]
                if is_late:
                    break
                began, block, places = time.monotonic(), places[:size], places[size:]
                _embed(plan, table, chunk, block, progress)
                fitting = len(block) * _SECONDS_PER_BLOCK / max(time.monotonic() - began, 1e-3)
                # Rows from the cache say nothing of what the next ones will cost.
                size = int(np.clip(fitting, 1, min(2 * size, _MOST_ROWS)))
            late += rows[places].tolist()
        return late


def _is_on_disk(path: Path) -> bool:
    return path.is_file() or path.is_dir()


def _chunks(tables: list[Table], sizes: list[int]) -> Iterator[tuple[Table, Chunk, np.ndarray]]:
    """With the numbers of their rows, counted through all tables."""
    for table, size, end in zip(tables, sizes, np.cumsum(sizes), strict=True):
        start = end - size
        for chunk in (whole.without_faults() for whole in table.chunks()):
            if start + len(chunk) > end:  # the table has changed, which reading it will report
                break
            yield table, chunk, np.arange(start, start := start + len(chunk))


def _embed(plan: Plan, table: Table, chunk: Chunk, places: np.ndarray, progress: Progress) -> None:
    columns = [column for column in plan.columns if isinstance(column, PretrainedColumn)]
    require_columns(table, [c.name for c in columns], positions := find_columns(plan, table))
    for column in columns:
        cells = chunk.columns[positions[column.name]].take(places)
        advance = progress if column is columns[-1] else lambda count: None
        column.embed(column.modality.contents(cells, table.folder), len(places), advance)
