"""Take the weights out of a graph that is examined, rather than served, so that they can be fed.

A session copies every constant for each set of fetches, and again whenever a node is added. It copies no feed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tensorboard.compat.proto.graph_pb2 import GraphDef

_DT_FLOAT = 1
_FEWEST_VALUES = 2**14  # a smaller constant costs less to copy than to feed
_ALIGNMENT = 64  # TensorFlow copies an array that begins at any other address


def take_out_weights(graph_def: GraphDef) -> dict[str, np.ndarray]:
    """Makes a placeholder of each large constant. Gives their values, by tensor name."""
    weights = {}
    for node in graph_def.node:
        # A constant inside a loop or a branch has a control input, and cannot be fed.
        if node.op != "Const" or node.input or "value" not in node.attr:
            continue
        tensor = node.attr["value"].tensor
        shape = [dim.size for dim in tensor.tensor_shape.dim]
        values = np.prod(shape, dtype=float)
        if tensor.dtype != _DT_FLOAT or values < _FEWEST_VALUES or min(shape) < 0:
            continue
        content = tensor.tensor_content
        if len(content) != 4 * values:  # it repeats one value, or it is damaged
            continue
        weights[f"{node.name}:0"] = _aligned(content).view(np.float32).reshape(shape)
        node.op = "Placeholder"
        node.attr["shape"].shape.CopyFrom(tensor.tensor_shape)
        del node.attr["value"]
    return weights


def _aligned(content: bytes) -> np.ndarray:
    room = np.empty(len(content) + _ALIGNMENT, np.uint8)
    start = -room.ctypes.data % _ALIGNMENT
    copy = room[start : start + len(content)]
    copy[:] = np.frombuffer(content, np.uint8)
    return copy
