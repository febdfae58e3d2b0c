"""Images in the batches that an input takes: all at once, a fixed number, or one at a time without a batch."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator, NamedTuple, Sequence

import numpy as np

from .arrays import string_array
from .contract import STRING, TensorSpec
from .preprocessing import Prepared, Preprocessing


class Batch(NamedTuple):
    tensor: np.ndarray
    size: int
    images: int  # fewer than `size` if the last image is repeated to fill a fixed batch


def batches_for(spec: TensorSpec, preprocessing: Preprocessing, images: Sequence[Prepared]) -> Iterator[Batch]:
    is_single = _has_no_batch(spec, preprocessing)
    if is_single:
        spec = replace(spec, shape=[1, *(spec.shape or ())])
    size = (spec.shape or [None])[0] or len(images)
    for start in range(0, len(images), size):
        some = list(images[start : start + size])
        tensor = _tensor(spec, preprocessing, some + some[-1:] * (size - len(some)))
        yield Batch(tensor.reshape(tensor.shape[1:]) if is_single else tensor, size, len(some))


def _has_no_batch(spec: TensorSpec, preprocessing: Preprocessing) -> bool:
    if spec.dtype == STRING:
        return not spec.shape
    shape = spec.shape or []
    return len(shape) == 1 or (len(shape) == 3 and shape[2] == preprocessing.shape[2] != preprocessing.size[1])


def _tensor(spec: TensorSpec, preprocessing: Preprocessing, images: list[Prepared]) -> np.ndarray:
    if spec.dtype != STRING:
        return preprocessing.tensor(np.array(images), spec)
    files = [image if isinstance(image, bytes) else preprocessing.png(image) for image in images]
    return string_array(files, [len(files), *[1] * len((spec.shape or [])[1:])])
