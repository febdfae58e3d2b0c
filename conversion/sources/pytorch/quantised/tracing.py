"""Trace a quantised model as floats. Each float tensor that stands for a quantised one is noted, with its grid."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import ScriptObject, Tensor, nn
from torch.fx import GraphModule
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from conversion.errors import Unsupported
from conversion.sources.pytorch.quantised import recurrent  # noqa: F401 (registers its kernels)
from conversion.sources.pytorch.quantised.kernels import kernel_named
from conversion.sources.pytorch.quantised.steps import Grid, Quantised
from conversion.sources.pytorch.untraced import with_attributes

# Any other function of a quantised tensor keeps its grid.
_OWN_GRIDS = {"sigmoid": Grid(1 / 256, 0), "hardsigmoid": Grid(1 / 256, 0), "tanh": Grid(2 / 256, 128)}
# These commute with scaling. On whole numbers of steps they are exact, where ties would otherwise fall by chance.
_ON_STEPS = ("pool", "mean", "interpolate", "upsample")
_IN_TORCH = {"quantize_per_tensor", "quantized_lstm", "quantized_gru"}


@dataclass(frozen=True)
class _Hidden:
    """Packed weights, which the tracer would fail on if it found them in a module."""

    packed: ScriptObject


@contextlib.contextmanager
def packed_weights_hidden(module: nn.Module) -> Iterator[None]:
    """Scales and zero points become plain numbers, too, since a trace has no tensor's value."""
    with contextlib.ExitStack() as stack:
        for layer in module.modules():
            changes: dict[str, object] = {n: _Hidden(x) for n, x in vars(layer).items() if isinstance(x, ScriptObject)}
            changes |= {name: layer.get_buffer(name).item() for name in _grid_buffers(layer)}
            stack.enter_context(with_attributes(layer, changes))
        yield


def _grid_buffers(layer: nn.Module) -> list[str]:
    scalars = [name for name, buffer in layer.named_buffers(recurse=False) if buffer.numel() == 1]
    if isinstance(layer, GraphModule):
        quantising = [node for node in layer.graph.nodes if "quantize" in str(node.target)]
        return [x.target for node in quantising for x in node.all_input_nodes if x.target in scalars]
    is_quantised = type(layer).__module__.startswith("torch.ao.nn.")
    return [name for name in scalars if is_quantised and name in ("scale", "zero_point")]


class AsFloats(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._quantised = WeakIdKeyDictionary()

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> object:
        name, kwargs = getattr(func, "__name__", "").partition(".")[0], kwargs or {}
        if torch.compiler.is_dynamo_compiling():  # the body of a torch.cond, where none of this can be traced
            return func(*args, **kwargs)
        if name in _IN_TORCH or getattr(func, "__module__", "") == "torch._ops.quantized":
            return self._kernel(name, args, kwargs)
        first = args[0][0] if args and isinstance(args[0], (list, tuple)) and args[0] else args and args[0]
        if not (isinstance(first, Tensor) and first in self._quantised):
            return func(*args, **kwargs)
        if name == "__get__":
            name = func.__self__.__name__  # type: ignore[attr-defined]
        return self._of_quantised(name, func, self._quantised[first], args, kwargs)

    def _kernel(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> object:
        kernel = kernel_named(name)
        if kernel is None:
            raise Unsupported(f"the quantised operator {name} is not converted")
        args, kwargs = pytree.tree_map(self._unwrapped, (args, kwargs))
        result = kernel(*args, **kwargs)
        return self._noted(result) if isinstance(result, Quantised) else result

    def _unwrapped(self, value: object) -> object:
        if isinstance(value, _Hidden):
            return value.packed
        return self._quantised.get(value, value) if isinstance(value, Tensor) else value

    def _noted(self, x: Quantised) -> Tensor:
        values = x.values()
        self._quantised[values] = x
        return values

    def _of_quantised(
        self, name: str, func: Callable[..., Any], x: Quantised, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> object:
        known = {
            "is_quantized": True,
            "dtype": x.grid.dtype,
            "q_scale": x.grid.scale,
            "q_zero_point": x.grid.zero_point,
        }
        if name in known:
            return known[name]
        if name == "dequantize":
            return x.values()
        if any(word in name for word in _ON_STEPS):
            return pytree.tree_map(lambda y: self._requantised(y, x.grid.rounded), func(x.steps, *args[1:], **kwargs))
        grid = _OWN_GRIDS.get(name.rstrip("_"), x.grid)
        result = func(*args, **kwargs)
        if result is args[0]:  # it may have been changed in place
            self._quantised[result] = grid.quantised(result)
            return result.copy_(self._quantised[result].values())
        if isinstance(result, torch.Size):
            return result
        return pytree.tree_map(lambda y: self._requantised(y, grid.quantised), result)

    def _requantised(self, value: object, quantise: Callable[[Tensor], Quantised]) -> object:
        return self._noted(quantise(value)) if isinstance(value, Tensor) and value.is_floating_point() else value
