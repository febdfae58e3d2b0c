"""Which tensors cannot be negative, or zero. That tells `x / sqrt(variance + epsilon)` from a division by zero."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import IntEnum

from conversion.graph.operators import MOVES_VALUES
from conversion.graph.tensor import Tensor


class Sign(IntEnum):
    """What is known of every finite entry. A larger member says more."""

    ANY = 0
    NOT_NEGATIVE = 1
    POSITIVE = 2


_NEVER_NEGATIVE = {"Abs", "Square", "Exp", "Relu", "Relu6", "Sigmoid", "Softmax", "Softplus"}
_AS_FIRST_OPERAND = MOVES_VALUES | {"Sum", "Mean", "Max", "Min", "AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D"}
_AS_FIRST_OPERAND |= {"Sqrt", "Rsqrt", "Reciprocal", "Pow", "Cumsum", "Tanh"}


def signs_of(order: Sequence[Tensor]) -> dict[Tensor, Sign]:
    signs: dict[Tensor, Sign] = {}
    for tensor in order:
        signs[tensor] = _sign(tensor, signs)
    return signs


def _sign(tensor: Tensor, signs: Mapping[Tensor, Sign]) -> Sign:
    if tensor.is_constant:
        lowest = tensor.value.min(initial=1)
        return Sign.POSITIVE if lowest > 0 else Sign.NOT_NEGATIVE if lowest == 0 else Sign.ANY
    if tensor.is_size:
        return Sign.POSITIVE  # a size of zero leaves no entries to go wrong
    if tensor.dtype == bool or tensor.op in _NEVER_NEGATIVE:
        return Sign.NOT_NEGATIVE
    operands = [signs.get(x, Sign.ANY) for x in tensor.inputs]
    match tensor.op:
        case "Mul" if tensor.inputs[0] is tensor.inputs[1]:
            return max(operands[0], Sign.NOT_NEGATIVE)
        case "Mul" | "RealDiv" | "Minimum":
            return min(operands)
        case "AddV2" | "BiasAdd":
            return Sign.ANY if Sign.ANY in operands else max(operands)
        case "Maximum":
            return max(operands)
        case "SelectV2":
            return min(operands[1:])
        case "Pad":
            return min(operands[0], Sign.NOT_NEGATIVE)
        case "Cast" if tensor.is_float:
            return operands[0]
    return operands[0] if tensor.op in _AS_FIRST_OPERAND else Sign.ANY
