"""TensorFlow.js keeps every constant outside the graph, one after another, cut into shards."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef
from tensorboard.util.tensor_util import make_ndarray

from tf_runtime.arrays import dtype_name, holds_strings
from tf_runtime.safety import all_nodes
from tf_runtime.tfjs import narrowed

SHARD_BYTES = 4 << 20  # as in TensorFlow.js's own converter: browsers cache files of this size


def move_to_shards(graph_def: GraphDef, folder: Path) -> dict[str, object]:
    """Empties the constants. Gives their group in the weights manifest."""
    specs = []

    def content(constant: NodeDef) -> bytes:
        array = narrowed(make_ndarray(constant.attr["value"].tensor))
        specs.append({"name": constant.name, "shape": list(array.shape), "dtype": dtype_name(array.dtype)})
        del constant.attr["value"]
        return _as_bytes(array)

    paths = []
    for number, shard in enumerate(_cut(content(node) for node in all_nodes(graph_def) if node.op == "Const"), 1):
        paths.append(f"weights-{number}.bin")
        (folder / paths[-1]).write_bytes(shard)
    return {"paths": paths, "weights": specs}


def _as_bytes(array: np.ndarray) -> bytes:
    if holds_strings(array):
        return b"".join(struct.pack("<I", len(string)) + string for string in array.flat)
    return array.tobytes()


def _cut(contents: Iterable[bytes]) -> Iterator[bytes]:
    """There is always a last shard, though it may be empty."""
    pending = bytearray()
    for content in contents:
        pending += content
        while len(pending) > SHARD_BYTES:
            yield bytes(pending[:SHARD_BYTES])
            del pending[:SHARD_BYTES]
    yield bytes(pending)
