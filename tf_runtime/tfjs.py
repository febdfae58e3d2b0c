"""How a contract's tensors appear in TensorFlow.js, which has one type of integer and one of float."""

from __future__ import annotations

import numpy as np

_TYPES = {"i": np.dtype(np.int32), "u": np.dtype(np.int32), "f": np.dtype(np.float32)}


def key_of(tensor: str) -> str:
    """Its key in the model's signature."""
    return tensor[:-2] if tensor.endswith(":0") else tensor


def narrow_type(dtype: np.dtype) -> np.dtype:
    return _TYPES.get(dtype.kind, dtype)


def narrowed(array: np.ndarray) -> np.ndarray:
    """A finite number that does not fit becomes the nearest that does."""
    dtype = narrow_type(array.dtype)
    if np.can_cast(array.dtype, dtype):
        return array.astype(dtype, copy=False)
    limits = np.finfo(np.float32) if dtype.kind == "f" else np.iinfo(np.int32)
    lowest = 0 if array.dtype.kind == "u" else limits.min
    return np.where(np.isfinite(array), array.clip(lowest, limits.max), array).astype(dtype)
