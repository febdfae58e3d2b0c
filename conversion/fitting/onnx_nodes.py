"""Put a fitting's steps around an ONNX graph."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from conversion.fitting.ports import Fitting, Input, Output, inverse, permuted
from conversion.graph.serialise import valid_name
from conversion.sources.source import Source
from tf_runtime.contract import Contract, node_name
from tf_runtime.errors import InputError


class OwnValues(NamedTuple):
    """The values that were the model's inputs and outputs."""

    inputs: list[ir.Value]
    outputs: list[ir.Value]


def wrap(source: Source, fitting: Fitting) -> OwnValues:
    """Makes the source's ONNX graph take and give what the client does."""
    graph = source.model.graph
    _free_names(graph, fitting.contract)
    source.model.ir_version = max(source.model.ir_version, 4)  # before that, weights had to be listed as inputs
    old_inputs, own_outputs = source.inputs, list(graph.outputs)
    graph.inputs.clear()
    graph.outputs.clear()

    own_inputs = []
    for port, old in zip(fitting.inputs, old_inputs, strict=True):
        new = _add_input(graph, port, old)
        old.replace_all_uses_with(new)
        own_inputs.append(new)
        own_outputs = [new if value is old else value for value in own_outputs]
    for output in fitting.outputs:
        _add_output(graph, output, own_outputs[output.index])
    graph.sort()
    return OwnValues(own_inputs, own_outputs)


def _free_names(graph: ir.Graph, contract: Contract) -> None:
    """Renames the model's own values where the client needs their names."""
    for node in graph:
        if "/client/" in (node.name or ""):  # the model is a bundle's, and has been wrapped before
            node.name = f"{node.name}/earlier"
    specs = contract.inputs + contract.outputs
    names = [node_name(spec.name) for spec in specs]
    for spec, name in zip(specs, names, strict=True):
        if valid_name(name) + ":0" != spec.name or names.count(name) > 1:
            raise InputError(
                f"{spec.name} cannot name a tensor: names are distinct, end in :0, and use A-Z a-z 0-9 _ . / -"
            )
    computed = (value for node in graph.all_nodes() for value in node.outputs)
    for value in [*graph.inputs, *graph.initializers.values(), *computed]:
        if value.name in names:
            value.name = f"{value.name}/model"


def _add_input(graph: ir.Graph, port: Input, old: ir.Value) -> ir.Value:
    """Gives the value that takes the place of `old`."""
    name = node_name(port.spec.name)
    graph.inputs.append(ir.val(name, _code(port.spec.dtype), _fed_shape(port, old)))
    steps = _Steps(graph, graph.inputs[-1], name)
    if port.spec.dtype != port.model_dtype:
        steps.add("Cast", to=_code(port.model_dtype))
    if port.rescaling:
        steps.add("Mul", np.array(port.rescaling.scale, port.model_dtype))
        steps.add("Add", np.array(port.rescaling.shift, port.model_dtype))
    if port.shape:
        steps.add("Reshape", np.array(port.shape, np.int64))
    if port.order:
        steps.add("Transpose", perm=port.order)
    return steps.value


def _fed_shape(port: Input, old: ir.Value) -> ir.Shape:
    """Free axes keep the model's names for them, which say that two are the same."""
    symbols = [size if isinstance(size, int) else size.value for size in old.shape or ()]
    if port.shape:
        symbols = symbols[:1]
    elif port.order:
        symbols = permuted(symbols, inverse(port.order))
    pairs = itertools.zip_longest(port.spec.shape or (), symbols)
    return ir.Shape([symbol if size is None else size for size, symbol in pairs])


def _add_output(graph: ir.Graph, port: Output, own: ir.Value) -> None:
    name = node_name(port.spec.name)
    steps = _Steps(graph, own, name)
    if port.ending == "ArgMax":
        steps.add("ArgMax", axis=1, keepdims=0)
    elif port.ending == "Softmax":
        steps.add("Softmax", axis=-1)
    if port.order:
        steps.add("Transpose", perm=port.order)
    if port.shape:
        steps.add("Reshape", np.array(port.shape, np.int64))
    steps.add("Cast", to=_code(port.spec.dtype))
    steps.value.name, steps.value.type = name, ir.TensorType(_code(port.spec.dtype))
    graph.outputs.append(steps.value)


def _code(dtype: str | np.dtype) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(dtype))


class _Steps:
    """A chain of nodes, which ends in `value`."""

    def __init__(self, graph: ir.Graph, value: ir.Value, tensor: str) -> None:
        self._graph, self._tensor, self.value = graph, tensor, value

    def add(self, operator: str, *constants: np.ndarray, **attributes: int | Sequence[int]) -> None:
        name = f"{self._tensor}/client/{operator}"
        nodes = [ir.node("Constant", [], {"value": ir.tensor(array)}) for array in constants]
        operands = [self._append(node, f"{name}/operand") for node in nodes]
        self.value = self._append(ir.node(operator, [self.value, *operands], attributes), name)

    def _append(self, node: ir.Node, name: str) -> ir.Value:
        node.name = node.outputs[0].name = name
        self._graph.append(node)
        return node.outputs[0]
