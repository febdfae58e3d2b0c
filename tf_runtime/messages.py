"""What parent and child send each other: a line of JSON, then arrays. Nothing is pickled."""

from __future__ import annotations

import json
from typing import IO, Any, Sequence

import numpy as np


def send(stream: IO[bytes], fields: dict[str, Any], arrays: Sequence[np.ndarray] = ()) -> None:
    layouts = [[array.dtype.str, array.shape] for array in arrays]
    stream.write(json.dumps([fields, layouts]).encode() + b"\n")
    for array in arrays:
        stream.write(array.tobytes())
    stream.flush()


def receive(stream: IO[bytes]) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Raises EOFError if the other side has gone."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    fields, layouts = json.loads(line)
    arrays = []
    for dtype, shape in layouts:
        size = np.dtype(dtype).itemsize * int(np.prod(shape))
        data = stream.read(size)
        if len(data) < size:
            raise EOFError
        arrays.append(np.frombuffer(data, dtype).reshape(shape))
    return fields, arrays
