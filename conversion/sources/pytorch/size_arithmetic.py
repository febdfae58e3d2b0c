"""Whole numbers that Python works out from free sizes through fractions, such as `int(height * 0.7)`.

Python computes those in float64 and the exporter in float32, where 90 * 0.7 is 63 and not just below it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import onnx_ir as ir
import torch
from torch import fx

from conversion.sources.pytorch.translations.table import Value, constant, op, translates

Formula: TypeAlias = "fx.Node | float | Sequence[str | Formula]"  # a list holds an ONNX operator and its operands

_ARITHMETIC: dict[object, str] = {operator.add: "Add", operator.sub: "Sub", operator.mul: "Mul", operator.neg: "Neg"}
_ARITHMETIC |= {operator.truediv: "Div", operator.pow: "Pow", torch.sym_float: "Identity"}
_ARITHMETIC |= {torch.sym_min: "Min", torch.sym_max: "Max", torch.sym_sqrt: "Sqrt"}
_ROUNDING: dict[object, str] = {math.trunc: "Identity", torch.sym_int: "Identity", round: "Round"}
_ROUNDING |= {math.floor: "Floor", math.ceil: "Ceil"}


def has_few_bits(factor: float) -> bool:
    """Whether float32 multiplies a size by it exactly, as by 0.5 or 1.25."""
    return (factor * 64) % 1 == 0


def round_sizes_in_float64(graph: fx.Graph) -> None:
    for node in graph.nodes:
        if node.op == "call_function" and node.target in _ROUNDING and node.args[1:] in ((), (None,)):
            formula = _formula(node.args[0])
            if node.target is round or not _is_exact_in_float32(formula):  # the exporter has no `round` at all
                node.target, node.args = _whole_number, ([_ROUNDING[node.target], formula],)


def _formula(value: fx.Node | float) -> Formula:
    if not isinstance(value, fx.Node) or value.target not in _ARITHMETIC:
        return value
    if not isinstance(value.meta.get("val"), (torch.SymFloat, float)):
        return value
    operands = [_formula(operand) for operand in value.args]  # type: ignore[arg-type]
    return operands[0] if value.target is torch.sym_float else [_ARITHMETIC[value.target], *operands]


def _is_exact_in_float32(formula: Formula) -> bool:
    """Those stay as they are, for the consumers that have no float64."""
    if not isinstance(formula, list):
        return True
    name, *operands = formula
    are_plain = all(isinstance(x, fx.Node) or (not isinstance(x, list) and has_few_bits(x)) for x in operands)
    return name in ("Mul", "Div") and are_plain


def _whole_number(formula: Formula) -> int:
    """Stands in the graph only to be translated."""
    raise NotImplementedError


@translates(_whole_number)
def _in_float64(formula: Formula) -> Value:
    def evaluated(part: Formula) -> Value:
        if isinstance(part, list):
            function: Callable[..., Value] = getattr(op, part[0])
            return function(*map(evaluated, part[1:]))
        return (
            op.Cast(part, to=ir.DataType.DOUBLE) if isinstance(part, ir.Value) else constant(part, ir.DataType.DOUBLE)
        )

    return op.Cast(evaluated(formula), to=ir.DataType.INT64)
