"""Activation functions that TensorFlow lacks, or has for some arguments only."""

from __future__ import annotations

import math

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.operators import GROUPS
from conversion.graph.passes.driver import Context, rewrites

_MAX_SOFTMAX_RANK = 5


@rewrites("Gelu")
def spell_out_gelu(tensor: Tensor, _: Context) -> Tensor:
    """The approximation is written with a sigmoid, since 1 + tanh would cancel.

    before:  Gelu(x)
    after:   (Erf(x / sqrt(2)) + 1) / 2 * x, or x * Sigmoid(a cubic in x)
    """
    [x] = tensor.inputs
    if tensor.attributes["approximate"] == "tanh":
        cubic = (x * x * 0.044715 + 1) * x * math.sqrt(8 / math.pi)
        return x * g.elementwise("Sigmoid", cubic)
    return (g.elementwise("Erf", x * math.sqrt(0.5)) + 1) * 0.5 * x


@rewrites("HardSigmoid")
def spell_out_hard_sigmoid(tensor: Tensor, _: Context) -> Tensor:
    """Written with Relu6, the scale and shift fold into the layer before, and TensorFlow fuses the rest with it.

    before:  HardSigmoid(x)
    after:   Relu6(x * 6 alpha + 6 beta) / 6
    """
    [x] = tensor.inputs
    return g.elementwise("Relu6", x * (6 * tensor.attributes["alpha"]) + 6 * tensor.attributes["beta"]) * (1 / 6)


@rewrites("HardSwish")
def spell_out_hard_swish(tensor: Tensor, _: Context) -> Tensor:
    """TensorFlow has no such operator.

    before:  HardSwish(x)
    after:   x * Relu6(x + 3) / 6
    """
    [x] = tensor.inputs
    return x * g.elementwise("Relu6", x + 3) * (1 / 6)


def _is_biased(x: Tensor, layers: tuple[str, ...], context: Context) -> bool:
    """Whether `x` is one of `layers` with its bias, and has no other user."""
    return x.op == "BiasAdd" and x.inputs[0].op in layers and context.owns(x) and x.dtype == np.float32


@rewrites("Gelu")
def fuse_tanh_gelu(tensor: Tensor, context: Context) -> Tensor | None:
    """The spelling that TensorFlow's remapper fuses with a dense layer. That of the exact form is fused as it is.

    before:  Gelu(BiasAdd(MatMul(x)), tanh)
    after:   (Tanh((y + 0.044715 * y * Square(y)) * sqrt(2 / pi)) + 1) * 0.5 * y
    """
    [x] = tensor.inputs
    if tensor.attributes["approximate"] != "tanh" or not _is_biased(x, ("MatMul",), context):
        return None
    cubic = (x + 0.044715 * x * g.elementwise("Square", x)) * math.sqrt(2 / math.pi)
    return (g.elementwise("Tanh", cubic) + 1) * 0.5 * x


@rewrites("HardSwish")
def fuse_hard_swish(tensor: Tensor, context: Context) -> Tensor | None:
    """The spelling that TensorFlow's remapper fuses with a convolution.

    before:  HardSwish(BiasAdd(Conv2D(x)))
    after:   y / 6 * Relu6(y + 3)
    """
    [x] = tensor.inputs
    if not _is_biased(x, ("Conv2D", "DepthwiseConv2dNative"), context) or GROUPS in x.inputs[0].attributes:
        return None
    return (1 / 6) * x * g.elementwise("Relu6", x + 3)


@rewrites("LeakyRelu")
def select_steep_leaky_relu(tensor: Tensor, _: Context) -> Tensor | None:
    """Some kernels take the larger of x and alpha * x, which is right for slopes from 0 to 1 only.

    before:  LeakyRelu(x, alpha 3)
    after:   Select(x < 0, x * 3, x)
    """
    [x], alpha = tensor.inputs, tensor.attributes.get("alpha", 0.2)
    return None if 0 <= alpha <= 1 else g.where(x < 0, x * alpha, x)


@rewrites("Softmax")
def flatten_high_rank_softmax(tensor: Tensor, _: Context) -> Tensor | None:
    """oneDNN's kernel takes five axes at most.

    before:  Softmax(x)
    after:   Reshape(Softmax(Reshape(x)))
    """
    [x] = tensor.inputs
    if x.rank <= _MAX_SOFTMAX_RANK:
        return None
    rows = g.reshape(x, [-1, x.shape[-1]])
    return g.reshape(g.op("Softmax", rows, shape=rows.shape), x.shape)
