"""A file as people really save it gives the same pixels as a clean one."""

import io
import os
import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps, features

from tests.support import class_folders, drawing
from tf_runtime import InputError
from tf_runtime.images import image_files, open_image
from torch_models.recipes.recipe import load_recipe

CLEAN = drawing("cross", 1)


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def on_nothing(mode, level=0):
    ink = Image.new("L", CLEAN.size, level)
    return Image.merge(mode, [ink] * (len(mode) - 1) + [CLEAN.point(lambda value: 255 - value)])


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
    "trailing bytes": lambda: saved(CLEAN) + b"\0\r\n",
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


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_a_drawing_without_paper_gets_the_clients_ink(mode):
    black, white = saved(on_nothing(mode)), saved(on_nothing(mode, 255))
    plain = load_recipe("hanzi32").preprocessing
    dark, light = plain.pixels(CLEAN), plain.pixels(ImageOps.invert(CLEAN))
    for ink, wanted in [(None, [dark, light]), ("dark", [dark, dark]), ("light", [light, light])]:
        np.testing.assert_array_equal([replace(plain, ink=ink).pixels(file) for file in (black, white)], wanted)


def test_a_pale_page_with_a_transparent_corner_stays_on_white():
    page = CLEAN.point(lambda value: max(value, 200)).convert("RGBA")
    page.putpixel((0, 0), (0, 0, 0, 0))
    assert np.asarray(open_image(page, "", "dark")).min() == 200


def test_a_folder_is_walked_through_links_and_what_is_skipped_is_named(tmp_path, capsys):
    root, elsewhere = class_folders(tmp_path / "root", 1, ["a"]), class_folders(tmp_path / "elsewhere", 1, ["b"])
    (root / "linked").symlink_to(elsewhere)
    (root / "a/loop").symlink_to(tmp_path)
    (root / "gone.png").symlink_to("nowhere")
    (root / "phone.heic").touch()
    (root / ".DS_Store").touch()
    new = "new.avif" if "avif" in features.get_supported_modules() else "new.webp"
    CLEAN.save(root / new)
    files = image_files(str(root))
    assert [os.path.relpath(file, root) for file in files] == ["a/0.png", "linked/b/0.png", new]
    assert np.abs(np.asarray(open_image(files[2], "").convert("L"), int) - CLEAN).mean() < 3
    notes = capsys.readouterr().err
    assert all(name in notes for name in ["a/loop", "gone.png", "phone.heic"]) and "DS_Store" not in notes


def test_a_huge_file_is_refused_by_its_size(tmp_path):
    CLEAN.save(tmp_path / "huge.png")
    os.truncate(tmp_path / "huge.png", 3 << 30)
    for attempt in (lambda: image_files(str(tmp_path)), lambda: open_image(tmp_path / "huge.png", "huge.png")):
        with pytest.raises(InputError, match="huge.png: its 3,221,225,472 bytes are past the limit"):
            attempt()
