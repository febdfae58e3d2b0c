"""A bfloat16 module computes in float32 instead, on the same weights. No NumPy client could feed or fetch bfloat16."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from conversion.sources.pytorch.untraced import untraced


def widened(value: Any) -> Any:
    if isinstance(value, Tensor) and value.dtype == torch.bfloat16:
        with contextlib.nullcontext() if isinstance(value, FakeTensor) else untraced():
            return value.float()
    return torch.float32 if value is torch.bfloat16 else value


@contextlib.contextmanager
def weights_widened(module: nn.Module) -> Iterator[bool]:
    """Gives whether there were any to widen."""
    weights = itertools.chain(module.parameters(), module.buffers())
    narrow = [(weight, weight.data) for weight in weights if weight.dtype == torch.bfloat16]
    try:
        for weight, data in narrow:
            weight.data = data.float()
        yield bool(narrow)
    finally:
        for weight, data in narrow:
            weight.data = data


class Widening(TorchFunctionMode):
    """For the casts to bfloat16 in a model's code, and its tensors that are neither parameters nor buffers."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> object:
        func, given = Tensor.float if func is Tensor.bfloat16 else func, (args, kwargs or {})
        is_narrow = any(getattr(x, "dtype", x) is torch.bfloat16 for x in pytree.tree_leaves(given))
        args, kwargs = pytree.tree_map(widened, given) if is_narrow else given
        return func(*args, **kwargs)
