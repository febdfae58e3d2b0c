"""A finished Lite model as one node of a GraphDef, so that an old graph's front and back can be put around it."""

from __future__ import annotations

from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.graph.lite.flatbuffer import to_bytes
from conversion.graph.lite.model import Subgraph, Value
from conversion.graph.operators import type_code
from conversion.graph.serialise import set_shape

LITE_MODEL, CONTENT = "LiteModel", "content"  # the node's operator, and the attribute that holds the file


def as_graph_def(model: Subgraph) -> GraphDef:
    graph_def = GraphDef(node=[placeholder_for(value, value.name) for value in model.inputs])
    name = LITE_MODEL
    while any(value.name == name for value in model.inputs + model.outputs):
        name += "_"
    segment = graph_def.node.add(name=name, op=LITE_MODEL, input=[value.name for value in model.inputs])
    segment.attr[CONTENT].s = to_bytes(model)
    for index, value in enumerate(model.outputs):
        result = graph_def.node.add(name=value.name, op="Identity", input=[f"{name}:{index}"])
        result.attr["T"].type = type_code(value.dtype)
    return graph_def


def placeholder_for(value: Value, name: str) -> NodeDef:
    node = NodeDef(name=name, op="Placeholder")
    node.attr["dtype"].type = type_code(value.dtype)
    set_shape(node.attr["shape"].shape, value.shape)
    return node
