"""The recurrent layers that quantize_dynamic makes. They quantise their state anew at each step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.scan import scan_op

from conversion.errors import Unsupported
from conversion.sources.pytorch.quantised.kernels import KERNELS, Packed, dynamic_product, dynamic_weights, levels_of
from conversion.sources.pytorch.untraced import untraced

Cell = Callable[..., list[Tensor]]  # from the gates' shares of the input and of the state, and the states, to the next


def _lstm(fed: Tensor, kept: Tensor, hidden: Tensor, memory: Tensor) -> list[Tensor]:
    let_in, keep, new, let_out = (fed + kept).chunk(4, -1)
    memory = keep.sigmoid() * memory + let_in.sigmoid() * new.tanh()
    return [let_out.sigmoid() * memory.tanh(), memory]


def _gru(fed: Tensor, kept: Tensor, hidden: Tensor) -> list[Tensor]:
    (fed_reset, fed_keep, fed_new), (kept_reset, kept_keep, kept_new) = fed.chunk(3, -1), kept.chunk(3, -1)
    new = (fed_new + (fed_reset + kept_reset).sigmoid() * kept_new).tanh()
    return [(hidden - new) * (fed_keep + kept_keep).sigmoid() + new]


def _one_direction(cell: Cell, x: Tensor, states: list[Tensor], parameters: Packed) -> tuple[Tensor, list[Tensor]]:
    with untraced():
        kind, _, _, options, packed = parameters.__getstate__()[0]
    levels = None if kind == "quantized_fp16" else levels_of(reduce_range=any(options))
    of_input, of_state = map(dynamic_weights, packed)
    count = len(states)

    def step(*arguments: Tensor) -> list[Tensor]:
        """From the states, the input's share and the weights, to the next states and the output."""
        now, share, weights = arguments[:count], arguments[count], arguments[count + 1 :]
        following = cell(share, dynamic_product(now[0], weights, levels), *now)
        return [*following, following[0].clone()]

    shares = dynamic_product(x, of_input, levels)
    if not isinstance(x.shape[0], int):  # a scan takes only tensors of its own, which the trace has seen
        *states, outputs = scan_op(step, [s.clone() for s in states], [shares], [w.clone() for w in of_state])
        return outputs, states
    unrolled = []
    for share in shares.unbind():
        *states, output = step(*states, share, *of_state)
        unrolled.append(output)
    return torch.stack(unrolled), states


def _layers(cell: Cell, x: Tensor, initial: Any, parameters: Sequence[Packed], *settings: Any, **_: Any) -> Any:
    if isinstance(initial, Tensor) and not initial.is_floating_point():
        raise Unsupported("a quantised recurrent layer is not converted with a packed sequence")
    count, bidirectional, batch_first = settings[1], settings[4], settings[5]
    initial = [initial] if isinstance(initial, Tensor) else initial
    x = x.transpose(0, 1) if batch_first else x
    finals: list[list[Tensor]] = []
    for _layer in range(count):
        outputs = []
        for backwards in range(1 + bidirectional):
            place = len(finals)
            states = [state[place] for state in initial]
            output, last = _one_direction(cell, x.flip(0) if backwards else x, states, parameters[place])
            outputs.append(output.flip(0) if backwards else output)
            finals.append(last)
        x = torch.cat(outputs, -1)
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*finals, strict=True))


def _one_step(cell: Cell, x: Tensor, states: Any, of_input: Packed, of_state: Packed, *_: Any) -> Any:
    states, linear = [states] if isinstance(states, Tensor) else states, KERNELS["linear_dynamic"]
    first, *rest = cell(linear(x, of_input, True), linear(states[0], of_state, True), *states)
    return (first, *rest) if rest else first


_CELLS: dict[str, Cell] = {"lstm": _lstm, "gru": _gru}
for _name, _cell in _CELLS.items():
    KERNELS[f"quantized_{_name}"] = functools.partial(_layers, _cell)
    KERNELS[f"quantized_{_name}_cell_dynamic"] = functools.partial(_one_step, _cell)
