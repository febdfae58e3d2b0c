"""Labelled images as plain data, which `torch_models` reads and `conversion` feeds, and what both say of them."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tf_runtime.errors import printable
from tf_runtime.preprocessing import Prepared, Preprocessing

_BINS = 15


class LabelledImage(NamedTuple):
    prepared: Prepared
    label: str
    place: str  # its file, or its record


class Accuracy(NamedTuple):
    share: float
    images: str  # those that it was measured on, in words


class ImageSupply(Protocol):
    """`known` are a model's classes. Unless that is empty, the images of others are left out."""

    def has_labels(self) -> bool: ...

    def classes(self, preprocessing: Preprocessing, known: Sequence[str]) -> list[str]:
        """All that the data has, known or not."""

    def labelled(self, preprocessing: Preprocessing, known: Sequence[str]) -> Iterator[LabelledImage]: ...

    def sample(self, preprocessing: Preprocessing, known: Sequence[str], count: int) -> list[LabelledImage]: ...

    def unlabelled(self, preprocessing: Preprocessing) -> Iterator[LabelledImage]: ...


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, within equal bins of confidence."""
    bins = np.clip(np.ceil(np.nan_to_num(confidence) * _BINS), 1, _BINS).astype(int)
    gaps = np.bincount(bins, is_right - confidence)
    return float(np.abs(gaps).sum() / len(bins))


def aligned(labels: Iterable[str]) -> list[str]:
    """Padded to one width in a terminal, where a Chinese character takes two columns."""
    texts = [printable(label) for label in labels]
    widths = [sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text) for text in texts]
    widest = max(widths)
    return [text + " " * (widest - width) for text, width in zip(texts, widths, strict=True)]
