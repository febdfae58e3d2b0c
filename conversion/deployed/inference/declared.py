"""The types that nodes declare in their attributes."""

from __future__ import annotations

from tensorboard.compat.proto.node_def_pb2 import NodeDef
from tensorboard.compat.proto.tensor_shape_pb2 import TensorShapeProto

from conversion.deployed.graph import Shape, TensorType, type_code_in
from conversion.graph.operators import type_name


def declared_type(node: NodeDef, index: int = 0) -> TensorType:
    """Of a placeholder, a variable, a constant, or one result of an input pipeline."""
    shapes = [node.attr["shape"].shape] if "shape" in node.attr else []
    if node.op == "Const":
        shapes = [node.attr["value"].tensor.tensor_shape]
    for attribute in ("output_shapes", "_output_shapes"):
        if attribute in node.attr and not shapes:
            shapes = list(node.attr[attribute].list.shape)
    return TensorType(type_name(declared_code(node, index)), shape_of(shapes[index]) if index < len(shapes) else None)


def declared_code(node: NodeDef, index: int = 0) -> int:
    """0 if it declares none."""
    for attribute in ("output_types", "component_types", "Tout"):
        if attribute in node.attr and index < len(node.attr[attribute].list.type):
            return node.attr[attribute].list.type[index]
    return type_code_in(node, "dtype")


def shape_of(message: TensorShapeProto) -> Shape | None:
    return None if message.unknown_rank else tuple(None if dim.size < 0 else dim.size for dim in message.dim)
