"""Smooth functions as Chebyshev series, which ONNX can say. The coefficients come from PyTorch's own, in float64."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

Function = Callable[[Tensor], Tensor]
_MOST_TERMS = 64
_FINEST = 1e-13  # below this, coefficients hold only the rounding of the samples


def on_interval(function: Function, low: float, high: float) -> Function:
    """`function`, for arguments from `low` to `high`. It must be analytic there, and vary little in size."""

    @functools.cache
    def coefficients(dtype: torch.dtype) -> list[float]:
        with _disable_current_modes():  # these are real numbers, and no part of the trace
            series = np.polynomial.Chebyshev.interpolate(
                lambda points: function(torch.from_numpy(points)).numpy(), _MOST_TERMS, (low, high)
            )
        negligible = np.abs(series.coef).max() * max(torch.finfo(dtype).eps / 4, _FINEST)
        return list(map(float, series.trim(negligible).coef.real))

    def approximation(x: Tensor) -> Tensor:
        first, *middle, last = coefficients(x.dtype)
        twice = (x - (low + high) / 2) * (4 / (high - low))
        current: Tensor | float = last
        following: Tensor | float = 0.0
        for coefficient in reversed(middle):  # Clenshaw's recurrence
            current, following = twice * current - following + coefficient, current
        return twice * current / 2 - following + first

    return approximation


def from_zero_on(function: Function) -> Function:
    """The same for all arguments that are not negative. `function` must tend to a limit."""
    series = on_interval(lambda nearness: function(4 / nearness - 4), 0, 1)
    return lambda x: series(4 / (x + 4))
