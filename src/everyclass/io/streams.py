"""A user's file as bytes or text that can be read again, whether piped or compressed."""

from __future__ import annotations

import atexit
import bz2
import codecs
import gzip
import io
import lzma
import os
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from everyclass.errors import InputError, choices_hint

_SNIFFED_BYTES = 1 << 20
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# The first byte that is not UTF-8 may come a million lines in, so the choice is made per byte.
codecs.register_error("everyclass-cp1252", _as_windows_1252)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn the ways in which a file can be unreadable into the product's own error."""
    try:
        yield
    except PermissionError as error:
        raise InputError(f"Cannot read {name}: permission denied. Check its owner.") from error
    except UnicodeError as error:
        raise InputError(
            f"Cannot read {name} as text: {error}. Name its encoding with --encoding."
        ) from error
    except _DAMAGE as error:
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise InputError(
            f"Cannot read {name}: {cause}. It may be damaged or cut off; save or copy it again."
        ) from error


class File:
    def __init__(self, path: str | os.PathLike[str], name: str) -> None:
        self.name = name
        self.path = _readable_again(path)
        with self.path.open("rb") as stream:
            self._magic = stream.read(10)
        self._member = self._zip_member()
        with self.content() as stream:
            self.start = stream.read(_SNIFFED_BYTES)

    def content(self) -> IO[Any]:
        """The content, decompressed."""
        opened: Any
        if self._magic.startswith(b"\x1f\x8b"):
            opened = gzip.open(self.path)  # noqa: SIM115
        elif self._magic.startswith(b"BZh") and self._magic[4:] == b"1AY&SY":
            opened = bz2.open(self.path)  # noqa: SIM115
        elif self._magic.startswith(b"\xfd7zXZ"):
            opened = lzma.open(self.path)  # noqa: SIM115
        elif self._magic.startswith(b"\x28\xb5\x2f\xfd"):
            opened = io.BufferedReader(pa.input_stream(self.path, compression="zstd"))
        elif self._member:
            try:
                with zipfile.ZipFile(self.path) as archive:
                    opened = archive.open(self._member)
            except RuntimeError as error:  # a password, or a method that Python lacks
                raise InputError(f"Cannot read {self.name}: {error}. Unpack it first.") from error
        else:
            opened = self.path.open("rb")
        return opened

    def unpacked(self) -> File:
        """The same content in a plain file, for formats that are not read front to back."""
        if self.start.startswith(self._magic):
            return self
        with self.content() as stream:
            return File(_spool(stream), self.name)

    def text(self, encoding: str | None) -> IO[str]:
        return as_text_stream(self.content(), self.start, encoding)

    def is_windows_1252(self) -> bool:
        try:
            codecs.getincrementaldecoder("utf-8")().decode(self.start)
        except UnicodeDecodeError:
            return not _wide_encoding(self.start)
        return False

    def _zip_member(self) -> str | None:
        """The one file in a zip archive. A workbook is a zip too, and has no such file."""
        if not self._magic.startswith(b"PK\x03\x04"):
            return None
        try:
            with zipfile.ZipFile(self.path) as archive:
                names = archive.namelist()
        except NotImplementedError as error:
            raise zipfile.BadZipFile(error) from error
        if "[Content_Types].xml" in names or "mimetype" in names:
            return None
        files = [n for n in names if not n.endswith("/") and not n.startswith(("__MACOSX", "."))]
        if len(files) != 1:
            raise InputError(f"{self.name} holds {len(files)} files. Unpack it and name one.")
        return files[0]


def as_text_stream(content: IO[Any], start: bytes, encoding: str | None) -> IO[str]:
    """The content with every kind of line end as a newline, and no byte-order mark."""
    if encoding is not None:
        utf8 = codecs.lookup(encoding).name == "utf-8"
        return io.TextIOWrapper(content, "utf-8-sig" if utf8 else encoding)
    if wide := _wide_encoding(start):
        return io.TextIOWrapper(content, wide)
    return io.TextIOWrapper(content, "utf-8-sig", "everyclass-cp1252")


def _wide_encoding(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = start[0:8:2], start[1:8:2]
    if odd == bytes(4) and all(even):
        return "utf-16-le"
    return "utf-16-be" if even == bytes(4) and all(odd) else None


def _readable_again(given: str | os.PathLike[str]) -> Path:
    if given == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("Nothing is piped to standard input. Give a file in place of '-'.")
        return _spool(sys.stdin.buffer)
    path = existing_path(given)
    if path.is_file():
        return path
    with path.open("rb") as pipe:
        return _spool(pipe)


def existing_path(given: str | os.PathLike[str]) -> Path:
    path = Path(given).expanduser()
    if not os.fspath(given) or not path.exists():
        nearby = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = choices_hint(path.name, nearby, otherwise="Check the path.")
        raise InputError(f"There is no such file: {os.fspath(given)!r}. {hint}")
    return path


def _spool(stream: IO[bytes]) -> Path:
    with tempfile.NamedTemporaryFile(prefix="everyclass-", delete=False) as copy:
        atexit.register(Path(copy.name).unlink, missing_ok=True)
        shutil.copyfileobj(stream, copy)
    return Path(copy.name)
