"""Make PyTorch round a little differently, as another framework would."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from conversion.sources.pytorch.decompositions import order
from conversion.sources.pytorch.decompositions.order import Selection
from conversion.sources.source import Rounding

_SUMS = re.compile(
    "conv|mm$|mv$|dot|sum|mean|^var|^std|norm|attention|avg_pool|linear|cubic|grid_sampler|fft|prod|roi_align"
    "|linalg|dist"
)
_EXACT = re.compile(
    "relu|abs|neg|clamp|where|maximum|minimum|fmax|fmin|floor|ceil|round|trunc|frac|sign|sgn|clone|masked_fill"
    "|hardtanh|threshold|nan_to_num|copysign|remainder|fmod"
)
# These are exact for matrices near the given ones, and a matrix's condition magnifies the difference.
_SOLVES = re.compile("linalg_(inv|pinv|solve|lu|qr|cholesky|slogdet|det|svd|eigh|polar|matrix)|_solve|cholesky_|geqrf")
_ONE_ROUNDING = 0.1  # beside the many that a sum has
_AVERAGES = re.compile(r"^mean$|avg_pool\dd$")
_GATED = re.compile("rnn|lstm|gru")
_GATE_ERROR = 0.05  # as a size: a gate's sigmoid is right to about 1e-7, however small it is
_QUANTISING = 4  # one step off spreads through a deep network, and each way of rounding has to show how far
_TABLE = 65_521  # random numbers, used over and over; a prime, so that they fall in step with no axis


class OtherRounding(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, rounding: Rounding) -> None:
        super().__init__()
        self.amount, self.random = rounding.amount, torch.Generator().manual_seed(rounding.seed)
        self.table = torch.randn(2 * _TABLE, generator=self.random)
        self.frequency = 1e3 + 1e4 * torch.rand([], generator=self.random).item()

    def __torch_dispatch__(self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> object:
        name = func.__name__.partition(".")[0].rstrip("_")
        if _SOLVES.search(name):
            args = pytree.tree_map_only(torch.Tensor, self._moved_copy, args)
        if _AVERAGES.search(name) and args[0].is_quantized:
            return self._quantised_average(func, args, kwargs or {})
        if "quantize" in str(func):
            args = self._before_quantising(func, args)
        result = func(*args, **(kwargs or {}))
        if func in _OTHER_TIE_BREAKS:
            _break_ties_otherwise(result, _OTHER_TIE_BREAKS[func](*args, **(kwargs or {})))
        is_pointwise = torch.Tag.pointwise in getattr(func, "tags", ()) and not _EXACT.match(name)
        for x in pytree.tree_leaves(result):
            if not isinstance(x, torch.Tensor) or not x.numel():
                continue
            if x.is_floating_point() and (is_pointwise or "softmax" in name):
                self._move(x, self._by_value(x), _ONE_ROUNDING if is_pointwise else 1)
            elif x.is_floating_point() and _GATED.search(name):
                self._move(x, self._of_sum(x, least=_GATE_ERROR), 1)
            elif x.is_floating_point() and _SUMS.search(name):
                self._move(x, self._of_sum(x), 1)
            elif name == "_to_copy" and args[0].is_floating_point() and _is_integer(x):
                x += ~((args[0].double() - x).abs() < 1)  # what does not fit the integer type is undefined in C
        return result

    def _moved_copy(self, x: torch.Tensor) -> torch.Tensor:
        if not x.is_floating_point():
            return x
        return x * (1 + self.amount * _ONE_ROUNDING * torch.randn(x.shape, generator=self.random))

    def _quantised_average(self, func: Any, args: Sequence[Any], kwargs: Any) -> torch.Tensor:
        """It often lies just between two steps, and PyTorch's own choice then depends on the layout in memory."""
        x = args[0]
        average = func(x.dequantize(), *args[1:], **kwargs) + math.copysign(1e-3, self.amount) * x.q_scale()
        return torch.quantize_per_tensor(average, x.q_scale(), x.q_zero_point(), x.dtype)

    def _before_quantising(self, func: Any, args: Sequence[Any]) -> list[Any]:
        """Moves what is about to be rounded to whole steps: the floats that go in, or the scale of what comes out."""
        moved = list(args)
        for place, (parameter, value) in enumerate(zip(func._schema.arguments, args, strict=False)):
            if not place and isinstance(value, torch.Tensor) and value.dtype == torch.float32 and value.numel():
                moved[place] = value + self._of_sum(value) * (_QUANTISING * self.amount)
            elif isinstance(value, float) and "scale" in parameter.name.lower():
                moved[place] = value * (1 + _QUANTISING * self.amount)
        return moved

    def _by_value(self, x: torch.Tensor) -> torch.Tensor:
        """Equal values move alike, so that ties stay ties."""
        return x.abs().float().log_().mul_(self.frequency).frac_().mul_(math.tau).sin_().mul_(x)

    def _of_sum(self, x: torch.Tensor, least: float = 0) -> torch.Tensor:
        """A sum's error follows the size of its terms, and not its own, so a typical size is added to that."""
        sizes = x.abs().float().reshape(-1)
        typical = sizes[:: len(sizes) // 1021 + 1].nan_to_num(0, 0).median().clamp(min=least)
        start = int(torch.randint(_TABLE, [], generator=self.random))
        noise = self.table[start : start + _TABLE].repeat(len(sizes) // _TABLE + 1)[: len(sizes)]
        return sizes.add_(typical).mul_(noise).view(x.shape)

    def _move(self, x: torch.Tensor, distances: torch.Tensor, share: float) -> None:
        """A value with few digits, such as 0 or 1.5, was most likely computed exactly, and stays."""
        distances.nan_to_num_(0, 0, 0)
        if x.dtype == torch.float16:
            x.add_(distances, alpha=share * self.amount * 2**11)
        else:
            x.add_(distances.masked_fill_(x.to(torch.bfloat16) == x, 0), alpha=share * self.amount)


def _stable_top_k(x: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Selection:
    values, indices = x.sort(dim=dim, descending=largest, stable=True)
    return (values.narrow(dim, 0, k), indices.narrow(dim, 0, k)) if x.dim() else (values, indices)


# Of equal values, PyTorch promises no particular index for these.
_OTHER_TIE_BREAKS: dict[object, Callable[..., Selection]] = {
    torch.ops.aten.topk.default: _stable_top_k,
    torch.ops.aten.sort.default: lambda x, dim=-1, descending=False: x.sort(
        stable=True, dim=dim, descending=descending
    ),
    torch.ops.aten.kthvalue.default: order.kth_value,
    torch.ops.aten.mode.default: order.mode,
    torch.ops.aten.nanmedian.dim: order.median_of_numbers,
}


def _break_ties_otherwise(selection: Selection, other: Selection) -> None:
    (values, indices), (other_values, other_indices) = selection, other
    is_tie = (values == other_values) | (values.isnan() & other_values.isnan())
    indices.copy_(torch.where(is_tie, other_indices, indices))


def _is_integer(x: torch.Tensor) -> bool:
    return not (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool)
