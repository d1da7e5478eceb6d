"""A column of texts or images that a network is trained on, and then reads."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from everyclass.errors import InputError, quoted
from everyclass.io.files import last_name
from everyclass.io.spelling import Cells
from everyclass.modalities.base import BlockColumn, Modality, Store, TrainedEncoder
from everyclass.modalities.cache import key_of
from everyclass.modalities.frozen import Contents, Embedded, Entry, Outcome, in_blocks
from everyclass.modalities.image import IMAGE
from everyclass.modalities.registry import MODALITIES, served_by
from everyclass.modalities.text.modality import TFIDF, distilled_from
from everyclass.placement import shared
from everyclass.recipes import RECIPES
from everyclass.settings import Settings, in_sections

KEY_WIDTH = 3  # numbers of 24 bits, which float32 holds exactly
_BLOCK = 64


@dataclass(frozen=True)
class NetworkColumn(BlockColumn):
    """Contents for a network that is trained on them. `encoder` names its start.

    While training, they go into the cells' store and the column gives no feature. Afterwards the
    `reader` is the network, whose scores are the features. A row is known by a key of its content.
    """

    kind: ClassVar[str] = "network"
    reads: str = IMAGE.name
    encoder: str = ""
    reader: TrainedEncoder | None = field(default=None, compare=False, metadata={"stored": False})
    white: float = 0.0  # as in `ImageColumn`

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reads not in MODALITIES:
            raise ValueError(f"{self.name!r} reads an unknown kind of cell")

    @classmethod
    def to_train(
        cls, name: str, modality: Modality, settings: Settings
    ) -> tuple[NetworkColumn, Store]:
        column = f"the {modality.name} column {quoted(name)}"
        if settings.recipe and RECIPES[settings.recipe]["reads"] != modality.name:
            fitting = [recipe for recipe in RECIPES if RECIPES[recipe]["reads"] == modality.name]
            raise InputError(
                f"--recipe {settings.recipe} is not for {column}. "
                f"Choose among {', '.join(fitting)}."
            )
        others = (other.section for other in MODALITIES.values() if other is not modality)
        if flags := settings.given_flags(in_sections(*others)):
            raise InputError(f"{flags} does not apply to {column}. Drop it.")
        encoder, start = _start(modality, settings)
        return cls(name, 1, modality.name, encoder), modality.store(settings, start)

    @property
    def modality(self) -> Modality:
        return MODALITIES[self.reads]

    @cached_property
    def features(self) -> dict[str, int]:
        return {} if self.reader is None else BlockColumn(self.name, self.width).features

    def encode(self, cells: Cells) -> np.ndarray:
        return self.modality.encode(cells, partial(self._read, cells))

    def _read(self, cells: Cells, contents: Contents) -> Embedded:
        reader = self.reader or cells.store
        result = Embedded.empty((len(cells.values), len(self.features)))
        keys = np.full((len(cells.values), KEY_WIDTH), np.nan, np.float32)
        assert reader is not None
        for present in in_blocks(contents, _BLOCK, cells.advance):
            block_keys = {row: _key(content) for row, content in present.items()}
            if isinstance(reader, Store):
                items, faults = self.modality.decode(
                    list(present.values()), reader.size, self.white
                )
                sound = [key for at, key in enumerate(block_keys.values()) if at not in faults]
                reader.add(items, np.array(sound, np.float32))
                outcomes = [faults.get(at, Entry(np.empty(0))) for at in range(len(present))]
            else:
                outcomes = shared(partial(self._scored, reader), list(present.values()))
            result.fill(present, outcomes)
            for row in present.keys() - result.faults.keys():
                keys[row] = block_keys[row]
            cells.advance(len(present))
        cells.keys.append(keys)
        return result

    def _scored(self, reader: TrainedEncoder, contents: list[bytes]) -> list[Outcome]:
        items, faults = self.modality.decode(contents, reader.size, self.white)
        if not items:
            return [*faults.values()]
        entries = map(Entry, reader.scores(items), reader.network.truncated(items))
        return [faults.get(at) or next(entries) for at in range(len(contents))]


def _key(content: bytes) -> list[int]:
    digest = key_of(content)
    return [int.from_bytes(digest[3 * at : 3 * at + 3]) for at in range(KEY_WIDTH)]


def _start(modality: Modality, settings: Settings) -> tuple[str, Any]:
    """A name to show, and a built-in network's name, the user's module or an encoder's folder."""
    start = settings.encoder
    name = type(start).__name__ if settings.has_module else os.fspath(start)
    if settings.is_built_in or settings.has_module:
        if modality is IMAGE:
            return name, start
    elif name.lower() != TFIDF and not distilled_from(name):
        folder = modality.find(name)[1]
        if served_by(folder) is modality:
            return last_name(name), folder
    raise InputError(
        f"The encoder {name} cannot be trained on a column of the kind {modality.name!r}. "
        f"Give --encoder another, such as {modality.default_encoder}."
    )
