"""What Lite cannot run of a graph that has been through its target's passes."""

from __future__ import annotations

import numpy as np

from conversion.graph.lite.translation import STRUCTURAL
from conversion.graph.operators import OperatorTable
from conversion.graph.tensor import Tensor

MAX_RANKS = {"Transpose": 6, "Pad": 5, "PadV2": 5, "MirrorPad": 5, "BatchMatMulV2": 5, "StridedSlice": 5}
_RANDOM = "it draws random numbers, and has no optional inputs by which they could be checked"


def obstacle(tensor: Tensor, operators: OperatorTable) -> str | None:
    if tensor.op in STRUCTURAL or tensor.op == "DynamicUpdateSlice":  # which TensorFlow lacks, and so the table
        return None
    if tensor.op == "PlaceholderWithDefault" or tensor.op.startswith("Random"):
        return _RANDOM
    definition = operators.get(tensor.op)
    if definition is None:
        return f"it has no operator for {tensor.op}"
    data = definition.data_among(tensor.inputs)
    if data and definition.data_types is not None and data[0].dtype.name not in definition.data_types:
        return f"its {tensor.op} takes no {data[0].dtype.name}"
    if tensor.op == "Cast" and np.uint64 in (tensor.dtype, tensor.inputs[0].dtype):
        return "its Cast takes no uint64"
    if tensor.rank > MAX_RANKS.get(tensor.op, tensor.rank):
        return f"its {tensor.op} takes {MAX_RANKS[tensor.op]} axes at most"
    return None
