import base64
import io
import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image, ImageDraw

from everyclass.io.cells import starts_as_image
from everyclass.modalities.image.decode import DAMAGED, TOO_LARGE, UNKNOWN, decode_all, shared_white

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


def deep(levels, dtype=np.uint16):
    return saved(Image.fromarray(np.asarray(levels, dtype)), "TIFF")


RAMP = np.tile(np.linspace(0.1, 1, 32), (32, 1))


@pytest.mark.parametrize(
    ("top", "hot", "dtype"), [(4000, 65535, np.uint16), (0.9, 1e6, "f"), (4000, -30000, np.int32)]
)
def test_a_hot_pixel_leaves_the_others_as_they_were(top, hot, dtype):
    levels = top * RAMP - 500 * (hot < 0)
    spoilt = levels.copy()
    spoilt[5, 9] = hot
    plain, found = decode_all([deep(levels, dtype), deep(spoilt, dtype)], (32, 32))
    assert plain.max() > 200 and (plain != found).any(axis=2).sum() == 1


def test_a_thin_line_is_no_hot_pixel():
    (found,) = decode_all([deep(np.where(np.eye(8), 200 * 257, 4 * 257))], (8, 8))
    assert set(found.ravel()) == {4, 200}


def test_deep_images_share_one_white_whatever_a_few_hold():
    glare = np.where(RAMP > 0.9, 65535, 3000 * RAMP)
    files = [deep(200 * RAMP), deep(3000 * RAMP), deep(5000 * RAMP), deep(glare)]
    assert shared_white([*files, b"broken"]) == 8191
    found = decode_all(files, (32, 32), white=8191)
    assert [pixels[0, 16, 0] for pixels in found] == [3, 53, 88, 53]
    assert shared_white([saved(Image.new("L", (9, 9)))]) == 0


def test_an_image_of_a_deeper_range_than_the_rest_is_not_blank():
    assert decode_all([deep(65535 * RAMP)], (32, 32), white=4095)[0][0, 16, 0] == 144


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(
    ("fill", "outline", "ground"),
    [("white", None, 0), ("#eee", None, 0), ("navy", "white", 255), ("white", "black", 255)],
)
def test_a_shape_on_a_transparent_ground_is_visible(mode, fill, outline, ground):
    image = Image.new("RGBA", (64, 64))
    ImageDraw.Draw(image).ellipse((8, 8, 56, 56), fill, outline)
    (found,) = decode_all([saved(image.convert(mode))], (64, 64))
    assert (found[0, 0] == ground).all() and np.ptp(found) > 200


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
