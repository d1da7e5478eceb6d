"""An encoder behind the cache. Its network is loaded only when something is not there."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Protocol

import numpy as np

from everyclass.encoders.cache import Cache, Entry, key_of
from everyclass.encoders.source import IMAGE, TEXT, Source, require_extra, running
from everyclass.errors import InputError

# Raise this when the same content would get another vector, so that older entries go unused.
_RECIPE = 1
# Texts are many, so that sorting them by length pays. Images are few, as each may be large.
_BLOCK = {TEXT: 2048, IMAGE: 32}
_SAMPLE = {TEXT: b"", IMAGE: b"P6 1 1 255 \x80\x80\x80"}

# An entry, or what is wrong with the content, as in "images that are ...".
Outcome = Entry | str


class Network(Protocol):
    def embed(self, contents: Sequence[bytes]) -> Iterator[tuple[int, Outcome]]:
        """The position and outcome of each content, in any order."""


@dataclass(frozen=True)
class Embedded:
    vectors: np.ndarray  # of unit length; NaN where the content is absent or broken
    truncated: np.ndarray
    faults: dict[int, str]

    @classmethod
    def empty(cls, shape: tuple[int, int]) -> Embedded:
        return cls(np.full(shape, np.nan, np.float32), np.zeros(shape[0], bool), {})


def in_blocks(
    contents: Iterable[bytes | None], size: int, advance: Callable[[int], None]
) -> Iterator[dict[int, bytes]]:
    """The contents that are there, by row. `advance` hears of those that are not."""
    numbered = enumerate(contents)
    while block := list(islice(numbered, size)):
        present = {row: content for row, content in block if content is not None}
        advance(len(block) - len(present))
        yield present


class FrozenEncoder:
    def __init__(self, source: Source, kind: str) -> None:
        self.source, self.kind = source, kind
        self._cache = Cache(source.name, f"{kind} {source.revision} {_RECIPE}")

    @property
    def width(self) -> int:
        (outcome,) = self._outcomes([_SAMPLE[self.kind]], lambda count: None)
        assert isinstance(outcome, Entry)
        return len(outcome.vector)

    def embed(
        self,
        contents: Iterable[bytes | None],
        shape: tuple[int, int],
        advance: Callable[[int], None] = lambda count: None,
    ) -> Embedded:
        """`contents` are UTF-8 texts or image files. Only a block of them is held at a time."""
        result = Embedded.empty(shape)
        for present in in_blocks(contents, _BLOCK[self.kind], advance):
            outcomes = self._outcomes(list(present.values()), advance)
            for row, outcome in zip(present, outcomes, strict=True):
                if isinstance(outcome, str):
                    result.faults[row] = outcome
                elif len(outcome.vector) != shape[1]:
                    raise InputError(
                        f"The encoder {self.source.name} gives {len(outcome.vector)} numbers, but "
                        f"the model expects {shape[1]}. Restore the model, or fit it again."
                    )
                else:
                    result.vectors[row], result.truncated[row] = outcome
        return result

    def _outcomes(self, contents: list[bytes], advance: Callable[[int], None]) -> list[Outcome]:
        keys = [key_of(content) for content in contents]
        known: dict[bytes, Outcome] = dict(self._cache.get(keys))
        new = {k: content for k, content in zip(keys, contents, strict=True) if k not in known}
        if new and self.kind == IMAGE and "_network" not in vars(self):
            # Broken files are never cached, and are no reason to load the network.
            broken = {k: why for k, why in zip(new, faults_of([*new.values()]), strict=True) if why}
            known |= broken
            new = {key: content for key, content in new.items() if key not in broken}
        advance(len(keys) - len(new))
        if new:
            new_keys = list(new)
            with running(self.source.name, self.kind):
                for position, outcome in self._network.embed(list(new.values())):
                    if isinstance(outcome, Entry) and not np.isfinite(outcome.vector).all():
                        raise ValueError("it gives numbers that are not finite")
                    known[new_keys[position]] = outcome
                    advance(1)
            self._cache.put({k: entry for k in new if isinstance(entry := known[k], Entry)})
        return [known[key] for key in keys]

    @cached_property
    def _network(self) -> Network:
        require_extra(self.kind)
        return _load(self.source.folder(self.kind), self.kind)


def faults_of(images: Sequence[bytes]) -> list[str | None]:
    """What is wrong with each image file, found without an encoder."""
    from everyclass.encoders.pictures import decode_all

    return [outcome if isinstance(outcome, str) else None for outcome in decode_all(images, (8, 8))]


def _load(folder: Path, kind: str) -> Network:
    if kind == TEXT:
        from everyclass.encoders.text import TextNetwork

        return TextNetwork(folder)
    from everyclass.encoders.image import ImageNetwork

    return ImageNetwork(folder)


@lru_cache(maxsize=3)
def frozen_encoder(source: Source, kind: str) -> FrozenEncoder:
    """Shared, so that several columns and many calls of `predict` load a network once."""
    return FrozenEncoder(source, kind)
