"""The error function's relatives, and the gamma function's."""

from __future__ import annotations

import math

import torch
from torch import Tensor, special

from conversion.sources.pytorch.decompositions import series
from conversion.sources.pytorch.decompositions.table import aten, decomposes, kernel, prims

_ROOT_2 = math.sqrt(2)
_DEEPEST = 700  # -log of nearly the smallest float64

_scaled_tail = series.from_zero_on(lambda x: special.erfcx(x) * (1 + x))


def _erfcx_of_size(x: Tensor) -> Tensor:
    return _scaled_tail(x.abs()) / (1 + x.abs())


@decomposes(aten.erfc.default, floating=True)
def erfc(x: Tensor) -> Tensor:
    """The exporter's 1 - erf(x) has no digits left in the tail."""
    tail = _erfcx_of_size(x) * (-x * x).exp()
    return torch.where(x < 0, 2 - tail, tail)


@decomposes(aten.special_erfcx.default, floating=True)
def erfcx(x: Tensor) -> Tensor:
    tail = _erfcx_of_size(x)
    return torch.where(x < 0, 2 * (x * x).exp() - tail, tail)


@decomposes(aten.special_log_ndtr.default, floating=True)
def log_ndtr(x: Tensor) -> Tensor:
    half_tail, exponent = _erfcx_of_size(x / _ROOT_2) / 2, x * (x / -2)
    return torch.where(x < 0, half_tail.log() + exponent, (-half_tail * exponent.exp()).log1p())


def _erfinv_ratio(log_depth: Tensor) -> Tensor:
    """erfinv(x) / (x * sqrt(1 + depth)), where the depth is -log(1 - x * x), and `log_depth` is log(1 + depth)."""
    depth = log_depth.expm1()
    x = (-(-depth).expm1()).sqrt()
    tail = (-depth).exp() / (2 + 2 * x)
    return -special.ndtri(tail) / (_ROOT_2 * x * (1 + depth).sqrt())


_approximate_erfinv_ratio = series.on_interval(_erfinv_ratio, 0, math.log1p(_DEEPEST))


def _erfinv(x: Tensor, one_minus_square: Tensor) -> Tensor:
    depth = -one_minus_square.log()
    finite = x * (1 + depth).sqrt() * _approximate_erfinv_ratio((1 + depth).log())
    return torch.where(one_minus_square == 0, x * math.inf, finite)


@decomposes(aten.erfinv.default, floating=True)
def erfinv(x: Tensor) -> Tensor:
    return _erfinv(x, (1 - x) * (1 + x))


@decomposes(aten.special_ndtri.default, floating=True)
def ndtri(p: Tensor) -> Tensor:
    return _erfinv(2 * p - 1, 4 * p * (1 - p)) * _ROOT_2


def _is_pole(x: Tensor) -> Tensor:
    return (x <= 0) & (x == x.floor())


@decomposes(aten.lgamma.default, floating=True)
def log_gamma(x: Tensor) -> Tensor:
    return kernel("Lgamma", x, shape=x.shape)


@decomposes(aten.digamma.default, floating=True)
def digamma(x: Tensor) -> Tensor:
    at_poles = torch.where(x == 0, -x.reciprocal(), math.nan)
    return torch.where(_is_pole(x), at_poles, kernel("Digamma", x, shape=x.shape))


@decomposes(prims.zeta.default, floating=True)
def zeta(power: Tensor, start: Tensor) -> Tensor:
    """Each TensorFlow has its own answers at the poles and at infinity, so these are PyTorch's."""
    total = kernel("Zeta", power, start, shape=power.shape)
    total = torch.where(_is_pole(start), math.inf, total)
    return torch.where(power == 1, math.inf, torch.where(power < 1, math.nan, total))


@decomposes(aten.polygamma.default, floating=True)
def polygamma(order: int, x: Tensor) -> Tensor:
    if order == 0:
        return x.digamma()
    if order > 1:
        return special.zeta(torch.full_like(x, order + 1), x) * ((-1.0) ** (order + 1) * math.factorial(order))
    is_reflected = x < 0.5  # as in PyTorch, whose rounding of pi * x leaves most poles finite
    direct = special.zeta(torch.full_like(x, 2), torch.where(is_reflected, 1 - x, x))
    direct = torch.where(x == math.inf, 0, direct)
    sine = (x * math.pi).double().sin().to(x.dtype)
    return torch.where(is_reflected, math.pi**2 / (sine * sine) - direct, direct)


def _incomplete_gamma(name: str, shape: Tensor, x: Tensor, at_zero: float) -> Tensor:
    """`at_zero` is its value for x = 0, and it tends to 1 - `at_zero`."""
    is_early, is_late = (x == 0) | (shape == math.inf), (shape == 0) | (x == math.inf)
    is_undefined = ~((shape >= 0) & (x >= 0)) | (is_early & is_late)
    is_limit = is_early | is_late | is_undefined
    inner = kernel(name, torch.where(is_limit, 1, shape), torch.where(is_limit, 1, x), shape=x.shape)
    return torch.where(is_undefined, math.nan, torch.where(is_early, at_zero, torch.where(is_late, 1 - at_zero, inner)))


@decomposes(prims.igamma.default, floating=True)
def lower_incomplete_gamma(shape: Tensor, x: Tensor) -> Tensor:
    return _incomplete_gamma("Igamma", shape, x, at_zero=0)


@decomposes(prims.igammac.default, floating=True)
def upper_incomplete_gamma(shape: Tensor, x: Tensor) -> Tensor:
    return _incomplete_gamma("Igammac", shape, x, at_zero=1)
