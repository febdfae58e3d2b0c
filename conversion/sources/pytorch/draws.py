"""PyTorch's random functions, made of the two kinds of noise that a graph can be fed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from conversion.lowering.names import OWN_DOMAIN
from conversion.sources.noise import NORMAL, UNIFORM, table

_TINY = torch.finfo(torch.float32).tiny  # keeps a logarithm finite


class Draws(TorchFunctionMode):
    """For one call of a model. A trace gets our operators, and the reference the numbers that those will be fed.

    Each public method stands in for PyTorch's function of that name.
    """

    def __init__(self) -> None:
        super().__init__()
        self._count = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> object:
        name, kwargs = getattr(func, "__name__", "_").partition(".")[0], kwargs or {}
        is_random = name in vars(Draws) and not name.startswith("_")
        result = getattr(self, name)(*args, **kwargs) if is_random else NotImplemented
        return func(*args, **kwargs) if result is NotImplemented else result

    def _noise(self, kind: str, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
        number, self._count = self._count, self._count + 1
        if torch.compiler.is_exporting():
            name, like = f"{OWN_DOMAIN}::{kind}", torch.zeros(shape)
            noise = torch.onnx.ops.symbolic(name, [like], {"number": number}, dtype=like.dtype, shape=shape, version=1)
        else:
            noise = torch.tensor(np.resize(table(kind, number), tuple(shape)))
        return noise.to(dtype or torch.float32)

    def randn(self, *sizes: Any, size: Any = None, dtype: Any = None, **_: Any) -> Tensor:
        return self._noise(NORMAL, _shape(sizes, size), dtype)

    def rand(self, *sizes: Any, size: Any = None, dtype: Any = None, **_: Any) -> Tensor:
        return self._noise(UNIFORM, _shape(sizes, size), dtype)

    def randn_like(self, input: Tensor, dtype: Any = None, **_: Any) -> Tensor:
        return self._noise(NORMAL, input.shape, dtype or input.dtype)

    def rand_like(self, input: Tensor, dtype: Any = None, **_: Any) -> Tensor:
        return self._noise(UNIFORM, input.shape, dtype or input.dtype)

    def randint(self, *args: Any, dtype: Any = None, **named: Any) -> Tensor:
        *lowest, high, size = *args, *(named[name] for name in ("low", "high", "size") if name in named)
        low = lowest[0] if lowest else 0
        return (low + (self._noise(UNIFORM, size) * (high - low)).long().clamp(max=high - low - 1)).to(
            dtype or torch.int64
        )

    def normal(self, mean: Any = 0.0, std: Any = 1.0, size: Any = None, dtype: Any = None, **_: Any) -> Tensor:
        shapes = [x.shape for x in (mean, std) if isinstance(x, Tensor)]
        return mean + std * self._noise(NORMAL, torch.broadcast_shapes(*shapes) if size is None else size, dtype)

    def normal_(self, x: Tensor, mean: float = 0, std: float = 1, **_: Any) -> Tensor:
        return x.copy_(mean + std * self.randn_like(x))

    def uniform_(self, x: Tensor, low: float = 0, to: float = 1, **_: Any) -> Tensor:
        return x.copy_(low + (to - low) * self.rand_like(x))

    def exponential_(self, x: Tensor, lambd: float = 1, **_: Any) -> Tensor:
        return x.copy_(self._exponential(x) / lambd)

    def _exponential(self, like: Tensor) -> Tensor:
        return -self.rand_like(like).clamp(min=_TINY).log()

    def bernoulli(self, input: Tensor, p: Any = None, **_: Any) -> Tensor:
        return (self._noise(UNIFORM, input.shape) < (input if p is None else p)).to(input.dtype)

    def bernoulli_(self, x: Tensor, p: Any = 0.5, **_: Any) -> Tensor:
        return x.copy_(self.bernoulli(x, p))

    def multinomial(self, input: Tensor, num_samples: int, replacement: bool = False, **_: Any) -> Tensor:
        """Each category draws a waiting time, and the earliest win."""
        if not replacement:
            return (input / self._exponential(input)).topk(num_samples).indices
        repeated = input.unsqueeze(-2).expand(*input.shape[:-1], num_samples, -1)
        return (repeated / self._exponential(repeated)).argmax(-1)

    def gumbel_softmax(self, logits: Tensor, tau: float = 1, hard: bool = False, dim: int = -1, **_: Any) -> Tensor:
        soft = ((logits - self._exponential(logits).log()) / tau).softmax(dim)
        return torch.zeros_like(soft).scatter(dim, soft.argmax(dim, keepdim=True), 1.0) if hard else soft

    def dropout(self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, **named: Any) -> Any:
        return self._dropped(input, input.shape, p, named.get("train", training), inplace)

    def dropout2d(self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
        return self._dropped(input, [*input.shape[:2], *[1] * (input.dim() - 2)], p, training, inplace)

    def _dropped(self, x: Tensor, shape: Sequence[int], p: float, training: bool, inplace: bool) -> Any:
        if not training or math.isclose(p, round(p)):
            return NotImplemented
        factors = (self._noise(UNIFORM, shape) >= p).to(x.dtype) / (1 - p)
        return x.mul_(factors) if inplace else x * factors


def _shape(sizes: Sequence[Any], size: Sequence[int] | None) -> Sequence[int]:
    """It is given as several numbers, as one list, or by name."""
    if size is not None:
        return size
    return sizes[0] if sizes and isinstance(sizes[0], (list, tuple)) else sizes
