"""Open an image as a person would see it: upright, 8 bits deep, on white."""

from __future__ import annotations

import io
import os
import warnings
from pathlib import Path
from typing import Union

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from .errors import InputError, blaming
from .storage import is_litter

ImageSource = Union[str, "os.PathLike[str]", bytes, np.ndarray, Image.Image]

MAX_PIXELS = 120_000_000
FORMATS = ["PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP"]  # no EPS: Pillow hands that to Ghostscript
SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".tif", ".tiff", ".webp"}
_EXIF_ORIENTATION = 0x0112


def open_image(source: ImageSource, name: str) -> Image.Image:
    """Returns mode L or RGB. Arrays are uint8: [H,W], or [H,W,C] in RGB(A) order."""
    with blaming(f"cannot read the image {name}"):
        if isinstance(source, np.ndarray):
            if source.dtype != np.uint8:
                raise ValueError(f"its pixels are {source.dtype}, not uint8; run() takes preprocessed tensors")
            if not is_one_image(source):
                raise ValueError(f"an array of shape {list(source.shape)} is not [H,W] or [H,W,C]")
            return _on_white(Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source))
        image = source if isinstance(source, Image.Image) else _decode(source)
        if image.getexif().get(_EXIF_ORIENTATION, 1) != 1:
            image = ImageOps.exif_transpose(image)
        return _on_white(_eight_bit(image))


def is_one_image(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "uif" and (value.ndim == 2 or value.shape[2:] in ((1,), (3,), (4,)))
    return isinstance(value, (str, bytes, os.PathLike, Image.Image))


def image_files(path: str) -> list[str]:
    """The path itself, or the images below it if it is a folder."""
    if not os.path.isdir(path):
        return [path]
    files = [file for file in sorted(Path(path).rglob("*")) if file.suffix.lower() in SUFFIXES]
    files = [file for file in files if not any(map(is_litter, file.relative_to(path).parts))]
    if not files:
        raise InputError(f"{path} holds no images")
    return list(map(str, files))


def _decode(source: str | os.PathLike[str] | bytes) -> Image.Image:
    if not isinstance(source, bytes):
        with open(source, "rb") as file:
            source = file.read()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Pillow's size warning gives way to the limit below
        try:
            image = Image.open(io.BytesIO(source), formats=FORMATS)
        except UnidentifiedImageError:
            raise ValueError(f"it is not a {', '.join(FORMATS[:-1])} or {FORMATS[-1]} file") from None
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
    pixels[deep == image.info.get("transparency", -1)] = 255
    return Image.fromarray(pixels)


def _on_white(image: Image.Image) -> Image.Image:
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def require_size(height: int, width: int) -> None:
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise InputError(f"an image of {width}x{height} is empty or past the limit of {MAX_PIXELS:,} pixels")
