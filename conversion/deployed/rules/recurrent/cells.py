"""Recognise one step of an LSTM, a GRU or a plain RNN."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from conversion.deployed.rules.operators.shapes import concat, stretched
from conversion.deployed.rules.patterns.matching import Bindings, Op, matches
from conversion.deployed.rules.program.layout import arranged
from conversion.deployed.rules.program.nodes import Layer, Node, call, item
from conversion.deployed.rules.program.sizes import in_old_graph
from conversion.deployed.rules.program.values import Operation, Tensor, Value, scalar
from conversion.deployed.rules.recurrent.gates import Gate, gate_of
from conversion.deployed.rules.registry import recognises

LOOP_STATE = "LoopState"  # the operator that a loop's state seems to come from, in its body
ROWS = (0, 1)

_NEW_CELL = Op("Add", Op("Mul", Op("Sigmoid", "f"), "old"), Op("Mul", Op("Sigmoid", "i"), Op("Tanh", "g")), name="c")
_LSTM = Op("Mul", Op("Sigmoid", "o"), Op("Tanh", _NEW_CELL))
_CANDIDATE = Op("Tanh", Op("Add", "of_x", Op("Mul", Op("Sigmoid", "r"), "of_h")))
_GRU = Op("Add", Op("Mul", Op("Sigmoid", "z", name="update"), "h"), Op("Mul", Op("Sub", "one", "update"), _CANDIDATE))


@recognises("Mul")
def lstm_step(operation: Operation) -> Value | None:
    for found in matches(_LSTM, operation):
        gates, c = _gates(found, ["i", "f", "g", "o"]), found["c"]
        if gates and isinstance(c, Tensor) and c.order == ROWS and (h := _state_among(gates, or_else_last=True)):
            pair = lstm_cell(gates, h, found["old"])
            if pair:  # whatever has read the new cell state reads it from the layer now
                c.node.become(item(pair, 1))
                return c.like(item(pair, 0))
    return None


def lstm_cell(gates: Sequence[Gate], h: Value, c: Value) -> Node | None:
    """The gates are in PyTorch's order: input, forget, cell, output."""
    return _cell("nn.LSTMCell", gates, gates, [np.zeros_like(gate.bias) for gate in gates], [h, c])


@recognises("Add", "AddV2")
def gru_step(operation: Operation) -> Value | None:
    """PyTorch's GRU resets after its product with the state, as cuDNN and Keras do. TensorFlow 1's resets before."""
    for found in matches(_GRU, operation):
        gates, h = _gates(found, ["r", "z", "of_x", "of_h"]), found["h"]
        if gates and scalar(found["one"]) == 1 and list(gates[3].matrices) == [h] and h not in gates[2].matrices:
            r, z, of_x, of_h = gates
            biases = [np.zeros_like(r.bias), np.zeros_like(z.bias), of_h.bias]
            if node := _cell("nn.GRUCell", [r, z, of_x], [r, z, of_h], biases, [h]):
                return Tensor(node, ROWS, found["update"].shape, h.dtype)
    return None


@recognises("Tanh", "Relu")
def rnn_step(operation: Operation) -> Value | None:
    [total] = operation.operands
    gate = gate_of(total)
    if gate is None or gate.is_one_of_several or (h := _state_among([gate], or_else_last=False)) is None:
        return None
    options = {"nonlinearity": "relu"} if operation.op == "Relu" else {}
    node = _cell("nn.RNNCell", [gate], [gate], [np.zeros_like(gate.bias)], [h], **options)
    return Tensor(node, ROWS, total.shape, total.dtype) if node else None


def _gates(found: Bindings, names: Sequence[str]) -> list[Gate] | None:
    gates = [gate for name in names if (gate := gate_of(found[name]))]
    return gates if len(gates) == len(names) and len({len(gate.bias) for gate in gates}) == 1 else None


def _state_among(gates: Sequence[Gate], or_else_last: bool) -> Value | None:
    """The input may be as wide as the state. Either choice computes the same, but only one rolls up into a layer."""

    def likeness(x: Value) -> int:
        if x.op == LOOP_STATE or scalar(x) == 0:
            return 2
        node = x.node if isinstance(x, Tensor) else None
        node = node.source if node and node.kind == "operator.getitem" else node
        is_last_step = node and isinstance(node.target, Layer) and node.target.sources == sources
        return 2 if is_last_step and node and node.kind.endswith("Cell") else int(or_else_last)

    sources = frozenset().union(*(gate.sources for gate in gates))
    candidates = [x for x in gates[0].matrices if x.shape[1] == len(gates[0].bias) and likeness(x)]
    return max(reversed(candidates), key=likeness, default=None)


def _cell(
    kind: str,
    of_input: Sequence[Gate],
    of_state: Sequence[Gate],
    state_biases: Sequence[np.ndarray],
    states: Sequence[Value],
    **options: str,
) -> Node | None:
    inputs = list(dict.fromkeys(x for gate in of_input for x in gate.matrices if x is not states[0]))
    if not inputs or not all(isinstance(x, Tensor) for x in inputs):
        return None
    x, size = concat(1, *inputs), len(of_input[0].bias)
    if any(state.rank != 2 or state.shape[1] != size for state in states):
        return None
    weights = {
        "weight_ih": np.concatenate([gate.matrix(inputs) for gate in of_input]),
        "weight_hh": np.concatenate([gate.matrix([states[0]]) for gate in of_state]),
        "bias_ih": np.concatenate([gate.bias for gate in of_input]),
        "bias_hh": np.concatenate(state_biases),
    }
    sources = frozenset().union(*(gate.sources for gate in (*of_input, *of_state)))
    layer = Layer(kind, (x.shape[1], size), options, weights, sources)
    if all(scalar(state) == 0 for state in states):
        return call(layer, arranged(x, ROWS))
    nodes = [arranged(over_batch(state, x), ROWS) for state in states]
    return call(layer, arranged(x, ROWS), nodes[0] if len(nodes) == 1 else nodes)


def over_batch(state: Value, rows: Value) -> Value:
    """A first state that is a constant, with a row for each of `rows`."""
    if isinstance(state, Tensor) or not state.rank or state.shape[0] not in (1, in_old_graph(rows.shape[0])):
        return state
    return stretched(state, [rows.shape[0], *state.shape[1:]])
