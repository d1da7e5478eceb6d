"""The one way from training data to rows: a pass to survey it, a plan, and a pass to apply that."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np

from everyclass.data import guessing, labels
from everyclass.data.added_labels import AddedLabels, open_training
from everyclass.data.columns import DimensionColumn, NumberColumn
from everyclass.data.dataset import (
    Dataset,
    RowEncoder,
    locate,
    require_columns,
    sampling_in,
)
from everyclass.data.descriptions import (
    Descriptions,
    only_described,
    read_descriptions,
    spelled_as,
)
from everyclass.data.encoders import EncoderChoice
from everyclass.data.guessing import Survey
from everyclass.data.plan import LeftOut, Plan
from everyclass.data.sampling import Sampling
from everyclass.errors import InputError, listed, quoted
from everyclass.io import folders
from everyclass.io.formats import open_table
from everyclass.io.spelling import Spelling
from everyclass.io.table import MAX_CLASSES, MAX_SUBGROUPS, Chunk, Data, Expected, Table
from everyclass.modalities import MODALITIES
from everyclass.settings import DEFAULT_OPTIONS, DataSettings, ReadOptions, Settings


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
                    labels.count_names(chunk.columns[index], counts, is_label=index == label)
            if label is not None and chunk.columns[label].null_count < len(chunk):
                self.label_types.add(labels.type_of(chunk.columns[label]))
            if for_classes and len(self.labels) > 2 * MAX_CLASSES:
                return  # enough to refuse it

    def class_sizes(
        self,
        label: int,
        mark: str | None = None,
        are_codes: bool = False,
        described: Descriptions = (),
    ) -> Counter[str]:
        """Refuses labels that cannot be classes. A described class may have no rows."""
        table, sizes = self.table, labels.class_sizes(self.labels, mark)
        if not self.rows:
            raise table.no_rows()
        if table.files:
            folders.check_class_folders(table, list(sizes))
        sizes.update({name: 0 for name, _ in spelled_as(described, sizes)})
        labels.check_classes(
            sizes, f"column {quoted(table.names[label])} of {table.source}", are_codes
        )
        for note in labels.mark_notes(self.labels, mark):
            table.remarks.note(note)
        return sizes


class TrainingData:
    """The labeled table, and then that of `said.unlabeled`. Opening them surveys them.

    `plan` has the classes and no columns: `guessed` or the caller adds those, and `read` applies
    them. `paraphrases` name columns that say a text in other words.
    """

    def __init__(
        self,
        data: Data,
        said: DataSettings,
        options: ReadOptions = DEFAULT_OPTIONS,
        paraphrases: Sequence[str] = (),
    ) -> None:
        is_path = isinstance(said.unlabeled, str | os.PathLike)
        pool_path = Path(str(said.unlabeled)).expanduser().resolve() if is_path else None
        expected = Expected(
            [*said.ignore, *(name for kind in MODALITIES for name in getattr(said, kind, ()))],
            apart=pool_path,
        )
        table, label_at = open_training(data, said, options, expected)
        header, self._features = tuple(table.names), guessing.feature_positions(table, label_at)
        table, self._sampling = Sampling.stated(table, said, label_at)
        self.table, self.label_at, self._header = table, label_at, header
        group, time, weight = (
            header[at] if at is not None and at < len(header) else None
            for at in astuple(self._sampling)
        )
        self._options, self._paraphrases = options, paraphrases
        present = [name for name in paraphrases if table.find(name) is not None]
        self._stated = guessing.stated_roles(
            table, label_at, replace(said, ignore=[*said.ignore, *present])
        )
        subgroup_at = (
            None if said.subgroup is None else table.require(str(said.subgroup), "--subgroup")
        )
        label, subgroup = (
            table.names[label_at],
            None if subgroup_at is None else table.names[subgroup_at],
        )
        if subgroup_at == label_at:
            raise InputError(f"--subgroup and --label both name {quoted(label)}. Change one.")
        self.settings, self._kept = said, guessing.stated_features(table, label_at, said)
        for name, use in ((group, guessing.GROUP), (weight, guessing.WEIGHT)):
            if name is not None and name not in self._kept:
                self._stated[name] = LeftOut(name, use)
        self._codes = guessing.stated_codes(table, said.category, self._stated)
        self._mark = None if said.unlabeled_mark is None else str(said.unlabeled_mark)
        unknown = {name: at for name, at in self._features.items() if name not in self._stated}
        self.passes = [Pass(table, options, unknown)]
        self.passes[0].run(label_at, subgroup_at, for_classes=True)
        described = read_descriptions(said.descriptions, options)
        stated = label_at, self._mark, label in self._codes or bool(described), described
        if not said.add_labels:
            self.passes[0].class_sizes(*stated)  # a refusal should not wait for the pool
        if said.unlabeled is not None:
            self.passes.append(self._survey_pool(said.unlabeled, subgroup))
        tables, counts = [p.table for p in self.passes], self.passes[0].labels
        self.tables, self.sizes = tables, [p.rows for p in self.passes]
        self.surveys = {n: [p.surveys[n] for p in self.passes if n in p.surveys] for n in unknown}
        self.added = (
            AddedLabels(said, tables, label_at, counts, options) if said.add_labels else None
        )
        sizes = self.passes[0].class_sizes(*stated)
        for name in paraphrases:  # only unlabeled rows need them, and the last table holds those
            self.passes[-1].table.require(name, "--paraphrases")
        self.plan = Plan(
            label=label,
            classes=labels.in_order(sizes),
            subgroup=subgroup,
            subgroups=_subgroups(self.passes, subgroup),
            header=header,
            group=group,
            time=time,
            weight=weight,
            named=table.named,
            numbered=table.numbered,
            unlabeled_mark=self._mark,
            descriptions=spelled_as(described, sizes),
            label_type=labels.label_type(self.passes[0].label_types, sizes),
        )
        self.class_sizes = np.array([sizes[name] for name in self.plan.classes])

    def _survey_pool(self, unlabeled: Data, subgroup: str | None) -> Pass:
        labeled, features = self.table, self.passes[0].surveys
        label = labeled.names[self.label_at]
        header = self._header
        expected = Expected(header, label, maybe_headerless=not labeled.named)
        table = open_table(unlabeled, self._options, expected, "the unlabeled data")
        if features and not table.files and (table.named or len(table.names) > 1):
            positions = locate(table, header, label, labeled.named, labeled.numbered)
        else:  # nothing here to guess from; the plan will find its own columns
            positions = {n: i for n in (label, subgroup) if n and (i := table.find(n)) is not None}
        if subgroup is not None:
            require_columns(table, [subgroup], positions)
        pool = Pass(table, self._options, {n: positions[n] for n in features if n in positions})
        pool.run(positions.get(label), None if subgroup is None else positions[subgroup])
        if labels.class_sizes(pool.labels, self._mark):
            table.remarks.warn("its labels are not used, since it was given as unlabeled data.")
        if not pool.rows:
            table.remarks.warn("it has no rows.")
        return pool

    def guessed(self, need_features: bool = True) -> Plan:
        """With a kind for each column, and no encoder yet."""
        guesses = [
            self._stated.get(name)
            or guessing.guess_column(
                name, self.surveys[name], name in self._codes, name in self._kept
            )
            for name in dict.fromkeys([*self._features, *self._stated])
        ]
        columns, left_out = guessing.sort_guesses(guesses, self.table, need_features)
        return replace(self.plan, columns=columns, left_out=left_out)

    def equipped(self, plan: Plan, settings: Settings) -> Plan:
        tables = [(current.table, current.rows) for current in self.passes]
        return EncoderChoice(tables, self._paraphrases).equipped(plan, settings)

    def _samplings(self, plan: Plan) -> Iterator[Sampling]:
        yield self._sampling
        yield sampling_in(plan, self.passes[-1].table)

    def _chunks(self, current: Pass) -> Iterator[tuple[Chunk, np.ndarray, int | None]]:
        """Its sound rows, their numbers, and the position of their labels, added ones included."""
        passed, label_at = 0, self.label_at if current is self.passes[0] else None
        for whole in current.table.chunks():
            chunk, numbers = whole.without_faults(), passed + 1 + np.flatnonzero(whole.sound())
            passed += len(whole)
            chunk, at = (
                self.added.laid_over(chunk, numbers, label_at) if self.added else (chunk, label_at)
            )
            yield chunk, numbers, at

    def read(self, plan: Plan, wanted: list[np.ndarray] | None = None) -> tuple[Plan, Dataset]:
        """All rows, and the plan as they leave it. Those found broken only now are rejected."""
        counts = self.sizes
        wanted = wanted or [np.ones(count, bool) for count in counts]
        for current, own in zip(self.passes, wanted, strict=True):
            if self.added and not own.all():  # a row that a sheet holds is never passed over
                numbers = np.concatenate([numbers for _, numbers, _ in self._chunks(current)])
                own |= self.added.holds(numbers, in_pool=current is not self.passes[0])
        encoders = [
            RowEncoder(plan, p.spelling, training=True, rows=own.sum(), sampling=sampling)
            for p, own, sampling in zip(self.passes, wanted, self._samplings(plan), strict=False)
        ]
        # Filled in place, as joining the parts would need the memory twice.
        inputs = np.empty((sum(map(np.sum, wanted)), len(plan.categories)), np.float32)
        parts, end = [], 0
        for current, encoder, own in zip(self.passes, encoders, wanted, strict=True):
            seen, start = 0, end
            for chunk, numbers, label_at in self._chunks(current):
                if (seen := seen + len(chunk)) > current.rows:
                    break
                taken = own[seen - len(chunk) : seen]
                part = encoder.usable(chunk.select(taken), label_at, numbers[taken])
                inputs[end : (end := end + len(part))] = part.inputs
                parts.append(replace(part, inputs=np.empty((len(part), 0))))
            if seen != current.rows or any((part.labels == labels.UNKNOWN).any() for part in parts):
                raise InputError(f"{current.table.source} changed while it was read. Try again.")
        dataset, spelling = Dataset.joined(parts), self.passes[0].spelling
        plan = replace(plan, decimal=spelling.decimal_seen, date_order=spelling.date_order_seen)
        plan, codes = _without_lost_classes(plan, dataset.labels, self.table)
        inputs, read = inputs[:end], len(inputs)
        numeric = [column for column in plan.columns if isinstance(column, NumberColumn)]
        if (
            self.table.is_array
            and len(numeric) == len(plan.columns)
            and guessing.is_embedding(inputs)
        ):
            plan = replace(plan, columns=tuple(DimensionColumn(c.name, c.shift) for c in numeric))
        labeled = np.bincount(codes[codes >= 0], minlength=len(plan.classes)).tolist()
        sizes = Counter(dict(zip(plan.classes, labeled, strict=True)))
        warnings = only_described(sizes) + labels.class_warnings(sizes)
        dataset = replace(
            dataset,
            inputs=inputs,
            labels=codes,
            unread=sum(counts) - read,
            rejected=sum(p.rejected for p in self.passes) + read - end,
            notes=[note for p in self.passes for note in p.table.remarks.notes],
            warnings=[w for p in self.passes for w in p.table.remarks.new_warnings()] + warnings,
        )
        self.pool_start = start if self.passes[1:] else end
        if self.added:
            dataset = self.added.marked(dataset, self.pool_start, plan.classes)
        return plan, dataset


def _without_lost_classes(plan: Plan, codes: np.ndarray, table: Table) -> tuple[Plan, np.ndarray]:
    """Every image of a class may have turned out to be broken."""
    is_left = np.bincount(codes[codes >= 0], minlength=len(plan.classes)) > 0
    is_left |= np.isin(plan.classes, [name for name, _ in plan.descriptions])
    if is_left.all():
        return plan, codes
    lost = [name for name, left in zip(plan.classes, is_left, strict=True) if not left]
    if is_left.sum() < 2:
        raise InputError(
            f"No row of {listed(lost)} can be used, which leaves fewer than two classes. "
            f"{' '.join(table.remarks.new_warnings())} Correct these rows."
        )
    table.remarks.warn(f"no row of {listed(lost)} can be used, so the model has no such class.")
    plan = replace(plan, classes=tuple(name for name in plan.classes if name not in lost))
    return plan, np.where(codes >= 0, np.cumsum(is_left)[codes] - 1, codes)


def _subgroups(passes: Sequence[Pass], column: str | None) -> tuple[str, ...]:
    names = {labels.subgroup_of(cell) for p in passes for cell in p.subgroups}
    if len(names) > MAX_SUBGROUPS:
        raise InputError(
            f"The subgroup column {quoted(str(column))} has more than {MAX_SUBGROUPS:,} different "
            "values. Cut them into ranges, or name another column with --subgroup."
        )
    return labels.in_order(names)
