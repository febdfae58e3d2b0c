"""What a client does to an image before feeding it. Training and prediction share this one definition."""

from __future__ import annotations

import functools
import io
import os
from dataclasses import dataclass, field, replace
from typing import Callable, List, Optional, Union

import numpy as np
from PIL import Image, ImageOps

from .contract import STRING, TensorSpec
from .errors import InputError
from .images import ImageSource, open_image, read_image_file, require_size
from .schema import require_choice

Prepared = Union[np.ndarray, bytes]  # one image's pixels, or its file if the graph decodes that
USUAL_RANGES = [[0.0, 1.0], [0.0, 255.0], [-1.0, 1.0]]
_PNG_OR_JPEG = (b"\x89PNG", b"\xff\xd8\xff")  # how they begin


def _pillow(resampling: int, image: Image.Image, height: int, width: int) -> np.ndarray:
    return np.asarray(image.resize((width, height), resampling))


def _opencv(interpolation: str, image: Image.Image, height: int, width: int) -> np.ndarray:
    import cv2  # only the bundles that resize this way need it

    return cv2.resize(np.asarray(image), (width, height), interpolation=getattr(cv2, interpolation))


def _tf1_nearest(image: Image.Image, height: int, width: int) -> np.ndarray:
    """TensorFlow 1 has no half-pixel offset, and finds its sources in float32."""

    def sources(old: int, new: int) -> np.ndarray:
        return np.minimum((np.arange(new, dtype=np.float32) * np.float32(old / new)).astype(int), old - 1)

    return np.asarray(image)[sources(image.height, height)][:, sources(image.width, width)]


def _png(image: Image.Image) -> bytes:
    """TensorFlow's DecodeJpeg reads PNG too, and that loses nothing."""
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


RESIZERS: dict[str, Callable[[Image.Image, int, int], np.ndarray]] = {
    "pil-lanczos": functools.partial(_pillow, Image.Resampling.LANCZOS),
    "pil-bicubic": functools.partial(_pillow, Image.Resampling.BICUBIC),
    "pil-bilinear": functools.partial(_pillow, Image.Resampling.BILINEAR),
    "opencv-cubic": functools.partial(_opencv, "INTER_CUBIC"),
    "opencv-linear": functools.partial(_opencv, "INTER_LINEAR"),
    "opencv-area": functools.partial(_opencv, "INTER_AREA"),
    "tf1-nearest": _tf1_nearest,
}


@dataclass(frozen=True)
class Preprocessing:
    """What a client does to an image before feeding it.

    It has two steps: `pixels` gives uint8, which is what training caches, and `tensor` gives what the graph is fed.

    Attributes:
        size: The height and width, border included.
        colour: "grey", "rgb" or "bgr".
        resize: "pil-bilinear", "pil-bicubic", "pil-lanczos", "opencv-linear", "opencv-cubic", "opencv-area" or
            "tf1-nearest".
        range: What the pixel values 0 and 255 become.
        square: Pad to a square with white before resizing.
        border: The width of a white border that is added after resizing.
        channels_first: The client feeds [N,C,H,W], and not [N,H,W,C].
        ink: "dark" or "light": the writing that the client feeds, if it reads writing.
        encoded: Clients send files as they are, and the graph decodes and resizes them.
    """

    size: List[int]
    colour: str = "grey"
    resize: str = "pil-bilinear"
    range: List[float] = field(default_factory=lambda: [0.0, 1.0])
    square: bool = False
    border: int = 0
    channels_first: bool = False
    ink: Optional[str] = None
    encoded: bool = False

    def __post_init__(self) -> None:
        require_choice("colour", self.colour, ["grey", "rgb", "bgr"])
        require_choice("resize", self.resize, RESIZERS)
        require_choice("ink", self.ink, [None, "dark", "light"])
        if len(self.size) != 2 or not 0 <= 2 * self.border < min(self.size):
            raise InputError(f"size must be [height, width], with room inside the border, not {self.size}")
        require_size(*self.size)
        if len(self.range) != 2 or self.range[0] == self.range[1] or not np.isfinite(self.range).all():
            raise InputError(f"range must be two different numbers, for black and for white, not {self.range}")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size[0], self.size[1], 1 if self.colour == "grey" else 3

    @property
    def inner_size(self) -> tuple[int, int]:
        """The height and width that an image is resized to."""
        return self.size[0] - 2 * self.border, self.size[1] - 2 * self.border

    @property
    def as_normalisation(self) -> list[float]:
        """The mean and deviation, in pixel values, that would give the client's range."""
        black, white = self.range
        return [-black * 255 / (white - black), 255 / (white - black)]

    def pixels(self, source: ImageSource, name: str = "") -> np.ndarray:
        return self.fitted(open_image(source, name, self.ink))

    def prepared(self, source: ImageSource, name: str = "") -> Prepared:
        if not self.encoded:
            return self.pixels(source, name)
        if isinstance(source, (str, os.PathLike)):
            source = read_image_file(source, name)
        return self.file(source, open_image(source, name, self.ink))

    def file(self, source: ImageSource, image: Image.Image) -> bytes:
        """The source's own bytes if TensorFlow can decode them, or else its opened `image` as a PNG of that size."""
        if isinstance(source, bytes) and source.startswith(_PNG_OR_JPEG):
            return source
        return _png(image.convert("L" if self.colour == "grey" else "RGB"))

    def fitted(self, image: Image.Image) -> np.ndarray:
        """The pixels of an image that `open_image` gave."""
        mode = "L" if self.colour == "grey" else "RGB"
        if image.mode != mode:
            image = image.convert(mode)
        if self.square and image.width != image.height:
            side = max(image.size)
            require_size(side, side)
            left, top = (side - image.width) // 2, (side - image.height) // 2
            image = ImageOps.expand(image, (left, top, side - image.width - left, side - image.height - top), "white")
        height, width = self.inner_size
        pixels = RESIZERS[self.resize](image, height, width).reshape(height, width, -1)
        if self.border:
            inner, pixels = pixels, np.full(self.shape, 255, np.uint8)
            pixels[self.border : -self.border, self.border : -self.border] = inner
        return pixels[..., ::-1] if self.colour == "bgr" else pixels

    def viewable(self, pixels: Prepared) -> Image.Image:
        if isinstance(pixels, bytes):
            return open_image(pixels, "")
        return open_image(np.ascontiguousarray(pixels[..., ::-1]) if self.colour == "bgr" else pixels, "")

    def tensor(self, pixels: np.ndarray, spec: TensorSpec) -> np.ndarray:
        """A batch of `pixels`, in the range, type and shape of the input `spec`."""
        if spec.dtype == STRING:
            files = np.array([self.png(image) for image in pixels], object)
            return files.reshape([]) if spec.shape == [] or (spec.shape is None and len(files) == 1) else files
        if len(pixels) and pixels.shape[1:] != self.shape:
            pixels = np.array([self.fitted(self.viewable(image)) for image in pixels])
        values = self.levels(spec)[pixels.transpose(0, 3, 1, 2) if self.channels_first else pixels]
        return values.reshape(len(pixels), *self.fed_shape(spec))

    def levels(self, spec: TensorSpec) -> np.ndarray:
        """What the input `spec` is fed for each of the 256 values of a pixel."""
        black, white = self.range
        exact = black + np.arange(256) * (white - black) / 255
        levels = exact.astype(spec.dtype)
        if not np.allclose(levels, exact, 1e-3, 1e-3):
            raise InputError(f"{spec.name} is {spec.dtype}, which cannot hold values in {black:g}..{white:g}")
        return levels

    def fed_shape(self, spec: TensorSpec) -> list[int]:
        """Of one image, in the input `spec`."""
        height, width, channels = self.shape
        if spec.shape is None or len(spec.shape) == 4:
            return [channels, height, width] if self.channels_first else [height, width, channels]
        return [height, width] if len(spec.shape) == 3 else [height * width * channels]

    def png(self, pixels: np.ndarray) -> bytes:
        return _png(self.viewable(pixels))

    def likeliest_range(self, truth: np.ndarray, probabilities: Callable[[Preprocessing], np.ndarray]) -> list[float]:
        """Our range, unless a classifier's `probabilities` fit the `truth` far better under another usual one."""
        ranges, losses, classes = [self.range, *USUAL_RANGES], [], 1
        for candidate in ranges:
            guesses = probabilities(replace(self, range=candidate))
            chances, classes = np.nan_to_num(guesses[np.arange(len(truth)), truth]), guesses.shape[1]
            losses.append(-np.log(np.maximum(chances, 1e-6)).mean())
        is_clear = min(losses) < min(losses[0] / 3, losses[0] - 0.5, np.log(classes) / 3)
        return ranges[int(np.argmin(losses))] if is_clear else self.range

    def __str__(self) -> str:
        if self.encoded:
            return "PNG or JPEG files, at their own size"
        steps = [self.colour] + ["padded square with white"] * self.square
        steps.append("{} to {}x{}".format(self.resize, *self.inner_size[::-1]))
        steps += [f"{self.border} px white border"] * bool(self.border)
        return ", ".join([*steps, "values {:g}..{:g}".format(*self.range)])
