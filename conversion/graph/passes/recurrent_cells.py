"""One step of each recurrent layer, in few operators: a step is so small that their calls take most of its time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from conversion import graph as g
from conversion.graph import Recurrence, Tensor

States = list[Tensor]  # each is [batch, hidden], and the first is also the step's output


class Cell(NamedTuple):
    input_terms: list[Tensor]  # each is [time, batch, width]: all that needs no state, for all steps at once
    advance: Callable[[Sequence[Tensor], States], States]  # takes one step's row of each input term


def cell_of(layer: Recurrence) -> Cell:
    if layer.cell == "GRU":
        return _gru_resetting_late(layer) if layer.linear_before_reset else _gru_resetting_early(layer)
    return _lstm(layer) if layer.cell == "LSTM" else _rnn(layer)


def _activated(layer: Recurrence, number: int, x: Tensor) -> Tensor:
    bounded = x if layer.clip is None else g.clip(x, -layer.clip, layer.clip)
    return g.elementwise(layer.activations[number], bounded)


def _input_term(layer: Recurrence, gates: slice = slice(None)) -> Tensor:
    """With both biases."""
    return layer.sequence @ layer.input_weights[:, gates] + (layer.input_bias + layer.state_bias)[gates]


def _rnn(layer: Recurrence) -> Cell:
    def advance(terms: Sequence[Tensor], states: States) -> States:
        return [_activated(layer, 0, terms[0] + states[0] @ layer.state_weights)]

    return Cell([_input_term(layer)], advance)


def _gru_columns(layer: Recurrence) -> tuple[slice, slice]:
    """Those of the update and reset gates, and those of the candidate."""
    hidden = layer.state.shape[1]
    return slice(0, 2 * hidden), slice(2 * hidden, None)


def _gru_resetting_late(layer: Recurrence) -> Cell:
    """PyTorch's. The state's bias for the candidate rides along with the gates' input term."""
    gate_columns, candidate_columns = _gru_columns(layer)
    gate_term = _input_term(layer, gate_columns)
    recall_bias = g.broadcast_to(layer.state_bias[candidate_columns], [*gate_term.shape[:2], layer.state.shape[1]])
    candidate_term = layer.sequence @ layer.input_weights[:, candidate_columns] + layer.input_bias[candidate_columns]

    def advance(terms: Sequence[Tensor], states: States) -> States:
        [state] = states
        to_update, to_reset, recalled = g.chunks(terms[0] + state @ layer.state_weights, 3, 1)
        candidate = _activated(layer, 1, terms[1] + _activated(layer, 0, to_reset) * recalled)
        return [candidate + _activated(layer, 0, to_update) * (state - candidate)]

    return Cell([g.concat([gate_term, recall_bias], 2), candidate_term], advance)


def _gru_resetting_early(layer: Recurrence) -> Cell:
    gate_columns, candidate_columns = _gru_columns(layer)
    gate_weights, candidate_weights = layer.state_weights[:, gate_columns], layer.state_weights[:, candidate_columns]

    def advance(terms: Sequence[Tensor], states: States) -> States:
        [state] = states
        update, reset = g.chunks(_activated(layer, 0, terms[0] + state @ gate_weights), 2, 1)
        candidate = _activated(layer, 1, terms[1] + (reset * state) @ candidate_weights)
        return [candidate + update * (state - candidate)]

    return Cell([_input_term(layer, gate_columns), _input_term(layer, candidate_columns)], advance)


def _lstm(layer: Recurrence) -> Cell:
    peepholes = None if layer.peepholes is None else g.chunks(layer.peepholes, 3, 0)

    def gate(term: Tensor, number: int, memory: Tensor) -> Tensor:
        return _activated(layer, 0, term if peepholes is None else term + peepholes[number] * memory)

    def advance(terms: Sequence[Tensor], states: States) -> States:
        state, memory = states
        to_input, to_output, to_forget, to_candidate = g.chunks(terms[0] + state @ layer.state_weights, 4, 1)
        input_gate = gate(to_input, 0, memory)
        forget_gate = 1 - input_gate if layer.input_forget else gate(to_forget, 2, memory)
        memory = forget_gate * memory + input_gate * _activated(layer, 1, to_candidate)
        output_gate = gate(to_output, 1, memory)
        return [output_gate * _activated(layer, 2, memory), memory]

    return Cell([_input_term(layer)], advance)
