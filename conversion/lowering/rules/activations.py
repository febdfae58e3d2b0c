"""Activation functions. Those that are not here or in arithmetic.py come from ONNX's definitions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from conversion import graph as g
from conversion.graph import Tensor
from conversion.lowering.registry import lowers


@lowers("LeakyRelu")
def leaky_relu(x: Tensor, /, *, alpha: float = 0.01) -> Tensor:
    return g.elementwise("LeakyRelu", x, alpha=alpha)


@lowers("PRelu")
def prelu(x: Tensor, slope: Tensor, /) -> Tensor:
    return g.where(x < 0, x * slope, x)


@lowers("Elu")
def elu(x: Tensor, /, *, alpha: float = 1.0) -> Tensor:
    plain = g.elementwise("Elu", x)
    return plain if alpha == 1 else g.where(x < 0, alpha * plain, x)


@lowers("Selu")
def selu(x: Tensor, /, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875) -> Tensor:
    return elu(x, alpha=alpha) * gamma


@lowers("Celu")
def celu(x: Tensor, /, *, alpha: float = 1.0) -> Tensor:
    return g.where(x < 0, alpha * g.elementwise("Expm1", x / alpha), x)


@lowers("HardSigmoid", widen=True)
def hard_sigmoid(x: Tensor, /, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return g.elementwise("HardSigmoid", x, alpha=alpha, beta=beta)


@lowers("HardSwish", widen=True)
def hard_swish(x: Tensor, /) -> Tensor:
    return g.elementwise("HardSwish", x)


@lowers("Softplus")
def softplus(x: Tensor, /) -> Tensor:
    return g.elementwise("Softplus", x)


@lowers("Gelu", widen=True)
def gelu(x: Tensor, /, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return g.elementwise("Gelu", x, approximate=approximate)


def softmax(x: Tensor, axis: int) -> Tensor:
    """TensorFlow normalises the last axis. The others may stay in the order in which they are stored."""
    source, layout = g.stored(x)
    rows = g.move_axis(source, layout[axis], -1)
    result = g.op("Softmax", rows, shape=rows.shape)
    return g.transpose(g.move_axis(result, -1, layout[axis]), layout)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    """The largest term, which is 1, is left to Log1p. TensorFlow's LogSoftmax rounds a near-certain class to 0."""
    shifted = x - g.reduce("Max", x, [axis], keep=True)
    terms = g.elementwise("Exp", shifted)
    ones = g.elementwise("Floor", terms)
    rest = g.reduce("Sum", terms - ones, [axis], keep=True) + (g.reduce("Sum", ones, [axis], keep=True) - 1)
    return shifted - g.elementwise("Log1p", rest)


def hardmax(x: Tensor, axis: int) -> Tensor:
    best = g.unsqueeze(g.arg_extreme("ArgMax", x, axis), [axis])
    return g.cast(g.equal(best, g.along(g.arange(x.shape[axis]), axis, x.rank)), x.dtype)


def _register_over_axis(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @lowers(name, since=13, widen=True)
    def over_one_axis(x: Tensor, /, *, axis: int = -1) -> Tensor:
        return function(x, g.axis_of(x, axis))

    @lowers(name, widen=True)
    def over_trailing_axes(x: Tensor, /, *, axis: int = 1) -> Tensor:
        return g.reshape(function(g.reshape(x, [*x.shape[:axis], g.product(x.shape[axis:])]), -1), x.shape)


_register_over_axis("Softmax", softmax)
_register_over_axis("LogSoftmax", log_softmax)
_register_over_axis("Hardmax", hardmax)
