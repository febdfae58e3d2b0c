"""Arithmetic on int64, for which Lite has few kernels, from those that it has."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.passes.driver import Context, rewrites

_ROUNDS = 4  # each finds some 21 bits of a quotient, and the last what rounding has left


@rewrites("Abs", "Relu", "Sign", "Square")
def spell_out_on_integers(tensor: Tensor, _: Context) -> Tensor | None:
    """These have kernels for floats, and for int32 at most.

    before:  Abs(int64)
    after:   Maximum(x, Neg(x))
    """
    [x] = tensor.inputs
    if x.dtype.kind != "i":
        return None
    match tensor.op:
        case "Abs":
            return g.maximum(x, -x)
        case "Sign":
            return g.clip(x, -1, 1)
        case "Square":
            return x * x
    return g.maximum(x, 0)


@rewrites("FloorDiv", "TruncateDiv")
def divide_int64_by_steps(tensor: Tensor, _: Context) -> Tensor | None:
    """Long division, with digits that float32 estimates. Scalars are left to `narrow_types`, since they are sizes.

    before:  FloorDiv(a, b)
    after:   q + Rint((a - FloorMod(a, b) - q * b) / b), four times over
    """
    if tensor.dtype != np.int64 or not tensor.rank:
        return None
    a, b = tensor.inputs
    multiple = a - g.elementwise("FloorMod" if tensor.op == "FloorDiv" else "Mod", a, b)
    quotient = g.constant(0)
    for _round in range(_ROUNDS):
        estimate = g.cast(multiple - quotient * b, np.float32) / g.cast(b, np.float32)
        quotient = quotient + g.cast(g.elementwise("Rint", estimate), np.int64)
    return quotient
