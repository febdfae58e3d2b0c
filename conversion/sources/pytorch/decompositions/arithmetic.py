"""Elementwise arithmetic and reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.nn import functional

from conversion.sources.pytorch.decompositions.table import aten, decomposes, kernel, prims

_LOG_2 = math.log(2)
_MINUS_ZERO_HAS_AN_ANGLE = bool(torch.tensor(-0.0, device="cpu").angle())  # it has in PyTorch 2.16, but not in 2.14


@decomposes(aten.signbit.default)
def has_minus_sign(x: Tensor) -> Tensor:
    """-0 has one too."""
    return (x < 0) | (x.reciprocal() < 0) if x.is_floating_point() else NotImplemented


@decomposes(aten.copysign.Tensor, aten.copysign.Scalar, floating=True)
def copy_sign(x: Tensor, other: Tensor | float) -> Tensor:
    if not isinstance(other, Tensor):
        return x.abs() * math.copysign(1, other)
    return torch.where(other.signbit(), -x.abs(), x.abs())


@decomposes(prims.fmax.default)
def larger_number(x: Tensor, y: Tensor) -> Tensor:
    return torch.where((x >= y) | (y != y), x, y)


@decomposes(prims.fmin.default)
def smaller_number(x: Tensor, y: Tensor) -> Tensor:
    return torch.where((x <= y) | (y != y), x, y)


@decomposes(aten.logaddexp2.default, floating=True)
def log_add_exp_2(x: Tensor, y: Tensor) -> Tensor:
    gap = torch.where(x == y, 0, (x - y).abs())  # two equal infinities would give NaN
    return torch.maximum(x, y) + functional.softplus(gap * -_LOG_2) / _LOG_2


@decomposes(aten.log_sigmoid.default)
def log_sigmoid(x: Tensor) -> Tensor:
    """The exporter takes the logarithm of a sigmoid that has underflowed."""
    return -functional.softplus(-x)


@decomposes(aten.logit.default, floating=True)
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    if eps is not None and eps >= 0:  # the lower bound goes first, which shows where the two cross
        x = torch.where(x < eps, eps, torch.where(x > 1 - eps, 1 - eps, x))
    return (x / (1 - x)).log()


@decomposes(prims.frexp.default)
def mantissa_and_exponent(x: Tensor) -> tuple[Tensor, Tensor]:
    """The logarithm may be rounded across a whole number, so its guess is checked."""
    is_ordinary = x.isfinite() & (x != 0)
    guess = torch.where(is_ordinary, x.abs(), 0.5).log2().floor() + 1
    half = (guess / 2).floor()  # a power of two in one step might not fit the type
    mantissa = x * (-half).exp2() * (half - guess).exp2()
    excess = (mantissa.abs() >= 1).to(x.dtype) - (mantissa.abs() < 0.5).to(x.dtype)
    return mantissa * (-excess).exp2(), torch.where(is_ordinary, guess + excess, 0).int()


@decomposes(prims.nextafter.default)
def next_after(x: Tensor, towards: Tensor) -> Tensor:
    return kernel("NextAfter", x, towards, shape=x.shape) if x.dtype.itemsize >= 4 else NotImplemented


@decomposes(aten.amax.default)
def largest(x: Tensor, dim: Sequence[int] = (), keepdim: bool = False) -> Tensor:
    """The exporter needs the axes spelt out."""
    if not x.dim():
        return x.clone()
    return NotImplemented if dim else x.amax(list(range(x.dim())), keepdim)


@decomposes(aten.amin.default)
def smallest(x: Tensor, dim: Sequence[int] = (), keepdim: bool = False) -> Tensor:
    if not x.dim():
        return x.clone()
    return NotImplemented if dim else x.amin(list(range(x.dim())), keepdim)


@decomposes(aten.linalg_vector_norm.default)
def vector_norm(
    x: Tensor,
    order: float = 2,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Without axes, the exporter ignores `keepdim`."""
    if not x.dim():
        return torch.linalg.vector_norm(x[None], order, [0], dtype=dtype)
    return NotImplemented if dim else torch.linalg.vector_norm(x, order, list(range(x.dim())), keepdim, dtype=dtype)


@decomposes(aten.std.correction, floating=True)
def standard_deviation(
    x: Tensor, dim: Sequence[int] | None = None, *, correction: float | None = None, keepdim: bool = False
) -> Tensor:
    """Scaled, since the squares of float32 numbers overflow or vanish. PyTorch sums them in float64."""
    if not x.dim() or any(isinstance(size, int) and size == 0 for size in x.shape):
        return NotImplemented
    axes = list(dim or range(x.dim()))
    deviations = x - x.mean(axes, keepdim=True)
    scale = deviations.abs().mean(axes, keepdim=True) + torch.finfo(torch.float32).tiny
    spread = (deviations / scale).var(axes, correction=correction, keepdim=True).sqrt() * scale
    return spread if keepdim else spread.squeeze(axes)


@decomposes(aten.std_mean.correction)
def standard_deviation_and_mean(
    x: Tensor, dim: list[int] | None = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    return x.std(dim, correction=correction, keepdim=keepdim), x.mean(dim, keepdim)


@decomposes(aten._neg_view.default)
def negated(x: Tensor) -> Tensor:
    """The imaginary part of a conjugate comes as this."""
    return -x


@decomposes(aten.ceil.default, aten.floor.default, aten.round.default, aten.trunc.default)
def rounded_integers(x: Tensor) -> Tensor:
    """ONNX has these, and the next few, for floating-point numbers alone."""
    return NotImplemented if x.is_floating_point() else x.clone()


@decomposes(aten.isnan.default, aten.isinf.default, aten.isposinf.default, aten.isneginf.default)
def never_for_integers(x: Tensor) -> Tensor:
    return NotImplemented if x.is_floating_point() else torch.zeros_like(x, dtype=torch.bool)


@decomposes(aten.isfinite.default)
def always_for_integers(x: Tensor) -> Tensor:
    return NotImplemented if x.is_floating_point() else torch.ones_like(x, dtype=torch.bool)


@decomposes(aten.angle.default, floating=True)
def angle_of_real(x: Tensor) -> Tensor:
    is_negative = has_minus_sign(x) if _MINUS_ZERO_HAS_AN_ANGLE else x < 0
    return torch.where(x.isnan(), x, is_negative.to(x.dtype) * math.pi)


def _register_with_type(overload: OpOverload) -> None:
    @decomposes(overload)
    def cast_first(x: Tensor, *options: object, dtype: torch.dtype | None = None) -> Tensor:
        """The exporter casts the result, and PyTorch the input."""
        if options and isinstance(options[-1], torch.dtype):
            return cast_first(x, *options[:-1], dtype=options[-1])
        return NotImplemented if dtype is None else overload(x.to(dtype), *options)


for _overload in (aten.softmax.int, aten.log_softmax.int, aten.mean.default):
    _register_with_type(_overload)


@decomposes(aten.mean.dim)
def mean(x: Tensor, dim: Sequence[int] | None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    if dim is not None and dtype is None:
        return NotImplemented
    return x.to(dtype or x.dtype).mean(list(range(x.dim()) if dim is None else dim), keepdim)


@decomposes(aten.square.default)
def square_of_booleans(x: Tensor) -> Tensor:
    return x.long() if x.dtype == torch.bool else NotImplemented


@decomposes(aten.prod.dim_int)
def product_of_scalar(x: Tensor, dim: int, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    return NotImplemented if x.dim() else x[None].prod(0, dtype=dtype)
