"""Make an ONNX graph stop with an error at the sizes for which it is not right."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from conversion.sources.own_operators import define_own_operators
from conversion.sources.size_conditions import Axis, Condition
from conversion.sources.size_nodes import SizeNodes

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
    define_own_operators(model)  # the source may hold checks of its own
    return list(checks)


def _message(condition: str) -> str:
    """A node's name can hold few symbols."""
    words = [_WORDS.get(word, word) for word in condition.split()]
    return re.sub(r"[^\w.]+", "_", " ".join(["requires", *words])).strip("_")


class _Nodes(SizeNodes):
    shape_operator = "FedShape"

    def __init__(self, graph: ir.Graph, inputs: Sequence[ir.Value]) -> None:
        super().__init__(graph, inputs, "sizes")

    def finiteness(self, x: ir.Value) -> ir.Value:
        """Without IsNaN or IsInf, which TensorFlow Lite lacks."""
        size = self.add("Abs", self.add("Cast", x, to=ir.DataType.FLOAT))
        return self.add("Less", self.add("ReduceSum", size, keepdims=0), self.constant(np.inf, np.float32))
