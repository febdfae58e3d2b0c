"""Work out a condition on sizes in an ONNX graph."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from conversion.sources.own_operators import domain_of
from conversion.sources.size_conditions import Axis, Condition

_ONNX_NAMES = {
    "Mult": "Mul",
    "USub": "Neg",
    "Eq": "Equal",
    "Lt": "Less",
    "LtE": "LessOrEqual",
    "Gt": "Greater",
    "GtE": "GreaterOrEqual",
}
_OF_REAL_NUMBERS = {"Div", "Pow", "ceil", "float", "floor", "log2", "round", "sqrt", "trunc"}


class SizeNodes:
    shape_operator = "Shape"

    def __init__(self, graph: ir.Graph, inputs: Sequence[ir.Value], scope: str) -> None:
        """Nodes are added to the end of `graph`, and named after `scope`."""
        self.graph, self.inputs, self.scope = graph, inputs, scope

    def add(self, operator: str, *inputs: ir.Value, **attributes: int | str | ir.TensorProtocol) -> ir.Value:
        name = f"{self.scope}/{operator}_{len(self.graph)}"
        node = ir.node(operator, inputs, attributes, domain=domain_of(operator), name=name, outputs=[ir.val(name)])
        self.graph.append(node)
        return node.outputs[0]

    def constant(self, value: ArrayLike, dtype: type) -> ir.Value:
        return self.add("Constant", value=ir.tensor(np.array(value, dtype)))

    def truth(self, condition: Condition) -> ir.Value:
        """Computed in int64 where that will do, since TensorFlow Lite has no float64."""
        is_real = condition.compute(
            lambda leaf: isinstance(leaf, float), lambda name, *operands: name in _OF_REAL_NUMBERS or any(operands)
        )
        dtype = np.float64 if is_real else np.int64

        def leaf(value: Axis | float) -> ir.Value:
            if not isinstance(value, Axis):
                return self.constant(value, bool if isinstance(value, bool) else dtype)
            shape = self.add(self.shape_operator, self.inputs[value.input])
            size = self.add("Gather", shape, self.constant(value.axis, np.int64))
            return self.add("Cast", size, to=ir.DataType.from_numpy(np.dtype(dtype)))

        return condition.compute(leaf, self._on_reals if is_real else self._on_integers)

    def _on_integers(self, name: str, *operands: ir.Value) -> ir.Value:
        if name == "FloorDiv":  # ONNX's division rounds towards zero
            return self.add("Div", self.add("Sub", operands[0], self.add("Mod", *operands)), operands[1])
        if name == "NotEq":
            return self.add("Not", self.add("Equal", *operands))
        return self.add(_ONNX_NAMES.get(name, name.capitalize()), *operands)

    def _on_reals(self, name: str, *operands: ir.Value) -> ir.Value:
        x = operands[0]
        match name:
            case "float":
                return x
            case "FloorDiv":
                return self.add("Floor", self.add("Div", *operands))
            case "Mod":
                return self.add("Sub", x, self.add("Mul", self._on_reals("FloorDiv", *operands), operands[1]))
            case "trunc":
                return self.add("Mul", self.add("Sign", x), self.add("Floor", self.add("Abs", x)))
            case "log2":
                return self.add("Div", self.add("Log", x), self.constant(np.log(2), np.float64))
        return self._on_integers(name, *operands)
