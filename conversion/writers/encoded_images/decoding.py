"""`tf_runtime.images.open_image`, in the graph: upright, 8 bits deep, and on paper that shows its ink."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.writers.encoded_images.headers import Bytes, is_among, jpeg_size, orientation, png_depth, png_size
from tf_runtime.images import LEAST_TRANSPARENT, MAX_PIXELS, PALE
from tf_runtime.preprocessing import Preprocessing

_EVERY_AXIS = [0, 1, 2]


def decode(file: g.Tensor, preprocessing: Preprocessing) -> g.Tensor:
    """Gives uint8 [H,W,3]. The graph stops at any other kind of file, and before it decodes one that is too large."""
    header = Bytes(file)
    is_png = header.begins_with(b"\x89PNG")
    is_png = g.require(is_png, is_png | header.begins_with(b"\xff\xd8\xff"), "image_must_be_JPEG_or_PNG")

    height, width = (
        g.cast(side, np.float64) for side in g.branch(is_png, lambda: png_size(header), lambda: jpeg_size(file))
    )
    side = g.maximum(height, width)
    area = side * side if preprocessing.square else height * width
    is_png = g.require(is_png, area <= MAX_PIXELS, f"image_must_have_at_most_{MAX_PIXELS}_pixels")

    [image] = g.branch(is_png, lambda: [_png(file, png_depth(header), preprocessing.ink)], lambda: [_jpeg(file)])
    return _upright(image, orientation(file))


def _jpeg(file: g.Tensor) -> g.Tensor:
    """TensorFlow's default transform is faster than Pillow's, and some levels off."""
    return g.op("DecodeJpeg", file, shape=[None, None, 3], dtype=np.uint8, channels=3, dct_method="INTEGER_ACCURATE")


def _png(file: g.Tensor, depth: g.Tensor, ink: str | None) -> g.Tensor:
    image = g.op("DecodePng", file, shape=[None, None, 4], dtype=np.uint8, channels=4)
    colours, alpha = image[..., :3], g.cast(image[..., 3:], np.float32)
    # Where a file has no alpha, TensorFlow fills in the highest value of the file's own depth.
    filler = g.gather(g.constant(2 ** np.arange(9) - 1, np.float32), g.minimum(depth, 8), 0)
    is_opaque = g.reduce("All", g.equal(alpha, filler), _EVERY_AXIS)
    return g.branch(is_opaque, lambda: [colours], lambda: [_on_paper(g.cast(colours, np.float32), alpha, ink)])[0]


def _on_paper(colours: g.Tensor, alpha: g.Tensor, ink: str | None) -> g.Tensor:
    on_black = g.elementwise("Rint", colours * alpha / 255)
    on_white = on_black + (255 - alpha)
    transparent = g.reduce("Sum", g.cast(alpha < 128, np.float64), _EVERY_AXIS)
    is_drawing = transparent >= g.cast(g.product(alpha.shape), np.float64) * LEAST_TRANSPARENT

    darkest, lightest = g.reduce("Min", on_white, _EVERY_AXIS), g.reduce("Max", on_black, _EVERY_AXIS)
    shows_better_on_black = (darkest > PALE) & (lightest > 255 - darkest)
    light_drawing = 255 - on_black if ink == "dark" else on_black
    dark_drawing = 255 - on_white if ink == "light" else on_white
    drawing = g.where(shows_better_on_black, light_drawing, dark_drawing)
    return g.cast(g.where(is_drawing, drawing, on_white), np.uint8)


def _upright(image: g.Tensor, lies: g.Tensor) -> g.Tensor:
    """`lies` is EXIF's orientation."""
    [image] = g.branch(is_among(lies, [5, 6, 7, 8]), lambda: [g.transpose(image, [1, 0, 2])], lambda: [image])
    down, across = (1 - 2 * g.cast(is_among(lies, flipped), np.int64) for flipped in ([3, 4, 7, 8], [2, 3, 6, 7]))
    return g.sliced(image, {0: slice(None, None, down), 1: slice(None, None, across)})
