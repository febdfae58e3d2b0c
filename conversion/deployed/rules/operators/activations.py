"""Functions of each value alone, softmax, and dropout."""

from __future__ import annotations

from conversion.deployed.inference.dropout import Dropout
from conversion.deployed.rules.program.layout import arranged, channels_first, including, mapped
from conversion.deployed.rules.program.nodes import Layer, call
from conversion.deployed.rules.program.values import Tensor
from conversion.deployed.rules.registry import imports

_IN_TORCH = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Log Log1p Reciprocal Round
    Rsqrt Sigmoid Sign Sin Sinh Sqrt Square Tan Tanh"""
_UNARY = {
    **{op: f"torch.{op.lower()}" for op in _IN_TORCH.split()},
    **{op: f"F.{op.lower()}" for op in ("Elu", "Relu", "Relu6", "Selu", "Softplus", "Softsign")},
    "Inv": "torch.reciprocal",
    "Rint": "torch.round",
    "Neg": "operator.neg",
    "LogicalNot": "operator.invert",
}
POINTWISE_FUNCTIONS = {*_UNARY.values(), "F.leaky_relu", "F.silu", "F.gelu", "F.hardswish", "F.hardsigmoid", "F.mish"}


@imports(*_UNARY)
def unary(x: Tensor, /, *, op: str) -> Tensor:
    return mapped(_UNARY[op], x)


@imports("IsNan", "IsInf", "IsFinite")
def classify_value(x: Tensor, /, *, op: str) -> Tensor:
    return x.like(call(f"torch.{op.lower()}", x.node), bool)


@imports("LeakyRelu")
def leaky_relu(x: Tensor, /, *, alpha: float = 0.2) -> Tensor:
    return mapped("F.leaky_relu", x, alpha)


@imports("Softmax", "LogSoftmax")
def softmax(x: Tensor, /, *, op: str) -> Tensor:
    return softmax_along(x, x.axis(-1), "Tensor.softmax" if op == "Softmax" else "Tensor.log_softmax")


def softmax_along(x: Tensor, axis: int, function: str = "Tensor.softmax") -> Tensor:
    order = including(x.order, [axis])
    return Tensor(call(function, arranged(x, order), order.index(axis)), order, x.shape, x.dtype)


def dropout(x: Tensor, training: Dropout) -> Tensor:
    """Where the rate was fed, the graph does not hold it, and a usual one takes its place."""
    rate = training.rate or (0.5 if len(x.order) <= 2 else 0.2)
    if training.whole_channels and 3 <= len(x.order) == x.rank <= 5:
        order = channels_first(x, x.rank - 1)
        return Tensor(call(Layer(f"nn.Dropout{x.rank - 2}d", (rate,)), arranged(x, order)), order, x.shape, x.dtype)
    return x.like(call(Layer("nn.Dropout", (rate,)), x.node))
