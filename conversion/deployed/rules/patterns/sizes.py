"""Free sizes that are scaled in floating point, and then rounded."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from conversion.deployed.rules.patterns.matching import Op, Tree, matches
from conversion.deployed.rules.program.values import Constant, Operation, Sizes, Value, sizes_or_constant
from conversion.deployed.rules.registry import recognises

_FINEST = 256  # with a finer fraction, rounding in float32 could decide the result
_SCALED: list[Tree] = [Op("Mul", "sizes", "factor"), Op("RealDiv", "sizes", "divisor")]


@recognises("Cast")
def scaled_sizes(operation: Operation) -> Value | None:
    [x], dtype = operation.operands, operation.attributes["DstT"]
    for found in matches([*_SCALED, Op("Floor", _SCALED), Op("Ceil", _SCALED)], x) if "int" in dtype else ():
        sizes, number = found["sizes"], found.get("factor") or found["divisor"]
        if not (isinstance(sizes, Sizes) and isinstance(number, Constant) and number.array.size == 1):
            continue
        if not 0 < number.array.item() < np.inf or (ratio := Fraction(number.array.item())).denominator > _FINEST:
            continue
        ratio = ratio if "factor" in found else 1 / ratio
        spare = ratio.denominator - 1 if x.op == "Ceil" else 0
        return sizes_or_constant(
            np.reshape((sizes.array * ratio.numerator + spare) // ratio.denominator, x.shape), dtype
        )
    return None
