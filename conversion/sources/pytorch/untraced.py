"""Keep things from the tracer's sight for a while."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

import torch
from torch import nn
from torch.utils._python_dispatch import _disable_current_modes


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Operators on real tensors then give real values, and leave no node."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


@contextlib.contextmanager
def with_attributes(layer: nn.Module, changes: Mapping[str, object]) -> Iterator[None]:
    """They take the place of the layer's own attributes, methods or buffers."""
    own = {name: vars(layer)[name] for name in changes if name in vars(layer)}
    vars(layer).update(changes)
    try:
        yield
    finally:
        for name in changes:
            del vars(layer)[name]
        vars(layer).update(own)
