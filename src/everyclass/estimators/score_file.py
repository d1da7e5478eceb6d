"""From a table of scores and labels to a model whose inputs are those scores."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from everyclass.data import Data, Dataset, Plan, ReadOptions, labels, read_batches
from everyclass.data.columns import NumberColumn
from everyclass.data.encoder import RowEncoder
from everyclass.data.formats import open_with_labels
from everyclass.data.options import MAX_SUBGROUPS
from everyclass.data.remarks import listed, quoted
from everyclass.data.spelling import Spelling
from everyclass.data.table import Expected, Table
from everyclass.errors import InputError, counted
from everyclass.estimators.rule import Tuning, is_exact_by_default
from everyclass.estimators.score_columns import ScoreColumns, find_scores
from everyclass.estimators.score_layer import are_probabilities, score_layer
from everyclass.model.model import Model
from everyclass.training.settings import Settings
from everyclass.training.stating import StatedGoal

log = logging.getLogger("everyclass")


def tune_scores(
    data: Data,
    label: str,
    stated: StatedGoal,
    *,
    scores: Sequence[str],
    unlabeled: Data | None,
    subgroup: str | None,
    exact: bool | None,
    seed: int,
) -> Model:
    """The arguments are the flags of `everyclass tune`."""
    Settings(seed=seed)  # refuses a seed that `fit` would
    options = stated.options
    table, label_at = open_with_labels(data, label, options, Expected())
    plan, columns = _plan(table, label_at, scores, subgroup)
    plan, dataset = _read(table, label_at, plan, unlabeled, options)
    goal, mix = stated.checked(plan, dataset.labels)
    owners = [_rising_class(dataset) if code is None else code for code in columns]
    kind = "probabilities" if are_probabilities(dataset.inputs) else "raw scores"
    pairs = [
        f"{quoted(column.name)} for {quoted(plan.classes[code])}"
        for column, code in zip(plan.columns, owners, strict=True)
    ]
    dataset.notes.append(f"Read {kind}: {', '.join(pairs[:8])}{', ...' * (len(pairs) > 8)}.")
    for note in dataset.notes:
        log.info(note)

    layer = score_layer(dataset.inputs, owners, len(plan.classes))
    blocks = np.array_split(dataset.inputs, len(dataset.inputs) // 4096 + 1)
    scored = replace(dataset, inputs=np.concatenate(list(map(layer.probabilities, blocks))))
    exact = is_exact_by_default(goal, dataset.labels) if exact is None else exact
    classifier, report = Tuning(plan, scored, goal, mix, exact, seed).run()
    member = replace(classifier.members[0], predictor=layer)
    return Model(plan, goal, replace(classifier, members=(member,)), report)


def _plan(
    table: Table, label_at: int, asked: Sequence[str], subgroup: str | None
) -> tuple[Plan, ScoreColumns]:
    subgroup_at = None if subgroup is None else table.require(subgroup, "--subgroup")
    names: Counter[str] = Counter()
    groups: Counter[str] = Counter()
    for whole in table.chunks():
        chunk = whole.without_faults()
        labels.count_names(chunk.columns[label_at], names)
        if subgroup_at is not None:
            labels.count_names(chunk.columns[subgroup_at], groups)
    if not names:
        raise table.no_rows()
    sizes = labels.class_sizes(names)
    labels.check_classes(sizes, f"column {quoted(table.names[label_at])} of {table.source}")
    if len(groups) > MAX_SUBGROUPS or subgroup_at == label_at:
        raise InputError(
            f"--subgroup {subgroup} is the label, or has more than {MAX_SUBGROUPS:,} different "
            "values. Name another column."
        )
    for warning in labels.class_warnings(sizes):
        table.remarks.warn(warning)
    classes = labels.in_order(sizes)
    columns = find_scores(table, classes, asked, (label_at, subgroup_at))
    plan = Plan(
        label=table.names[label_at],
        classes=classes,
        columns=tuple(NumberColumn(table.names[at]) for at in columns.values()),
        subgroup=None if subgroup_at is None else table.names[subgroup_at],
        subgroups=labels.in_order({labels.subgroup_of(cell) for cell in groups}),
        header=tuple(table.names),
        named=table.named,
    )
    return plan, columns


def _read(
    table: Table, label_at: int, plan: Plan, unlabeled: Data | None, options: ReadOptions
) -> tuple[Plan, Dataset]:
    """Rows that lack a score are rejected. The table stays open, as it may be standard input."""
    spelling = Spelling(table, options)
    encoder, classes = RowEncoder(plan, spelling, training=True), labels.ClassIndex(plan.classes)
    parts, rejected = [], 0
    for whole in table.chunks():
        table.report_faults(whole, "are left out")
        chunk = whole.without_faults()
        rejected += len(whole.faults)
        groups = encoder.subgroups(chunk) if encoder.has_subgroups else None
        parts.append((encoder.inputs(chunk), classes.codes(chunk.columns[label_at]), groups))
    plan, warnings = replace(plan, decimal=spelling.decimal_seen), table.remarks.new_warnings()
    if unlabeled is not None:
        for batch in read_batches(unlabeled, plan, need_subgroup=True, options=options):
            parts.append(
                (batch.inputs, np.full(len(batch.inputs), labels.UNLABELED), batch.subgroups)
            )
            warnings += batch.warnings
    inputs, codes, subgroups = zip(*parts, strict=True)
    has_gap = np.isnan(scores := np.concatenate(inputs))
    kept, all_codes = ~has_gap.any(axis=1), np.concatenate(codes)
    gappy = listed([plan.columns[at].name for at in np.flatnonzero(has_gap.any(axis=0))])
    if len(np.unique(all_codes[kept & (all_codes >= 0)])) < 2:
        raise InputError(
            f"Too few labeled rows of {table.source} have a number in {gappy}. "
            "Fill in the scores, or name other columns with --score."
        )
    if lacking := int((~kept).sum()):
        warnings.append(f"Left out {counted(lacking, 'row')} with no number in {gappy}.")
    return plan, Dataset(
        scores[kept],
        all_codes[kept],
        np.concatenate(subgroups)[kept] if encoder.has_subgroups else None,
        rejected + lacking,
        list(table.remarks.notes),
        warnings,
    )


def _rising_class(dataset: Dataset) -> int:
    """Of two classes, the one whose rows rank higher in a lone score."""
    scores = dataset.inputs[:, 0]
    ranks = np.searchsorted(np.sort(scores), scores)
    return int(ranks[dataset.labels == 1].mean() >= ranks[dataset.labels == 0].mean())
