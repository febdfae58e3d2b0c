"""What every reader yields."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Record(NamedTuple):
    image: bytes | np.ndarray  # an encoded file, or grey or RGB pixels
    label: str
    place: str  # for messages
    rank: int | None = None  # the class's number, where the format has one
