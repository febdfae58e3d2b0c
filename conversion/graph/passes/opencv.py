"""What OpenCV's dnn module needs of a frozen graph."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.passes.driver import Context, Graph, rewrites


@rewrites("Conv2D")
def state_data_format(tensor: Tensor, _: Context) -> Tensor | None:
    """NHWC is the default, but OpenCV works out layouts from the attribute.

    before:  Conv2D(x)
    after:   Conv2D(x, data_format NHWC)
    """
    if "data_format" in tensor.attributes:
        return None
    return Tensor(tensor.op, tensor.inputs, tensor.dtype, tensor.shape, **tensor.attributes, data_format="NHWC")


def shield_last_bias(graph: Graph) -> list[Tensor]:
    """OpenCV merges a last bias into its dense layer, and loses the output's name.

    before:  BiasAdd(MatMul(x))
    after:   Reshape(BiasAdd(MatMul(x))), to the same shape
    """
    return [_reshaped(x) if x.op == "BiasAdd" and x.rank == 2 else x for x in graph.results]


def _reshaped(x: Tensor) -> Tensor:
    return g.op("Reshape", x, g.vector([-1, x.shape[1]], np.int32), shape=x.shape)
