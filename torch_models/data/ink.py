"""Tell dark ink on light paper from light ink on dark, and both from pictures that have no ink."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image

from tf_runtime.errors import InputError, abridged

DARK, UNCLEAR, LIGHT = -1, 0, 1
_CODES = {"dark": DARK, "light": LIGHT}
OPPOSITE = {"dark": "light", "light": "dark"}

_SIDE = 16
_LEAST_CONTRAST = 8  # grey levels; thin strokes are faint in a thumbnail
_MOST_COLOUR = 48  # between the channels of one pixel

_ROWS, _COLUMNS = np.indices((_SIDE, _SIDE)).reshape(2, -1)
_EDGE = (np.minimum(_ROWS, _COLUMNS) == 0) | (np.maximum(_ROWS, _COLUMNS) == _SIDE - 1)
_PLANE = np.stack([np.ones(_SIDE**2), _ROWS, _COLUMNS]).astype(np.float32)
_EDGE_TO_PLANE = np.linalg.pinv(_PLANE[:, _EDGE])  # a least-squares fit, as one product


def thumbnail(image: Image.Image) -> bytes:
    return image.resize((_SIDE, _SIDE), Image.Resampling.BOX).convert("RGB").tobytes()


def thumbnails_of_stack(stack: np.ndarray) -> bytes:
    """Of [N,H,W] pixels, joined. They are resized as one tall image, in which no box spans two of them."""
    count, height, width = stack.shape
    tall = Image.fromarray(stack.reshape(count * height, width))
    return tall.resize((_SIDE, count * _SIDE), Image.Resampling.BOX).convert("RGB").tobytes()


def inks(thumbnails: Sequence[bytes]) -> np.ndarray:
    """DARK, LIGHT or UNCLEAR for each. Writing is mostly plain paper, from which ink departs in one direction."""
    red, green, blue = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, _SIDE**2, 3).transpose(2, 0, 1)
    grey = (red.astype(np.float32) + green + blue) / 3
    lighting = grey[:, _EDGE] @ _EDGE_TO_PLANE @ _PLANE  # a photographed page is lit unevenly
    marks = grey - lighting
    marks -= _middle(marks[:, _EDGE])[:, None]
    darker, lighter = -marks.min(1), marks.max(1)
    contrast = np.maximum(darker, lighter)
    is_writing = (contrast >= _LEAST_CONTRAST) & (_middle(np.abs(marks)) < contrast / 6)

    # Something coloured on a dark ground is a photograph, whereas pens come in every colour.
    colour = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    is_dark = is_writing & (darker > 2.5 * lighter)
    is_light = is_writing & (lighter > 2.5 * darker) & (colour.max(1) <= _MOST_COLOUR)
    return np.select([is_dark, is_light], [DARK, LIGHT], UNCLEAR).astype(np.int8)


def _middle(values: np.ndarray) -> np.ndarray:
    """The median of each row, several times faster than np.median."""
    return np.sort(values, 1)[:, values.shape[1] // 2]


def needs_inverting(found: np.ndarray, targets: np.ndarray, labels: Sequence[str], ink: str) -> bool:
    """Whether data whose images have the inks `found` is written in the opposite of `ink`.

    The data is judged as a whole, since one tightly cropped stroke can look like either. Where every class comes in
    both inks, a model learns both, and nothing need be done.
    """
    sizes = np.bincount(targets, minlength=len(labels))
    only_dark = np.bincount(targets[found == DARK], minlength=len(labels)) > 0.9 * sizes
    only_light = np.bincount(targets[found == LIGHT], minlength=len(labels)) > 0.9 * sizes
    if min(sizes[only_dark].sum(), sizes[only_light].sum()) >= max(len(targets) / 20, 4):
        dark, light = (abridged(np.array(labels)[chosen], 4) for chosen in (only_dark, only_light))
        raise InputError(
            f"the ink is dark in the classes {dark} and light in {light}, but clients feed {ink} ink for all: "
            "invert the images of one group, or use a recipe that has no `ink`"
        )
    return are_mostly_opposite(found, ink)


def are_mostly_opposite(found: np.ndarray, ink: str) -> bool:
    own, opposite = np.sum(found == _CODES[ink]), np.sum(found == _CODES[OPPOSITE[ink]])
    return bool(opposite > 3 * own and opposite >= len(found) / 2)
