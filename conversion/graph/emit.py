"""Make one TensorFlow operator: folded if its inputs are constant, widened if 1.15 has no kernel for their type."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from conversion.graph.folding import NUMPY
from conversion.graph.operators import by_argument, operator
from conversion.graph.tensor import Dim, Tensor, as_tensor, constant

_LARGEST_NEW_CONSTANT = 1 << 18  # elements; folding a broadcast past this would only swell the file
_WIDER = ["int32", "int64", "float32", "float64"]
# These give the same bits whether or not the integers are signed, so int64 can stand in for uint64.
_SIGN_BLIND = {"AddV2", "Sub", "Mul", "Neg", "Sum", "Prod", "Cumsum", "Cumprod", "Equal", "NotEqual", "SelectV2"}
_SIGN_BLIND |= {"Transpose", "Pack", "Fill", "Tile", "PadV2", "MirrorPad", "ReverseV2", "GatherNd", "MatMul"}


def op(
    name: str, *operands: Any, shape: Iterable[Dim | None], dtype: DTypeLike | None = None, **attributes: Any
) -> Tensor:
    """Operands are taken as stored: this knows nothing of layout. `dtype` defaults to that of the data operands."""
    definition = operator(name)
    assert definition, f"TensorFlow 1.15 has no {name}"
    inputs, shape = [as_tensor(operand) for operand in operands], list(shape)
    dealt = by_argument(definition.inputs, inputs)
    data = [x for argument, group in dealt if argument.type_attribute in ("T", "Tparams") for x in group]
    dtype = np.dtype((data or inputs)[0].dtype if dtype is None else dtype)
    if name in NUMPY and all(x.is_constant for x in inputs) and _worth_folding(inputs, shape):
        with np.errstate(all="ignore"):
            return constant(np.asarray(NUMPY[name](*(x.value for x in inputs), **attributes)).astype(dtype, copy=False))
    wider = _wider(name, data[0].dtype) if data else None
    if wider is None:
        return Tensor(name, inputs, dtype, shape, **attributes)
    widened = [convert(x, wider) if x in data else x for x in inputs]
    follows_data = definition.outputs[0].type_attribute in ("T", "Tparams")
    return convert(Tensor(name, widened, wider if follows_data else dtype, shape, **attributes), dtype)


def convert(x: Tensor, dtype: DTypeLike) -> Tensor:
    """A cast of the tensor as stored."""
    if x.dtype == dtype:
        return x
    if x.op == "Cast" and x.inputs[0].dtype == dtype and _holds(x.dtype, np.dtype(dtype)):
        return x.inputs[0]
    if x.op in ("ArgMax", "ArgMin") and dtype == np.int32:
        return Tensor(x.op, x.inputs, dtype, x.shape)
    return op("Cast", x, shape=x.shape, dtype=dtype)


def _worth_folding(inputs: list[Tensor], shape: list[Dim | None]) -> bool:
    size = math.prod(size for size in shape if isinstance(size, int))
    return size <= max(_LARGEST_NEW_CONSTANT, sum(x.value.size for x in inputs))


def _holds(wide: np.dtype, narrow: np.dtype) -> bool:
    return np.can_cast(narrow, wide) and (wide.kind != "f" or narrow.itemsize < wide.itemsize)


def _wider(name: str, dtype: np.dtype) -> np.dtype | None:
    definition = operator(name)
    types = (definition and definition.types) or {}
    # Tile is registered for every type, and chooses among a few when it runs.
    kernels = ["bool", "uint8", "int16", *_WIDER] if name == "Tile" else types.get("T") or types.get("Tparams")
    if kernels is None or dtype.name in kernels:
        return None
    if dtype == np.uint64 and name in _SIGN_BLIND:
        return np.dtype(np.int64)
    return next((np.dtype(wide) for wide in _WIDER if wide in kernels and _holds(np.dtype(wide), dtype)), None)
