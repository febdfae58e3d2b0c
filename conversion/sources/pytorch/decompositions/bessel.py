"""Bessel functions of order 0 and 1. Each is a series for what is left once its growth or singularity is taken out."""

from __future__ import annotations

import math

import torch
from torch import Tensor, special

from conversion.sources.pytorch.decompositions import series
from conversion.sources.pytorch.decompositions.series import Function
from conversion.sources.pytorch.decompositions.table import aten, decomposes

_i0_rest = series.from_zero_on(lambda x: special.i0e(x) * (1 + x).sqrt())
_i1_rest = series.from_zero_on(lambda x: special.i1e(x) * (1 + x).sqrt() * (1 + x) / x)


@decomposes(aten.special_i0e.default, floating=True)
def scaled_i0(x: Tensor) -> Tensor:
    return _i0_rest(x.abs()) / (1 + x.abs()).sqrt()


@decomposes(aten.special_i1e.default, floating=True)
def scaled_i1(x: Tensor) -> Tensor:
    return _i1_rest(x.abs()) / (1 + x.abs()).sqrt() * torch.where(x.isinf(), 0, x / (1 + x.abs()))


@decomposes(aten.i0.default, aten.special_modified_bessel_i0.default, floating=True)
def i0(x: Tensor) -> Tensor:
    return scaled_i0(x) * x.abs().exp()


@decomposes(aten.special_i1.default, aten.special_modified_bessel_i1.default, floating=True)
def i1(x: Tensor) -> Tensor:
    return scaled_i1(x) * x.abs().exp()


def _even(function: Function, largest: float) -> Function:
    """A series for an even function, from 0 to `largest`."""
    in_squares = series.on_interval(lambda square: function(square.sqrt()), 0, largest**2)
    return lambda x: in_squares(x * x)


def _beyond(function: Function, smallest: float) -> Function:
    """A series for a function that tends to a limit, from `smallest` on."""
    in_reciprocals = series.on_interval(lambda reciprocal: function(1 / reciprocal), 0, 1 / smallest)
    return lambda x: in_reciprocals(x.reciprocal())


def _register_k(order: int, k: Function, scaled_k: Function, i: Function) -> None:
    """Near 0, K is -log(x) * I for order 0, and log(x) * I for order 1, plus an even function over x ** order."""
    split, sign = 2.0, 2 * order - 1
    near_i = _even(lambda x: i(x) / x**order, split)
    near_rest = _even(lambda x: (k(x) - sign * x.log() * i(x)) * x**order, split)
    far_rest = _beyond(lambda x: scaled_k(x) * x.sqrt(), split)

    def near(x: Tensor) -> Tensor:
        power = x if order else 1
        return torch.where(x == 0, math.inf, near_rest(x) / power + sign * x.log() * near_i(x) * power)

    @decomposes(getattr(aten, f"special_modified_bessel_k{order}").default, floating=True)
    def plain(x: Tensor) -> Tensor:
        return torch.where(x <= split, near(x), far_rest(x) / x.sqrt() * (-x).exp())

    @decomposes(getattr(aten, f"special_scaled_modified_bessel_k{order}").default, floating=True)
    def scaled(x: Tensor) -> Tensor:
        return torch.where(x <= split, near(x) * x.exp(), far_rest(x) / x.sqrt())


def _register_j_and_y(order: int, j: Function, y: Function) -> None:
    """Near 0, Y is 2 / pi * log(x) * J plus an even function over x ** order. Far out, both are damped waves."""
    split, lag = 5.0, (2 * order + 1) * math.pi / 4
    near_j = _even(lambda x: j(x) / x**order, split)
    near_rest = _even(lambda x: (y(x) - 2 / math.pi * x.log() * j(x)) * x**order, split)
    in_phase = _beyond(lambda x: (j(x) * (x - lag).cos() + y(x) * (x - lag).sin()) * x.sqrt(), split)
    out_of_phase = _beyond(lambda x: (y(x) * (x - lag).cos() - j(x) * (x - lag).sin()) * x.sqrt(), split)

    @decomposes(getattr(aten, f"special_bessel_j{order}").default, floating=True)
    def first_kind(x: Tensor) -> Tensor:
        size = x.abs()
        far = (in_phase(size) * (size - lag).cos() - out_of_phase(size) * (size - lag).sin()) / size.sqrt()
        return torch.where(size <= split, near_j(x) * (x if order else 1), far * (x.sign() if order else 1))

    @decomposes(getattr(aten, f"special_bessel_y{order}").default, floating=True)
    def second_kind(x: Tensor) -> Tensor:
        power = x if order else 1
        near = near_rest(x) / power + 2 / math.pi * x.log() * near_j(x) * power
        far = (in_phase(x) * (x - lag).sin() + out_of_phase(x) * (x - lag).cos()) / x.sqrt()
        return torch.where(x == 0, -math.inf, torch.where(x <= split, near, far))


_register_k(0, special.modified_bessel_k0, special.scaled_modified_bessel_k0, special.modified_bessel_i0)
_register_k(1, special.modified_bessel_k1, special.scaled_modified_bessel_k1, special.modified_bessel_i1)
_register_j_and_y(0, special.bessel_j0, special.bessel_y0)
_register_j_and_y(1, special.bessel_j1, special.bessel_y1)


@decomposes(aten.special_spherical_bessel_j0.default, floating=True)
def spherical_j0(x: Tensor) -> Tensor:
    return torch.where(x == 0, 1, torch.where(x.isinf(), 0, x.sin() / x))
