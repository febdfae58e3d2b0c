"""Elementwise operators and reductions, from the few that OpenCV has."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.checks import EXPECT_FINITE
from conversion.graph.passes.driver import Context, rewrites
from conversion.graph.passes.opencv.images import mixed_channels

BINARY = ("AddV2", "Sub", "Mul", "RealDiv")


@rewrites(EXPECT_FINITE)
def assume_finite(tensor: Tensor, _: Context) -> Tensor:
    """Nothing can stop a graph in OpenCV, so its inputs are not checked.

    before:  ExpectFinite(x)
    after:   x
    """
    return tensor.inputs[0]


@rewrites("Rsqrt")
def invert_square_root(tensor: Tensor, _: Context) -> Tensor:
    """OpenCV has the two halves.

    before:  Rsqrt(x)
    after:   Reciprocal(Sqrt(x))
    """
    return g.elementwise("Reciprocal", g.elementwise("Sqrt", tensor.inputs[0]))


@rewrites("Sub", "RealDiv")
def put_constant_second(tensor: Tensor, _: Context) -> Tensor | None:
    """The importer would swap the operands of the one, and refuses the other.

    before:  c - x, or c / x
    after:   x * -1 + c, or Reciprocal(x) * c
    """
    constant, x = tensor.inputs
    if not (constant.is_constant and tensor.is_float):
        return None
    return x * -1 + constant if tensor.op == "Sub" else g.elementwise("Reciprocal", x) * constant


@rewrites("Maximum", "Minimum")
def bound_by_clipping(tensor: Tensor, _: Context) -> Tensor | None:
    """OpenCV takes a bound that is one number.

    before:  Maximum(x, c)
    after:   ClipByValue(x, c, the largest number)
    """
    x, bound = sorted(tensor.inputs, key=lambda operand: operand.is_constant)
    if not (tensor.is_float and bound.is_constant and bound.value.size == 1 and x.shape == tensor.shape):
        return None
    bounds = (bound.item(), x.largest_finite) if tensor.op == "Maximum" else (-x.largest_finite, bound.item())
    return g.op("ClipByValue", x, *(g.constant(each, x.dtype) for each in bounds), shape=x.shape)


@rewrites("SelectV2")
def slope_by_rectifying(tensor: Tensor, _: Context) -> Tensor | None:
    """PReLU, and the scaled kinds of ELU. OpenCV cannot choose by a condition.

    before:  Select(x < 0, y * slope, x), where y is x or Elu(x)
    after:   Relu(x) + y(Minimum(x, 0)) * slope
    """
    condition, negative, x = tensor.inputs
    if condition.op != "Less" or condition.inputs[0] is not x or negative.op != "Mul":
        return None
    zero, (y, slope) = condition.inputs[1], sorted(negative.inputs, key=lambda operand: operand.is_constant)
    follows_x = y is x or (y.op == "Elu" and y.inputs[0] is x)
    if not (follows_x and slope.is_constant and zero.is_constant and not zero.value.any()):
        return None
    below = g.minimum(x, 0)
    return g.elementwise("Relu", x) + (below if y is x else g.elementwise("Elu", below)) * slope


@rewrites("Softmax")
def spell_out_softmax(tensor: Tensor, _: Context) -> Tensor | None:
    """Of an image, OpenCV 4 normalises the channels and OpenCV 5 the width.

    before:  Softmax(image)
    after:   e / Sum(e), where e is Exp(image - Max(image))
    """
    [x] = tensor.inputs
    if x.rank != 4:
        return None
    powers = g.elementwise("Exp", x - g.reduce("Max", x, [3], keep=True))
    return powers / g.reduce("Sum", powers, [3], keep=True)


@rewrites("Mean", "Sum")
def total_channels_by_convolving(tensor: Tensor, _: Context) -> Tensor | None:
    """OpenCV would turn the image twice for it, and takes no rows.

    before:  Mean(x, the last axis)
    after:   Convolution(x) or MatMul(x), with one output
    """
    x, axes = tensor.inputs
    channels = x.shape[-1] if x.rank in (2, 4) else None
    if not (isinstance(channels, int) and tensor.is_float and tensor.attributes["keep_dims"]):
        return None
    if axes.value.tolist() not in ([x.rank - 1], [1, 2, 3]):
        return None
    column = np.full((channels, 1), 1 / channels if tensor.op == "Mean" else 1)
    return _times(g.reduce(tensor.op, x, axes.value.tolist()[:-1], keep=True), column)


@rewrites(*BINARY)
def repeat_single_channel(tensor: Tensor, _: Context) -> Tensor | None:
    """OpenCV broadcasts over height and width, but not over channels.

    before:  x * gate of one channel
    after:   x * Convolution(gate, ones)
    """
    if tensor.rank not in (2, 4) or not tensor.is_float:
        return None
    channels = tensor.shape[-1]
    lacking = [x for x in tensor.inputs if not x.is_constant and x.rank == tensor.rank and x.shape[-1] != channels]
    if not lacking or not isinstance(channels, int) or lacking[0].shape[-1] != 1:
        return None
    return tensor.with_inputs(*(_times(x, np.ones((1, channels))) if x in lacking else x for x in tensor.inputs))


def _times(x: Tensor, matrix: np.ndarray) -> Tensor:
    return mixed_channels(x, matrix) if x.rank == 4 else x @ g.constant(matrix, x.dtype)
