"""What texts and images have in common: the protocol of a modality, and the ways to encode it."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa

from everyclass.errors import InputError, first_sentence
from everyclass.io.cells import matches
from everyclass.io.spelling import Cells
from everyclass.io.table import MAX_COLUMNS
from everyclass.modalities import hub
from everyclass.modalities.cache import Cache, Entry, key_of
from everyclass.modalities.hub import Pin
from everyclass.settings import PRECISION, Settings

if TYPE_CHECKING:
    import torch

    from everyclass.nn.device import Views

# Raise this when the same content would get another vector, so that older entries go unused.
_RECIPE = 1
# An entry, or what is wrong with the content, as in "images that are ...".
Outcome = Entry | str
Size = tuple[int, int]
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


class Encoder(Protocol):
    def embed(self, contents: Sequence[bytes]) -> Iterator[tuple[int, Outcome]]:
        """The position and outcome of each content, in any order."""


class Modality(ABC):
    """A kind of cell that an encoder or a network reads.

    `extra` installs `library`, and `section` holds its settings. A frozen encoder gets `block`
    contents at a time, and shows its width on `sample`. Cells may name files that end in `suffix`.
    `stored_part` is an array that only its own trained networks store.
    """

    name: ClassVar[str]
    default_encoder: ClassVar[str]
    extra: ClassVar[str]
    library: ClassVar[str]
    block: ClassVar[int]
    sample: ClassVar[bytes]
    stored_part: ClassVar[str]
    section: ClassVar[str] = ""
    suffix: ClassVar[str] = ""
    without_download: ClassVar[str] = ""

    @property
    @abstractmethod
    def columns(self) -> Sequence[type[Any]]:
        """Its kinds of column, the pretrained one first."""

    @abstractmethod
    def holds(self, cells: pa.Array, folder: Path) -> bool:
        """Whether these cells are of its kind. Their paths start at `folder`."""

    @abstractmethod
    def encode(self, cells: Cells, embed: Callable[[Contents], Embedded] | None) -> np.ndarray:
        """Hand the cells' contents to `embed`. With none, give one feature: 0, or NaN for a gap."""

    @abstractmethod
    def is_encoder(self, folder: Path) -> bool: ...

    @abstractmethod
    def encoder(self, folder: Path) -> Encoder: ...

    @abstractmethod
    def store(self, settings: Settings, start: Any) -> Store:
        """Where contents wait for a network that starts from a folder, a name or a module."""

    @abstractmethod
    def restore(self, arrays: dict[str, np.ndarray]) -> TrainedEncoder: ...

    @abstractmethod
    def decode(
        self, contents: Sequence[bytes], size: Size | None
    ) -> tuple[list[Any], dict[int, str]]:
        """The sound contents as a network takes them, and what is wrong with the others."""

    def names_files(self, text: pa.Array) -> bool:
        return bool(self.suffix and len(text)) and matches(text, f".*{self.suffix}").mean() >= 0.8

    def require(self) -> None:
        hub.require_extra(self.extra, self.library, self.without_download)

    def running(self, name: object) -> AbstractContextManager[None]:
        remedy = f"or give --encoder another, such as {self.default_encoder}"
        return hub.running(f"{name} as an encoder of {self.extra}", remedy)

    def find(self, name: str) -> tuple[Pin, Path]:
        """Pin what `--encoder` names to its present revision."""
        if name and (folder := Path(name).expanduser()).is_dir():
            return hub.pin_folder(folder), folder
        if not hub.is_hub_name(name):
            raise InputError(
                f"--encoder {name} is neither a folder nor a name on the Hugging Face hub. "
                f"Give the encoder's folder, or a name such as {self.default_encoder}."
            )
        folder = self.download(name, None)
        return Pin(name, folder.name), folder

    def download(self, name: str, revision: str | None) -> Path:
        self.require()
        try:
            return hub.snapshot(name, revision)
        except Exception as error:  # the hub's errors share no base class with those of its client
            remedy = "Check the network, or copy the encoder into the Hugging Face cache"
            if revision is None:
                remedy = "Check the name and the network, give --encoder a folder that holds it"
                remedy += self.without_download
            raise InputError(
                f"Cannot download the encoder {name}: {first_sentence(error)}. {remedy}."
            ) from error


class FrozenEncoder:
    """An encoder behind the cache. Its network is loaded only when something is not there."""

    def __init__(self, pin: Pin, modality: Modality) -> None:
        self.pin, self.modality = pin, modality
        self._cache = Cache(pin.name, f"{modality.name} {pin.revision} {_RECIPE}")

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
            outcomes = self._outcomes(list(present.values()), advance)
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

    def _outcomes(self, contents: list[bytes], advance: Callable[[int], None]) -> list[Outcome]:
        keys = [key_of(content) for content in contents]
        known: dict[bytes, Outcome] = dict(self._cache.get(keys))
        new = {k: content for k, content in zip(keys, contents, strict=True) if k not in known}
        if new and "_network" not in vars(self):
            # Broken files are never cached, and are no reason to load the network.
            faults = self.modality.decode([*new.values()], None)[1]
            broken = {key: faults[at] for at, key in enumerate(new) if at in faults}
            known |= broken
            new = {key: content for key, content in new.items() if key not in broken}
        advance(len(keys) - len(new))
        if new:
            new_keys = list(new)
            with self.modality.running(self.pin.name):
                for position, outcome in self._network.embed(list(new.values())):
                    if isinstance(outcome, Entry) and not np.isfinite(outcome.vector).all():
                        raise ValueError("it gives numbers that are not finite")
                    known[new_keys[position]] = outcome
                    advance(1)
            self._cache.put({k: entry for k in new if isinstance(entry := known[k], Entry)})
        return [known[key] for key in keys]

    @cached_property
    def _network(self) -> Encoder:
        self.modality.require()
        folder = self.pin.own_folder() or self.modality.download(self.pin.name, self.pin.revision)
        return self.modality.encoder(folder)


def frozen_encoder(pin: Pin, modality: Modality) -> FrozenEncoder:
    """Shared, so that several columns and many calls of `predict` load a network once."""
    return _shared_encoder(pin, modality, os.environ.get(PRECISION))


@lru_cache(maxsize=3)
def _shared_encoder(pin: Pin, modality: Modality, precision: str | None) -> FrozenEncoder:
    """A loaded network has its weights in one precision."""
    return FrozenEncoder(pin, modality)


@dataclass(frozen=True)
class BlockColumn:
    """A column that gives `width` features, none of which means much alone."""

    name: str
    width: int = 1

    def __post_init__(self) -> None:
        if not 1 <= self.width <= MAX_COLUMNS:
            raise ValueError(f"{self.name!r} has an impossible width")

    @cached_property
    def features(self) -> dict[str, int]:
        return {f"{self.name} ({dimension + 1})": 0 for dimension in range(self.width)}


@dataclass(frozen=True)
class PretrainedColumn(BlockColumn):
    """It has no encoder while it is only guessed, which is how `inspect` reads it."""

    kind: ClassVar[str]
    modality: ClassVar[Modality]
    encoder: str = ""
    revision: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoder or self.revision or self.width > 1:
            Pin(self.encoder, self.revision)

    def encode(self, cells: Cells) -> np.ndarray:
        def embed(contents: Contents) -> Embedded:
            encoder = frozen_encoder(Pin(self.encoder, self.revision), self.modality)
            return encoder.embed(contents, (len(cells.values), self.width), cells.advance)

        return self.modality.encode(cells, embed if self.encoder else None)


class Store(ABC):
    """Keeps each distinct content once, under its key, until a network is trained on them.

    `size` is the width and height that images are scaled to.
    """

    size: Size | None = None

    def __init__(self, start: Any) -> None:
        self.start = start
        self._positions: dict[bytes, int] = {}

    def __len__(self) -> int:
        return len(self._positions)

    def positions(self, keys: np.ndarray) -> np.ndarray:
        return np.fromiter((self._positions[key.tobytes()] for key in keys), np.int64, len(keys))

    def add(self, items: Sequence[Any], keys: np.ndarray) -> None:
        for item, key in zip(items, map(np.ndarray.tobytes, keys), strict=True):
            if key not in self._positions:
                self._append(item)
                self._positions[key] = len(self)

    @abstractmethod
    def _append(self, item: Any) -> None: ...

    @abstractmethod
    def take(self, positions: np.ndarray) -> Any: ...

    @abstractmethod
    def training(self, job: Job) -> Training: ...


@dataclass(frozen=True, eq=False)
class Job:
    """`keys` are those of all rows, of which `pool` have no label. A process takes `batch` rows at
    a time. `weights` is where to start: a file, or an earlier model's network.
    """

    settings: Settings
    keys: np.ndarray
    pool: np.ndarray
    n_classes: int
    device: torch.device
    batch: int
    weights: Path | StoredNetwork | None


@dataclass(frozen=True, eq=False)
class Training:
    """A network that is ready for the loop, with the settings that its modality fills in.

    Kept pool rows come in multiples of `pool_multiple`. `extras` are what it trains on besides
    the rows, and `finish` gives the result and its warnings.
    """

    scorer: torch.nn.Module
    views: Views
    settings: Settings
    finish: Callable[[], tuple[TrainedEncoder, list[str]]]
    pool_multiple: int = 1
    extras: Sequence[str] = ()
    while_running: Callable[[], AbstractContextManager[Any]] = nullcontext


class StoredNetwork(Protocol):
    def scores(self, items: Any) -> np.ndarray: ...

    def truncated(self, items: Any) -> np.ndarray: ...

    def arrays(self) -> dict[str, np.ndarray]: ...


@dataclass(eq=False)
class TrainedEncoder:
    network: StoredNetwork
    size: Size | None = None

    def scores(self, items: Any) -> np.ndarray:
        return np.nan_to_num(self.network.scores(items), nan=0, posinf=1e4, neginf=-1e4)

    def stored_scores(self, store: Store, keys: np.ndarray) -> np.ndarray:
        blocks = np.array_split(store.positions(keys), len(keys) // 64 + 1)
        return np.concatenate([self.scores(store.take(block)) for block in blocks])
