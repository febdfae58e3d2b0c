"""MNIST's IDX files: one of images, and one of labels."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator

import numpy as np

from torch_models.data.cursor import Cursor
from torch_models.data.record import Record

IMAGES = re.compile(r"images([-._])idx3(?=[-._]ubyte(\.gz)?$)", re.IGNORECASE)
LABELS = re.compile(r"labels([-._])idx1(?=[-._]ubyte(\.gz)?$)", re.IGNORECASE)
EMNIST = re.compile(r"emnist-(balanced|byclass|bymerge|digits|letters|mnist)-(train|test)-")  # its own file names


def stem(name: str) -> str:
    """What comes before "images" or "labels"."""
    return LABELS.split(IMAGES.split(name)[0])[0]


def pair_key(name: str) -> str:
    """The same for an image file and its label file, gzipped or not."""
    return LABELS.sub("", IMAGES.sub("", name)).lower().removesuffix(".gz")


def _sizes(cursor: Cursor, rank: int) -> tuple[int, ...]:
    magic, *sizes = struct.unpack(f">{rank + 1}I", cursor.take(4 * rank + 4))
    if magic != 0x800 + rank:
        raise cursor.error(f"it starts with {magic:#010x}, not {0x800 + rank:#010x}")
    return tuple(sizes)


def _require_end(cursor: Cursor) -> None:
    if cursor.begin(1):
        raise cursor.error("there is more data than the header announces")


def read_labels(cursor: Cursor) -> bytes:
    [count] = _sizes(cursor, 1)
    cursor.record_start = cursor.offset
    labels = cursor.take(count)
    _require_end(cursor)
    return labels


def read_images(cursor: Cursor, labels: bytes, transposed: bool) -> Iterator[Record]:
    """EMNIST's images are `transposed`: stored column by column."""
    count, height, width = _sizes(cursor, 3)
    if count != len(labels) or not height * width:
        raise cursor.error(f"it announces {count:,} images of {width}x{height}, and there are {len(labels):,} labels")
    for number, label in enumerate(labels):
        cursor.record_start = cursor.offset
        pixels = np.frombuffer(cursor.take(height * width), np.uint8).reshape(height, width)
        yield Record(pixels.T if transposed else pixels, str(label), cursor.place_of_record(number), label)
    _require_end(cursor)
