"""RNN, GRU and LSTM. Each direction becomes one `Recurrence`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypedDict, Unpack

from conversion import graph as g
from conversion.errors import Invalid, Unsupported
from conversion.graph import Dim, Recurrence, Tensor
from conversion.lowering.registry import lowers

Cell = Literal["RNN", "GRU", "LSTM"]

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_KNOWN_ACTIVATIONS = {"Sigmoid", "Tanh", "Relu", "Softsign", "Softplus"}


class Options(TypedDict, total=False):
    """The attributes that all three have."""

    hidden_size: int
    direction: Literal["forward", "reverse", "bidirectional"]
    layout: Literal[0, 1]  # 1 is batch first
    activations: Sequence[str]
    clip: float


class Operands(NamedTuple):
    """The inputs that all three have. Weights, biases and states hold every direction."""

    x: Tensor
    input_weights: Tensor
    state_weights: Tensor
    biases: Tensor | None
    lengths: Tensor | None
    state: Tensor | None


@lowers("RNN", widen=True)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    /,
    **options: Unpack[Options],
) -> tuple[Tensor, ...]:
    return _joined(_directions("RNN", Operands(x, w, r, b, lengths, h), options), options)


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
    linear_before_reset: bool = False,
    **options: Unpack[Options],
) -> tuple[Tensor, ...]:
    layers = _directions("GRU", Operands(x, w, r, b, lengths, h), options)
    return _joined([replace(layer, linear_before_reset=linear_before_reset) for layer in layers], options)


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
    input_forget: bool = False,
    **options: Unpack[Options],
) -> tuple[Tensor, ...]:
    layers = _directions("LSTM", Operands(x, w, r, b, lengths, h), options)
    _require_fits("peepholes", peepholes, [len(layers), 3 * r.shape[-1]], x)
    for index, layer in enumerate(layers):
        memory = _initial(c, index, layer.sequence, r, options)
        own_peepholes = None if peepholes is None else peepholes[index]
        layers[index] = replace(layer, memory=memory, peepholes=own_peepholes, input_forget=input_forget)
    return _joined(layers, options)


def _directions(cell: Cell, operands: Operands, options: Options) -> list[Recurrence]:
    x, input_weights, state_weights, biases, lengths, state = operands
    direction = options.get("direction", "forward")
    count = 2 if direction == "bidirectional" else 1
    _require_consistent(operands, count, _GATES[cell], options)
    sequence = g.move_axis(x, options.get("layout", 0), 0)
    if biases is None:
        biases = g.full([count, 2 * input_weights.shape[1]], 0, x.dtype)
    layers = []
    for index, activations in enumerate(_activations(cell, count, options)):
        input_bias, state_bias = g.chunks(biases[index], 2, 0)
        layer = Recurrence(
            cell,
            sequence,
            input_weights=g.transpose(input_weights[index], [1, 0]),
            state_weights=g.transpose(state_weights[index], [1, 0]),
            input_bias=input_bias,
            state_bias=state_bias,
            state=_initial(state, index, sequence, state_weights, options),
            activations=activations,
            backwards=index == 1 or direction == "reverse",
            lengths=lengths,
            clip=options.get("clip"),
        )
        layers.append(layer)
    return layers


def _activations(cell: Cell, directions: int, options: Options) -> list[list[str]]:
    """Those of each direction."""
    each = len(_DEFAULT_ACTIVATIONS[cell])
    names = [name.capitalize() for name in options.get("activations") or _DEFAULT_ACTIVATIONS[cell] * directions]
    if len(names) < each * directions:
        raise Invalid(f"it names {len(names)} activations, and needs {each * directions}")
    for name in names:
        if name not in _KNOWN_ACTIVATIONS:
            raise Unsupported(f"its activation is {name}")
    return [names[index * each : (index + 1) * each] for index in range(directions)]


def _initial(states: Tensor | None, index: int, sequence: Tensor, state_weights: Tensor, options: Options) -> Tensor:
    """The state of one direction before the first step, as [batch, hidden]."""
    shape = [sequence.shape[1], state_weights.shape[-1]]
    if states is None:
        return g.full(shape, 0, sequence.dtype)
    states = g.move_axis(states, options.get("layout", 0), 0)
    _require_fits("initial state", states, [state_weights.shape[0], *shape], sequence)
    return g.reshape(states[index], shape)


def _joined(layers: Sequence[Recurrence], options: Options) -> tuple[Tensor, ...]:
    """ONNX's results, which hold the directions along an axis."""
    batch_first = options.get("layout", 0)
    outputs, *last_states = zip(*(layer.emit() for layer in layers), strict=True)
    stacked = g.stack(outputs, 2)  # [time, batch, direction, hidden]
    return g.move_axis(stacked, 1, 0 if batch_first else 2), *(g.stack(each, batch_first) for each in last_states)


def _require_consistent(operands: Operands, directions: int, gates: int, options: Options) -> None:
    x, input_weights, state_weights, biases, lengths, _ = operands
    if x.rank != 3 or state_weights.rank != 3 or not x.is_float:
        raise Invalid("its input and weights must be floating-point tensors of rank 3")
    hidden = state_weights.shape[-1]
    _require_fits("input weights", input_weights, [directions, gates * hidden, x.shape[2]], x)
    _require_fits("state weights", state_weights, [directions, gates * hidden, hidden], x)
    _require_fits("biases", biases, [directions, 2 * gates * hidden], x)
    if lengths is not None:
        _require_fits("lengths", lengths, [x.shape[1 - options.get("layout", 0)]], lengths)


def _require_fits(role: str, operand: Tensor | None, shape: Sequence[Dim], like: Tensor) -> None:
    """`operand` must have the type of `like`, and `shape` as far as both are known."""
    if operand is None:
        return
    known = [(a, b) for a, b in zip(operand.shape, shape, strict=False) if isinstance(a, int) and isinstance(b, int)]
    if operand.rank != len(shape) or operand.dtype != like.dtype or any(a != b for a, b in known):
        raise Invalid(f"its {role} cannot be {operand.dtype} of shape {operand.static_shape}")
