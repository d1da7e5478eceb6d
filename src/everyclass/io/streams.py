"""A user's file as bytes or text that can be read again, whether piped or compressed."""

from __future__ import annotations

import codecs
import io
import lzma
import mmap
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TypeAlias

import pyarrow as pa

from everyclass.errors import InputError, choices_hint

Source: TypeAlias = "Path | pa.Buffer"
ZIP = b"PK\x03\x04"
_SNIFFED_BYTES = 1 << 20
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
_WIDE = ["utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_EAST_ASIAN = ["cp932", "euc-jp", "gb18030", "big5", "cp949"]
# Only to be told from the East Asian ones. Among themselves they are too easily mistaken.
_ALPHABETS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp874"]


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn the ways in which a file can be unreadable into the product's own error."""
    try:
        yield
    except PermissionError as error:
        raise InputError(f"Cannot read {name}: permission denied. Check its owner.") from error
    except UnicodeError as error:
        raise InputError(
            f"Cannot read {name} as text: {error}. Name its encoding with --encoding, or save it "
            "again as UTF-8."
        ) from error
    except _DAMAGE as error:
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise InputError(
            f"Cannot read {name}: {cause}. It may be damaged or cut off; save or copy it again."
        ) from error


class File:
    """`start` has the first bytes of the content. `encoding` is the user's word on its text."""

    def __init__(self, path: str | os.PathLike[str], name: str, encoding: str | None = None):
        self.name, self._given_encoding = name, encoding
        self._source = _readable_again(path)
        with self._stored() as stream:
            self._magic = stream.read(8)
        self._member = self._zip_member() if self._magic.startswith(ZIP) else None
        with self.content() as stream:
            self.start = stream.read(_SNIFFED_BYTES)

    def _stored(self) -> IO[bytes]:
        if isinstance(self._source, Path):
            return self._source.open("rb")
        return io.BufferedReader(pa.BufferReader(self._source))

    @contextmanager
    def content(self) -> Iterator[IO[Any]]:
        """The content, decompressed."""
        codec = next((c for m, c in _COMPRESSIONS.items() if self._magic.startswith(m)), None)
        with self._stored() as stored:
            if codec:
                yield io.BufferedReader(pa.CompressedInputStream(stored, codec))
            elif self._magic.startswith(b"\xfd7zXZ"):
                with lzma.open(stored) as stream:
                    yield stream
            elif self._member:
                with zipfile.ZipFile(stored) as archive:
                    yield self._open_member(archive, self._member)
            else:
                yield stored

    def _open_member(self, archive: zipfile.ZipFile, member: str) -> IO[bytes]:
        try:
            return archive.open(member)
        except RuntimeError as error:  # a password, or a method that Python lacks
            raise InputError(f"Cannot read {self.name}: {error}. Unpack it first.") from error

    def unpacked(self) -> Source:
        """The content as it is, for formats that are not read front to back."""
        if self.start.startswith(self._magic) and not self._member:
            return self._source
        with self.content() as stream:
            return _copied(stream)

    @cached_property
    def encoding(self) -> str:
        """Excel's Windows-1252 may be plain ASCII for a million lines, so the search goes on."""
        if self._given_encoding or b"\0" in self.start[:8]:
            return text_encoding(self.start, self._given_encoding)
        with self.content() as stream:
            blocks = iter(lambda: stream.read(_SNIFFED_BYTES), b"")
            block = next((block for block in blocks if not block.isascii()), b"")
            return text_encoding(block + stream.read(1024), None)

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        """The content with every kind of line end as a newline, and no byte-order mark."""
        with self.content() as stream, io.TextIOWrapper(stream, self.encoding) as text:
            yield text

    def _zip_member(self) -> str | None:
        """The one file in a zip archive. A workbook is a zip too, and has no such file."""
        try:
            with self._stored() as stored, zipfile.ZipFile(stored) as archive:
                names = archive.namelist()
        except NotImplementedError as error:
            raise zipfile.BadZipFile(error) from error
        if "[Content_Types].xml" in names or "mimetype" in names:
            return None
        files = [n for n in names if not n.endswith("/") and not n.startswith(("__MACOSX", "."))]
        if len(files) != 1:
            raise InputError(f"{self.name} holds {len(files)} files. Unpack it and name one.")
        return files[0]


def text_encoding(sample: bytes, given: str | None) -> str:
    """The codec for a text, which is the `given` one if there is one."""
    name = codecs.lookup(given or _detected(sample)).name
    return "utf-8-sig" if name == "utf-8" else name


def _detected(sample: bytes) -> str:
    """chardet chooses, among candidates that the bytes narrow down.

    Given all at once, it reads Excel's "don’t" as Japanese, and UTF-8 with one broken byte as
    Windows-1252. That file must be refused, or all its other accents would be garbled.
    """
    as_utf8 = codecs.getincrementaldecoder("utf-8")("replace").decode(sample)
    broken = as_utf8.count("\ufffd") - sample.count("\ufffd".encode())
    accented = len(as_utf8) - len(as_utf8.encode("ascii", "ignore"))
    if 3 * broken <= accented and b"\0" not in sample[:8]:
        return "utf-8"
    import chardet

    # In Western text, letters beyond ASCII stand alone or in pairs.
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", sample)]
    is_western = sum(run for run in runs if run > 2) <= sum(runs) / 5
    candidates = _WIDE + (["cp1252"] if is_western else _EAST_ASIAN + _ALPHABETS)
    found = chardet.detect(
        sample, max_bytes=len(sample), include_encodings=candidates, no_match_encoding=None
    )["encoding"]
    if found is None or codecs.lookup(found).name in _ALPHABETS:
        guess = f", but perhaps {found}" if found else ""
        raise UnicodeError(f"it is not a table or a text in Unicode or Windows-1252{guess}")
    return found


def _readable_again(given: str | os.PathLike[str]) -> Source:
    if given == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("Nothing is piped to standard input. Give a file in place of '-'.")
        return _copied(sys.stdin.buffer)
    path = existing_path(given)
    if path.is_file():
        return path
    with path.open("rb") as pipe:
        return _copied(pipe)


def existing_path(given: str | os.PathLike[str]) -> Path:
    path = Path(given).expanduser()
    if not os.fspath(given) or not path.exists():
        nearby = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = choices_hint(path.name, nearby, otherwise="Check the path.")
        raise InputError(f"There is no such file: {os.fspath(given)!r}. {hint}")
    return path


def _copied(stream: IO[bytes]) -> pa.Buffer:
    """In a file without a name, which no other user can open and no kill leaves behind."""
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.flush()
        mapped = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ) if copy.tell() else b""
    return pa.py_buffer(mapped)
