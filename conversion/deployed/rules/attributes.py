"""A node's attributes as Python's own values."""

from __future__ import annotations

import numpy as np
from tensorboard.compat.proto.attr_value_pb2 import AttrValue
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed.inference.declared import shape_of
from conversion.graph.operators import type_name


def attributes_of(node: NodeDef) -> dict[str, object]:
    return {name: _plain(value) for name, value in node.attr.items() if not name.startswith("_")}


def _plain(value: AttrValue) -> object:
    match value.WhichOneof("value"):
        case "i" | "b" as kind:
            return getattr(value, kind)
        case "f":
            return float(str(np.float32(value.f)))
        case "s":
            return value.s.decode(errors="replace")
        case "type":
            return type_name(value.type)
        case "shape":
            return shape_of(value.shape)
        case "func":
            return value.func.name
        case "list":
            return [*value.list.i, *value.list.f]
    return None
