"""The two passes over a training table: one to survey it, one to turn it into arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from everyclass.data import folders, labels
from everyclass.data.encoder import RowEncoder
from everyclass.data.options import MAX_CLASSES, ReadOptions
from everyclass.data.plan import Plan
from everyclass.data.remarks import quoted
from everyclass.data.spelling import Spelling
from everyclass.data.survey import Survey
from everyclass.data.table import Table
from everyclass.errors import InputError


class Pass:
    """The first pass over one table: its size, labels, subgroups and a survey of each feature."""

    def __init__(self, table: Table, options: ReadOptions, features: dict[str, int]) -> None:
        self.table = table
        self.spelling = Spelling(table, options)
        most_values = min(20_000, max(2_000, 2_000_000 // len(table.names)))
        self.surveys = {n: Survey(self.spelling, i, most_values) for n, i in features.items()}
        self.labels: Counter[str] = Counter()
        self.subgroups: Counter[str] = Counter()
        self.label_types: set[str] = set()
        self.rows = self.rejected = 0

    def run(self, label: int | None, subgroup: int | None, for_classes: bool = False) -> None:
        for whole in self.table.chunks():
            self.table.report_faults(whole, "are left out")
            chunk = whole.without_faults()
            self.rows += len(chunk)
            self.rejected += len(whole.faults)
            for survey in self.surveys.values():
                survey.add(chunk.columns[survey.index])
            for index, counts in ((label, self.labels), (subgroup, self.subgroups)):
                if index is not None and len(counts) <= 2 * MAX_CLASSES:
                    labels.count_names(chunk.columns[index], counts)
            if label is not None and chunk.columns[label].null_count < len(chunk):
                self.label_types.add(labels.type_of(chunk.columns[label]))
            if for_classes and len(self.labels) > 2 * MAX_CLASSES:
                return  # enough to refuse it

    def class_sizes(self, label: int) -> Counter[str]:
        """Refuses labels that cannot be classes."""
        table, sizes = self.table, labels.class_sizes(self.labels)
        if not self.rows:
            raise table.no_rows()
        if table.files:
            folders.check_class_folders(table, list(sizes))
        labels.check_classes(sizes, f"column {quoted(table.names[label])} of {table.source}")
        return sizes


def encode(
    plan: Plan, passes: Sequence[Pass], label_at: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Inputs, label codes and subgroup codes. Rows found broken only now count as rejected."""
    encoders = [RowEncoder(plan, p.spelling, training=True, rows=p.rows) for p in passes]
    rows = sum(p.rows for p in passes)
    inputs = np.empty((rows, len(plan.categories)), dtype=np.float32)
    codes = np.full(rows, labels.UNLABELED, dtype=np.int64)
    subgroups = None if plan.subgroup is None else np.empty(rows, dtype=np.int64)
    classes = labels.ClassIndex(plan.classes)
    end = 0
    for current, encoder in zip(passes, encoders, strict=True):
        seen = 0
        for whole in current.table.chunks():
            chunk = whole.without_faults()
            if (seen := seen + len(chunk)) > current.rows:
                break
            block, chunk = encoder.usable(chunk)
            span = slice(end, end := end + len(chunk))
            inputs[span] = block
            if current is passes[0]:
                codes[span] = classes.codes(chunk.columns[label_at])
            if subgroups is not None:
                subgroups[span] = encoder.subgroups(chunk)
        if seen != current.rows or (codes == labels.UNKNOWN).any():
            raise InputError(f"{current.table.source} changed while it was read. Try again.")
        current.rejected += encoder.rejected
    return inputs[:end], codes[:end], None if subgroups is None else subgroups[:end]
