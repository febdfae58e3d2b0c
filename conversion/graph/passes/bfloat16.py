"""Run a graph's layers in bfloat16."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from conversion.graph.emit import convert
from conversion.graph.passes.driver import Graph
from conversion.graph.tensor import Tensor, in_order

_LAYERS = {"Conv2D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2"}
# These stay in bfloat16 between two layers. Anything that sums many terms goes back to float32.
_FOLLOWERS = {"BiasAdd", "Relu", "Relu6", "Sigmoid", "AddV2", "Mul", "MaxPool"}
_FOLLOWERS |= {"Reshape", "Transpose", "Pad", "PadV2", "ConcatV2"}


def in_bfloat16(graph: Graph) -> list[Tensor]:
    """The last layer stays in float32: it costs little, and its rounding would decide between close classes.

    before:  MatMul(Relu(Conv2D(x)))
    after:   MatMul(Cast(Relu(Conv2D(Cast(x)))))
    """
    results = graph.results
    order = in_order(results)
    before_a_layer = set(in_order(x for tensor in order if tensor.op in _LAYERS for x in tensor.inputs))
    # The bodies of branches and loops are typed already.
    before_a_layer -= {x for tensor in order if tensor.op.startswith("Stateless") for x in tensor.inputs}
    narrowed: set[Tensor] = set()
    for tensor in order:
        follows = tensor.op in _FOLLOWERS and any(x in narrowed for x in tensor.inputs)
        narrow = tensor.dtype == np.float32 and tensor in before_a_layer and (tensor.op in _LAYERS or follows)
        if narrow:
            tensor.inputs = [convert(x, ml_dtypes.bfloat16) if x.dtype == np.float32 else x for x in tensor.inputs]
            tensor.dtype = np.dtype(ml_dtypes.bfloat16)
            narrowed.add(tensor)
        elif tensor.op != "Shape":
            tensor.inputs = [convert(x, np.float32) if x in narrowed else x for x in tensor.inputs]
    return [convert(x, np.float32) if x in narrowed else x for x in results]
