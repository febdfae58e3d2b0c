"""TensorFlow's fused LSTM operators."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from conversion.deployed.rules.operators.activations import unary
from conversion.deployed.rules.operators.arithmetic import binary, clip, comparison, select
from conversion.deployed.rules.operators.matrices import matmul
from conversion.deployed.rules.operators.shapes import concat, split_evenly
from conversion.deployed.rules.program.affine import shifted
from conversion.deployed.rules.program.layout import as_tensor
from conversion.deployed.rules.program.nodes import call, item
from conversion.deployed.rules.program.slices import along_axis
from conversion.deployed.rules.program.values import Constant, Refused, Tensor, Value, dims
from conversion.deployed.rules.recurrent.arrays import stand_in
from conversion.deployed.rules.recurrent.cells import ROWS, lstm_cell, over_batch
from conversion.deployed.rules.recurrent.gates import Gate
from conversion.deployed.rules.recurrent.scanning import Body, State, as_layers, as_own_cell
from conversion.deployed.rules.registry import constant, imports
from conversion.errors import Unsupported

_CELL_STATE, _OUTPUT = 1, 6  # among the results. The others are gates, which only the gradient needs


@dataclass(frozen=True)
class _Block:
    kernel: Constant
    peepholes: tuple[Value, ...]  # to the input, forget and output gates; or none
    bias: Constant
    order: str  # of the gates in the kernel
    forget_bias: float
    cell_clip: float

    def step(self, x: Tensor, c: Value, h: Value) -> tuple[Value, Value]:
        size = len(self.bias.array) // 4
        columns = [slice(place * size, (place + 1) * size) for place in map(self.order.index, "ifgo")]
        bias = self.bias.array.copy()
        bias[columns[1]] += self.forget_bias
        if self.peepholes or self.cell_clip > 0:
            return self._spelt_out(x, c, h, Constant(bias, self.bias.sources))
        whole = Gate({x: self.kernel.array[:-size], h: self.kernel.array[-size:]}, bias, self.kernel.sources)
        pair = lstm_cell([whole.columns(part) for part in columns], h, c)
        if pair is None:
            raise Unsupported("its states do not fit its weights")
        new_h, new_c = (Tensor(item(pair, place), ROWS, [x.shape[0], size], x.dtype) for place in (0, 1))
        return new_c, new_h

    def _spelt_out(self, x: Tensor, c: Value, h: Value, bias: Constant) -> tuple[Value, Value]:
        total = shifted(matmul(concat(1, x, over_batch(h, x)), self.kernel), bias)
        assert total
        gates = dict(zip(self.order, split_evenly(1, total, num_split=4), strict=True))

        def opened(name: str, state: Value) -> Value:
            seen = [binary(state, self.peepholes["ifo".index(name)], op="Mul")] if self.peepholes else []
            return unary(as_tensor(binary(gates[name], seen[0], op="Add") if seen else gates[name]), op="Sigmoid")

        added = binary(opened("i", c), unary(as_tensor(gates["g"]), op="Tanh"), op="Mul")
        c = binary(binary(opened("f", c), c, op="Mul"), added, op="Add")
        if self.cell_clip > 0:
            c = clip(c, *(Constant(np.array(bound, x.dtype)) for bound in (-self.cell_clip, self.cell_clip)))
        return c, binary(opened("o", c), unary(as_tensor(c), op="Tanh"), op="Mul")


def _block(op: str, weights: tuple[Value, ...], use_peephole: bool = False, **settings: float) -> _Block:
    kernel, *peepholes, bias = weights
    defaults = {"forget_bias": 0.0, "cell_clip": 0.0} if op == "BlockLSTMV2" else {"forget_bias": 1.0, "cell_clip": 3.0}
    order = "ifgo" if op == "BlockLSTMV2" else "igfo"
    return _Block(
        constant(kernel), tuple(peepholes) if use_peephole else (), constant(bias), order, **defaults | settings
    )


def _results(c: Value, h: Value) -> tuple[Value, ...]:
    given = {_CELL_STATE: c, _OUTPUT: h}
    return tuple(given.get(place) or Refused("its gates cannot be imported") for place in range(_OUTPUT + 1))


@imports("LSTMBlockCell")
def block_cell(x: Tensor, c: Value, h: Value, /, *weights: Value, op: str, **settings: Any) -> tuple[Value, ...]:
    return _results(*_block(op, weights, **settings).step(x, c, h))


@imports("BlockLSTM", "BlockLSTMV2")
def block_lstm(
    longest: Value, x: Tensor, c: Value, h: Value, /, *weights: Value, op: str, read: Collection[int], **settings: Any
) -> tuple[Value, ...]:
    """It stops after `longest` steps, and gives zeros from there on."""
    rows = along_axis(x, 0, 0)
    c, h = over_batch(c, rows), over_batch(h, rows)
    entry, old_c, old_h = (
        stand_in(name, each.shape, x.dtype) for name, each in {"input": rows, "c": c, "h": h}.items()
    )
    new_c, new_h = _block(op, weights, **settings).step(entry, old_c, old_h)
    states = [State(c, old_c, new_c, is_read=False), State(h, old_h, new_h, is_read=False)]
    body = Body(x.shape[0], {x: entry}, states, [new_c, new_h] if _CELL_STATE in read else [new_h])
    outputs = [_until(longest, y) for y in (as_layers(body) or as_own_cell(body, "")).outputs]
    return _results(outputs[0], outputs[-1])


def _until(longest: Value, y: Tensor) -> Tensor:
    if not isinstance(longest, Tensor) and dims(longest) == [y.shape[0]]:
        return y
    steps = Tensor(
        call("torch.arange", y.shape[0], device=call("Tensor.device", y.node)), [0], [y.shape[0], 1, 1], np.int64
    )
    return select(comparison(steps, longest, op="Less"), y, Constant(np.zeros([], y.dtype)))
