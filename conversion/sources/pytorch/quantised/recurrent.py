"""The recurrent layers that quantize_dynamic makes. They quantise their state anew at each step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import ScriptObject, Tensor

from conversion.errors import Unsupported
from conversion.sources.pytorch.quantised.kernels import KERNELS
from conversion.sources.pytorch.untraced import untraced

Linear = Callable[[Tensor], Tensor]
Cell = Callable[..., list[Tensor]]  # from the gates' shares of the input and of the state, and the states, to the next


def _lstm(fed: Tensor, kept: Tensor, hidden: Tensor, memory: Tensor) -> list[Tensor]:
    let_in, keep, new, let_out = (fed + kept).chunk(4, -1)
    memory = keep.sigmoid() * memory + let_in.sigmoid() * new.tanh()
    return [let_out.sigmoid() * memory.tanh(), memory]


def _gru(fed: Tensor, kept: Tensor, hidden: Tensor) -> list[Tensor]:
    (fed_reset, fed_keep, fed_new), (kept_reset, kept_keep, kept_new) = fed.chunk(3, -1), kept.chunk(3, -1)
    new = (fed_new + (fed_reset + kept_reset).sigmoid() * kept_new).tanh()
    return [(hidden - new) * (fed_keep + kept_keep).sigmoid() + new]


def _linears(parameters: ScriptObject) -> list[Linear]:
    """Of the input, and of the state."""
    with untraced():
        kind, _, _, integers, packed = parameters.__getstate__()[0]
    if kind == "quantized_fp16":
        return [functools.partial(KERNELS["linear_dynamic_fp16"], packed=each) for each in packed]
    return [functools.partial(KERNELS["linear_dynamic"], packed=each, reduce_range=any(integers)) for each in packed]


def _steps(cell: Cell, fed: Tensor, of_state: Linear, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    outputs = []
    for step in fed.unbind():
        states = cell(step, of_state(states[0]), *states)
        outputs.append(states[0])
    return torch.stack(outputs), states


def _layers(cell: Cell, x: Tensor, initial: Any, parameters: Sequence[ScriptObject], *settings: Any, **_: Any) -> Any:
    if isinstance(initial, Tensor) and not initial.is_floating_point():
        raise Unsupported("a quantised recurrent layer is not converted with a packed sequence")
    count, bidirectional, batch_first = settings[1], settings[4], settings[5]
    initial = [initial] if isinstance(initial, Tensor) else initial
    x, finals = x.transpose(0, 1) if batch_first else x, []
    for _layer in range(count):
        outputs = []
        for backwards in range(1 + bidirectional):
            of_input, of_state = _linears(parameters[len(finals)])
            fed = of_input(x.flip(0) if backwards else x)
            output, last = _steps(cell, fed, of_state, [state[len(finals)] for state in initial])
            outputs.append(output.flip(0) if backwards else output)
            finals.append(last)
        x = torch.cat(outputs, -1)
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*finals, strict=True))


def _one_step(cell: Cell, x: Tensor, states: Any, of_input: ScriptObject, of_state: ScriptObject, *_: Any) -> Any:
    states, linear = [states] if isinstance(states, Tensor) else states, KERNELS["linear_dynamic"]
    first, *rest = cell(linear(x, of_input, True), linear(states[0], of_state, True), *states)
    return (first, *rest) if rest else first


for _name, _cell in {"lstm": _lstm, "gru": _gru}.items():
    KERNELS[f"quantized_{_name}"] = functools.partial(_layers, _cell)
    KERNELS[f"quantized_{_name}_cell_dynamic"] = functools.partial(_one_step, _cell)
