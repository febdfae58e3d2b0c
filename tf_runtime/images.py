"""Open an image as a person would see it: upright, 8 bits deep, and on paper that shows its ink."""

from __future__ import annotations

import io
import os
import warnings
from typing import Union

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError, features

from .errors import InputError, abridged, as_input_error, note
from .files import require_readable_size, walk

ImageSource = Union[str, "os.PathLike[str]", bytes, np.ndarray, Image.Image]

MAX_PIXELS = 120_000_000
FORMATS = ["PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP"]  # no EPS: Pillow hands that to Ghostscript
SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".tif", ".tiff", ".webp"}
if "avif" in features.modules and features.check_module("avif"):
    FORMATS.append("AVIF")
    SUFFIXES.add(".avif")
EXIF_ORIENTATION = 0x0112
PALE = 150  # ink with no channel darker than this hardly shows on white
LEAST_TRANSPARENT = 0.1  # of a drawing without paper; less is a rounded corner or the like


def open_image(source: ImageSource, name: str, ink: str | None = None) -> Image.Image:
    """Returns mode L or RGB. Arrays are uint8: [H,W], or [H,W,C] in RGB(A) order.

    A drawing on a transparent ground has no paper of its own, so it is given the `ink` asked for: dark or light.
    """
    with as_input_error(f"cannot read the image {name}"):
        if isinstance(source, np.ndarray):
            if source.dtype != np.uint8:
                raise ValueError(f"its pixels are {source.dtype}, not uint8; run() takes preprocessed tensors")
            if not is_one_image(source):
                raise ValueError(f"an array of shape {list(source.shape)} is not [H,W] or [H,W,C]")
            return _on_paper(Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source), ink)
        image = source if isinstance(source, Image.Image) else _decode(source, name)
        if image.getexif().get(EXIF_ORIENTATION, 1) != 1:
            image = ImageOps.exif_transpose(image)
        return _on_paper(_eight_bit(image), ink)


def ignore_pillows_warnings() -> None:
    """For a command to call as it starts: the filters belong to the whole process, so a library leaves them alone.

    Pillow warns of sizes that our own limit allows, and of damaged metadata that is not used.
    """
    warnings.filterwarnings("ignore", module=r"PIL\.")


def is_one_image(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "uif" and (value.ndim == 2 or value.shape[2:] in ((1,), (3,), (4,)))
    return isinstance(value, (str, bytes, os.PathLike, Image.Image))


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def image_files(path: str) -> list[str]:
    """The path itself, or the images below it if it is a folder. A note names whatever else is there."""
    path = os.path.expanduser(path)
    if not os.path.isdir(path):
        return [path]
    files, skipped = [], []
    for entry in walk(path):
        if entry.problem:
            note(f"Skipped {entry.path}, which {entry.problem}")
        elif entry.is_folder:
            continue
        elif is_image_name(entry.path):
            require_readable_size(os.path.getsize(entry.path), entry.path)
            files.append(entry.path)
        else:
            skipped.append(entry.path)
    if skipped:
        note(f"Skipped, not being named as {_formats()} files: {abridged(skipped)}")
    if not files:
        raise InputError(f"{path} holds no images")
    return files


def has_image_header(data: bytes) -> bool:
    try:
        _open(data)
    except Exception:  # each format's parser has its own
        return False
    return True


def _formats() -> str:
    return f"{', '.join(FORMATS[:-1])} or {FORMATS[-1]}"


def _open(data: bytes) -> Image.Image:
    """Reads the header alone."""
    try:
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        raise ValueError(f"it is not a {_formats()} file") from None


def read_image_file(path: str | os.PathLike[str], name: str) -> bytes:
    with as_input_error(f"cannot read the image {name}"), open(path, "rb") as file:
        require_readable_size(os.fstat(file.fileno()).st_size, name)
        return file.read()


def _decode(source: str | os.PathLike[str] | bytes, name: str) -> Image.Image:
    image = _open(source if isinstance(source, bytes) else read_image_file(source, name))
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width}x{image.height} is past the limit of {MAX_PIXELS:,} pixels")
    image.load()
    return image


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip 16-bit grey to white."""
    if image.mode == "F":
        raise ValueError("its pixels are floating point, so their range is unknown")
    if not image.mode.startswith("I"):
        return image
    deep = np.asarray(image)
    pixels = np.rint(deep.clip(0, 65535) / np.float32(257)).astype(np.uint8)
    if "transparency" in image.info:
        opacity = np.where(deep == image.info["transparency"], 0, 255).astype(np.uint8)
        pixels = np.dstack([pixels, pixels, pixels, opacity])
    return Image.fromarray(pixels)


def _on_paper(image: Image.Image, ink: str | None) -> Image.Image:
    palette_has_alpha = image.palette is not None and image.palette.mode == "RGBA"
    if image.mode not in ("RGBA", "LA", "PA") and "transparency" not in image.info and not palette_has_alpha:
        return image if image.mode in ("L", "RGB") else image.convert("RGB")
    image = image.convert("RGBA")
    on_white = _composite(image, "white")
    transparent_pixels = sum(image.getchannel("A").histogram()[:128])
    if transparent_pixels < LEAST_TRANSPARENT * image.width * image.height:
        return on_white
    on_black = _composite(image, "black")
    darkest, lightest = int(np.asarray(on_white).min()), int(np.asarray(on_black).max())
    shows_better_on_black = darkest > PALE and lightest > 255 - darkest
    own_ink, drawing = ("light", on_black) if shows_better_on_black else ("dark", on_white)
    return drawing if ink in (None, own_ink) else ImageOps.invert(drawing)


def _composite(image: Image.Image, paper: str) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, paper), image).convert("RGB")


def require_size(height: int, width: int) -> None:
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise InputError(f"an image of {width}x{height} is empty or past the limit of {MAX_PIXELS:,} pixels")
