"""Where each image of a cache came from: its file, or its record in one."""

from __future__ import annotations

import functools
import os
from pathlib import Path

import numpy as np

_ERRORS = "surrogatepass"  # a file's name need not be UTF-8


def stored_place(place: str) -> bytes:
    """No path holds a NUL, so that ends one."""
    return place.encode(errors=_ERRORS) + b"\0"


class StoredPlaces:
    """The file is mapped, and read only if a place is asked for: training asks for none."""

    def __init__(self, file: Path, working_folder: str) -> None:
        """`working_folder` is that of the command which stored them, since they may be relative to it."""
        self._text, self._working_folder = np.asarray(np.memmap(file, np.uint8, "r")), working_folder

    @functools.cached_property
    def _ends(self) -> np.ndarray:
        return np.flatnonzero(self._text == 0)

    def __getitem__(self, row: int) -> str:
        start = self._ends[row - 1] + 1 if row else 0
        place = self._text[start : self._ends[row]].tobytes().decode(errors=_ERRORS)
        return os.path.normpath(os.path.join(self._working_folder, place))
