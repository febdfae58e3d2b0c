"""The bytes that a graph's decoders read."""

from __future__ import annotations

import io
import wave
from collections.abc import Mapping

import numpy as np
from PIL import Image


def image_file(random: np.random.Generator, height: int, width: int, channels: int, file_format: str) -> bytes:
    """Blotches, since a JPEG of pure noise decodes to grey."""
    blotches = random.integers(256, size=(5, 5, channels), dtype=np.uint8)
    image = Image.fromarray(blotches[..., 0] if channels == 1 else blotches).resize((width, height))
    file = io.BytesIO()
    image.save(file, file_format)
    return file.getvalue()


def wav_file(random: np.random.Generator, samples: int, channels: int) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((channels, 2, 16000, 0, "NONE", ""))
        sound.writeframes(random.normal(0, 2000, samples * channels).astype("<i2").tobytes())
    return file.getvalue()


def tf_example(features: Mapping[bytes, np.ndarray]) -> bytes:
    """The field numbers are those of tensorflow/core/example/feature.proto."""
    entries = [_field(1, _field(1, key) + _field(2, _feature(values))) for key, values in features.items()]
    return _field(1, b"".join(entries))


def _feature(values: np.ndarray) -> bytes:
    if values.dtype == object:
        return _field(1, b"".join(_field(1, string) for string in values.flat))
    if values.dtype.kind == "f":
        return _field(2, _field(1, values.astype("<f4").tobytes()))
    return _field(3, _field(1, b"".join(_varint(int(number) % 2**64) for number in values.flat)))


def _field(number: int, content: bytes) -> bytes:
    length_delimited = 2
    return _varint(number << 3 | length_delimited) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([0x80 | group for group in groups[:-1]] + groups[-1:])
