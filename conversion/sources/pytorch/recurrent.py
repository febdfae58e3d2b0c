"""Recurrent layers as single ONNX operators. Traced, they are unrolled, which fixes the length of the sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

OPSET = 20


def _recurrent(operator: str, gate_order: Sequence[int], **options: Any) -> Callable[..., Any]:
    """`gate_order` lists PyTorch's gates in ONNX's order."""

    def layers(
        x: torch.Tensor, initial: Any, weights: list[torch.Tensor], *settings: Any, lengths: torch.Tensor | None = None
    ) -> Any:
        if isinstance(initial, torch.Tensor) and not initial.is_floating_point():
            return NotImplemented  # a packed sequence
        has_bias, count, _, _, bidirectional, batch_first = settings
        directions, each = 1 + bidirectional, 4 if has_bias else 2
        if len(weights) != count * directions * each:
            return NotImplemented  # an LSTM with projections, which ONNX's lacks
        states = list(initial) if operator == "LSTM" else [initial]
        hidden = states[0].shape[-1]
        attributes = {**options, "hidden_size": hidden, "direction": "bidirectional" if bidirectional else "forward"}
        if "activations" in options:
            attributes["activations"] = options["activations"] * directions
        reordered = [
            torch.cat([weight[gate * hidden : (gate + 1) * hidden] for gate in gate_order]) for weight in weights
        ]
        x, finals = x.transpose(0, 1) if batch_first else x, []
        for layer in range(count):
            own = reordered[layer * directions * each :][: directions * each]
            w, r, *biases = (torch.stack(own[part::each]) for part in range(each))
            starts = [state[layer * directions : (layer + 1) * directions] for state in states]
            shapes = [[x.shape[0], directions, x.shape[1], hidden], *(state.shape for state in starts)]
            inputs = [x, w, r, torch.cat(biases, 1) if biases else None, lengths, *starts]
            x, *last = torch.onnx.ops.symbolic_multi_out(
                operator, inputs, attributes, dtypes=[x.dtype] * len(shapes), shapes=shapes, version=OPSET
            )
            x = x.transpose(1, 2).flatten(2)
            finals.append(last)
        return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*finals, strict=True))

    return layers


RECURRENT = {
    "lstm": _recurrent("LSTM", [0, 3, 1, 2]),
    "gru": _recurrent("GRU", [1, 0, 2], linear_before_reset=1),
    "rnn_tanh": _recurrent("RNN", [0], activations=["Tanh"]),
    "rnn_relu": _recurrent("RNN", [0], activations=["Relu"]),
}
