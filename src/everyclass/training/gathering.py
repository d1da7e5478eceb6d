"""Decides which network a text or image column trains, and gives the column a store to fill."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from everyclass.data import Plan
from everyclass.data.embedded import NetworkColumn, holds
from everyclass.data.remarks import listed, quoted
from everyclass.encoders import source
from everyclass.encoders.keyed import KEY_WIDTH, ImageStore, Store, TextStore
from everyclass.encoders.source import DEFAULTS, IMAGE, TEXT
from everyclass.errors import InputError
from everyclass.training.recipes import RECIPES
from everyclass.training.settings import OF_IMAGES, OF_TEXTS, Settings


def gathering_column(settings: Settings, plan: Plan) -> NetworkColumn:
    name, kind = _only_column(plan)
    if settings.recipe and RECIPES[settings.recipe]["reads"] != kind:
        fitting = [recipe for recipe in RECIPES if RECIPES[recipe]["reads"] == kind]
        raise InputError(
            f"--recipe {settings.recipe} is not for the {kind} column {quoted(name)}. "
            f"Choose among {', '.join(fitting)}."
        )
    if flags := settings.stated(OF_IMAGES if kind == TEXT else OF_TEXTS):
        raise InputError(f"{flags} does not apply to the {kind} column {quoted(name)}. Drop it.")
    start = network_start(settings, kind)
    store: Store = TextStore()
    if kind == IMAGE:
        from everyclass.nn.image_networks import native_size

        side = settings.image_size
        store = ImageStore((side, side) if side else native_size(start))
    return NetworkColumn(name, KEY_WIDTH, kind, _encoder_name(settings, kind), store)


def store_of(plan: Plan) -> Store | None:
    reader = plan.network_column and plan.network_column.reader
    return reader if isinstance(reader, Store) else None


def _encoder_name(settings: Settings, kind: str) -> str:
    if settings.has_module:
        return type(settings.encoder).__name__
    return DEFAULTS[kind] if settings.encoder is None else os.fspath(settings.encoder)


def network_start(settings: Settings, kind: str) -> Any:
    """A built-in network's name, the user's module, or the folder of a pretrained encoder."""
    name = _encoder_name(settings, kind)
    start, suits = settings.encoder, kind == IMAGE
    if name.lower() == source.TFIDF:
        suits = False
    elif not (settings.has_module or settings.is_built_in):
        start = source.find(name, kind)[1]
        suits = source.kind_of(Path(start)) == kind
    if not suits:
        raise InputError(
            f"The encoder {name} cannot be trained on a column of the kind {kind!r}. "
            f"Give --encoder another, such as {DEFAULTS[kind]}."
        )
    if isinstance(start, Path):
        source.require_extra(kind)
    return start


def _only_column(plan: Plan) -> tuple[str, str]:
    readable = [column for column in plan.columns if holds(column) in (TEXT, IMAGE)]
    if not readable:
        raise InputError(
            "Training end to end needs texts or images, and no column is read as either. Name one "
            "with --text or --image, or leave out --recipe, --fine-tune and --encoder."
        )
    if others := [
        column.name
        for column in plan.columns
        if column is not readable[0] and column.name != plan.subgroup
    ]:
        other_words = ", name other wordings with --paraphrases" * (holds(readable[0]) == TEXT)
        raise InputError(
            f"A network that is trained end to end reads one column, such as "
            f"{quoted(readable[0].name)}, and there are more: {listed(others)}. "
            f"Leave those out with --ignore{other_words}, or use a frozen encoder."
        )
    return readable[0].name, holds(readable[0])
