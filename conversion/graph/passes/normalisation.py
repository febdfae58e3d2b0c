"""Normalisation layers, for which TensorFlow has no operator."""

from __future__ import annotations

from typing import NamedTuple

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.passes.driver import Context, rewrites


@rewrites("LayerNorm")
def spell_out_layer_norm(tensor: Tensor, _: Context) -> Tensor:
    """The variance is that of the centred values, which loses no digits to a large mean.

    before:  LayerNorm(x, scale, shift)
    after:   (x - Mean(x)) * Rsqrt(Mean(Square(x - Mean(x))) + epsilon) * scale + shift
    """
    x, scale, shift = tensor.inputs
    return g.standardised(x, tensor.attributes["axes"], tensor.attributes["epsilon"])[0] * scale + shift


class Standardised(NamedTuple):
    x: Tensor
    axes: list[int]
    epsilon: Tensor


def as_standardised(tensor: Tensor) -> Standardised | None:
    """The arguments of `graph.standardised`, if `tensor` is its result."""
    match tensor:
        case Tensor(op="Mul", inputs=[Tensor(op="Sub") as centred, Tensor(op="Rsqrt", inputs=[guarded])]):
            x, mean = centred.inputs
        case _:
            return None
    match guarded:
        case Tensor(op="AddV2", inputs=[variance, Tensor(op="Const", shape=()) as epsilon]):
            axes = _averaged_axes(mean)
        case _:
            return None
    if axes is None or axes != _averaged_axes(variance) or mean.inputs[0] is not x:
        return None
    squares = variance.inputs[0]
    return Standardised(x, axes, epsilon) if squares.op == "Square" and squares.inputs[0] is centred else None


def _averaged_axes(mean: Tensor) -> list[int] | None:
    is_mean = mean.op == "Mean" and mean.attributes["keep_dims"] and mean.inputs[1].is_constant
    return mean.inputs[1].value.tolist() if is_mean else None
