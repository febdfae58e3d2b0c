"""Derive the type, size and range of pixels that a TFRecord stores without saying what they are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_WIDE_TYPES = [np.dtype(name) for name in ("<f8", "<f4", "<i8", "<i4")]
_BYTE = np.dtype(np.uint8)
_SIGNED_RANGES = [(-1.0, 1.0), (-0.5, 0.5), (-1.0, 127 / 128)]


class PixelError(ValueError):
    """The caller adds where the record is."""


class Raw(NamedTuple):
    data: bytes | np.ndarray  # an array, if the record has a list of numbers
    size: tuple[int, int] | None  # height and width, if the record says
    channels: int | None


def shape_of(raw: Raw, dtype: np.dtype, usual_size: tuple[int, int]) -> tuple[int, int, int] | None:
    """What fits the number of values: the stated size, or else the `usual_size` or a square."""
    count, rest = divmod(len(raw.data), dtype.itemsize if isinstance(raw.data, bytes) else 1)
    if rest or raw.channels not in (None, 0, 1, 3, 4):
        return None
    channels = [raw.channels] if raw.channels else [1, 3]
    squares = [(math.isqrt(count // each),) * 2 for each in channels]
    for height, width in [raw.size] if raw.size else [usual_size, *squares]:
        for each in channels:
            if min(height, width) > 0 and count == height * width * each:
                return height, width, each
    return None


def fits_some_type(raw: Raw, usual_size: tuple[int, int]) -> bool:
    return any(shape_of(raw, dtype, usual_size) for dtype in [_BYTE, *_WIDE_TYPES])


@dataclass(frozen=True)
class Encoding:
    """The type of the stored values, and those of black and white."""

    dtype: np.dtype
    black: float = 0
    white: float = 255

    @staticmethod
    def of(sample: Sequence[Raw], usual_size: tuple[int, int]) -> Encoding:
        """Length alone cannot tell: 28x28 floats take as many bytes as 56x56 uint8. So the values are looked at."""
        dtype = next((dtype for dtype in _WIDE_TYPES if _holds(sample, dtype, usual_size)), _BYTE)
        if dtype == _BYTE and all(isinstance(raw.data, bytes) for raw in sample):
            return Encoding(dtype)
        fitting = [raw for raw in sample if shape_of(raw, dtype, usual_size)]
        values = np.concatenate([np.zeros(0), *(_values(raw, dtype) for raw in fitting)])
        return Encoding(dtype, *_range_of(values)) if values.size else Encoding(dtype)

    def pixels(self, raw: Raw, usual_size: tuple[int, int]) -> np.ndarray:
        shape = shape_of(raw, self.dtype, usual_size)
        if shape is None:
            raise PixelError(
                f"its image, of length {len(raw.data):,}, is neither an image file, nor grey or colour pixels "
                "(uint8, int32, int64, float32 or float64) of a size that fits; store `height` and `width` with it"
            )
        values = _values(raw, self.dtype)
        if values.dtype == _BYTE:
            return values.reshape(shape)
        levels = _levels(values, self.black, self.white)
        if not ((levels > -0.5) & (levels < 255.5)).all():
            raise PixelError(f"its values leave the range {self.black:g}..{self.white:g} of the records before it")
        return np.rint(levels).astype(np.uint8).reshape(shape)


def _values(raw: Raw, dtype: np.dtype) -> np.ndarray:
    return np.frombuffer(raw.data, dtype) if isinstance(raw.data, bytes) else raw.data


@np.errstate(all="ignore")  # damaged values are refused afterwards
def _levels(values: np.ndarray, black: float, white: float) -> np.ndarray:
    return (values.astype(np.float64) - black) * (255 / (white - black))


@np.errstate(all="ignore")
def _holds(sample: Sequence[Raw], dtype: np.dtype, usual_size: tuple[int, int]) -> bool:
    """Bytes that are read as the wrong type give absurdly large or small numbers."""
    votes = []
    for raw in sample:
        if not isinstance(raw.data, bytes) or not raw.data.strip(raw.data[:1]):
            continue  # one byte repeated is a blank image in any type
        if not shape_of(raw, dtype, usual_size):
            votes.append(False)
            continue
        sizes = np.abs(_values(raw, dtype).astype(np.float64))
        sizes = sizes[sizes != 0]
        votes.append(bool(np.mean((sizes > 1e-9) & (sizes < 1 << 16)) > 0.98) if sizes.size else False)
    return 2 * sum(votes) > len(votes)


def _range_of(values: np.ndarray) -> tuple[float, float]:
    """The values of black and of white."""
    least, most = values.min(), values.max()

    def is_from_bytes(black: float, white: float) -> bool:
        levels = _levels(values, black, white)
        return black <= least and most <= white and bool(np.abs(levels - np.rint(levels)).max() < 0.01)

    if least >= 0 and most <= 1.001:
        return 0, 1
    if least >= 0 and most < 255.5 and (most > 127 or is_from_bytes(0, 255)):
        return 0, 255
    for black, white in _SIGNED_RANGES:
        if is_from_bytes(black, white):
            return black, white
    raise PixelError(
        f"its pixels are numbers from {least:g} to {most:g}, so black and white are unknown; "
        "store them in 0..1, in 0..255, or as image files"
    )
