"""Reductions and running totals."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.lowering.registry import lowers
from conversion.lowering.rules.arithmetic import is_inf

Reduction = Callable[[Tensor, Sequence[int], bool], Tensor]


def _lowers_reduction(operator: str) -> Callable[[Reduction], Reduction]:
    def register(reduction: Reduction) -> Reduction:
        @lowers(operator, widen=True)
        def rule(x: Tensor, /, axes: Sequence[int] = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
            return reduction(x, axes if axes or noop_with_empty_axes else range(x.rank), bool(keepdims))

        return reduction

    return register


def _extreme(name: str, x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    return g.reduce({"Max": "Any", "Min": "All"}[name] if x.dtype == bool else name, x, axes, keep)


def _floating(function: str, x: Tensor) -> Tensor:
    return g.cast(g.elementwise(function, x if x.is_float else g.cast(x, np.float64)), x.dtype)


@_lowers_reduction("ReduceLogSumExp")
def log_sum_exp(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    values = x if x.is_float else g.cast(x, np.float64)
    peak = g.reduce("Max", values, axes, keep=True)
    peak = g.where(is_inf(peak), 0, peak)
    result = g.elementwise("Log", g.reduce("Sum", g.elementwise("Exp", values - peak), axes, keep=True)) + peak
    return g.cast(result if keep else g.squeeze(result, axes), x.dtype)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": lambda x, *how: g.reduce("Sum", x, *how),
    "ReduceMean": lambda x, *how: g.reduce("Mean", x, *how),
    "ReduceProd": lambda x, *how: g.reduce("Prod", x, *how),
    "ReduceMax": lambda x, *how: _extreme("Max", x, *how),
    "ReduceMin": lambda x, *how: _extreme("Min", x, *how),
    "ReduceL1": lambda x, *how: g.reduce("Sum", g.elementwise("Abs", x), *how),
    "ReduceL2": lambda x, *how: _floating("Sqrt", g.reduce("Sum", x * x, *how)),
    "ReduceSumSquare": lambda x, *how: g.reduce("Sum", x * x, *how),
    "ReduceLogSum": lambda x, *how: _floating("Log", g.reduce("Sum", x, *how)),
}
for _operator, _reduction in _REDUCTIONS.items():
    _lowers_reduction(_operator)(_reduction)


def _register_arg_extreme(name: str) -> None:
    @lowers(f"Arg{name}")
    def rule(x: Tensor, /, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            best = x.shape[axis] - 1 - g.arg_extreme(f"Arg{name}", g.flip(x, axis), axis)
        else:
            best = g.arg_extreme(f"Arg{name}", x, axis)
        return g.unsqueeze(best, [axis]) if keepdims else best


_register_arg_extreme("Max")
_register_arg_extreme("Min")


def _running(name: str, x: Tensor, axis: int, exclusive: int, reverse: int) -> Tensor:
    source, layout = g.stored(x)
    place = np.int32(layout[g.axis_of(x, axis)])
    result = g.op(name, source, place, shape=source.shape, exclusive=bool(exclusive), reverse=bool(reverse))
    return g.transpose(result, layout)


@lowers("CumSum", widen=True)
def cum_sum(x: Tensor, axis: int, /, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _running("Cumsum", x, axis, exclusive, reverse)


@lowers("CumProd", widen=True)
def cum_prod(x: Tensor, axis: int, /, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _running("Cumprod", x, axis, exclusive, reverse)


@lowers("LogCumSumExp", widen=True)
def log_cum_sum_exp(x: Tensor, /, *, axis: int = 0, exclusive: int = 0, reverse: int = 0) -> Tensor:
    def seen(mask: Tensor) -> Tensor:
        return _running("Cumsum", g.cast(mask, np.int32), axis, exclusive, reverse) > 0

    y = _running("CumulativeLogsumexp", x, axis, exclusive, reverse)  # right for finite values only
    y = g.where(seen(g.equal(x, np.inf)), np.inf, g.where(seen(x > -np.inf), y, -np.inf))
    return g.where(seen(g.elementwise("IsNan", x)), np.nan, y)
