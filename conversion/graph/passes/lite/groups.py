"""Group and instance norm, in few passes over an image that stays channels-last."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.arithmetic import trimmed
from conversion.graph.checks import EXPECT_FINITE
from conversion.graph.layout import in_layout, reshape_stored
from conversion.graph.operators import PRODUCTS
from conversion.graph.passes.driver import Context, rewrites
from conversion.graph.passes.normalisation import as_standardised

_ELEMENTWISE = {"AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "Sigmoid", "Tanh", "Softplus"}
_ELEMENTWISE |= {"Relu", "Relu6", "LeakyRelu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "Identity", EXPECT_FINITE}
_FEW_CHANNELS = 32  # below it, starting on a pixel takes as long as its arithmetic


@rewrites("Reshape")
def normalise_groups_channels_last(tensor: Tensor, _: Context) -> Tensor | None:
    """PyTorch exports group norm as the instance norm of a flattened image, which has to be channels-first.

    before:  Reshape(standardised(Reshape(Transpose(image), [N,groups,-1])))
    after:   Transpose((image - its groups' means) * Rsqrt(their variances + epsilon))
    """
    norm = as_standardised(tensor.inputs[0])
    if norm is None or norm.x.op != "Reshape" or norm.x.rank != 3 or norm.axes != [2]:
        return None
    turned = norm.x.inputs[0]
    if turned.op != "Transpose" or turned.rank < 3 or g.stored(turned)[0] is not (image := g.channels_last(turned)):
        return None
    (batch, groups, _length), channels = norm.x.shape, image.shape[-1]
    if not (isinstance(groups, int) and isinstance(channels, int) and groups and channels % groups == 0):
        return None
    if batch != image.shape[0]:
        return None

    def group_means(x: Tensor) -> Tensor:
        """For each channel, that of its group."""
        of_channels = g.reduce("Mean", x, range(1, x.rank - 1), keep=True)
        grouped = reshape_stored(of_channels, [batch, groups, channels // groups])
        return reshape_stored(_repeated(g.reduce("Mean", grouped, [2], keep=True), grouped.shape), of_channels.shape)

    centred = image - group_means(image)
    factor = g.elementwise("Rsqrt", group_means(g.elementwise("Square", centred)) + norm.epsilon)
    result = g.channels_first(centred * factor)
    return result if result.shape == tensor.shape else tensor.with_inputs(result, tensor.inputs[1])


def _repeated(x: Tensor, shape: tuple[g.Dim, ...]) -> Tensor:
    """XNNPACK has no Tile. Only the first size may be free."""
    ones = np.ones([1 if old == new else int(new) for old, new in zip(x.shape, shape, strict=True)], x.dtype)
    return x if x.shape == shape else g.op("Mul", x, ones, shape=shape)


@rewrites(*_ELEMENTWISE, "ConcatV2")
def transpose_after_elementwise(tensor: Tensor, context: Context) -> Tensor | None:
    """The builder keeps a layout pending, but knew nothing of the Transpose that the rewrite above leaves.

    before:  Relu(Transpose(x) * scale)
    after:   Transpose(Relu(x * scale))
    """
    operands = tensor.inputs[:-1] if tensor.op == "ConcatV2" else tensor.inputs
    computed = [x for x in operands if not x.is_constant]
    if not computed or any(x.op != "Transpose" or x.rank != tensor.rank or x.serial < context.since for x in computed):
        return None
    layout = g.stored(computed[0])[1]
    if any(g.stored(x)[1] != layout for x in computed):
        return None
    inputs = [trimmed(in_layout(g.with_rank(x, tensor.rank), layout)) for x in operands]
    if tensor.op == "ConcatV2":
        inputs = [*(in_layout(x, layout) for x in operands), g.constant(layout[int(tensor.inputs[-1])], np.int32)]
    shape = [tensor.shape[layout.index(place)] for place in range(tensor.rank)]
    return g.transpose(Tensor(tensor.op, inputs, tensor.dtype, shape, **tensor.attributes), layout)


def _is_per_channel(factor: Tensor, image: Tensor) -> bool:
    """Whether `factor` has all the channels of `image`, and one pixel where that has more."""
    if image.rank < 3 or not factor.rank or factor.shape[-1] != image.shape[-1]:
        return False
    pixels = slice(1 - image.rank, -1)
    return all(size == 1 for size in factor.shape[pixels]) and any(size != 1 for size in image.shape[pixels])


@rewrites("Mul")
def scale_the_factor(tensor: Tensor, context: Context) -> Tensor | None:
    """One pass over the image serves both the deviation and the learnt scale.

    before:  image * Rsqrt([N,1,1,C]) * scale
    after:   image * (Rsqrt([N,1,1,C]) * scale)
    """
    product, scale = tensor.inputs
    if product.op != "Mul" or not context.owns(product) or not scale.is_constant:
        return None
    image, factor = product.inputs
    if factor.op != "Rsqrt" or not (_is_per_channel(factor, image) and _is_per_channel(scale, image)):
        return None
    return tensor.with_inputs(image, factor * scale)


@rewrites("AddV2", "Sub", "Mul")
def broadcast_whole_rows(tensor: Tensor, _: Context) -> Tensor | None:
    """XNNPACK calls its kernel once for each run of entries that both operands have. Few channels are a short run.

    before:  [N,H,W,C] * [N,1,1,C]
    after:   [N,H,W,C] * [N,1,W,C]
    """
    image, other = tensor.inputs
    if tensor.dtype != np.float32 or image.rank != 4 or image.op in PRODUCTS or not _is_per_channel(other, image):
        return None
    _batch, height, width, channels = image.static_shape
    if height == 1 or width in (None, 1) or channels is None or channels >= _FEW_CHANNELS:
        return None
    pixel = g.with_rank(other, 4)
    return tensor.with_inputs(image, _repeated(pixel, (pixel.shape[0], 1, *image.shape[2:])))
