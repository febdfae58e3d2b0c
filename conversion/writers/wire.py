"""Write a protobuf message piece by piece. Built whole, and then serialised, it would copy its weights three times.

Protobuf reads concatenated messages as their merge, and a message inside another as a length and that many bytes.
"""

from __future__ import annotations

from google.protobuf.message import Message

_LENGTH_DELIMITED = 2  # the wire type of bytes, and of a message inside another


def field_start(kind: type[Message], name: str, length: int) -> bytes:
    """What comes before the `length` bytes of a field."""
    number = kind.DESCRIPTOR.fields_by_name[name].number
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(length)


def as_field(kind: type[Message], name: str, *pieces: bytes) -> list[bytes]:
    """The pieces of a message of `kind` whose one field holds `pieces`."""
    return [field_start(kind, name, sum(map(len, pieces))), *pieces]


def _varint(number: int) -> bytes:
    """Seven bits a byte, lowest first. The eighth says that more follow."""
    rest, lowest = divmod(number, 128)
    return bytes([lowest + 128]) + _varint(rest) if rest else bytes([lowest])
