"""Put a fitting's steps around an ONNX graph."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from conversion.fitting.ports import Fitting, permuted
from conversion.graph.serialise import valid_name
from conversion.sources.source import Source
from tf_runtime.contract import node_name
from tf_runtime.errors import InputError


class OwnEnds(NamedTuple):
    """The values that were the model's inputs and outputs."""

    inputs: list[ir.Value]
    outputs: list[ir.Value]


def wrap(source: Source, fitting: Fitting) -> OwnEnds:
    """Makes the source's ONNX graph take and give what the client does."""
    graph, contract = source.model.graph, fitting.contract
    names = [node_name(spec.name) for spec in contract.inputs + contract.outputs]
    for spec, name in zip(contract.inputs + contract.outputs, names, strict=True):
        if valid_name(name) + ":0" != spec.name or names.count(name) > 1:
            raise InputError(
                f"{spec.name} cannot name a tensor: names are distinct, end in :0, and use A-Z a-z 0-9 _ . / -"
            )
    old_inputs, old_outputs = source.inputs, list(graph.outputs)
    for value in [*graph.inputs, *graph.initializers.values(), *(v for n in graph.all_nodes() for v in n.outputs)]:
        if value.name in names:
            value.name = f"{value.name}/model"
    source.model.ir_version = max(source.model.ir_version, 4)  # before that, weights had to be listed as inputs
    graph.inputs.clear()
    graph.outputs.clear()
    own_inputs = []
    for port, old in zip(fitting.inputs, old_inputs, strict=True):
        symbols = [size if isinstance(size, int) else size.value for size in old.shape or ()]
        symbols = (
            symbols[:1] if port.shape else permuted(symbols, np.argsort(port.order).tolist() if port.order else None)
        )
        shape = [
            symbol if size is None else size for size, symbol in itertools.zip_longest(port.spec.shape or (), symbols)
        ]
        graph.inputs.append(ir.val(node_name(port.spec.name), _code(port.spec.dtype), ir.Shape(shape)))
        steps = _Steps(graph.inputs[-1], graph.inputs[-1].name)
        steps.add("Cast", port.spec.dtype != port.model_dtype, to=_code(port.model_dtype))
        steps.add("Reshape", port.shape, port.shape)
        steps.add("Transpose", port.order, perm=port.order)
        old.replace_all_uses_with(steps.value)
        own_inputs.append(steps.value)
        old_outputs = [steps.value if value is old else value for value in old_outputs]
        graph.extend(steps.nodes)
    for output in fitting.outputs:
        steps = _Steps(old_outputs[output.index], node_name(output.spec.name))
        options: Any = {"ArgMax": {"axis": 1, "keepdims": 0}, "Sigmoid": {}}.get(output.ending or "", {"axis": -1})
        steps.add(output.ending or "", output.ending, **options)
        steps.add("Transpose", output.order, perm=output.order)
        steps.add("Cast", True, to=_code(output.spec.dtype))
        steps.value.name, steps.value.type = steps.name, ir.TensorType(_code(output.spec.dtype))
        graph.extend(steps.nodes)
        graph.outputs.append(steps.value)
    graph.sort()
    return OwnEnds(own_inputs, old_outputs)


def _code(dtype: str | np.dtype) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(dtype))


class _Steps:
    """A chain of ONNX nodes."""

    def __init__(self, value: ir.Value, name: str | None) -> None:
        self.value, self.name = value, name
        self.nodes: list[ir.Node] = []

    def add(self, operator: str, needed: object, operand: list[int] | None = None, **attributes: Any) -> None:
        if needed:
            operands = [self._node("Constant", [], value=ir.tensor(np.array(operand, np.int64)))] if operand else []
            self.value = self._node(operator, [self.value, *operands], **attributes)

    def _node(self, operator: str, inputs: list[ir.Value], **attributes: Any) -> ir.Value:
        name = f"{self.name}/client/{operator}"
        self.nodes.append(ir.node(operator, inputs, attributes, name=name, outputs=[ir.val(name)]))
        return self.nodes[-1].outputs[0]
