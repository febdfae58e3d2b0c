"""Layers that the tracer would take apart, caught before it does and written as single ONNX operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

OPSET = 20


def _local_response_norm(x: torch.Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Any:
    """An even window leans towards earlier channels in PyTorch, and towards later ones in ONNX."""
    options: dict[str, Any] = {"size": size, "alpha": float(alpha), "beta": float(beta), "bias": float(k)}
    if size % 2 == 0 or x.dim() != 4:
        return NotImplemented
    return torch.onnx.ops.symbolic("LRN", [x], options, dtype=x.dtype, shape=x.shape, version=OPSET)


def _recurrent(operator: str, gate_order: Sequence[int], **options: Any) -> Callable[..., Any]:
    """Traced, these are unrolled, which fixes the length of the sequence."""

    def layers(x: torch.Tensor, initial: Any, weights: list[torch.Tensor], *settings: Any) -> Any:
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
            inputs = [x, w, r, torch.cat(biases, 1) if biases else None, None, *starts]
            x, *last = torch.onnx.ops.symbolic_multi_out(
                operator, inputs, attributes, dtypes=[x.dtype] * len(shapes), shapes=shapes, version=OPSET
            )
            x = x.transpose(1, 2).flatten(2)
            finals.append(last)
        return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*finals, strict=True))

    return layers


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    functional.local_response_norm: _local_response_norm,
    torch.lstm: _recurrent("LSTM", [0, 3, 1, 2]),
    torch.gru: _recurrent("GRU", [1, 0, 2], linear_before_reset=1),
    torch.rnn_tanh: _recurrent("RNN", [0], activations=["Tanh"]),
    torch.rnn_relu: _recurrent("RNN", [0], activations=["Relu"]),
}


class KeepLayersWhole(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = _REPLACEMENTS[func](*args, **kwargs or {}) if func in _REPLACEMENTS else NotImplemented
        return func(*args, **kwargs or {}) if result is NotImplemented else result
