"""The official CIFAR-10 and CIFAR-100 archives, python or binary version, packed or unpacked."""

from __future__ import annotations

import io
import pickle
import tarfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
import pyarrow as pa

from everyclass.data.split.long_tail import LABEL, Part, Parts
from everyclass.errors import InputError, listed
from everyclass.io.streams import File, reading

_SHAPE, _PIXELS = (3, 32, 32), 3072
_IMAGES_PER_CHUNK = 2048
_BATCHES = tuple(f"data_batch_{number}" for number in range(1, 6))
_REMEDY = "Download the archive again from https://www.cs.toronto.edu/~kriz/cifar.html."


@dataclass(frozen=True)
class _Layout:
    folder: str
    names: str  # the file of class names
    training: tuple[str, ...]
    test: str
    key_prefix: str = ""
    label_bytes: int = 0  # ahead of each image in a binary file; the last is the fine label


_LAYOUTS = (
    _Layout("cifar-10-batches-py", "batches.meta", _BATCHES, "test_batch"),
    _Layout("cifar-100-python", "meta", ("train",), "test", key_prefix="fine_"),
    _Layout(
        "cifar-10-batches-bin",
        "batches.meta.txt",
        tuple(f"{batch}.bin" for batch in _BATCHES),
        "test_batch.bin",
        label_bytes=1,
    ),
    _Layout("cifar-100-binary", "fine_label_names.txt", ("train.bin",), "test.bin", label_bytes=2),
)


Opener = Callable[[str], Any]


def open_cifar(path: Path, name: str) -> Parts | None:
    """None if `path` is neither a tar archive nor a folder that one was unpacked into."""
    with reading(name):
        if path.is_dir():
            return _open_folder(path, name)
        if path.is_file() and File(path, name).start[257:262] == b"ustar":
            return _open_archive(path, name)
    return None


def _open_folder(path: Path, name: str) -> Parts | None:
    below = [layout.folder for layout in _LAYOUTS if (path / layout.folder).is_dir()]
    if len(below) > 1:
        raise InputError(f"{name} holds several data sets: {listed(below)}. Give one of them.")
    folder = path.joinpath(*below)
    layout = _layout_of([entry.name for entry in folder.iterdir() if entry.is_file()], name)
    if layout is None:
        return None
    return _Reader(layout, lambda file: (folder / file).open("rb"), name).parts()


def _open_archive(path: Path, name: str) -> Parts:
    try:
        with tarfile.open(path) as archive:
            members = {PurePosixPath(entry.name).name: entry for entry in archive if entry.isfile()}
    except tarfile.TarError as error:
        raise InputError(f"Cannot read {name}: {error}. {_REMEDY}") from error
    if (layout := _layout_of(members, name)) is None:
        raise InputError(
            f"{name} is an archive, but not the python or binary version of CIFAR-10 or "
            "CIFAR-100. Unpack it, and give the folder or the table in it."
        )

    @contextmanager
    def member(file: str) -> Iterator[IO[bytes] | None]:
        with tarfile.open(path) as archive:
            yield archive.extractfile(members[file])

    return _Reader(layout, member, name).parts()


def _layout_of(files: Collection[str], name: str) -> _Layout | None:
    for layout in _LAYOUTS:
        missing = [file for file in (*layout.training, layout.test) if file not in files]
        if layout.names in files and len(missing) <= len(layout.training):
            if missing:
                raise InputError(f"{name} looks like CIFAR but lacks {listed(missing)}. {_REMEDY}")
            return layout
    return None


class _Reader:
    """Holds one of the archive's files at a time."""

    def __init__(self, layout: _Layout, opener: Opener, name: str) -> None:
        self.layout, self.opener, self.name = layout, opener, name
        with self._opened(layout.names) as stream:
            if layout.label_bytes:
                names = stream.read().split()
            else:
                names = load_record(stream)[f"{layout.key_prefix}label_names"]
            self.classes = tuple(map(as_str, names))
            if len(set(self.classes)) < max(2, len(self.classes)):
                raise ValueError("it does not list the classes")

    def parts(self) -> Parts:
        training, test = self._part(self.layout.training), self._part((self.layout.test,))
        return Parts(self.classes, ("image", LABEL), training, test)

    def _part(self, files: tuple[str, ...]) -> Part:
        codes = np.concatenate([self._batch(file)[0] for file in files])
        return Part(codes, partial(self._rows, files))

    def _rows(self, files: tuple[str, ...], wanted: np.ndarray) -> Iterator[dict[str, pa.Array]]:
        for file in files:
            pixels = self._batch(file)[1]
            rows, wanted = np.flatnonzero(wanted[: len(pixels)]), wanted[len(pixels) :]
            for start in range(0, len(rows), _IMAGES_PER_CHUNK):
                yield {"image": _as_png(pixels[rows[start : start + _IMAGES_PER_CHUNK]])}

    def _batch(self, file: str) -> tuple[np.ndarray, np.ndarray]:
        """Class codes, and a row of pixels for each."""
        with self._opened(file) as stream:
            if label_bytes := self.layout.label_bytes:
                content = np.frombuffer(stream.read(), np.uint8)
                if len(content) % (label_bytes + _PIXELS):
                    raise ValueError("it ends in the middle of an image")
                records = content.reshape(-1, label_bytes + _PIXELS)
                labels, pixels = records[:, label_bytes - 1], records[:, label_bytes:]
            else:
                record = load_record(stream)
                labels, pixels = record[f"{self.layout.key_prefix}labels"], record["data"]
            codes = np.array(labels, np.int64)
            if not isinstance(pixels, np.ndarray) or pixels.shape != (*codes.shape, _PIXELS):
                raise ValueError(f"it does not hold {_PIXELS:,} bytes for each label")
            if ((codes < 0) | (codes >= len(self.classes))).any():
                raise ValueError(f"it has labels beyond the {len(self.classes)} classes")
            return codes, pixels

    @contextmanager
    def _opened(self, file: str) -> Iterator[IO[bytes]]:
        place = f"{file} in {self.name}"
        with reading(place), self.opener(file) as stream:
            try:
                yield stream
            except (ValueError, TypeError, KeyError, OverflowError, tarfile.TarError) as error:
                cause = f"it has no entry {error}" if isinstance(error, KeyError) else error
                raise InputError(f"Cannot read {place}: {cause}. {_REMEDY}") from error


def _as_png(pixels: np.ndarray) -> pa.Array:
    from PIL import Image

    files = [io.BytesIO() for _ in pixels]
    for file, image in zip(files, pixels.reshape(-1, *_SHAPE).transpose(0, 2, 3, 1), strict=True):
        Image.fromarray(image).save(file, "PNG", compress_level=1)
    return pa.array([file.getvalue() for file in files], pa.binary())


class _Recorded:
    """Stands in for numpy's array and dtype, whose own unpickling trusts its input."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _bytes_of(text: str, _encoding: str) -> bytes:
    return text.encode("latin-1")


_STAND_INS = {
    ("numpy.core.multiarray", "_reconstruct"): _Recorded,
    ("numpy._core.multiarray", "_reconstruct"): _Recorded,
    ("numpy", "ndarray"): _Recorded,
    ("numpy", "dtype"): _Recorded,
    ("_codecs", "encode"): _bytes_of,  # how Python 3 writes bytes for Python 2
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _STAND_INS:
            raise ValueError(f"it asks to run {module}.{name}, which is refused")
        return _STAND_INS[module, name]


def load_record(stream: IO[bytes]) -> dict[str, Any]:
    """A pickled dict, with text for keys. Raises ValueError on anything else."""
    try:
        # Python 2 wrote text and pixels alike as `str`.
        record = _Unpickler(stream, encoding="bytes").load()
        return {
            as_str(key): _array(value) if isinstance(value, _Recorded) else value
            for key, value in record.items()
        }
    except (pickle.UnpicklingError, AttributeError, LookupError, TypeError, MemoryError) as error:
        raise ValueError(f"it is no pickle of arrays ({error})") from error


def as_str(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _array(recorded: _Recorded) -> np.ndarray:
    _version, shape, dtype, is_column_major, content = recorded.state
    if as_str(dtype.arguments[0]) != "u1":
        raise ValueError("it holds an array that is not of bytes")
    return np.frombuffer(content, np.uint8).reshape(shape, order="F" if is_column_major else "C")
