"""Normalisation layers, for which TensorFlow has no operator."""

from __future__ import annotations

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
