"""The kinds of column that give an embedding: text, images, and lists of numbers.

A text or image column with no encoder yet gives one feature, 0 or NaN for an empty cell. That is
how it is first guessed, and how `inspect` reads it.
"""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pyarrow as pa

from everyclass.data.cells import as_text, is_opaque, texts_at, to_mask, without_missing
from everyclass.data.image_cells import image_in, name_of, read_image
from everyclass.data.options import MAX_COLUMNS
from everyclass.data.remarks import quoted
from everyclass.data.vectors import read_vectors, usual_width
from everyclass.encoders.frozen import Embedded, faults_of, frozen_encoder, in_blocks
from everyclass.encoders.keyed import Keyed
from everyclass.encoders.source import IMAGE, TEXT, Source
from everyclass.encoders.tfidf import Tfidf
from everyclass.errors import InputError

if TYPE_CHECKING:
    from everyclass.data.columns import Cells, Column

Embed = Callable[[Iterator[bytes | None], "Cells"], Embedded]


@dataclass(frozen=True)
class _Block:
    name: str
    width: int = 1

    def __post_init__(self) -> None:
        if not 1 <= self.width <= MAX_COLUMNS:
            raise ValueError(f"{self.name!r} has an impossible width")

    @cached_property
    def features(self) -> dict[str, int]:
        return {f"{self.name} ({dimension + 1})": 0 for dimension in range(self.width)}


@dataclass(frozen=True)
class PretrainedColumn(_Block):
    kind: ClassVar[str]
    encoder: str = ""
    revision: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoder or self.revision or self.width > 1:
            Source(self.encoder, self.revision)

    def _embed(self, contents: Iterator[bytes | None], cells: Cells) -> Embedded:
        encoder = frozen_encoder(Source(self.encoder, self.revision), self.kind)
        return encoder.embed(contents, (len(cells.values), self.width), cells.advance)


@dataclass(frozen=True)
class TextColumn(PretrainedColumn):
    kind: ClassVar[str] = TEXT

    def encode(self, cells: Cells) -> np.ndarray:
        if not self.encoder:
            empty = to_mask(without_missing(as_text(cells.values)).is_null())
            return np.where(empty, np.nan, 0.0)[:, None]
        return _encode_texts(cells, self._embed)


def _encode_texts(cells: Cells, embed: Embed) -> np.ndarray:
    result = embed((text.encode() for text in _texts(cells)), cells)
    cells.tally(result.truncated, "texts too long for the encoder, truncated to their start")
    return result.vectors


@dataclass(frozen=True)
class TfidfColumn(_Block):
    """Holds its whole encoder. The arrays are in base 64, as a list of numbers is far larger."""

    kind: ClassVar[str] = "tfidf"
    terms: str = ""  # one to a line
    weights: str = ""
    directions: str = ""

    @classmethod
    def of(cls, name: str, tfidf: Tfidf) -> TfidfColumn:
        arrays = (tfidf.weights.astype("<f4"), tfidf.directions)
        stored = (b64encode(array.tobytes()).decode() for array in arrays)
        return cls(name, tfidf.directions.shape[1], "\n".join(tfidf.terms), *stored)

    def __post_init__(self) -> None:
        super().__post_init__()
        terms, weights = self._tfidf.terms, self._tfidf.weights
        if not (len(set(terms)) == len(terms) == len(weights) and (np.abs(weights) < 1e3).all()):
            raise ValueError(f"the terms of {self.name!r} do not match their weights")

    @cached_property
    def _tfidf(self) -> Tfidf:
        terms = self.terms.split("\n")
        weights = np.frombuffer(b64decode(self.weights, validate=True), "<f4")
        directions = np.frombuffer(b64decode(self.directions, validate=True), np.int8)
        return Tfidf(terms, weights, directions.reshape(len(terms), self.width))

    def encode(self, cells: Cells) -> np.ndarray:
        cells.advance(0)
        vectors = self._tfidf.embed(_texts(cells))
        cells.advance(len(vectors))
        return vectors


def texts_of(values: pa.Array) -> list[str]:
    """A missing text is the empty one."""
    texts = without_missing(as_text(values)).fill_null("").to_pylist()
    return [text.replace("\r\n", "\n") for text in texts]


def _texts(cells: Cells) -> list[str]:
    if is_opaque(cells.values) and cells.values.null_count < len(cells.values):
        raise InputError(
            f"Column {quoted(cells.name)} of {cells.spelling.table.source} holds lists, records "
            "or bytes where text is wanted. Give it one text for each row."
        )
    return texts_of(cells.values)


@dataclass(frozen=True)
class ImageColumn(PretrainedColumn):
    kind: ClassVar[str] = IMAGE

    def encode(self, cells: Cells) -> np.ndarray:
        return _encode_images(cells, self._embed if self.encoder else _only_decoded)


def _encode_images(cells: Cells, embed: Embed) -> np.ndarray:
    faults: dict[int, str] = {}

    def contents() -> Iterator[bytes | None]:
        for row, cell in enumerate(cells.values):
            image = image_in(cell.as_py())
            content = None if image is None else read_image(image, cells.spelling.table.folder)
            if isinstance(content, str) or (content is None and cells.alone):
                faults[row], content = content or "missing", None
            yield content

    result = embed(contents(), cells)
    faults |= result.faults
    for fault in dict.fromkeys(faults.values()):
        rows = sorted(row for row in faults if faults[row] == fault)
        names = (name_of(cells.values[row].as_py()) for row in rows)
        cells.reject(rows, f"images that are {fault}", names)
    return result.vectors


def _only_decoded(contents: Iterator[bytes | None], cells: Cells) -> Embedded:
    result = Embedded.empty((len(cells.values), 1))
    for block in in_blocks(contents, 32, lambda count: None):
        for row, fault in zip(block, faults_of(list(block.values())), strict=True):
            if fault:
                result.faults[row] = fault
            else:
                result.vectors[row] = 0
    return result


@dataclass(frozen=True)
class NetworkColumn(_Block):
    """Texts or images for a network that is trained on them. `encoder` names its start.

    `reader` gathers them while training. Then it is the network, which the model stores.
    """

    kind: ClassVar[str] = "network"
    reads: str = IMAGE
    encoder: str = ""
    reader: Keyed | None = field(default=None, compare=False, metadata={"stored": False})

    def encode(self, cells: Cells) -> np.ndarray:
        return (_encode_images if self.reads == IMAGE else _encode_texts)(cells, self._embed)

    def _embed(self, contents: Iterator[bytes | None], cells: Cells) -> Embedded:
        assert self.reader is not None
        return self.reader.embed(contents, (len(cells.values), self.width), cells.advance)


def holds(column: Column) -> str:
    """The kind of cell that a column reads, whatever turns it into numbers."""
    if isinstance(column, NetworkColumn):
        return column.reads
    return TEXT if isinstance(column, TfidfColumn) else column.kind


@dataclass(frozen=True)
class EmbeddingColumn(_Block):
    kind: ClassVar[str] = "embedding"

    def encode(self, cells: Cells) -> np.ndarray:
        vectors, wrong = read_vectors(cells.values, self.width)
        if not cells.training and wrong.any() and np.isnan(vectors).all():
            width = usual_width(cells.values)
            if width > 1 and width != self.width:
                raise InputError(
                    f"Column {quoted(cells.name)} of {cells.spelling.table.source} holds lists of "
                    f"{width} numbers, but in training they had {self.width}. "
                    "Embed the rows as in training."
                )
        wrong = np.isnan(vectors[:, 0]) if cells.alone else wrong
        what = f"cells that are not a list of {self.width} finite numbers"
        cells.reject(np.flatnonzero(wrong).tolist(), what, texts_at(cells.values, wrong))
        return vectors
