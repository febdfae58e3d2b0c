"""Recurrent layers: as TensorFlow's own kernel, step after step, or as a loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conversion import graph as g
from conversion.graph import Dim, Recurrence, Tensor
from conversion.graph.control import Scan
from conversion.graph.layout import reshape_stored
from conversion.graph.operators import INLINED
from conversion.graph.passes.driver import Context, rewrites, several
from conversion.graph.passes.recurrent_cells import States, cell_of

# Past these, the longer loading costs more than the loop's turns do.
_MOST_UNROLLED_STEPS = 128
_WIDEST_UNROLLED_STATE = 256
_STEPS_IN_A_BLOCK = 8
_BLOCK_MEMORY, _BLOCK_STATE = 1, 6  # among BlockLSTM's results


@rewrites("LSTM")
def lstm_as_one_kernel(tensor: Tensor, context: Context) -> Tensor | None:
    """BlockLSTM multiplies the input by its weights anew at each step, so it is for inputs that are not wide.

    before:  LSTM(x, W, R)
    after:   BlockLSTM(x, Concat(W, R))
    """
    layer = Recurrence.of(tensor)
    if context.operators.get("BlockLSTM") is None or not _is_plain_lstm(layer):
        return None
    (length, batch, features), hidden = layer.sequence.shape, layer.state.shape[1]
    if not (isinstance(features, int) and isinstance(hidden, int) and length != 0):
        return None
    if features > (hidden if _is_narrow(layer) else 4 * hidden):
        return None

    def in_kernel_order(gates: Tensor) -> Tensor:
        to_input, to_output, to_forget, to_candidate = g.chunks(gates, 4, -1)
        return g.concat([to_input, to_candidate, to_forget, to_output], -1)

    state, memory = layer.states
    sequence = g.flip(layer.sequence, 0) if layer.backwards else layer.sequence
    weights = in_kernel_order(g.concat([layer.input_weights, layer.state_weights], 0))
    bias = in_kernel_order(layer.input_bias + layer.state_bias)
    no_peephole = g.full([hidden], 0, np.float32)
    operands = [g.as_tensor(length, np.int64), sequence, memory, state, weights, *[no_peephole] * 3, bias]
    node = g.op("BlockLSTM", *operands, shape=[], forget_bias=0.0, cell_clip=-1.0, use_peephole=False)
    places = (_BLOCK_STATE, _BLOCK_MEMORY)
    return _results(layer, [g.output(node, place, node.dtype, [length, batch, hidden]) for place in places])


def _is_plain_lstm(layer: Recurrence) -> bool:
    has_extras = layer.input_forget or any(x is not None for x in (layer.lengths, layer.clip, layer.peepholes))
    is_usual = list(layer.activations) == ["Sigmoid", "Tanh", "Tanh"] and layer.sequence.dtype == np.float32
    return is_usual and not has_extras


def _results(layer: Recurrence, at_each_step: list[Tensor]) -> Tensor:
    """From each state after each step, in the order in which the steps ran."""
    outputs = g.flip(at_each_step[0], 0) if layer.backwards else at_each_step[0]
    return several([outputs, *map(_last, at_each_step, layer.states)])


def _last(at_each_step: Tensor, initial: Tensor) -> Tensor:
    """A free length may be 0."""
    length = at_each_step.shape[0]
    if isinstance(length, int):
        return at_each_step[length - 1]
    return g.gather(g.concat([initial[None], at_each_step], 0), length, 0)


def _is_narrow(layer: Recurrence) -> bool:
    hidden = layer.state.shape[1]
    return isinstance(hidden, int) and hidden <= _WIDEST_UNROLLED_STATE


def is_short(layer: Recurrence) -> bool:
    length = layer.sequence.shape[0]
    return isinstance(length, int) and 0 < length <= _MOST_UNROLLED_STEPS


@rewrites("RNN", "GRU", "LSTM")
def unroll_over_time(tensor: Tensor, _: Context) -> Tensor | None:
    """A turn of a loop costs more than a small cell does.

    before:  GRU(x, W, R)
    after:   Pack(each step of the cell, on a part of Unpack(MatMul(x, W)))
    """
    layer = Recurrence.of(tensor)
    if not (is_short(layer) and _is_narrow(layer)):
        return None
    length, cell = int(layer.sequence.shape[0]), cell_of(layer)
    rows = [_unpacked(term) for term in cell.input_terms]
    states, outputs = layer.states, {}
    for time in reversed(range(length)) if layer.backwards else range(length):
        following = cell.advance([of_term[time] for of_term in rows], states)
        states, outputs[time] = within_lengths(layer, time, following, states)
    return several([_packed([outputs[time] for time in range(length)]), *states])


@rewrites("RNN", "GRU", "LSTM")
def loop_over_blocks(tensor: Tensor, _: Context) -> Tensor | None:
    """For long and free lengths. The last block is filled up with steps whose results are dropped.

    before:  GRU(x, W, R)
    after:   While(eight steps of the cell, Pad(MatMul(x, W)), R)
    """
    layer = Recurrence.of(tensor)
    length = layer.sequence.shape[0]
    if not _is_narrow(layer) or layer.lengths is not None or length == 0:
        return None
    cell = cell_of(replace(layer, sequence=g.flip(layer.sequence, 0)) if layer.backwards else layer)
    count = (length + (_STEPS_IN_A_BLOCK - 1)) // _STEPS_IN_A_BLOCK
    spare = g.maximum(count * _STEPS_IN_A_BLOCK - length, 0)
    blocks = [
        reshape_stored(g.pad(term, {0: (0, spare)}), [count, _STEPS_IN_A_BLOCK, *term.shape[1:]])
        for term in cell.input_terms
    ]

    def block(number: Tensor, states: States) -> tuple[States, list[Tensor]]:
        history = []
        for terms in zip(*(_unpacked(g.gather(each, number, 0)) for each in blocks), strict=True):
            history.append(states := cell.advance(terms, states))
        return states, [_packed(of_state) for of_state in zip(*history, strict=True)]

    [last_state, *_others], collected = g.scan(block, count, layer.states)
    [loop] = last_state.inputs
    loop.attributes[INLINED] = True  # called as a function, the body takes up to three times as long on two threads
    at_each_step = [reshape_stored(x, [count * _STEPS_IN_A_BLOCK, *layer.state.shape]) for x in collected]
    return _results(layer, [g.narrow(x, 0, 0, length) for x in at_each_step])


def _packed(rows: Sequence[Tensor]) -> Tensor:
    return g.op("Pack", *rows, shape=[len(rows), *rows[0].shape])


def _unpacked(x: Tensor) -> list[Tensor]:
    """The slices along the first axis."""
    source, layout = g.stored(x)
    if sorted(layout[1:]) != layout[1:]:
        source, layout = x, list(range(x.rank))
    node = Tensor("Unpack", [source], x.dtype, [], num=x.shape[0], axis=layout[0])
    return [g.output(node, index, x.dtype, x.shape[1:]) for index in range(x.shape[0])]


@rewrites("RNN", "GRU", "LSTM")
def loop_over_time(tensor: Tensor, _: Context) -> Tensor:
    """The inputs are multiplied by their weights for all steps at once, outside the loop.

    before:  LSTM(x, W, R)
    after:   While(one step of the cell, MatMul(x, W), R)
    """
    return over_time(Recurrence.of(tensor), g.scan)


def over_time(layer: Recurrence, scan: Scan) -> Tensor:
    length, cell = layer.sequence.shape[0], cell_of(layer)

    def step(number: Tensor, states: States) -> tuple[States, list[Tensor]]:
        time = length - 1 - number if layer.backwards else number
        following = cell.advance([g.gather(term, time, 0) for term in cell.input_terms], states)
        states, output = within_lengths(layer, time, following, states)
        return states, [output]

    last_states, [outputs] = scan(step, length, layer.states)
    outputs = g.op("Identity", outputs, shape=[length, *layer.state.shape])
    return several([g.flip(outputs, 0) if layer.backwards else outputs, *last_states])


def within_lengths(layer: Recurrence, time: Dim, following: States, states: States) -> tuple[States, Tensor]:
    """The next states, and this step's output."""
    if layer.lengths is None:
        return following, following[0]
    is_running = (g.cast(layer.lengths, np.int64) > time)[:, None]
    kept = [g.where(is_running, new, old) for new, old in zip(following, states, strict=True)]
    return kept, g.where(is_running, following[0], 0)


@rewrites("StridedSlice")
def split_gates_at_once(tensor: Tensor, context: Context) -> Tensor | None:
    """One call costs less than three or four.

    before:  StridedSlice(gates), for each equal part of the columns
    after:   Split(gates)
    """
    x, *bounds = tensor.inputs
    if x.rank != 2 or tensor.shape[:1] != x.shape[:1] or x.serial < context.since or not x.is_float:
        return None
    whole, width = x.shape[1], tensor.shape[1]
    if not (all(each.is_constant for each in bounds) and isinstance(whole, int) and isinstance(width, int)):
        return None
    start = int(bounds[0].value[1])
    if not 0 < width < whole or whole % width or start % width or start < 0 or (bounds[2].value != 1).any():
        return None
    count = whole // width
    if ("Split", count) not in x.derived:
        if context.uses[x] != count:
            return None
        x.derived["Split", count] = Tensor("Split", [g.constant(1, np.int32), x], x.dtype, [], num_split=count)
    return g.output(x.derived["Split", count], start // width, x.dtype, tensor.shape)
