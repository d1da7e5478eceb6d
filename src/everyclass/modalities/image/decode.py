"""An image file of any common format and colour mode, as an upright RGB picture."""

from __future__ import annotations

import io
import os
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

with suppress(ImportError):
    import pi_heif

    pi_heif.register_heif_opener()


MAX_PIXELS = 120_000_000
DAMAGED, UNKNOWN = "cut off or damaged", "not in a known image format"
TOO_LARGE = f"larger than the limit of {MAX_PIXELS:,} pixels"
# Pillow has many more, among them one that starts Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "HEIF", "JPEG2000", "ICO")
_MOST_EXCESS, _MOST_ASPECT = 4, 8
_THREADS = min(4, os.cpu_count() or 1)


def decode_all(
    contents: Sequence[bytes], size: tuple[int, int], keeps_shape: bool = False
) -> list[np.ndarray | str]:
    """Each image as (height, width, 3) bytes, scaled whole to `size`, or what is wrong with it.

    `keeps_shape` leaves the scaling to the caller, unless the image is far larger or very thin.
    """
    Image.init()
    # Pillow warns of odd metadata, and of sizes below our own limit.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(_THREADS) as workers:
        return list(workers.map(lambda content: _decode(content, size, keeps_shape), contents))


def _decode(content: bytes, size: tuple[int, int], keeps_shape: bool) -> np.ndarray | str:
    try:
        image = Image.open(io.BytesIO(content), formats=[f for f in _FORMATS if f in Image.OPEN])
        if image.width * image.height > MAX_PIXELS:
            return TOO_LARGE
        image.draft(None, (2 * max(size),) * 2)  # a JPEG decodes far faster at a smaller scale
        image.load()
        with suppress(Exception):  # broken metadata does not spoil the pixels
            ImageOps.exif_transpose(image, in_place=True)
        if keeps_shape:
            shrinking = max(1, min(image.size) / (_MOST_EXCESS * max(size)))
            sides = (min(side, _MOST_ASPECT * min(image.size)) for side in image.size)
            size = round(next(sides) / shrinking), round(next(sides) / shrinking)
        return np.asarray(_rgb(image).resize(size, Image.Resampling.BICUBIC, reducing_gap=3.0))
    except Image.DecompressionBombError:
        return TOO_LARGE
    except UnidentifiedImageError:
        return UNKNOWN
    except Exception:  # each decoder fails in its own way
        return DAMAGED


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_eight_bits(np.asarray(image)))  # Pillow would clip at 255
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bits(pixels: np.ndarray) -> np.ndarray:
    """Scaled by the smallest usual range that holds the values, since files do not state it."""
    ranges = (1, 255, 4095, 65535) if pixels.dtype.kind == "f" else (255, 4095, 65535)
    values = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    values -= min(values.min(), 0)
    white = next((top for top in ranges if values.max() <= top), values.max())
    return np.asarray(np.rint(values * (255 / white)), dtype=np.uint8)
