"""Recurrent layers. Lite's own LSTM is not used: it keeps its state, so that a second call would answer differently.

XNNPACK packs a copy of the weights for each node that uses them, so a layer that is unrolled soon outgrows the caches.
A loop shares them, but each of its turns copies the buffer of outputs. So a turn takes several steps, and fills a small
buffer, which a loop around it empties into the large one.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from conversion import graph as g
from conversion.graph import Dim, Recurrence, Tensor
from conversion.graph.control import ScanStep
from conversion.graph.passes.driver import Context, rewrites, several
from conversion.graph.passes.recurrent import is_short, within_lengths
from conversion.graph.passes.recurrent_cells import Cell, cell_of

_CACHED_WEIGHTS = 2**20  # the entries of all copies together
_MOST_UNROLLED_WEIGHTS = 3 * 2**20  # up to here, missing the nearest cache costs less than a loop does
_MOST_STEPS_IN_TURN = 8
_MOST_FREE_STEPS_IN_TURN = 2  # a free length may be short, and would still pay for a large buffer
_TURNS_IN_BUFFER = 16

Scanned = tuple[list[Tensor], list[Tensor]]  # the last states, and the outputs of all steps


@rewrites("RNN", "GRU", "LSTM")
def unroll_short_layers(tensor: Tensor, _: Context) -> Tensor | None:
    """For consumers that run no loops.

    before:  LSTM(x)
    after:   every step of the cell
    """
    layer = Recurrence.of(tensor)
    return _unrolled(layer) if is_short(layer) else None


@rewrites("RNN", "GRU", "LSTM")
def unroll_or_loop(tensor: Tensor, _: Context) -> Tensor:
    """A short layer is unrolled if it is small, or if its batch is fixed, as for an accelerator.

    before:  LSTM(x)
    after:   every step of the cell; or While(a few steps, which it writes into a buffer), and then the steps left over
    """
    return _unrolled_or_looped(Recurrence.of(tensor), _MOST_UNROLLED_WEIGHTS)


@rewrites("RNN", "GRU", "LSTM")
def loop_to_save_space(tensor: Tensor, _: Context) -> Tensor:
    """Beside weights of 8 or 16 bits, the nodes of unrolled steps would be most of the file.

    before:  LSTM(x)
    after:   as above, but only a smaller layer is unrolled
    """
    return _unrolled_or_looped(Recurrence.of(tensor), _CACHED_WEIGHTS)


def _unrolled_or_looped(layer: Recurrence, most_unrolled_weights: int) -> Tensor:
    length, batch = layer.sequence.static_shape[:2]
    weights = math.prod(size or 1 for size in layer.state_weights.static_shape)
    if length and is_short(layer) and (batch is not None or length * weights <= most_unrolled_weights):
        return _unrolled(layer)
    most = min(max(_CACHED_WEIGHTS // weights, 1), _MOST_STEPS_IN_TURN if length else _MOST_FREE_STEPS_IN_TURN)
    with_fewest_left_over = min(range(most, most // 2, -1), key=lambda steps: (length or 0) % steps)
    return _in_turns(layer, with_fewest_left_over)


def _steps(layer: Recurrence, cell: Cell, first: Dim, count: int, states: list[Tensor]) -> Scanned:
    """`count` steps from the `first` on. Their input terms are fetched together, since XNNPACK cannot gather."""
    earliest = layer.sequence.shape[0] - first - count if layer.backwards else first
    if isinstance(earliest, int):
        terms = [g.narrow(term, 0, earliest, count) for term in cell.input_terms]
    else:
        terms = [g.gather(term, earliest + np.arange(count), 0) for term in cell.input_terms]
    outputs = []
    for row in reversed(range(count)) if layer.backwards else range(count):
        following = cell.advance([term[row] for term in terms], states)
        states, output = within_lengths(layer, earliest + row, following, states)
        outputs.append(output)
    return states, [g.stack(outputs, 0)]


def _results(layer: Recurrence, outputs: Tensor, last_states: list[Tensor]) -> Tensor:
    """`outputs` are in the order of the steps."""
    outputs = g.op("Identity", outputs, shape=[layer.sequence.shape[0], *layer.state.shape])
    return several([g.flip(outputs, 0) if layer.backwards else outputs, *last_states])


def _unrolled(layer: Recurrence) -> Tensor:
    states, [outputs] = _steps(layer, cell_of(layer), 0, int(layer.sequence.shape[0]), layer.states)
    return _results(layer, outputs, states)


def _in_turns(layer: Recurrence, steps: int) -> Tensor:
    length, shape = layer.sequence.shape[0], layer.state.shape
    advance = functools.partial(_steps, layer, cell_of(layer))
    turns = length // steps
    spare = length % steps if steps > 1 else 0

    def turn(number: Tensor, states: list[Tensor]) -> Scanned:
        return advance(number * steps, steps, states)

    states, [outputs] = _looped(turn, turns, layer.states, [steps, *shape])
    done = turns * steps
    parts = [g.reshape(outputs, [done, *shape])]
    if isinstance(spare, Tensor):
        states, [rest] = _into_buffer(lambda n, states: advance(done + n, 1, states), spare, states, [steps, 1, *shape])
        parts.append(g.narrow(g.squeeze(rest, [1]), 0, 0, spare))
    elif spare:
        states, [rest] = advance(done, spare, states)
        parts.append(rest)
    return _results(layer, g.concat(parts, 0), states)


def _looped(turn: ScanStep, count: Dim, states: Sequence[Tensor], shape: Sequence[Dim]) -> Scanned:
    """`shape` is that of one turn's output."""
    if isinstance(count, int) and 0 < count <= 2 * _TURNS_IN_BUFFER:
        return _into_buffer(turn, count, states, [count, *shape])

    def fill(number: Tensor, states: list[Tensor]) -> Scanned:
        first = number * _TURNS_IN_BUFFER
        turns = g.minimum(count - first, _TURNS_IN_BUFFER)
        return _into_buffer(lambda n, states: turn(first + n, states), turns, states, [_TURNS_IN_BUFFER, *shape])

    fillings = count // _TURNS_IN_BUFFER + 1  # never 0, since Lite would find that the small buffer does not fit
    states, [outputs] = _into_buffer(fill, fillings, states, [fillings, _TURNS_IN_BUFFER, *shape])
    return states, [g.narrow(g.reshape(outputs, [fillings * _TURNS_IN_BUFFER, *shape]), 0, 0, count)]


def _into_buffer(turn: ScanStep, count: Dim, states: Sequence[Tensor], shape: Sequence[Dim]) -> Scanned:
    """One loop. The outputs lie along the first axis of a buffer of `shape`, which may have room for more."""

    def body(number: Tensor, variables: list[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        buffer, *states = variables
        following, [output] = turn(number, states)
        place = g.vector([number, *[0] * output.rank], np.int32)
        buffer = Tensor("DynamicUpdateSlice", [buffer, output[None], place], buffer.dtype, buffer.shape)
        return number + 1 < count, [buffer, *following], []

    (outputs, *last), _ = g.loop(body, count > 0, [g.full(shape, 0, states[0].dtype), *states])
    return last, [outputs]
