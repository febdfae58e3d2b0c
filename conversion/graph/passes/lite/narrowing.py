"""The 64-bit types, for which Lite has few kernels."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.emit import convert
from conversion.graph.operators import DATA_TYPES
from conversion.graph.passes.driver import Context, rewrites
from conversion.graph.sizes import is_size

_NARROWER: dict[np.dtype, np.dtype] = {
    np.dtype(np.int64): np.dtype(np.int32),
    np.dtype(np.float64): np.dtype(np.float32),
}
_MAY_OVERFLOW = {"Pow", "UnsortedSegmentSum", "UnsortedSegmentProd", "MatMul", "BatchMatMulV2"}


@rewrites()
def narrow_types(tensor: Tensor, context: Context) -> Tensor | None:
    """Integers are checked to fit, unless they are sizes. What float64 loses is left for verification to judge.

    before:  FloorDiv(int64, int64)
    after:   Cast(FloorDiv(Cast(require(int64, it fits)), ...))
    """
    definition = context.operators.get(tensor.op)
    if definition is None or not tensor.inputs or not (data := definition.data_among(tensor.inputs)):
        return None
    wide, kernels = data[0].dtype, definition.data_types
    if kernels is None or wide.name in kernels or wide not in _NARROWER or _NARROWER[wide].name not in kernels:
        return None
    if tensor.op == "Bitcast":
        return None
    inputs = [_narrowed(x) if x in data else x for x in tensor.inputs]
    dtype = _NARROWER[wide] if definition.outputs[0].type_attribute in DATA_TYPES else tensor.dtype
    narrow = Tensor(tensor.op, inputs, dtype, tensor.shape, **tensor.attributes)
    if wide.kind == "i" and tensor.op in _MAY_OVERFLOW:
        narrow = _unless_it_overflows(narrow, data)
    result = convert(narrow, tensor.dtype)
    result.is_size = tensor.is_size
    return result


def _narrowed(x: Tensor) -> Tensor:
    narrow = convert(x, _NARROWER[x.dtype])
    if x.is_float or is_size(x) or (x.op == "Cast" and narrow is x.inputs[0]):
        return narrow
    restored = Tensor("Cast", [narrow], x.dtype, x.shape) if not x.is_constant else convert(narrow, x.dtype)
    return _within_32_bits(narrow, g.equal(restored, x))


def _unless_it_overflows(narrow: Tensor, data: list[Tensor]) -> Tensor:
    """The same in floats tells how large the result is."""
    inputs = [convert(x, np.float32) if place < len(data) else x for place, x in enumerate(narrow.inputs)]
    estimate = Tensor(narrow.op, inputs, np.float32, narrow.shape, **narrow.attributes)
    return _within_32_bits(narrow, g.elementwise("Abs", estimate) < 2.0**30)


def _within_32_bits(x: Tensor, fits: Tensor) -> Tensor:
    return g.require(x, g.reduce("All", fits, range(fits.rank)), "TensorFlow Lite computes this in 32 bits")
