"""Find a TensorFlow Lite model's custom operators, without loading it. The built-in ones only compute."""

from __future__ import annotations

import struct

# Lite's own kernels that have no built-in code. Any other name could be anything: "Flex..." runs TensorFlow proper.
_KNOWN = {"AudioSpectrogram", "Mfcc", "TFLite_Detection_PostProcess"}
_OPERATOR_CODES, _CUSTOM_CODE = 1, 1  # fields of the tables Model and OperatorCode, in Lite's schema.fbs


def unknown_operators(model: bytes) -> list[str]:
    """`model` is a FlatBuffer, in which a vector or a string is its length, and then its items."""
    codes = _field(model, _follow(model, 0), _OPERATOR_CODES)
    if codes is None:
        return []
    names = []
    for index in range(_number("<I", model, codes)):
        name = _field(model, _follow(model, codes + 4 + 4 * index), _CUSTOM_CODE)
        if name is not None:
            names.append(model[name + 4 : name + 4 + _number("<I", model, name)].decode(errors="replace"))
    return [name for name in names if name and name not in _KNOWN]


def _field(model: bytes, table: int, index: int) -> int | None:
    """Where a table's field points to. A table points back to two sizes, and then its fields' offsets."""
    offsets = table - _number("<i", model, table)
    entry = 4 + 2 * index
    if entry >= _number("<H", model, offsets):
        return None
    offset = _number("<H", model, offsets + entry)
    return _follow(model, table + offset) if offset else None


def _follow(model: bytes, place: int) -> int:
    return place + _number("<I", model, place)


def _number(layout: str, model: bytes, place: int) -> int:
    if not 0 <= place <= len(model) - struct.calcsize(layout):
        raise ValueError("it is not a TensorFlow Lite model")
    return struct.unpack_from(layout, model, place)[0]
