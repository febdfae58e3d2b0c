"""Normalisation that is spelt out: batch norm with stored statistics, and layer or instance norm with its own."""

from __future__ import annotations

from conversion.deployed.rules.operators.arithmetic import single
from conversion.deployed.rules.operators.normalisation import by_own_statistics, by_stored_statistics, with_affine
from conversion.deployed.rules.patterns.matching import Bindings, Op, Tree, matches
from conversion.deployed.rules.program.layout import with_rank
from conversion.deployed.rules.program.values import Constant, Operation, Tensor, Value, dims
from conversion.deployed.rules.registry import recognises

_SPREAD = Op("Add", "variance", "epsilon")
_INVERSE: Tree = [Op("Rsqrt", _SPREAD, name="factor"), Op("Mul", Op("Rsqrt", _SPREAD), "scale", name="factor")]
_CENTRED = Op("Sub", "x", "mean")
_MINUS_MEAN = Op("Mul", Op("Neg", "mean"), "factor")
_REST: Tree = [Op("Sub", "offset", Op("Mul", "mean", "factor")), _MINUS_MEAN, Op("Add", _MINUS_MEAN, "offset")]
_SPELLINGS: Tree = [
    Op("Add", Op("Mul", "x", _INVERSE), _REST),  # tf.nn.batch_normalization, and Keras
    Op("Mul", _CENTRED, _INVERSE),
    Op("Mul", Op("Mul", _CENTRED, "scale"), Op("Rsqrt", _SPREAD)),
    Op("RealDiv", [_CENTRED, Op("Mul", _CENTRED, "scale")], Op("Sqrt", _SPREAD)),
]
_SQUARED_DEVIATION: Tree = [Op("SquaredDifference", "x", "centre"), Op("Square", Op("Sub", "x", "centre"))]


@recognises("Add", "AddV2", "Mul", "RealDiv", "Div")
def normalisation(operation: Operation) -> Value | None:
    for found in matches(_SPELLINGS, operation):
        x, epsilon = found["x"], single(found["epsilon"])
        if not isinstance(x, Tensor) or epsilon is None or max(found["mean"].rank, found["variance"].rank) > x.rank:
            continue
        if result := _batch_norm(x, found, epsilon) or _by_own_statistics(x, found, epsilon):
            return with_affine(result, found.get("scale"), found.get("offset"))
    return None


def _batch_norm(x: Tensor, found: Bindings, epsilon: float) -> Tensor | None:
    mean, variance = found["mean"], found["variance"]
    if not (
        isinstance(mean, Constant) and isinstance(variance, Constant) and mean.shape == variance.shape and epsilon > 0
    ):
        return None
    axes = [axis for axis, size in enumerate(with_rank(mean, x.rank).shape) if size != 1] or [x.rank - 1]
    is_per_channel = len(axes) == 1 and axes[0] > 0 and x.shape[axes[0]] == mean.array.size and x.rank <= 5
    return by_stored_statistics(x, axes[0], mean, variance, epsilon) if is_per_channel else None


def _by_own_statistics(x: Tensor, found: Bindings, epsilon: float) -> Tensor | None:
    averaged, axes = _averaged(found["mean"])
    if averaged is x and axes and _is_variance(found["variance"], x, axes):
        return by_own_statistics(x, axes, epsilon)
    return None


def _is_variance(variance: Value, x: Tensor, axes: list[int]) -> bool:
    def is_mean_of(mean: Value, value: Value) -> bool:
        return _averaged(mean) == (value, axes)

    def is_centred(value: Value) -> bool:
        return any(is_mean_of(found["mean"], x) for found in matches(_CENTRED, value, {"x": x}))

    for found in matches(Op("Maximum", "variance", "zero"), variance):  # which only guards against rounding
        variance = found["variance"] if single(found["zero"]) == 0 else variance
    for found in matches(Op("Sub", "of_squares", Op("Square", "mean")), variance):
        value, squares = _averaged(found["mean"])[0], _averaged(found["of_squares"])[0]
        are_moments = is_mean_of(found["mean"], value) and is_mean_of(found["of_squares"], squares)
        return (
            are_moments and any(matches(Op("Square", "x"), squares, {"x": value})) and (value is x or is_centred(value))
        )
    squares, over = _averaged(variance)
    return over == axes and any(
        is_mean_of(found["centre"], x) for found in matches(_SQUARED_DEVIATION, squares, {"x": x})
    )


def _averaged(mean: Value) -> tuple[Value, list[int]]:
    """What it is the mean of, and over which axes. There are none unless it broadcasts back against that."""
    inner = mean.operands[0] if mean.op == "Squeeze" else mean
    if inner.op != "Mean":
        return mean, []
    x = inner.operands[0]
    axes = sorted({x.axis(int(axis)) for axis in dims(inner.operands[1])})
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return x, axes if (1,) * (x.rank - mean.rank) + mean.shape == kept else []
