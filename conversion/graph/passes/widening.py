"""Types for which a target has no kernel."""

from __future__ import annotations

import functools

import numpy as np

from conversion.graph import Tensor
from conversion.graph.emit import convert, holds
from conversion.graph.operators import DATA_TYPES, OperatorTable
from conversion.graph.passes.driver import Context, rewrites

_WIDER = ["int32", "int64", "float32", "float64"]
# Tile is registered for every type, and chooses among a few when it runs.
_TILE_TYPES = ["bool", "uint8", "int16", *_WIDER]
# These give the same bits whether or not the integers are signed, so int64 can stand in for uint64.
_SIGN_BLIND = {"AddV2", "Sub", "Mul", "Neg", "Sum", "Prod", "Cumsum", "Cumprod", "Equal", "NotEqual", "SelectV2"}
_SIGN_BLIND |= {"Transpose", "Pack", "Fill", "Tile", "PadV2", "MirrorPad", "ReverseV2", "GatherNd", "MatMul"}


@rewrites()
def widen_types(tensor: Tensor, context: Context) -> Tensor | None:
    """Computes in the narrowest type that has a kernel in the target's table, and holds every value.

    before:  Maximum(int8, int8)
    after:   Cast(Maximum(Cast(int8), Cast(int8)))
    """
    definition = context.operators.get(tensor.op)
    if definition is None or not tensor.inputs or not (data := definition.data_among(tensor.inputs)):
        return None
    wider = _wider_type(context.operators, tensor.op, data[0].dtype)
    if wider is None:
        return None
    inputs = [convert(x, wider) if x in data else x for x in tensor.inputs]
    dtype = wider if definition.outputs[0].type_attribute in DATA_TYPES else tensor.dtype
    return convert(Tensor(tensor.op, inputs, dtype, tensor.shape, **tensor.attributes), tensor.dtype)


@functools.cache
def _wider_type(operators: OperatorTable, name: str, dtype: np.dtype) -> np.dtype | None:
    definition = operators.get(name)
    kernels = _TILE_TYPES if name == "Tile" else definition.data_types if definition else None
    if kernels is None or dtype.name in kernels:
        return None
    if dtype == np.uint64 and name in _SIGN_BLIND:
        return np.dtype(np.int64)
    return next((np.dtype(wide) for wide in _WIDER if wide in kernels and holds(np.dtype(wide), dtype)), None)
