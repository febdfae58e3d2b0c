"""Make an ONNX model round a little differently, as another framework would."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from conversion.sources.source import Rounding

_AMOUNT, _FREQUENCY = "torch2pb/amount", "torch2pb/frequency"
_SUMS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "LSTM", "GRU", "RNN", "AveragePool", "GlobalAveragePool"}
_SUMS |= {"ReduceSum", "ReduceMean", "BatchNormalization", "InstanceNormalization", "LayerNormalization"}
_FUNCTIONS = {"Softmax", "LogSoftmax", "Sigmoid", "Tanh", "Erf", "Gelu", "Exp", "Log", "Sin", "Cos", "HardSwish"}
# These round to integers. Each has the input to move: what is quantised, or the scale of the result.
_QUANTISERS = {"QuantizeLinear": 0, "DynamicQuantizeLinear": 0, "QLinearMatMul": 6, "QLinearConv": 6}


def feeds(rounding: Rounding) -> dict[str, np.ndarray]:
    frequency = np.random.default_rng(rounding.seed).uniform(1e3, 1e4)
    return {_AMOUNT: np.array(rounding.amount, np.float32), _FREQUENCY: np.array(frequency, np.float32)}


def round_otherwise(model: ir.Model) -> None:
    """Adds the inputs that `feeds` fills, and nodes that move each inexact float32 result by a share of its size."""
    ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
    amount, frequency = (ir.val(name, ir.DataType.FLOAT, ir.Shape([])) for name in (_AMOUNT, _FREQUENCY))
    model.graph.inputs.extend([amount, frequency])
    for number, graph in enumerate(list(model.graphs())):
        _move_results(graph, _Mover(graph, f"torch2pb/rounding_{number}", amount, frequency))
    model.graph.sort()


def _move_results(graph: ir.Graph, mover: _Mover) -> None:
    for node in list(graph):
        if node.op_type in _QUANTISERS:
            place = _QUANTISERS[node.op_type]
            operand = node.inputs[place]
            if operand is not None and operand.dtype == ir.DataType.FLOAT:
                node.replace_input_with(place, mover.moved(operand, node.op_type))
        elif node.op_type in _SUMS | _FUNCTIONS and node.outputs[0].dtype == ir.DataType.FLOAT:
            result = node.outputs[0]
            users = list(result.uses())
            moved = mover.moved(result, node.op_type)
            for user, place in users:
                user.replace_input_with(place, moved)
            graph.outputs[:] = [moved if output is result else output for output in graph.outputs]


class _Mover:
    def __init__(self, graph: ir.Graph, scope: str, amount: ir.Value, frequency: ir.Value) -> None:
        self.graph, self.scope, self.amount, self.frequency = graph, scope, amount, frequency

    def add(self, operator: str, *inputs: ir.Value, **attributes: int | ir.TensorProtocol) -> ir.Value:
        result = ir.val(f"{self.scope}/{len(self.graph)}")
        self.graph.append(ir.node(operator, inputs, attributes, outputs=[result]))
        return result

    def constant(self, value: float) -> ir.Value:
        return self.add("Constant", value=ir.tensor(np.array(value, np.float32)))

    def moved(self, x: ir.Value, operator: str) -> ir.Value:
        reach = self.add("Abs", x)
        mean = self.add("Add", self.add("ReduceMean", reach, keepdims=0), self.constant(1e-30))
        wave = self.add("Sin", self.add("Mul", self.add("Div", x, mean), self.frequency))
        if operator in _SUMS:  # the error follows the size of the terms, and not that of their sum
            reach = self.add("Add", reach, mean)
        elif operator == "Sigmoid":  # ONNX Runtime's is off by about 1e-7, however small the result
            reach = self.add("Add", reach, self.constant(0.05))
        return self.add("Add", x, self.add("Mul", self.add("Mul", wave, self.amount), reach))
