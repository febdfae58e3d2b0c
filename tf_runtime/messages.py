"""What parent and child send each other: a line of JSON, then arrays. Nothing is pickled."""

from __future__ import annotations

import io
import json
from typing import IO, Any, Mapping, Sequence, Union

import numpy as np

from .arrays import as_array, holds_strings, string_array

Message = Sequence[Union[bytes, memoryview]]


def encode(fields: Mapping[str, object], arrays: Sequence[np.ndarray] = ()) -> Message:
    """Apart from `send`, so that what cannot be sent fails before half of it is in the pipe."""
    layouts: list[list[object]] = []
    blocks: list[bytes | memoryview] = []
    for array in arrays:
        if holds_strings(array):
            strings = list(as_array("a tensor", array).flat)
            layouts.append(["object", array.shape, [len(string) for string in strings]])
            blocks += strings
        else:
            layouts.append([array.dtype.str, array.shape, None])
            blocks.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)  # no copy: it may be weights
    return [json.dumps([fields, layouts]).encode() + b"\n", *blocks]


def send(stream: IO[bytes], message: Message) -> None:
    stream.writelines(message)
    stream.flush()


def receive(stream: IO[bytes]) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Raises EOFError if the other side has gone."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    fields, layouts = json.loads(line)
    return fields, [_read_array(stream, *layout) for layout in layouts]


def _read_array(stream: IO[bytes], dtype: str, shape: list[int], string_lengths: list[int] | None) -> np.ndarray:
    if string_lengths is not None:
        strings = [bytes(_read(stream, length)) for length in string_lengths]
        return string_array(strings, shape)
    size = np.dtype(dtype).itemsize * int(np.prod(shape))
    return np.frombuffer(_read(stream, size), dtype).reshape(shape)


def _read(stream: IO[bytes], size: int) -> bytearray:
    assert isinstance(stream, io.BufferedIOBase)
    data = bytearray(size)  # not bytes, or the caller could not write to the array
    if stream.readinto(data) < size:
        raise EOFError
    return data
