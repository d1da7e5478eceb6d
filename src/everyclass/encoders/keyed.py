"""Texts and images for a network that is trained on them, in place of a frozen encoder.

Their first features are a key made from the content. While training, the key finds the content
in a store. Afterwards the network's scores follow it.
"""

from __future__ import annotations

import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import IO, Any, Protocol

import numpy as np

from everyclass.encoders.cache import VARIABLE, cache_folder, key_of
from everyclass.encoders.frozen import Embedded, in_blocks
from everyclass.errors import InputError

KEY_WIDTH = 3  # numbers of 24 bits, which float32 holds exactly
_BLOCK = 64
Size = tuple[int, int]


class StoredNetwork(Protocol):
    def scores(self, items: Any) -> np.ndarray: ...

    def arrays(self) -> dict[str, np.ndarray]: ...


def _key(content: bytes) -> list[int]:
    digest = key_of(content)
    return [int.from_bytes(digest[3 * part : 3 * part + 3]) for part in range(KEY_WIDTH)]


class Keyed(ABC):
    """`size` is the width and height that images are scaled to, and None for texts."""

    size: Size | None = None

    def embed(
        self,
        contents: Iterable[bytes | None],
        shape: tuple[int, int],
        advance: Callable[[int], None],
    ) -> Embedded:
        result = Embedded.empty(shape)
        for present in in_blocks(contents, _BLOCK, advance):
            items = dict(zip(present, self._decoded(list(present.values())), strict=True))
            if self.size:
                result.faults.update({r: why for r, why in items.items() if isinstance(why, str)})
            if rows := [row for row in items if row not in result.faults]:
                result.vectors[rows, :KEY_WIDTH] = [_key(present[row]) for row in rows]
                self._receive([items[row] for row in rows], rows, result)
            advance(len(present))
        return result

    def _decoded(self, contents: list[bytes]) -> Sequence[Any]:
        if self.size is None:
            return [content.decode() for content in contents]
        from everyclass.encoders.pictures import decode_all

        return decode_all(contents, self.size)

    @abstractmethod
    def _receive(self, items: list[Any], rows: list[int], result: Embedded) -> None: ...


class Store(Keyed):
    """Keeps each distinct text or image once."""

    def __init__(self) -> None:
        self._positions: dict[bytes, int] = {}

    def __len__(self) -> int:
        return len(self._positions)

    def positions(self, keys: np.ndarray) -> np.ndarray:
        return np.fromiter((self._positions[key.tobytes()] for key in keys), np.int64, len(keys))

    def _receive(self, items: list[Any], rows: list[int], result: Embedded) -> None:
        for item, key in zip(items, map(np.ndarray.tobytes, result.vectors[rows]), strict=True):
            if key not in self._positions:
                self._append(item)
                self._positions[key] = len(self)

    @abstractmethod
    def _append(self, item: Any) -> None: ...

    @abstractmethod
    def take(self, positions: np.ndarray) -> Any: ...


class TextStore(Store):
    def __init__(self) -> None:
        super().__init__()
        self.texts: list[str] = []
        self.paraphrases: dict[str, list[str]] = {}

    def _append(self, item: str) -> None:
        self.texts.append(item)

    def take(self, positions: np.ndarray) -> list[str]:
        return [self.texts[position] for position in positions.tolist()]


class ImageStore(Store):
    """Decoded pixels in a nameless file, so that memory does not grow with their number."""

    size: Size

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size, self.bytes_each = size, 3 * size[0] * size[1]
        self._file = _scratch_file()
        weakref.finalize(self, self._file.close)

    def _append(self, item: np.ndarray) -> None:
        try:
            self._file.seek(len(self) * self.bytes_each)
            rest = memoryview(item.tobytes())
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise InputError(
                f"Cannot keep the decoded images on disk after {len(self):,} of them: "
                f"{error.strerror}. Each takes {self.bytes_each:,} bytes. Free some space, name a "
                f"folder on a larger disk in {VARIABLE}, or lower --image-size."
            ) from error

    def take(self, positions: np.ndarray) -> np.ndarray:
        pixels = np.empty((len(positions), self.size[1], self.size[0], 3), np.uint8)
        for image, position in zip(pixels, positions.tolist(), strict=True):
            self._file.seek(position * self.bytes_each)
            self._file.readinto(image)  # type: ignore[attr-defined]
        return pixels


def _scratch_file() -> IO[bytes]:
    """Beside the cache if it can be, since the usual place for temporary files may be memory."""
    if folder := cache_folder():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            return tempfile.TemporaryFile(buffering=0, dir=folder)
    return tempfile.TemporaryFile(buffering=0)


class TrainedEncoder(Keyed):
    def __init__(self, network: StoredNetwork, size: Size | None) -> None:
        self.network, self.size = network, size

    def _receive(self, items: list[Any], rows: list[int], result: Embedded) -> None:
        scores = self._scores(np.stack(items) if self.size else items)
        if scores.shape != result.vectors[rows, KEY_WIDTH:].shape:
            raise InputError("The model's network does not fit its classes. Fit it again.")
        result.vectors[rows, KEY_WIDTH:] = scores
        if self.size is None:
            result.truncated[rows] = self.network.truncated(items)  # type: ignore[attr-defined]

    def scored(self, keys: np.ndarray, store: Store) -> np.ndarray:
        """The keys of stored rows, each followed by its scores."""
        blocks = np.array_split(store.positions(keys), len(keys) // _BLOCK + 1)
        scores = np.concatenate([self._scores(store.take(block)) for block in blocks])
        return np.hstack([keys, scores])

    def _scores(self, items: Any) -> np.ndarray:
        return np.nan_to_num(self.network.scores(items), nan=0, posinf=1e4, neginf=-1e4)
