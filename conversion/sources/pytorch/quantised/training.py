"""A model that is prepared for quantisation, as training leaves it: floats, with layers that observe and round them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.ao.quantization import FakeQuantizeBase, ObserverBase

from conversion.sources.pytorch.untraced import with_attributes
from tf_runtime.errors import InputError


@contextlib.contextmanager
def ranges_frozen(module: nn.Module) -> Iterator[list[str]]:
    """Observers go on learning in eval mode, unless they are stopped. Gives notes for the user."""
    learning = []
    with contextlib.ExitStack() as stack:
        for path, layer in module.named_modules():
            if isinstance(layer, ObserverBase):
                stack.enter_context(with_attributes(layer, {"forward": lambda x: x}))
            elif isinstance(layer, FakeQuantizeBase) and layer.observer_enabled:
                _require_ranges(path, layer)
                learning.append(path)
                layer.disable_observer()
                stack.callback(layer.enable_observer)
        yield ["its quantisation ranges were kept as they are, though its observers are on"] if learning else []


def _require_ranges(path: str, layer: Any) -> None:
    lowest = getattr(layer.activation_post_process, "min_val", torch.zeros([]))
    if layer.fake_quant_enabled and not (lowest.numel() and lowest.isfinite().all()):
        raise InputError(f"{path or 'the model'} has no range to quantise by yet: train the model, or run it on data")


@contextlib.contextmanager
def rounding_traceable(module: nn.Module) -> Iterator[None]:
    """A fake quantiser branches on its buffers, so those are read beforehand."""
    with contextlib.ExitStack() as stack:
        for layer in module.modules():
            if isinstance(layer, FakeQuantizeBase):
                stack.enter_context(with_attributes(layer, {"forward": _plain_forward(layer)}))
        yield


def _plain_forward(layer: Any) -> object:
    if not layer.fake_quant_enabled:
        return lambda x: x
    scale, observer = layer.scale.detach().clone(), layer.activation_post_process
    limits = [(limit - layer.zero_point).float() for limit in (observer.quant_min, observer.quant_max)]
    return functools.partial(_rounded, layer.ch_axis, scale, 1 / scale, *limits)


def _rounded(axis: int, scale: Tensor, inverse: Tensor, lowest: Tensor, highest: Tensor, x: Tensor) -> Tensor:
    shape = [-1, *[1] * (x.dim() - 1 - axis % x.dim())] if scale.numel() > 1 else []
    steps = (x * inverse.view(shape)).round()
    return steps.maximum(lowest.view(shape)).minimum(highest.view(shape)) * scale.view(shape)
