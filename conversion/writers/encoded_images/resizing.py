"""Each of `tf_runtime.preprocessing.RESIZERS`, in the graph. Images are float32 [H,W,C], and hold whole levels."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import PIL

from conversion import graph as g
from tf_runtime.needs import release

# Given the old and the new length of an axis: the places that each new pixel is mixed from, and their weights.
Taps = Callable[[g.Dim, int], list[tuple[g.Tensor, g.Tensor]]]
_OPENCV_CUBIC = -0.75  # TensorFlow's half-pixel ResizeBicubic has -0.5, and does not repeat the edge


def whole_levels(image: g.Tensor) -> g.Tensor:
    return g.clip(_floor(image + 0.5), 0, 255)


def _floor(x: g.Tensor) -> g.Tensor:
    return g.elementwise("Floor", x)


def _takes_height_first(old_height: g.Dim, old_width: g.Dim, height: int, width: int) -> g.Tensor:
    """As the installed Pillow does, since that is the one that the graph is verified against."""
    pillow = release(PIL.__version__)
    if pillow >= (13, 0):
        return g.as_tensor(old_height - height > 2 * g.maximum(old_width - width, 0))
    if pillow >= (12, 2):
        return g.as_tensor(old_height > g.maximum(100 * old_width, height))
    return g.as_tensor(False)


def _pillow(kernel: str, image: g.Tensor, height: int, width: int) -> g.Tensor:
    """Pillow resizes one axis, goes back to whole levels, and resizes the other. Overshoot makes the order matter."""
    old_height, old_width = image.shape[:2]
    height_first = _takes_height_first(old_height, old_width, height, width)
    halfway = [g.where(height_first, height, old_height), g.where(height_first, old_width, width)]
    for size in (halfway, [height, width]):
        new, old = (g.cast(g.vector(sizes), np.float32) for sizes in (size, image.shape[:2]))
        operands = image[None], g.vector(size, np.int32), new / old, np.zeros(2, np.float32)
        shape = [1, *size, image.shape[2]]
        resized = g.op("ScaleAndTranslate", *operands, shape=shape, kernel_type=kernel, antialias=True)
        image = whole_levels(g.squeeze(resized, [0]))
    return image


def _by_taps(taps: Taps, image: g.Tensor, height: int, width: int) -> g.Tensor:
    """Beyond the image, its edge is repeated."""
    for axis, new in enumerate([height, width]):
        old, mixed = image.shape[axis], g.constant(0, np.float32)
        for places, weights in taps(old, new):
            pixels = g.gather(image, g.clip(g.cast(places, np.int64), 0, old - 1), axis)
            mixed = mixed + pixels * g.along(g.cast(weights, np.float32), axis, image.rank)
        image = mixed
    return whole_levels(image)


def _centres(old: g.Dim, new: int) -> tuple[g.Tensor, g.Tensor]:
    """The old pixel before each new one's centre, and how far past it the centre lies."""
    centres = (np.arange(new) + 0.5) * (g.cast(old, np.float64) / new) - 0.5
    return _floor(centres), centres - _floor(centres)


def _linear(old: g.Dim, new: int) -> list[tuple[g.Tensor, g.Tensor]]:
    before, past = _centres(old, new)
    return [(before, 1 - past), (before + 1, past)]


def _cubic(old: g.Dim, new: int) -> list[tuple[g.Tensor, g.Tensor]]:
    def near(x: g.Tensor) -> g.Tensor:
        return ((_OPENCV_CUBIC + 2) * x - (_OPENCV_CUBIC + 3)) * x * x + 1

    def far(x: g.Tensor) -> g.Tensor:
        return (((x - 5) * x + 8) * x - 4) * _OPENCV_CUBIC

    before, past = _centres(old, new)
    return [
        (before - 1, far(1 + past)),
        (before, near(past)),
        (before + 1, near(1 - past)),
        (before + 2, far(2 - past)),
    ]


def _nearest(old: g.Dim, new: int) -> list[tuple[g.Tensor, g.Tensor]]:
    step = g.cast(g.cast(old, np.float64) / new, np.float32)
    return [(np.arange(new, dtype=np.float32) * step, g.constant(1.0))]


def _overlaps(old: g.Dim, new: int) -> list[tuple[g.Tensor, g.Tensor]]:
    """OpenCV's stand-in for areas, which it takes on both axes as soon as one grows."""
    growth = new / g.cast(old, np.float64)
    first = _floor(np.arange(new, dtype=np.float64) * (1 / growth))
    beyond = g.cast(np.arange(1.0, new + 1) - (first + 1) * growth, np.float32)
    share = g.where(beyond > 0, beyond - _floor(beyond), 0)
    return [(first, 1 - share), (first + 1, share)]


def _area(image: g.Tensor, height: int, width: int) -> g.Tensor:
    def averaged() -> list[g.Tensor]:
        resized = g.op(
            "ResizeArea", image[None], g.vector([height, width], np.int32), shape=[1, height, width, image.shape[2]]
        )
        return [whole_levels(g.squeeze(resized, [0]))]

    shrinks = g.as_tensor(image.shape[0] >= height) & g.as_tensor(image.shape[1] >= width)
    return g.branch(shrinks, averaged, lambda: [_by_taps(_overlaps, image, height, width)])[0]


RESIZERS: dict[str, Callable[[g.Tensor, int, int], g.Tensor]] = {
    "pil-lanczos": functools.partial(_pillow, "lanczos3"),
    "pil-bicubic": functools.partial(_pillow, "keyscubic"),
    "pil-bilinear": functools.partial(_pillow, "triangle"),
    "opencv-cubic": functools.partial(_by_taps, _cubic),
    "opencv-linear": functools.partial(_by_taps, _linear),
    "opencv-area": _area,
    "tf1-nearest": functools.partial(_by_taps, _nearest),
}
