"""Read an image file's header, in the graph."""

from __future__ import annotations

import functools
import operator

import numpy as np

from conversion import graph as g
from tf_runtime.images import EXIF_ORIENTATION

# In these patterns, \C is any byte. EXIF data follows the first mark in a JPEG, and the second in a PNG.
_UP_TO_EXIF = r"^\C*?(?:Exif\x00\x00|eXIf)"
_UP_TO_XMP_ORIENTATION = r'^\C*?tiff:Orientation(?:="|>)'
_ENTRY_BYTES, _VALUE_IN_ENTRY = 12, 8  # in a TIFF directory, which is what EXIF data is


class Bytes:
    """A string, read as numbers. Past its end lie zeros, so a damaged header is no error."""

    def __init__(self, string: g.Tensor) -> None:
        self._bytes = g.pad(g.op("DecodeRaw", string, shape=[None], dtype=np.uint8), {0: (0, 1)})

    @classmethod
    def after(cls, pattern: str, string: g.Tensor) -> Bytes:
        """All of the string, where the pattern is not found."""
        return cls(g.op("StaticRegexReplace", string, shape=[], pattern=pattern, rewrite="", replace_global=False))

    def at(self, places: g.Dim) -> g.Tensor:
        within = g.as_tensor(g.minimum(places, self._bytes.shape[0] - 1))
        return g.cast(g.gather(self._bytes, within, 0), np.int64)

    def number(self, places: g.Dim, length: int, big_endian: g.Dim = True) -> g.Tensor:
        digits = [self.at(places + index) for index in range(length)]
        big, little = (functools.reduce(lambda high, low: high * 256 + low, each) for each in (digits, digits[::-1]))
        return g.as_tensor(g.where(big_endian, big, little))

    def begins_with(self, prefix: bytes) -> g.Tensor:
        return g.equal(self.number(0, len(prefix)), int.from_bytes(prefix, "big"))


def png_size(header: Bytes) -> list[g.Tensor]:
    """Height and width, from the chunk that always comes first."""
    return [header.number(20, 4), header.number(16, 4)]


def png_depth(header: Bytes) -> g.Tensor:
    """The bits in one channel of a pixel."""
    return header.at(24)


def jpeg_size(file: g.Tensor) -> list[g.Tensor]:
    shape = g.op("ExtractJpegShape", file, shape=[3], dtype=np.int64)
    return [shape[0], shape[1]]


def orientation(file: g.Tensor) -> g.Tensor:
    """EXIF's number for how the image lies, or else XMP's, as Pillow has it. Outside 2..8, the image is upright."""
    exif = Bytes.after(_UP_TO_EXIF, file)
    big_endian = exif.begins_with(b"MM\0*")
    directory = exif.number(4, 4, big_endian)
    count = g.where(big_endian | exif.begins_with(b"II*\0"), exif.number(directory, 2, big_endian), 0)
    entries = directory + 2 + g.arange(count) * _ENTRY_BYTES
    is_orientation = g.equal(exif.number(entries, 2, big_endian), EXIF_ORIENTATION)
    values = g.where(is_orientation, exif.number(entries + _VALUE_IN_ENTRY, 2, big_endian), 0)
    in_exif = g.reduce("Max", values, [0])
    in_xmp = Bytes.after(_UP_TO_XMP_ORIENTATION, file).at(0) - ord("0")
    return g.where(in_exif > 0, in_exif, in_xmp)


def is_among(number: g.Tensor, choices: list[int]) -> g.Tensor:
    return functools.reduce(operator.or_, (g.equal(number, choice) for choice in choices))
