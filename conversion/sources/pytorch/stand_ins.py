"""PyTorch functions that the exporter lacks or gets wrong, written with those that it has. Tracing calls these instead.

Each is named as the function that it replaces, and returns NotImplemented where that needs no help.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from conversion.sources.pytorch.recurrent import OPSET, RECURRENT

_STAND_INS: dict[str, Callable[..., Any]] = dict(RECURRENT)


class StandIns(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        stand_in, kwargs = _STAND_INS.get(getattr(func, "__name__", "")), kwargs or {}
        result = stand_in(*args, **kwargs) if stand_in and _takes(stand_in, args, kwargs) else NotImplemented
        return func(*args, **kwargs) if result is NotImplemented else result


def _takes(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    try:
        return bool(inspect.signature(function).bind(*args, **kwargs))
    except TypeError:
        return False


def _stands_in(function: Callable[..., Any]) -> Callable[..., Any]:
    _STAND_INS[function.__name__] = function
    return function


@_stands_in
def local_response_norm(x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Any:
    """One operator instead of nine. An even window is left alone: it leans the other way in ONNX."""
    options: dict[str, Any] = {"size": size, "alpha": float(alpha), "beta": float(beta), "bias": float(k)}
    if size % 2 == 0 or x.dim() != 4:
        return NotImplemented
    return torch.onnx.ops.symbolic("LRN", [x], options, dtype=x.dtype, shape=x.shape, version=OPSET)


@_stands_in
def interpolate(x: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", **options: Any) -> Any:
    """Nearest neighbours are chosen with PyTorch's own float32 rounding, which ONNX's formula does not reproduce."""
    y = functional.interpolate(x, size, scale_factor, mode, **options)
    factors = _each(None if options.get("recompute_scale_factor") else scale_factor, x.dim() - 2)
    pairs = list(zip(x.shape[2:], y.shape[2:], strict=True))
    fixed = [isinstance(old, int) and isinstance(new, int) for old, new in pairs]
    axes = list(zip(factors, fixed, pairs, strict=True))
    if "linear" in mode and all(factors) and not options.get("antialias"):  # PyTorch copies an axis that keeps its size
        real_factors = [1.0 if known and old == new else factor for factor, known, (old, new) in axes]
        return functional.interpolate(x, None, real_factors, mode, **options)
    ratios = [factor or (new / old if known else 3) for factor, known, (old, new) in axes]  # 3 is no power of two
    if not mode.startswith("nearest") or (mode == "nearest" and all(math.log2(ratio).is_integer() for ratio in ratios)):
        return y
    for axis, factor in enumerate(factors, 2):
        old, new = x.shape[axis], y.shape[axis]
        step = torch.full([], 1 / factor) if factor else torch.full([], old, dtype=torch.float32) / new
        if mode == "nearest" and x.dim() == 4 and fixed[axis - 2] and new in (old, 2 * old):
            step = torch.full([], old / new)
        places = (torch.arange(new) + (0.5 if mode == "nearest-exact" else 0.0)) * step
        x = x.index_select(axis, places.long().clamp(max=old - 1))
    return x


def _each(value: Any, count: int) -> list[Any]:
    return list(value) * (count // len(value)) if isinstance(value, (list, tuple)) else [value] * count


@_stands_in
def avg_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    """The exporter ignores the divisor."""
    if not divisor_override:
        return NotImplemented
    kernel, steps, (top, left) = _each(kernel_size, 2), _each(stride or kernel_size, 2), _each(padding, 2)
    height, width = functional.avg_pool2d(x, kernel, steps, (top, left), ceil_mode).shape[-2:]
    means = functional.avg_pool2d(functional.pad(x, (left, left + steps[1], top, top + steps[0])), kernel, steps)
    return means[..., :height, :width] * (math.prod(kernel) / divisor_override)


@_stands_in
def max_pool1d(
    x: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """PyTorch's own reads the length as a number, which fixes it. Its pooling in two dimensions does not."""
    if return_indices or isinstance(x.shape[-1], int):
        return NotImplemented
    [length], [step] = _each(kernel_size, 1), _each(stride or kernel_size, 1)
    [margin], [spacing] = _each(padding, 1), _each(dilation, 1)
    row = x.unsqueeze(-2)
    return functional.max_pool2d(row, (1, length), (1, step), (0, margin), (1, spacing), ceil_mode).squeeze(-2)


@_stands_in
def log_sigmoid(x: Tensor) -> Tensor:
    return -functional.softplus(-x)


@_stands_in
def rrelu(x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False) -> Any:
    return NotImplemented if training else functional.leaky_relu(x, (lower + upper) / 2, inplace)


@_stands_in
def angle(x: Tensor) -> Any:
    """The exporter takes no translation of a complex operator, and its own is wrong on the axes."""
    return torch.atan2(x.imag, x.real) if x.is_complex() else NotImplemented


@_stands_in
def copysign(x: Tensor, other: Tensor) -> Tensor:
    other = torch.as_tensor(other)
    return torch.where((other < 0) | (1 / other < 0), -x.abs(), x.abs())


@_stands_in
def median(x: Tensor, dim: int, keepdim: bool = False) -> Any:
    """The lower of the two middle values, or the first NaN."""
    indices = x.argsort(dim).narrow(dim, (x.shape[dim] - 1) // 2, 1)
    if x.is_floating_point():
        is_nan = x.isnan()
        indices = torch.where(is_nan.any(dim, keepdim=True), is_nan.float().argmax(dim, keepdim=True), indices)
    values = x.gather(dim, indices)
    if not keepdim:
        values, indices = values.squeeze(dim), indices.squeeze(dim)
    return torch.return_types.median((values, indices))


@_stands_in
def cdist(x: Tensor, other: Tensor, p: float = 2.0, compute_mode: str = "") -> Tensor:
    return torch.linalg.vector_norm(x.unsqueeze(-2) - other.unsqueeze(-3), p, -1)


@_stands_in
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x[mask]


@_stands_in
def take_along_dim(x: Tensor, indices: Tensor, dim: int) -> Tensor:
    """The exporter's broadcasting fixes the batch size."""
    shape = list(torch.broadcast_shapes(x.narrow(dim, 0, 1).shape, indices.narrow(dim, 0, 1).shape))
    shape[dim] = -1
    return x.expand(shape).gather(dim, indices.expand(shape) % x.shape[dim])
