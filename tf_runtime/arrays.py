"""Tensors as NumPy arrays. Strings are held as TensorFlow holds them: an array of objects, each of them bytes.

NumPy's own types for strings will not do, since they drop the zeros at the end, and a JPEG or a tf.Example may end so.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

import numpy as np

from .contract import STRING, fits, shape_text
from .errors import InputError, as_input_error

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

_STRING_KINDS = "OSU"


def holds_strings(array: np.ndarray) -> bool:
    return array.dtype.kind in _STRING_KINDS


def dtype_name(dtype: DTypeLike) -> str:
    """As a contract spells it."""
    return STRING if np.dtype(dtype).kind in _STRING_KINDS else np.dtype(dtype).name


def array_text(array: np.ndarray) -> str:
    return f"{dtype_name(array.dtype)} {shape_text(array.shape)}"


def as_array(name: str, value: ArrayLike) -> np.ndarray:
    """Text becomes UTF-8. `name` is the tensor's, for messages."""
    if type(value) is np.ndarray and not holds_strings(value):
        return value
    with as_input_error(f"{name} was not fed an array"):
        array = np.asarray(value, object if _starts_with_a_string(value) else None)
        if not holds_strings(array):
            return array
        return string_array([_as_bytes(item) for item in array.flat], array.shape)


def string_array(strings: Sequence[bytes], shape: Sequence[int]) -> np.ndarray:
    return np.array(strings, object).reshape(shape)


def checked_feed(name: str, value: ArrayLike, dtype: DTypeLike, shape: Sequence[int | None] | None) -> np.ndarray:
    """Like TensorFlow, takes float64 or uint8 for float32. Unlike it, does not cut floats down to integers."""
    array, wanted = as_array(name, value), np.dtype(dtype)
    if array.dtype == wanted and fits(shape, array.shape):
        return array
    both_integers = array.dtype.kind in "iu" and wanted.kind in "iu"
    if dtype_name(wanted) == STRING:
        wanted = np.dtype(object)
        type_fits = holds_strings(array) or not array.size  # to NumPy, an empty list holds floats
    else:
        type_fits = both_integers or np.can_cast(array.dtype, wanted, "same_kind")
    if not (type_fits and fits(shape, array.shape)):
        raise InputError(f"{name} takes {dtype_name(wanted)} {shape_text(shape)}, but was fed {array_text(array)}")
    converted = array.astype(wanted, copy=False)
    if both_integers and converted is not array and not np.array_equal(converted, array):
        raise InputError(f"{name} takes {wanted}, but was fed values outside its range")
    return converted


def _starts_with_a_string(value: object) -> bool:
    while isinstance(value, (list, tuple)) and value:
        value = value[0]
    return isinstance(value, (bytes, str))


def _as_bytes(item: object) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if isinstance(item, bytes):
        return bytes(item)
    raise TypeError(f"a tensor holds numbers or strings, not both, and not a {type(item).__name__}")
