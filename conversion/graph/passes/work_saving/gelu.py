"""GELU, where a model spells it out."""

from __future__ import annotations

import itertools
import math

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.passes.driver import Context, rewrites


@rewrites("Mul")
def recognise_gelu(tensor: Tensor, context: Context) -> Tensor | None:
    """ONNX has had the operator since opset 20 only. Once whole, it can be spelt as the target runs it best.

    before:  x * (Erf(x / sqrt(2)) + 1) * 0.5, with the factors in any order
    after:   Gelu(x)
    """
    if tensor.dtype != np.float32:
        return None
    for inner, last in (tensor.inputs, tensor.inputs[::-1]):
        if inner.op == "Mul" and context.owns(inner):
            for x, gate, half in itertools.permutations([*inner.inputs, last]):
                if _is_number(half, 0.5) and _is_gate_of(gate, x) and x.shape == tensor.shape:
                    return g.op("Gelu", x, shape=x.shape, approximate="none")
    return None


def _is_number(x: Tensor, number: float) -> bool:
    return x.is_constant and not x.rank and math.isclose(x.item(), number, rel_tol=1e-7)


def _is_gate_of(gate: Tensor, x: Tensor) -> bool:
    """Whether `gate` is Erf(x / sqrt(2)) + 1."""
    if gate.op != "AddV2":
        return False
    erf, one = sorted(gate.inputs, key=lambda each: each.is_constant)
    if erf.op != "Erf" or not _is_number(one, 1) or erf.inputs[0].op not in ("RealDiv", "Mul"):
        return False
    scaled = erf.inputs[0]
    return scaled.inputs[0] is x and _is_number(scaled.inputs[1], math.sqrt(2 if scaled.op == "RealDiv" else 0.5))
