"""Gives each text and image column its encoder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from everyclass.data.columns import Column
from everyclass.data.embedded import PretrainedColumn, TfidfColumn, texts_of
from everyclass.data.matching import find_columns, require_columns
from everyclass.data.passes import Pass
from everyclass.data.plan import Plan
from everyclass.data.remarks import quoted
from everyclass.encoders import source
from everyclass.encoders.frozen import frozen_encoder
from everyclass.encoders.source import DEFAULTS, IMAGE, TEXT, TFIDF, Source
from everyclass.encoders.tfidf import Tfidf
from everyclass.errors import InputError

_TEXTS_PER_TABLE, _CHARACTERS_PER_TEXT = 20_000, 5_000  # that TF-IDF is fitted on


def with_encoders(plan: Plan, passes: Sequence[Pass], encoder: str | None) -> Plan:
    """`encoder` serves the columns of its own kind, and the default serves the others."""
    kinds = {column.kind for column in plan.columns if isinstance(column, PretrainedColumn)}
    sources: dict[str, Source | None] = {}
    if encoder is not None:
        kind, sources[kind] = _asked_for(encoder, kinds, passes[0].table.source)
    for kind in sorted(kinds - sources.keys()):
        sources[kind] = source.find(DEFAULTS[kind], kind)[0]

    def equipped(column: Column) -> Column:
        if not isinstance(column, PretrainedColumn):
            return column
        if (chosen := sources[column.kind]) is None:
            return _fit_tfidf(column.name, plan, passes)
        width = frozen_encoder(chosen, column.kind).width
        return replace(column, encoder=chosen.name, revision=chosen.revision, width=width)

    return replace(plan, columns=tuple(map(equipped, plan.columns)))


def _asked_for(encoder: str, kinds: set[str], where: str) -> tuple[str, Source | None]:
    """The kind of column that `encoder` serves, and its source unless it is TF-IDF."""
    if not kinds:
        raise InputError(
            f"--encoder {encoder} has nothing to encode: no column of {where} is read as text or "
            "images. Name one with --text or --image, or leave --encoder out."
        )
    kind, chosen = TEXT, None
    if encoder.lower() not in (TFIDF, "tf-idf"):
        chosen, folder = source.find(encoder, TEXT if TEXT in kinds else IMAGE)
        kind = source.kind_of(folder)
    if kind not in kinds:
        (wanted,) = kinds
        raise InputError(
            f"--encoder {encoder} is no {wanted} encoder that can be run here, and {where} has no "
            f"{kind} column. Give one such as {DEFAULTS[wanted]}."
        )
    return kind, chosen


def _fit_tfidf(name: str, plan: Plan, passes: Sequence[Pass]) -> TfidfColumn:
    """On rows drawn from all through each table, since a table may be sorted by class."""
    random, texts = np.random.default_rng(0), []
    for current in passes:
        positions = find_columns(plan, current.table)
        require_columns(current.table, [name], positions)
        for whole in current.table.chunks():
            cells = whole.without_faults().columns[positions[name]]
            drawn = random.random(len(cells)) * current.rows < _TEXTS_PER_TABLE
            texts += [t[:_CHARACTERS_PER_TEXT] for t in texts_of(cells.filter(pa.array(drawn)))]
    if (tfidf := Tfidf.fit(texts)) is None:
        raise InputError(
            f"Column {quoted(name)} of {passes[0].table.source} holds no words for --encoder "
            "tfidf to count. Leave it out with --ignore, or name another with --text."
        )
    return TfidfColumn.of(name, tfidf)
