"""Make an ONNX graph stop with an error at the sizes for which it is not right."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np
import onnx.parser
import onnx_ir as ir

from conversion.sources.size_conditions import Axis, Condition

DOMAIN = "torch2pb"
# Lowering has a rule for each. These definitions keep model.onnx standard, for any other runtime.
_FUNCTIONS = {
    "FedShape": "FedShape (x) => (shape) { shape = Shape(x) }",
    "Require": """Require <message> (x, holds) => (y) {
        fails = Not(holds)
        index = Cast<to = 7>(fails)
        zeros = Constant<value = int64[1] {0}>()
        zero = Gather(zeros, index)
        shape = Shape(x)
        same = Add(shape, zero)
        y = Reshape<allowzero = 1>(x, same)
    }""",
}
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
_WORDS = {"==": "equals", "!=": "is_not", "<=": "at_most", ">=": "at_least", "<": "below", ">": "above"}
_WORDS |= {"%": "mod", "//": "over", "/": "over", "*": "times", "+": "plus", "-": "minus"}


def stop_unless(
    model: ir.Model, inputs: Sequence[ir.Value], conditions: Sequence[Condition], name_of: Callable[[Axis], str]
) -> list[str]:
    """Every output then fails unless all `conditions` hold. Gives them in words, as the failing nodes are named."""
    nodes = _Nodes(model.graph, inputs)
    return _stop(model, nodes, {condition.worded(name_of): nodes.truth(condition) for condition in conditions})


def stop_unless_finite(model: ir.Model, inputs: Sequence[ir.Value]) -> list[str]:
    nodes = _Nodes(model.graph, inputs)
    return _stop(model, nodes, {f"{value.name} is finite": nodes.finiteness(value) for value in inputs})


def _stop(model: ir.Model, nodes: _Nodes, checks: dict[str, ir.Value]) -> list[str]:
    if checks:
        (first, holds), *others = checks.items()
        for words, other in others:  # chained on a scalar, so that each output is passed over once
            holds = nodes.add("Require", holds, other, message=_message(words))
        for index, output in enumerate(model.graph.outputs):
            checked = nodes.add("Require", output, holds, message=_message(first))
            checked.type, checked.shape = output.type, output.shape
            output.name, checked.name = checked.name, output.name
            model.graph.outputs[index] = checked
        _define_own_operators(model)
    return list(checks)


def _define_own_operators(model: ir.Model) -> None:
    used = {node.op_type for node in model.graph.all_nodes() if node.domain == DOMAIN}
    for name in sorted(used & _FUNCTIONS.keys()):
        header = f'<domain: "{DOMAIN}", opset_import: ["": {model.opset_imports[""]}]>\n'
        function = ir.serde.deserialize_function(onnx.parser.parse_function(header + _FUNCTIONS[name]))
        model.functions[function.identifier()] = function
        model.opset_imports[DOMAIN] = 1


def _message(condition: str) -> str:
    """A node's name can hold few symbols."""
    words = [_WORDS.get(word, word) for word in condition.split()]
    return re.sub(r"[^\w.]+", "_", " ".join(["requires", *words])).strip("_")


class _Nodes:
    def __init__(self, graph: ir.Graph, inputs: Sequence[ir.Value]) -> None:
        self.graph, self.inputs = graph, inputs

    def add(self, operator: str, *inputs: ir.Value, **attributes: int | str | ir.TensorProtocol) -> ir.Value:
        name = f"sizes/{operator}_{len(self.graph)}"
        domain = DOMAIN if operator in _FUNCTIONS else ""
        node = ir.node(operator, inputs, attributes, domain=domain, name=name, outputs=[ir.val(name)])
        self.graph.append(node)
        return node.outputs[0]

    def constant(self, value: float, dtype: type) -> ir.Value:
        return self.add("Constant", value=ir.tensor(np.array(value, dtype)))

    def finiteness(self, x: ir.Value) -> ir.Value:
        """Without IsNaN or IsInf, which TensorFlow Lite lacks."""
        size = self.add("Abs", self.add("Cast", x, to=ir.DataType.FLOAT))
        return self.add("Less", self.add("ReduceSum", size, keepdims=0), self.constant(np.inf, np.float32))

    def truth(self, condition: Condition) -> ir.Value:
        """Computed in int64 where that will do, since TensorFlow Lite has no float64."""
        is_real = condition.compute(
            lambda leaf: isinstance(leaf, float), lambda name, *operands: name in _OF_REAL_NUMBERS or any(operands)
        )
        dtype = np.float64 if is_real else np.int64

        def leaf(value: Axis | float) -> ir.Value:
            if not isinstance(value, Axis):
                return self.constant(value, bool if isinstance(value, bool) else dtype)
            shape = self.add("FedShape", self.inputs[value.input])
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
