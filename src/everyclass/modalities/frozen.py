"""A frozen encoder behind the cache: contents in, vectors out."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from everyclass.errors import InputError
from everyclass.modalities.cache import Cache, Entry, key_of
from everyclass.modalities.hub import Pin
from everyclass.placement import requested_device, shared
from everyclass.settings import PRECISION

if TYPE_CHECKING:
    from everyclass.modalities.base import Modality

# An entry, or what is wrong with the content, as in "images that are ...".
Outcome = Entry | str
Contents = Iterable[bytes | None]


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


class Framing(NamedTuple):
    """What an encoder is shown: by default a text's start, or a whole image at its usual size.

    `later_windows` shows that many more of a text's windows instead. Their vectors are added up,
    each by how full it is. The others are as in `ImageColumn`.
    """

    later_windows: int = 0
    own_processor: bool = False
    side: int = 0
    white: float = 0.0


PLAIN = Framing()


class Encoder(Protocol):
    def embed(self, contents: Sequence[bytes], framing: Framing) -> Iterator[tuple[int, Outcome]]:
        """The position and outcome of each content, in any order."""


class FrozenEncoder:
    """An encoder behind the cache. Its network is loaded only when something is not there."""

    def __init__(self, pin: Pin, modality: Modality, framing: Framing = PLAIN) -> None:
        self.pin, self.modality, self.framing = pin, modality, framing
        changes = "".join(f" {name}={v}" for name, v in framing._asdict().items() if v)
        self._cache = Cache(pin.name, f"{modality.name} {pin.revision} {modality.version}{changes}")

    @property
    def width(self) -> int:
        (outcome,) = self._outcomes([self.modality.sample], lambda count: None)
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
        for present in in_blocks(contents, self.modality.block, advance):
            outcomes = shared(partial(self._share, len(present), advance), list(present.values()))
            made = zip(present.values(), outcomes, strict=True)  # some by other ranks
            self._cache.remember((key_of(c), one) for c, one in made if isinstance(one, Entry))
            for row, outcome in zip(present, outcomes, strict=True):
                if isinstance(outcome, str):
                    result.faults[row] = outcome
                elif len(outcome.vector) != shape[1]:
                    raise InputError(
                        f"The encoder {self.pin.name} gives {len(outcome.vector)} numbers, but "
                        f"the model expects {shape[1]}. Restore the model, or fit it again."
                    )
                else:
                    result.vectors[row], result.truncated[row] = outcome
        return result

    def _share(self, of: int, advance: Callable[[int], None], mine: list[bytes]) -> list[Outcome]:
        outcomes = self._outcomes(mine, advance)
        advance(of - len(mine))  # other ranks have done those meanwhile
        return outcomes

    def _outcomes(self, contents: list[bytes], advance: Callable[[int], None]) -> list[Outcome]:
        keys = [key_of(content) for content in contents]
        known: dict[bytes, Outcome] = dict(self._cache.get(keys))
        new = {k: content for k, content in zip(keys, contents, strict=True) if k not in known}
        advance(len(keys) - len(new))
        if new:
            new_keys = list(new)
            with self.modality.running(self.pin.name):
                network = loaded_encoder(self.pin, self.modality)
                for position, outcome in network.embed(list(new.values()), self.framing):
                    if isinstance(outcome, Entry) and not np.isfinite(outcome.vector).all():
                        raise ValueError("it gives numbers that are not finite")
                    known[new_keys[position]] = outcome
                    advance(1)
            self._cache.put({k: entry for k in new if isinstance(entry := known[k], Entry)})
        return [known[key] for key in keys]


frozen_encoder = lru_cache(maxsize=16)(FrozenEncoder)  # so that a cache at fault warns once


def loaded_encoder(pin: Pin, modality: Modality) -> Encoder:
    """Shared, so that several columns and many calls of `predict` load a network once."""
    return _loaded(pin, modality, os.environ.get(PRECISION), requested_device())


@lru_cache(maxsize=3)
def _loaded(pin: Pin, modality: Modality, precision: str | None, device: str) -> Encoder:
    """A loaded network has its weights in one precision, on one device."""
    return modality.encoder(modality.folder_of(pin))
