"""A file as people really save it gives the same pixels as a clean one."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.support import drawing
from tf_runtime import InputError
from torch_models.recipe import load_recipe

CLEAN = drawing("cross", 1)


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def on_nothing(mode):
    black = Image.new("L", CLEAN.size)
    return Image.merge(mode, [black] * (len(mode) - 1) + [CLEAN.point(lambda value: 255 - value)])


def turned(orientation, turn):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(CLEAN.transpose(turn), exif=exif)


def palette_with_transparent_paper():
    image = CLEAN.convert("P")
    image.putpalette([level for value in [*range(255), 0] for level in [value] * 3])
    return saved(image, transparency=255)


VARIANTS = {
    "rgb": lambda: saved(CLEAN.convert("RGB")),
    "palette": lambda: saved(CLEAN.convert("P")),
    "transparent palette": palette_with_transparent_paper,
    "cmyk": lambda: saved(CLEAN.convert("CMYK"), "TIFF"),
    "16 bits": lambda: saved(Image.fromarray(np.asarray(CLEAN).astype(np.uint16) * 257)),
    "16-bit tiff": lambda: saved(Image.fromarray(np.asarray(CLEAN).astype(">u2") * np.array(257, ">u2")), "TIFF"),
    "ink on nothing": lambda: saved(on_nothing("RGBA")),
    "grey ink on nothing": lambda: saved(on_nothing("LA")),
    "turned left": lambda: turned(6, Image.Transpose.ROTATE_90),
    "mirrored": lambda: turned(2, Image.Transpose.FLIP_LEFT_RIGHT),
    "bmp": lambda: saved(CLEAN, "BMP"),
    "gif": lambda: saved(CLEAN, "GIF"),
    "webp": lambda: saved(CLEAN, "WEBP", lossless=True),
    "array": lambda: np.asarray(CLEAN),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_same_pixels_as_the_clean_file(variant):
    for recipe in ("hanzi32", "fnt64", "hwdb64", "hnd28"):
        preprocessing = load_recipe(recipe).preprocessing
        np.testing.assert_array_equal(preprocessing.pixels(VARIANTS[variant]()), preprocessing.pixels(saved(CLEAN)))


def claiming(width, height):
    data = saved(CLEAN)
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not a PNG"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "not a PNG"),
        (saved(CLEAN)[:-40], "truncated"),
        (claiming(12_000, 12_000), "past the limit"),
        (np.zeros([4, 4]), "not uint8"),
    ],
    ids=["empty", "postscript", "truncated", "huge", "floats"],
)
def test_a_bad_image_is_named(data, cause):
    with pytest.raises(InputError, match=f"photo.png.*{cause}"):
        load_recipe("hanzi32").preprocessing.pixels(data, "photo.png")
