"""RNN, GRU and LSTM, as loops. The inputs are multiplied by their weights for all steps at once, outside the loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from conversion import graph as g
from conversion.errors import Unsupported
from conversion.graph import Tensor
from conversion.lowering.registry import lowers

Activation = Callable[[Tensor], Tensor]
# Takes the direction, its activations, this step's input term, its own states' term, and the states.
Cell = Callable[[int, Sequence[Activation], Tensor, Callable[[Tensor, slice], Tensor], list[Tensor]], list[Tensor]]
_ALL = slice(None)


def _activation(name: str, clip: float | None) -> Activation:
    name = name.decode() if isinstance(name, bytes) else name
    if name.capitalize() not in ("Sigmoid", "Tanh", "Relu", "Softsign", "Softplus"):
        raise Unsupported(f"its activation is {name}")
    return lambda x: g.elementwise(name.capitalize(), x if clip is None else g.clip(x, -clip, clip))


def _run(
    cell: Cell,
    default_activations: list[str],
    inputs: Sequence[Tensor | None],
    initial: Sequence[Tensor | None],
    *,
    hidden_size: int | None = None,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    clip: float | None = None,
) -> tuple[Tensor, ...]:
    x, weights, recurrence, biases, lengths = inputs
    assert x is not None and weights is not None and recurrence is not None
    x, directions, hidden = g.move_axis(x, layout, 0), int(weights.shape[0]), recurrence.shape[-1]
    biases = g.full([directions, 2 * weights.shape[1]], 0, x.dtype) if biases is None else biases
    functions = [_activation(name, clip) for name in activations or default_activations * directions]

    def one_direction(index: int) -> list[Tensor]:
        backwards, count = index == 1 or direction == "reverse", len(default_activations)
        input_bias, state_bias = g.chunks(biases[index], 2, 0)
        terms, transposed = x @ g.transpose(weights[index], [1, 0]) + input_bias, g.transpose(recurrence[index], [1, 0])

        def step(number: Tensor, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            time = x.shape[0] - 1 - number if backwards else number
            state_term = lambda h, gates: h @ transposed[:, gates] + state_bias[gates]  # noqa: E731
            new = cell(index, functions[index * count :][:count], g.gather(terms, time, 0), state_term, states)
            if lengths is None:
                return new, new[:1]
            live = (time < g.cast(lengths, np.int64))[:, None]
            return list(map(functools.partial(g.where, live), new, states)), [g.where(live, new[0], 0)]

        zeros = g.full([x.shape[1], hidden], 0, x.dtype)
        states = [
            zeros if state is None else g.reshape(g.move_axis(state, layout, 0)[index], zeros.shape)
            for state in initial
        ]
        last, [outputs] = g.scan(step, x.shape[0], states)
        outputs = g.op("Identity", outputs, shape=[x.shape[0], *zeros.shape])
        return [g.flip(outputs, 0) if backwards else outputs, *last]

    outputs, *states = zip(*map(one_direction, range(directions)), strict=True)
    return g.move_axis(g.stack(outputs, 2), 1, 0 if layout else 2), *(g.stack(state, layout) for state in states)


@lowers("RNN", widen=True)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    /,
    **options: Any,
) -> tuple[Tensor, ...]:
    def cell(_: int, f: Sequence[Activation], term: Tensor, state_term: Any, states: list[Tensor]) -> list[Tensor]:
        return [f[0](term + state_term(states[0], _ALL))]

    return _run(cell, ["Tanh"], [x, w, r, b, lengths], [h], **options)


@lowers("GRU", widen=True)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    /,
    *,
    linear_before_reset: int = 0,
    **options: Any,
) -> tuple[Tensor, ...]:
    gates, last = slice(0, 2 * r.shape[-1]), slice(2 * r.shape[-1], None)

    def cell(_: int, f: Sequence[Activation], term: Tensor, state_term: Any, states: list[Tensor]) -> list[Tensor]:
        [state] = states
        update, reset = g.chunks(f[0](term[:, gates] + state_term(state, gates)), 2, 1)
        memory = reset * state_term(state, last) if linear_before_reset else state_term(reset * state, last)
        return [(1 - update) * f[1](term[:, last] + memory) + update * state]

    return _run(cell, ["Sigmoid", "Tanh"], [x, w, r, b, lengths], [h], **options)


@lowers("LSTM", widen=True)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    /,
    *,
    input_forget: int = 0,
    **options: Any,
) -> tuple[Tensor, ...]:
    def cell(index: int, f: Sequence[Activation], term: Tensor, state_term: Any, states: list[Tensor]) -> list[Tensor]:
        def gate(value: Tensor, number: int, memory: Tensor) -> Tensor:
            return f[0](value if peepholes is None else value + g.chunks(peepholes[index], 3, 0)[number] * memory)

        state, memory = states
        write, read, keep, candidate = g.chunks(term + state_term(state, _ALL), 4, 1)
        write = gate(write, 0, memory)
        memory = (1 - write if input_forget else gate(keep, 2, memory)) * memory + write * f[1](candidate)
        return [gate(read, 1, memory) * f[2](memory), memory]

    return _run(cell, ["Sigmoid", "Tanh", "Tanh"], [x, w, r, b, lengths], [h, c], **options)
