"""Which tensors may hold NaN or infinity. Overflow in sums and products is not foreseen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set

import numpy as np

from conversion.graph.checks import EXPECT_FINITE
from conversion.graph.control import bodies_of
from conversion.graph.operators import PRODUCTS
from conversion.graph.passes.non_finite.signs import Sign, signs_of
from conversion.graph.tensor import Tensor, in_order

# The sign of the first operand that keeps each function's result finite.
_DOMAINS = dict.fromkeys(["Log", "Rsqrt", "Reciprocal"], Sign.POSITIVE)
_DOMAINS |= dict.fromkeys(["Sqrt", "Log1p"], Sign.NOT_NEGATIVE)
_NEVER_SAFE = {"Acos", "Acosh", "Asin", "Atanh", "Cosh", "Sinh", "Expm1"}
_NEVER_SAFE |= {"Lgamma", "Digamma", "Zeta", "Igamma", "Igammac", "LogMatrixDeterminant"}
_DIVISIONS = {"RealDiv", "FloorDiv", "FloorMod", "Mod"}


def is_layer(tensor: Tensor) -> bool:
    """A convolution or product with constant weights, or the start of a rule that expects finite values."""
    is_learnt = tensor.op in PRODUCTS and any(x.is_constant and x.is_float for x in tensor.inputs)
    return is_learnt or tensor.op == EXPECT_FINITE


def carriers(tensor: Tensor) -> list[Tensor]:
    """The operands through which NaN or infinity could reach `tensor`."""
    if tensor.op == "PadV2":
        return tensor.inputs[:1]  # its filler is the -inf around a MaxPool's image, which no result holds
    if tensor.op == "Shape":
        return []
    return [x for x in tensor.inputs if _can_carry(x)]


def _can_carry(tensor: Tensor) -> bool:
    return tensor.dtype.kind not in "biu" or bool(bodies_of(tensor))


def makers_in(order: Sequence[Tensor], since: int) -> set[Tensor]:
    """The tensors that may not be finite even where their operands are, such as 0 / 0 and log(-1).

    What a body captures, which is older than `since`, is judged with the graph around it.
    """
    signs = signs_of(order)
    own = [tensor for tensor in order if tensor.serial >= since or tensor.is_constant]
    return {tensor for tensor in own if _can_carry(tensor) and _is_maker(tensor, signs)}


def _is_maker(tensor: Tensor, signs: Mapping[Tensor, Sign]) -> bool:
    if tensor.is_constant:
        return not np.isfinite([tensor.value.min(initial=0), tensor.value.max(initial=0)]).all()
    if tensor.op in _DOMAINS:
        return signs.get(tensor.inputs[0], Sign.ANY) < _DOMAINS[tensor.op]
    if tensor.op in _DIVISIONS:
        divisor = tensor.inputs[1]
        return not (divisor.value.all() if divisor.is_constant else signs.get(divisor) == Sign.POSITIVE)
    if tensor.op == "Pow":
        return not _is_safe_power(tensor.inputs[1], signs.get(tensor.inputs[0], Sign.ANY))
    if tensor.op == "Exp":
        return not _is_below_its_peak(tensor.inputs[0])
    if bodies := bodies_of(tensor):
        return any(makers_in(in_order(body.results, body.since), body.since) for body in bodies)
    return tensor.op in _NEVER_SAFE


def _is_safe_power(exponent: Tensor, base: Sign) -> bool:
    if not exponent.is_constant:
        return False
    takes_zero = (exponent.value >= 0).all()
    takes_negatives = (exponent.value % 1 == 0).all()
    return bool(base == Sign.POSITIVE or (takes_zero and (base == Sign.NOT_NEGATIVE or takes_negatives)))


def _is_below_its_peak(x: Tensor) -> bool:
    """Whether `x` is `y - max(y)`, whose exponential cannot overflow."""
    return x.op == "Sub" and x.inputs[1].op == "Max" and x.inputs[1].inputs[0] is x.inputs[0]


def suspects_in(order: Sequence[Tensor], sources: Set[Tensor], checked: Set[Tensor]) -> set[Tensor]:
    """`sources`, and what is computed from them with neither a layer nor a `checked` tensor between."""
    suspects: set[Tensor] = set()
    for tensor in order:
        is_reached = tensor in sources or any(x in suspects for x in carriers(tensor))
        if is_reached and _can_carry(tensor) and tensor not in checked and not is_layer(tensor):
            suspects.add(tensor)
    return suspects
