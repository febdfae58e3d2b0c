"""CASIA's .gnt files: records of size, character, width, height and pixels."""

from __future__ import annotations

import struct
from collections.abc import Iterator

import numpy as np

from torch_models.data.cursor import Cursor
from torch_models.data.record import Record

_HEADER = struct.Struct("<I2sHH")


def read_gnt(cursor: Cursor) -> Iterator[Record]:
    for number, header in enumerate(iter(lambda: cursor.begin(_HEADER.size), b"")):
        size, code, width, height = _HEADER.unpack(header)
        if size != _HEADER.size + width * height or not width * height:
            raise cursor.error(f"the record claims {size:,} bytes for an image of {width}x{height}")
        try:
            character = code.rstrip(b"\0").decode("gbk")  # letters and digits take one byte
        except UnicodeDecodeError:
            character = ""
        if len(character) != 1:
            raise cursor.error(f"0x{code.hex()} is not a GBK character")
        pixels = np.frombuffer(cursor.take(width * height), np.uint8).reshape(height, width)
        yield Record(pixels, character, cursor.place_of_record(number))
