"""Cells that hold an image: a path, its bytes, or Hugging Face's struct of bytes and path."""

from __future__ import annotations

import io
import os
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from everyclass.data.cells import MISSING

MAX_FILE_BYTES = 1 << 29
SUFFIX = r"(?i:\.(jpe?g|jpe|jfif|a?png|webp|gif|bmp|tiff?|p[bgpn]m|avif|hei[cf]|jp2|j2k|ico))"
_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II[*+]\0|MM\0[*+]|BM....\0\0\0\0"
    rb"|P[56]\s+(#.*?\n)*\d+\s+\d+\s+\d+\s|....ftyp(avi[fs]|hei[cx]|mif1)|\0\0\0\x0cjP  ",
    re.DOTALL,
)


def starts_as_image(content: bytes) -> bool:
    return bool(_START.match(content[:256]))


def image_in(cell: Any) -> bytes | str | None:
    """The bytes or the path that a cell holds, or None if it is empty."""
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if cell is None or isinstance(cell, bytes):
        return cell or None
    return None if str(cell).strip().lower() in MISSING else str(cell)


def find_file(path: str, folder: Path) -> Path | None:
    """A relative path starts at `folder`. It may be padded, or written on Windows."""
    for spelling in (path, path.strip(), path.strip().replace("\\", "/")):
        # Unlike Path's methods, these raise nothing on a name that no file can have.
        if "\0" not in spelling:
            file = folder / os.path.expanduser(spelling)  # noqa: PTH111
            if os.path.isfile(file):  # noqa: PTH113
                return file
    return None


def read_image(image: bytes | str, folder: Path) -> bytes | str:
    """The content, or what is wrong, as in "images that are ..."."""
    if isinstance(image, bytes):
        return image
    if re.match(r"\s*\w+://", image):
        return "web addresses, which are not downloaded"
    if (file := find_file(image, folder)) is None:
        return f"not found from the folder {folder.absolute()}"
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            return f"larger than the limit of {MAX_FILE_BYTES >> 20} MB"
        return file.read_bytes() or "empty files"
    except OSError as error:
        return f"unreadable ({error.strerror})"


def name_of(cell: Any) -> str:
    """How a message names an image. A long path keeps its end."""
    name = cell.get("path") if isinstance(cell, dict) else cell
    if name is None or isinstance(name, bytes):
        return "" if cell is None else "bytes"
    name = str(name)
    return name if len(name) <= 60 else f"...{name[-57:]}"


def is_picture(value: Any) -> bool:
    """Whether it is a Pillow image, which it cannot be if Pillow was never imported."""
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def picture_cells(pictures: Any) -> pa.Array:
    """Pillow images, or arrays of pixels, as the bytes of lossless files."""
    return pa.array(map(_saved, pictures), pa.large_binary())


def _saved(picture: Any) -> bytes | None:
    from PIL import Image, ImageOps

    if isinstance(picture, np.ndarray):
        picture = Image.fromarray(picture[..., 0] if picture.shape[2:] == (1,) else picture)
    if not is_picture(picture):
        return None
    file = io.BytesIO()
    try:
        in_png = picture.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
        ImageOps.exif_transpose(picture).save(file, "PNG" if in_png else "TIFF", compress_level=1)
    except (OSError, ValueError):  # Pillow reads a file only now
        return b"\x89PNG\r\n\x1a\n"  # reported later, with its row, like any cut-off file
    return file.getvalue()
