"""TFRecord files of tf.train.Example, read and written without TensorFlow."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory, text_format

from torch_models.data.cursor import Cursor

# The wire format of tf.train.Example. Its three kinds of list differ in field number and type alone.
_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Bytes" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Floats" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Ints" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type { name: "Feature" field { name: "bytes" number: 1 type_name: "Bytes" }
  field { name: "floats" number: 2 type_name: "Floats" } field { name: "ints" number: 3 type_name: "Ints" } }
message_type { name: "Entry" field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type_name: "Feature" } }
message_type { name: "Features" field { name: "feature" number: 1 label: LABEL_REPEATED type_name: "Entry" } }
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
Example: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Example"))
Features = dict[str, list[bytes | int | float]]


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _example(features: Mapping[str, int | bytes]) -> Example:
    entries = [
        {"key": key, "value": {"bytes" if isinstance(value, bytes) else "ints": {"value": [value]}}}
        for key, value in features.items()
    ]
    return Example(features={"feature": entries})


def encode(features: Mapping[str, int | bytes]) -> bytes:
    return framed(_example(features).SerializeToString())


def encoder(features: Mapping[str, int | bytes], varying: str) -> Callable[[bytes], bytes]:
    """`encode`, for records that differ only in the bytes of one feature. Building their message takes longest."""
    example = _example(features)
    values = example.features.feature[list(features).index(varying)].value.bytes.value

    def encode_with(data: bytes) -> bytes:
        values[0] = data
        return framed(example.SerializeToString())

    return encode_with


def framed(data: bytes) -> bytes:
    length = struct.pack("<Q", len(data))
    return length + _checksum(length) + data + _checksum(data)


def examples(cursor: Cursor) -> Iterator[Features]:
    while header := cursor.begin(12):
        if header[8:] != _checksum(header[:8]):
            raise cursor.error(
                "the checksum of a record's length is wrong; if the file is gzipped, end its name in .gz"
            )
        data = cursor.take(struct.unpack("<Q", header[:8])[0])
        if cursor.take(4) != _checksum(data):
            raise cursor.error("the record's checksum is wrong")
        try:
            entries = Example.FromString(data).features.feature
        except message.DecodeError:
            raise cursor.error("the record is not a tf.train.Example") from None
        yield {e.key: list(e.value.bytes.value or e.value.ints.value or e.value.floats.value) for e in entries}
