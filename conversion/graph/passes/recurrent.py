"""Recurrent layers, as loops."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.graph import Recurrence, Tensor
from conversion.graph.control import Scan
from conversion.graph.passes.driver import Context, rewrites, several


@rewrites("RNN", "GRU", "LSTM")
def loop_over_time(tensor: Tensor, _: Context) -> Tensor:
    """The inputs are multiplied by their weights for all steps at once, outside the loop.

    before:  LSTM(x, W, R)
    after:   While(one step of the cell, MatMul(x, W), R)
    """
    return over_time(Recurrence.of(tensor), g.scan)


def over_time(layer: Recurrence, scan: Scan) -> Tensor:
    length = layer.sequence.shape[0]
    input_terms = layer.sequence @ layer.input_weights + layer.input_bias

    def step(number: Tensor, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Gives the next states, and this step's output."""
        time = length - 1 - number if layer.backwards else number
        following = _CELLS[layer.cell](layer, g.gather(input_terms, time, 0), states)
        if layer.lengths is None:
            return following, following[:1]
        is_running = (time < g.cast(layer.lengths, np.int64))[:, None]
        kept = [g.where(is_running, new, old) for new, old in zip(following, states, strict=True)]
        return kept, [g.where(is_running, following[0], 0)]

    last_states, [outputs] = scan(step, length, layer.states)
    outputs = g.op("Identity", outputs, shape=[length, *layer.state.shape])
    return several([g.flip(outputs, 0) if layer.backwards else outputs, *last_states])


def _activated(layer: Recurrence, number: int, x: Tensor) -> Tensor:
    bounded = x if layer.clip is None else g.clip(x, -layer.clip, layer.clip)
    return g.elementwise(layer.activations[number], bounded)


def _state_term(layer: Recurrence, state: Tensor, gates: slice = slice(None)) -> Tensor:
    return state @ layer.state_weights[:, gates] + layer.state_bias[gates]


def _rnn_cell(layer: Recurrence, input_term: Tensor, states: list[Tensor]) -> list[Tensor]:
    [state] = states
    return [_activated(layer, 0, input_term + _state_term(layer, state))]


def _gru_cell(layer: Recurrence, input_term: Tensor, states: list[Tensor]) -> list[Tensor]:
    [state] = states
    hidden = layer.state.shape[1]
    gate_columns, candidate_columns = slice(0, 2 * hidden), slice(2 * hidden, None)
    gates = _activated(layer, 0, input_term[:, gate_columns] + _state_term(layer, state, gate_columns))
    update, reset = g.chunks(gates, 2, 1)
    if layer.linear_before_reset:
        recalled = reset * _state_term(layer, state, candidate_columns)
    else:
        recalled = _state_term(layer, reset * state, candidate_columns)
    candidate = _activated(layer, 1, input_term[:, candidate_columns] + recalled)
    return [(1 - update) * candidate + update * state]


def _lstm_cell(layer: Recurrence, input_term: Tensor, states: list[Tensor]) -> list[Tensor]:
    def gate(term: Tensor, number: int, memory: Tensor) -> Tensor:
        if layer.peepholes is not None:
            term = term + g.chunks(layer.peepholes, 3, 0)[number] * memory
        return _activated(layer, 0, term)

    state, memory = states
    to_input, to_output, to_forget, to_candidate = g.chunks(input_term + _state_term(layer, state), 4, 1)
    input_gate = gate(to_input, 0, memory)
    forget_gate = 1 - input_gate if layer.input_forget else gate(to_forget, 2, memory)
    memory = forget_gate * memory + input_gate * _activated(layer, 1, to_candidate)
    output_gate = gate(to_output, 1, memory)
    return [output_gate * _activated(layer, 2, memory), memory]


_CELLS = {"RNN": _rnn_cell, "GRU": _gru_cell, "LSTM": _lstm_cell}
