"""What TensorFlow.js would load, and then compute wrongly. No rewrite leaves such nodes, but an old graph has them."""

from __future__ import annotations

import numpy as np
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.graph import Tensor
from conversion.graph.operators import type_name

_ENDLESS = 2**62  # a model writes such a number for "no limit", and the largest int32 serves as well


def misread(node: NodeDef) -> str | None:
    attributes = dict(node.attr)
    if node.op in ("Mod", "FakeQuantWithMinMaxVars"):
        return f"its {node.op} computes something else"
    if node.op == "FloorDiv" and "float" in type_name(attributes["T"].type):
        return "its FloorDiv takes no floats"
    if "data_format" in attributes and attributes["data_format"].s.startswith(b"NC"):
        return f"its {node.op} takes channels last only"
    if node.op == "OneHot" and "axis" in attributes and attributes["axis"].i != -1:
        return "its OneHot ignores the axis"
    return None


def past_32_bits(tensor: Tensor) -> str | None:
    if tensor.dtype in (np.uint32, np.uint64):
        return f"it has no {tensor.dtype}"
    if tensor.is_constant and tensor.dtype == np.int64:
        values = tensor.value
        if ((values != values.astype(np.int32)) & (values > -_ENDLESS) & (values < _ENDLESS)).any():
            return "it has no integers past 32 bits"
    return None
