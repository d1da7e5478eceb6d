import base64
import io
import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from everyclass.io.cells import starts_as_image
from everyclass.modalities.image.decode import DAMAGED, TOO_LARGE, UNKNOWN, decode_all

ORANGE = (200, 100, 30)
# A square of that colour. The HEIC library that we use can only read.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAVZtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAA"
    "AAAAAAAAACJpbG9jAAAAAERAAAEAAQAAAAABegABAAAAAAAAAB4AAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABo"
    "dmMxAAAAAA5waXRtAAAAAAABAAAA1mlwcnAAAAC3aXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEA"
    "GEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbqSSmubgIaDAgAAAMAyAAA"
    "AwAIQGIAAQAHRAHBcrAiQAAAABNjb2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAQAAAABBwaXhpAAAAAAMI"
    "CAgAAAAXaXBtYQAAAAAAAAABAAEEgQIDBAAAACZtZGF0AAAAGigBrwT4QTJp2/4u////RIx2X8JCqT0cYNvw"
)


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def decoded(content):
    return decode_all([content], (8, 8))[0]


@pytest.mark.parametrize(
    "kind", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "JPEG2000", "HEIC"]
)
def test_common_formats(kind):
    content = HEIC if kind == "HEIC" else saved(Image.new("RGB", (50, 30), ORANGE), kind)
    assert starts_as_image(content)
    assert_allclose(decoded(content), np.broadcast_to(ORANGE, (8, 8, 3)), atol=4)


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (Image.new("1", (9, 9), 1), "PNG", 255),
        (Image.new("L", (1, 900), 77), "PNG", 77),
        (Image.new("LA", (9, 9), (0, 0)), "PNG", 255),
        (Image.new("RGBA", (9, 9), (0, 0, 0, 128)), "PNG", 127),
        (Image.new("RGB", (9, 9), ORANGE).quantize(), "PNG", ORANGE),
        (Image.new("RGB", (9, 9), ORANGE).convert("CMYK"), "JPEG", ORANGE),
        (Image.new("I;16", (9, 9), 100 * 257), "PNG", 100),
        (Image.new("I;16", (9, 9), 2048), "TIFF", 128),
        (Image.new("F", (9, 9), 0.2), "TIFF", 51),
    ],
)
def test_colour_modes(image, kind, colour):
    assert_allclose(decoded(saved(image, kind)), np.broadcast_to(colour, (8, 8, 3)), atol=2)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_rotation_is_undone(kind):
    upright = Image.linear_gradient("L").resize((40, 64))
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = saved(upright.transpose(Image.Transpose.ROTATE_90), kind, exif=exif)
    assert_allclose(decoded(sideways), decoded(saved(upright)).astype(int), atol=4)


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_the_pixel_limit_is_judged_from_the_header(side):
    content = saved(Image.new("L", (1, 1)))
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    forged = content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    assert decoded(forged) == TOO_LARGE


def test_broken_files_are_told_apart():
    whole = saved(Image.effect_noise((64, 64), 50), "JPEG")
    assert decode_all([whole[:-200], b"<html>404</html>"], (8, 8)) == [DAMAGED, UNKNOWN]
