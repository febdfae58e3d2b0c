"""What every reader yields."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Label(NamedTuple):
    text: str
    number: int | None = None  # where the format numbers its classes


class Keys(NamedTuple):
    """The TFRecord features or table columns that the user names, where they cannot be told by their names."""

    image: str | None = None
    label: str | None = None


class Record(NamedTuple):
    image: bytes | np.ndarray  # an encoded file, or grey or RGB pixels
    label: str
    place: str  # its file, or its record in one
    number: int | None = None  # of the class
