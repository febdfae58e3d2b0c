"""The constants of a GraphDef that are its weights. Together they may be more than protobuf can serialise."""

from __future__ import annotations

import math

import numpy as np
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.graph.operators import type_name
from tf_runtime.safety import all_nodes

_FLOATS = ("float16", "float32", "float64")
_INTEGERS = ("bool", "int8", "uint8", "int16", "int32", "int64")  # of which TensorFlow 1.15 has variables
_LONGEST_SETTING = 1024  # a shorter integer constant may be a shape or an axis, which has to stay constant
_MOST_OVERHEAD = 200  # the bytes that a node takes besides its name and what it holds


def is_weight(node: NodeDef) -> bool:
    """A constant with an input waits for it inside a loop or a branch, where no variable can be."""
    if node.op != "Const" or node.input:
        return False
    tensor, shape = node.attr["value"].tensor, shape_of(node)
    dtype = type_name(tensor.dtype)
    is_learnt = dtype in _FLOATS or (dtype in _INTEGERS and math.prod(shape) > _LONGEST_SETTING)
    return is_learnt and bool(shape) and bool(tensor.tensor_content)


def shape_of(weight: NodeDef) -> list[int]:
    return [dim.size for dim in weight.attr["value"].tensor.tensor_shape.dim]


def value_of(weight: NodeDef) -> np.ndarray:
    tensor = weight.attr["value"].tensor
    return np.frombuffer(tensor.tensor_content, type_name(tensor.dtype)).reshape(shape_of(weight))


def bytes_in(weight: NodeDef) -> int:
    return math.prod(shape_of(weight)) * np.dtype(type_name(weight.attr["value"].tensor.dtype)).itemsize


def stored_size(graph_def: GraphDef) -> int:
    """About the size of the frozen graph, and no less. Protobuf would find that by serialising it."""
    return sum(
        len(node.name) + _MOST_OVERHEAD + (bytes_in(node) if is_weight(node) else node.ByteSize())
        for node in all_nodes(graph_def)
    )
